"""Constructors of the ops that rearrange values. The arguments are taken to be valid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dotgen.core.dtypes import DType
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Axes, Shape


class Region(NamedTuple):
    """Element i of an axis is element `start + i * step` of a larger array."""

    starts: Axes
    steps: Axes


class Window(NamedTuple):
    """From the element at `starts`, each result axis steps along one axis of the input, as `(axis, step)`."""

    starts: Axes
    moves: tuple[tuple[int, int], ...]


def zeros(shape: Shape, dtype: DType) -> Node:
    return ops.broadcast(ops.constant(np.zeros((), dtype)), shape)


def reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else Node("reshape", (x,), shape, x.dtype)


def sliced(x: Node, starts: Axes, shape: Shape, steps: Axes | None = None) -> Node:
    steps = (1,) * len(shape) if steps is None else steps
    if shape == x.shape and set(steps) <= {1}:
        return x
    return Node("slice", (x,), shape, x.dtype, Region(starts, steps))


def sliced_along(x: Node, axis: int, start: int, extent: int) -> Node:
    return sliced(x, replaced((0,) * len(x.shape), axis, start), replaced(x.shape, axis, extent))


def pad(x: Node, padding: tuple[tuple[int, int], ...]) -> Node:
    """Surround `x` with zeros: a `(low, high)` number of them for each axis."""
    shape = tuple([low + extent + high for extent, (low, high) in zip(x.shape, padding, strict=True)])
    return x if shape == x.shape else Node("pad", (x,), shape, x.dtype, padding)


def concat(parts: Sequence[Node], axis: int) -> Node:
    shape = replaced(parts[0].shape, axis, sum([part.shape[axis] for part in parts]))
    return Node("concat", tuple(parts), shape, parts[0].dtype, axis)


def dynamic_slice(x: Node, starts: Sequence[Node], shape: Shape) -> Node:
    """`starts` has an integer scalar for each axis. Each is clamped so that the slice lies inside `x`."""
    return Node("dynamic_slice", (x, *starts), shape, x.dtype)


def iota(shape: Shape, dtype: DType, axis: int) -> Node:
    return Node("iota", (), shape, dtype, axis)


def known_shape(shape_of: Node) -> Node:
    """Return the constant that a `shape_of` node stands for."""
    return ops.constant(np.array(shape_of.inputs[0].shape, shape_of.dtype))


def replaced(numbers: tuple[int, ...], axis: int, number: int) -> tuple[int, ...]:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


# The two ops below exist only between the last pass and lowering.


def window(x: Node, attributes: Window, shape: Shape) -> Node:
    return Node("window", (x,), shape, x.dtype, attributes)


def assemble(pieces: Sequence[tuple[Node, Region]], shape: Shape, dtype: DType) -> Node:
    """The regions cover the result, and only pieces that hold zeros overlap."""
    kept = [(piece, region) for piece, region in pieces if 0 not in piece.shape]
    if not kept:
        return zeros(shape, dtype)
    inputs, regions = zip(*kept, strict=True)
    return Node("assemble", inputs, shape, dtype, regions)
