"""Where a value lies, and the ops that only change how it is addressed."""

from collections.abc import Callable
from typing import NamedTuple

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


# The place of each op that moves no data, from the place of its input.
VIEWS: dict[str, Callable[[Node, Place], Place]] = {
    "transpose": _transpose,
    "broadcast": _broadcast,
    "diagonal": _diagonal,
    "conjugate": _conjugate,
}
