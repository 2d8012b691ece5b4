"""Evaluate an ordered einsum with plain NumPy, for object and long double arrays."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any, TypeAlias

import numpy as np

from dotgen.ir.node import Node, execution_order
from dotgen.ir.ops import DROPPED

Array: TypeAlias = np.ndarray[Any, Any]


def evaluate(output: Node, parameters: Mapping[Node, Array]) -> Array:
    nodes = execution_order([output])
    readers = Counter(x for node in nodes for x in node.inputs)
    values: dict[Node, Array] = {}
    for node in nodes:
        inputs = [values[x] for x in node.inputs]
        values[node] = parameters[node] if node.op == "parameter" else _value(node, inputs)
        readers.subtract(node.inputs)
        for x in node.inputs:
            if not readers[x]:
                values.pop(x, None)
    return values[output]


def _value(node: Node, inputs: list[Array]) -> Array:
    match node.op:
        case "constant":
            return np.asarray(node.attributes)
        case "broadcast":
            return np.broadcast_to(inputs[0], node.shape)
        case "conjugate":
            return np.asarray(inputs[0].conj())
        case "astype":
            return inputs[0].astype(node.dtype)
        case "diagonal":
            return _diagonal(inputs[0], node.attributes)
    # An axis in front keeps each value an array, where NumPy would hand back the object in a 0-d one.
    x, *others = (value.astype(node.attributes.accumulator, copy=False) for value in inputs)
    total = _sum(x, node) if node.op == "sum" else _dot(x, others.pop(0), node)
    alpha, beta, _ = node.attributes.epilogue
    if alpha != 1:
        total = alpha * total
    for addend in others:
        total = total + (addend[None] if beta == 1 else beta * addend[None])
    return total.reshape(node.shape).astype(node.dtype, copy=False)


def _diagonal(x: Array, targets: tuple[int, ...]) -> Array:
    rank = max(targets) + 1
    index = tuple(
        0 if target == DROPPED else np.arange(extent).reshape(-1, *[1] * (rank - 1 - target))
        for target, extent in zip(targets, x.shape, strict=True)
    )
    return x[index] if rank else x.reshape(())


def _sum(x: Array, node: Node) -> Array:
    kept = node.attributes.kept
    summed = [axis for axis in range(x.ndim) if axis not in kept]
    rows = x.transpose(*kept, *summed).reshape(1, *node.shape, prod(x.shape[axis] for axis in summed))
    return np.asarray(rows.sum(axis=-1))


def _dot(lhs: Array, rhs: Array, node: Node) -> Array:
    def stacked(x: Array, batch: tuple[int, ...], summed: tuple[int, ...]) -> tuple[Array, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in batch + summed]
        sizes = [prod(x.shape[axis] for axis in group) for group in (batch, free, summed)]
        return x.transpose((*batch, *free, *summed)).reshape(sizes), [x.shape[axis] for axis in free]

    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = node.attributes.dimension_numbers
    (left, rows), (right, columns) = stacked(lhs, lhs_batch, lhs_summed), stacked(rhs, rhs_batch, rhs_summed)
    product = left @ right.swapaxes(1, 2) if lhs_summed else left * right.swapaxes(1, 2)
    product = product.reshape([*(lhs.shape[axis] for axis in lhs_batch), *rows, *columns])
    return np.asarray(product.transpose(node.attributes.permutation)[None])
