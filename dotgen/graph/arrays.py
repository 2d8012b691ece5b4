"""NumPy's operations on nodes: read the arguments as NumPy does, and return nodes of the IR."""

import operator
from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from dotgen.arrays.host import HOST
from dotgen.core import dtypes
from dotgen.core.errors import (
    ArgumentError,
    AxisError,
    DTypeError,
    OperandError,
    OptionError,
    ShapeError,
    brief,
)
from dotgen.core.memory import out_of_memory
from dotgen.frameworks.entry import gather_values
from dotgen.frontend.options import read_dtype, supported
from dotgen.frontend.products import read_axes
from dotgen.graph.recording import ACTIVE, Traced
from dotgen.ir import movement, ops
from dotgen.ir.elementwise import common_shape, elementwise, scalar
from dotgen.ir.node import Node
from dotgen.ir.ops import Axes, Sum

SCALARS = (int, float, complex)  # these adapt to the dtype of what they meet
NUMBERS = (bool, *SCALARS)
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def as_node(value: Any) -> Node:
    """Return a node as it is, and data as a constant. Under `jit`, an array becomes a parameter."""
    if isinstance(value, Traced):
        return value.current()
    if isinstance(value, Node):
        return value
    recording = None if type(value) in NUMBERS else ACTIVE.get()
    return recording.capture(value) if recording else as_constant(value)


def is_data(value: Any) -> bool:
    return isinstance(value, (*SCALARS, list, tuple, range)) or hasattr(value, "__array__")


def as_constant(value: Any) -> Node:
    """Return a constant with its own copy of the data."""
    space, (array,) = gather_values([value])
    if space is not HOST:
        raise ArgumentError(f"a constant must be on the host, not on {space.name}; make it a parameter")
    try:
        array = np.array(array, supported(array.dtype, "the dtype of a constant"), order="C")
    except MemoryError:
        raise out_of_memory("a constant", array.nbytes) from None
    array.flags.writeable = False
    return ops.constant(array)


def apply(op: str, *given: Any) -> Node:
    operands: list[Any] = [x if type(x) in SCALARS else as_node(x) for x in given]
    if op == "where":
        operands[0] = as_node(operands[0])
    elif op in _COMPARISONS:
        operands = [_comparable(*operands), _comparable(*operands[::-1])]
    shapes = [getattr(x, "shape", ()) for x in operands]
    if common_shape(shapes) is None:
        raise ShapeError(f"shapes {' and '.join(map(brief, shapes))} do not broadcast")
    if op in _COMPARISONS and all(isinstance(x, Node) for x in operands):
        for position, (x, other) in enumerate([operands, operands[::-1]]):
            if x.dtype.kind == "i" and other.dtype == dtypes.UINT64:
                return _across_signs(op, operands, position)
    try:
        node = elementwise(op, *operands)
    except (TypeError, OverflowError) as error:
        kinds = " and ".join([str(x.dtype) if isinstance(x, Node) else brief(x) for x in operands])
        reason = "; the number is out of range" if isinstance(error, OverflowError) else ""
        raise DTypeError(f"{op} does not take {kinds}{reason}") from None
    if op == "power" and node.dtype.kind == "i" and _is_negative_constant(node.inputs[1]):
        raise OperandError("an integer cannot be raised to a negative power; convert the base to a float")
    return node


def _is_negative_constant(x: Node) -> bool:
    x = x.inputs[0] if x.op == "astype" else x
    return x.op == "constant" and bool((x.attributes < 0).any())


def _comparable(x: Any, other: Any) -> Any:
    """A Python int past the range of the integers that it is compared with acts as an infinity does."""
    if type(x) is int and isinstance(other, Node) and other.dtype.kind in "iu":
        limits = np.iinfo(other.dtype)
        return inf if x > limits.max else -inf if x < limits.min else x
    return x


def _across_signs(op: str, operands: Sequence[Node], signed: int) -> Node:
    """No dtype holds both a signed integer and a uint64. A negative one is the lesser; others convert."""
    if_negative = getattr(np, op)(*((0, -1) if signed else (-1, 0)))
    otherwise = elementwise(op, *[ops.astype(x, dtypes.UINT64) for x in operands])
    is_negative = elementwise("less", operands[signed], 0)
    return elementwise("where", is_negative, scalar(if_negative, dtypes.BOOL), otherwise)


