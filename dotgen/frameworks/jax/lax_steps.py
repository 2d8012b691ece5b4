"""An einsum in XLA's own operations, along dotgen's order."""

import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dotgen.backends.interface import Backend
from dotgen.core import dtypes
from dotgen.frameworks.described import TypedEinsum
from dotgen.frameworks.jax.lax_semirings import in_semiring
from dotgen.frontend.nodes import as_asked, result_bytes
from dotgen.frontend.options import Options, checked
from dotgen.ir import ops
from dotgen.ir.node import Node, execution_order
from dotgen.passes.choose import SLACK_SECONDS, order_of
from dotgen.passes.order import expand


def lax_precision(options: Options) -> str | None:
    """Return the precision of a call as `lax` takes it. One that was not given is JAX's default."""
    precision: str | None = jax.config.jax_default_matmul_precision
    return precision if options.precision is None else checked(options).precision.replace("fast", "default")


def needs_lax(avals: Sequence[Any]) -> bool:
    """Only JAX's own operations can follow a mesh or a symbolic extent, or be part of a Pallas kernel."""
    pallas = sys.modules.get("jax._src.pallas.core")
    return bool(pallas and pallas._pallas_tracing_env.grid_context) or any(
        not x.sharding.mesh.empty or not all(isinstance(n, int) for n in x.shape) for x in avals
    )


def steps_of(structure: TypedEinsum, backend: Backend) -> Node:
    """Nothing can watch the range of these steps, so the order stays close to the one written."""
    einsum = as_asked(structure.einsum, structure.computation, result_bytes(structure.einsum), backend)
    return expand(einsum, order_of(einsum, backend, SLACK_SECONDS).pairs)


def by_lax(structure: TypedEinsum, operands: Sequence[Any], precision: str | None, backend: Backend) -> Any:
    """No operand has a diagonal, an axis that broadcasts, or an empty one."""
    values = dict(zip(structure.einsum.inputs, operands, strict=True))
    output = steps_of(structure, backend)
    for node in execution_order([output]):
        inputs = [values[x] for x in node.inputs]
        if node.op == "diagonal":  # which only drops axes of size 1
            values[node] = lax.squeeze(
                inputs[0], [n for n, x in enumerate(node.attributes) if x == ops.DROPPED]
            )
        elif node.op != "parameter" and node.attributes.semiring:
            values[node] = in_semiring(node, inputs).astype(node.dtype)
        elif node.op != "parameter":
            total = _sum(node, *inputs) if node.op == "sum" else _product(node, inputs, precision)
            alpha = node.attributes.epilogue.alpha
            total = total if alpha == 1 else total * jnp.asarray(alpha).astype(total.dtype)
            values[node] = total.astype(node.dtype)
    return values[output]


def _sum(node: Node, x: Any) -> Any:
    kept, accumulator = node.attributes[:2]
    summed = tuple([axis for axis in range(x.ndim) if axis not in kept])
    total = jnp.sum(x.astype(accumulator), summed, accumulator, promote_integers=False)
    return lax.transpose(total, [sorted(kept).index(axis) for axis in kept])


def _product(node: Node, inputs: Sequence[Any], precision: str | None) -> Any:
    (lhs, rhs), (numbers, permutation, accumulator) = inputs, node.attributes[:3]
    if not (lhs.dtype == rhs.dtype in dtypes.HALVES and accumulator == dtypes.FLOAT32):
        lhs, rhs = lhs.astype(accumulator), rhs.astype(accumulator)
    batch = len(numbers.batch[0])
    left = lhs.ndim - len(numbers.contracting[0])
    swapped = (*range(batch), *range(left, len(permutation)), *range(batch, left))
    if permutation == swapped:  # the other way round needs no transpose
        lhs, rhs, permutation = rhs, lhs, range(len(permutation))
        numbers = tuple([pair[::-1] for pair in numbers])
    return lax.transpose(lax.dot_general(lhs, rhs, tuple(numbers), precision, accumulator), permutation)
