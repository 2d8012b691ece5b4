"""Where a value lies, and the ops that only change how it is addressed."""

from collections.abc import Callable
from typing import NamedTuple

from dotgen.core.strides import reshaped_strides
from dotgen.ir.node import Node
from dotgen.ir.ops import DROPPED


class Place(NamedTuple):
    """A value inside a buffer. The offset of its first element and its strides count elements."""

    buffer: int
    strides: tuple[int, ...]
    offset: int = 0
    conjugated: bool = False  # the value is the conjugate of what the buffer holds


def _transpose(node: Node, source: Place) -> Place:
    return source._replace(strides=tuple([source.strides[axis] for axis in node.attributes]))


def _broadcast(node: Node, source: Place) -> Place:
    shape = node.inputs[0].shape
    kept = [0 if extent == 1 else stride for extent, stride in zip(shape, source.strides, strict=True)]
    return source._replace(strides=(0,) * (len(node.shape) - len(shape)) + tuple(kept))


def _diagonal(node: Node, source: Place) -> Place:
    strides = [0] * len(node.shape)
    for target, stride in zip(node.attributes, source.strides, strict=True):
        if target != DROPPED:
            strides[target] += stride
    return source._replace(strides=tuple(strides))


def _conjugate(node: Node, source: Place) -> Place:
    return source._replace(conjugated=not source.conjugated)


def _reshape(node: Node, source: Place) -> Place | None:
    strides = reshaped_strides(node.inputs[0].shape, source.strides, node.shape)
    return None if strides is None else source._replace(strides=strides)


def _window(node: Node, source: Place) -> Place:
    starts, moves = node.attributes
    if node.op == "slice":
        moves = enumerate(moves)
    offset = sum([start * stride for start, stride in zip(starts, source.strides, strict=True)])
    strides = tuple([source.strides[axis] * step for axis, step in moves])
    return source._replace(strides=strides, offset=source.offset + offset)


# The place of each op that moves no data, from the place of its input; None if that must be in C order.
VIEWS: dict[str, Callable[[Node, Place], Place | None]] = {
    "alias": lambda node, source: source,
    "reshape": _reshape,
    "slice": _window,
    "window": _window,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "diagonal": _diagonal,
    "conjugate": _conjugate,
}