def astype(x: Node, dtype: Any) -> Node:
    return ops.astype(x, read_dtype(dtype, "dtype"))


def axes_of(x: Node, given: Any) -> Axes:
    axes, rank = read_axes(given, "axes"), len(x.shape)
    for axis in axes:
        if not -rank <= axis < rank:
            raise AxisError(f"axis {brief(axis)} is out of range for shape {brief(x.shape)}")
    counted = tuple([axis % rank for axis in axes])
    if len(set(counted)) < len(counted):
        raise OptionError(f"an axis is named twice in {brief(axes)}")
    return counted


def total(x: Node, axis: Any, dtype: Any, keepdims: bool) -> Node:
    summed = range(len(x.shape)) if axis is None else axes_of(x, axis)
    if dtype is None:
        result = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(x.dtype.kind, x.dtype)
    else:
        result = read_dtype(dtype, "dtype")
        x = x if dtypes.can_cast(x.dtype, result, "safe") else ops.astype(x, result)
    kept = tuple([axis for axis in range(len(x.shape)) if axis not in summed])
    node = ops.reduce_sum((x,), Sum(kept, dtypes.accumulator_for(result)), result)
    shape = tuple([1 if axis in summed else extent for axis, extent in enumerate(x.shape)])
    return movement.reshape(node, shape) if keepdims else node


def mean(x: Node, axis: Any, dtype: Any, keepdims: bool) -> Node:
    natural = dtypes.FLOAT64 if x.dtype.kind in "biu" else x.dtype
    result = natural if dtype is None else read_dtype(dtype, "dtype")
    count = prod(x.shape if axis is None else [x.shape[own] for own in axes_of(x, axis)])
    return ops.astype(
        apply("divide", total(x, axis, dtypes.accumulator_for(result), keepdims), count), result
    )


def reshape(x: Node, given: Any) -> Node:
    shape = read_axes(given, "a shape")
    known = prod([extent for extent in shape if extent != -1])
    if shape.count(-1) == 1 and known > 0 and prod(x.shape) % known == 0:
        shape = movement.replaced(shape, shape.index(-1), prod(x.shape) // known)
    elif -1 in shape:
        raise ShapeError(f"shape {brief(x.shape)} cannot become {brief(shape)}")
    return movement.reshape(x, shape)


def transpose(x: Node, given: Any) -> Node:
    return ops.transpose(x, tuple(range(len(x.shape)))[::-1] if given is None else axes_of(x, given))


def concat(given: Sequence[Any], axis: Any) -> Node:
    parts = list(map(as_node, given))
    if not parts:
        raise ShapeError("there must be at least one part")
    (axis,) = axes_of(parts[0], [axis])
    dtype = dtypes.promote([part.dtype for part in parts])
    extent = sum([sum(part.shape[axis : axis + 1]) for part in parts])  # `verify` compares the ranks
    shape = movement.replaced(parts[0].shape, axis, extent)
    return Node("concat", tuple([ops.astype(part, dtype) for part in parts]), shape, dtype, axis)


def index(x: Node, key: Any) -> Node:
    """Basic indexing: integers, slices, None and an ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [position for position, item in enumerate(items) if item is Ellipsis]
    spare = len(x.shape) - sum(item is not None for item in items) + len(dots)
    if spare < 0 or len(dots) > 1:
        raise AxisError(f"there are too many indices for shape {brief(x.shape)}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape = []
    for item in items:
        if item is not None:
            ranges.append(_range(item, x.shape[len(ranges)]))
        if item is None or isinstance(item, slice):
            shape.append(1 if item is None else len(ranges[-1]))
    starts = tuple([own.start if own else 0 for own in ranges])
    steps = tuple([own.step if len(own) > 1 else 1 for own in ranges])
    return movement.reshape(movement.sliced(x, starts, tuple(map(len, ranges)), steps), tuple(shape))


def _range(item: Any, extent: int) -> range:
    try:
        if isinstance(item, slice):
            return range(extent)[item]
        if isinstance(item, bool):
            raise TypeError
        return range(start := range(extent)[operator.index(item)], start + 1)
    except IndexError:
        raise AxisError(f"index {brief(item)} is out of range for an axis of size {extent}") from None
    except (TypeError, ValueError):
        raise ArgumentError(
            f"a node takes integers and slices as indices, not {brief(item)}; see graph.dynamic_slice"
        ) from None
