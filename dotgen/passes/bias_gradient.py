"""Compute a convolution's bias gradient in the same pass over the data as its filter gradient."""

from collections.abc import Sequence
from math import prod

from dotgen.core.epilogue import PLAIN
from dotgen.ir import movement
from dotgen.ir.conv import Geometry, conv
from dotgen.ir.names import renamed
from dotgen.ir.node import Node, execution_order, substitute

_FREE_ELEMENTS = 2**18  # a copy of this many stays in cache


def merge_bias_gradients(outputs: Sequence[Node]) -> list[Node]:
    nodes = execution_order(outputs)
    siblings: dict[Node, list[Node]] = {}  # the filter gradients that read each incoming gradient
    for node in nodes:
        if node.op == "conv_filter_grad" and _has_room(node.attributes.geometry):
            siblings.setdefault(node.inputs[1], []).append(node)
    if not siblings:
        return list(outputs)
    # A filter gradient whose input comes from one of these sums would, merged, wait for itself.
    downstream: set[Node] = set()
    sums: dict[tuple[Node, tuple[int, ...]], Node] = {}
    for node in nodes:
        if node.op == "sum" and node.inputs[0] in siblings:
            downstream.add(node)
            if len(node.inputs) == 1 and node.attributes.epilogue == PLAIN:
                sums.setdefault((node.inputs[0], _long_axes(node.inputs[0], node.attributes.kept)), node)
        elif not downstream.isdisjoint(node.inputs):
            downstream.add(node)
    replacements: dict[Node, Node] = {}
    for y, gradients in siblings.items():
        for gradient in gradients:
            total = sums.get((y, _long_axes(y, (gradient.attributes.geometry.channel_axis,))))
            if total is None or total in replacements or gradient.inputs[0] in downstream:
                continue
            if (total.dtype, total.attributes.accumulator) == (
                gradient.dtype,
                gradient.attributes.accumulator,
            ):
                replacements.update(_merged(gradient, total))
    return substitute(outputs, replacements)


def _has_room(geometry: Geometry) -> bool:
    """The merge saves a pass over y, and adds a channel to each group of x.

    That would double the work of a depthwise filter, and takes a copy of x unless padding makes one.
    """
    is_padded = any(map(any, geometry.padding))
    copy_pays = 2 * prod(geometry.input) <= prod(geometry.output) + _FREE_ELEMENTS
    return (geometry.groups == 1 or geometry.filter[1] > 1) and (is_padded or copy_pays)


def _long_axes(x: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([axis for axis in axes if x.shape[axis] != 1])


def _merged(gradient: Node, total: Node) -> dict[Node, Node]:
    if gradient.attributes.precision != "highest" or gradient.dtype.kind == "c":
        return {}  # a product with 1 would round y, or turn its infinities into nans
    both = conv("conv_filter_bias_grad", gradient.inputs, gradient.attributes, gradient.dtype)
    (outputs, channels), rank = gradient.shape[:2], len(both.shape)
    bias = movement.sliced(both, movement.replaced((0,) * rank, 1, channels), (outputs, *[1] * (rank - 1)))
    filters = movement.sliced_along(both, 1, 0, channels)
    return {
        gradient: renamed(filters, gradient.name),
        total: renamed(movement.reshape(bias, total.shape), total.name),
    }
