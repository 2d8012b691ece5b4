"""Check that a node follows from its inputs. Kernels trust shapes, so every user's node passes here."""

from collections.abc import Callable
from math import prod

from dotgen.core import dtypes
from dotgen.core.activations import check_activation
from dotgen.core.errors import DTypeError, GraphError, LimitError, ShapeError, brief
from dotgen.core.limits import MAX_BYTES, MAX_OPERANDS, MAX_RANK
from dotgen.ir import conv, movement, ops
from dotgen.ir.elementwise import ARITY, common_shape, loop_of
from dotgen.ir.node import Node
from dotgen.ir.ops import DROPPED, Shape
from dotgen.ir.verify_products import are_axes, check_conv, check_dot, check_einsum, check_sum, require


def verify(node: Node) -> None:
    """The attributes must be of the right Python types, and the inputs verified. Nothing else is assumed."""
    if len(node.shape) > MAX_RANK:
        raise LimitError(f"the result has {len(node.shape)} axes, and the limit is {MAX_RANK}")
    if min(node.shape, default=0) < 0:
        raise ShapeError(f"shape {brief(node.shape)} has a negative size")
    if prod([extent or 1 for extent in node.shape]) * node.dtype.itemsize > MAX_BYTES:
        raise LimitError(f"an array of shape {brief(node.shape)} is too large to address")
    if node.dtype not in dtypes.CODES:
        raise DTypeError(f"a graph cannot hold {node.dtype}")
    least, most, check = (ARITY[node.op], ARITY[node.op], _elementwise) if node.op in ARITY else _OPS[node.op]
    if len(node.inputs) < least or (most is not None and len(node.inputs) > most):
        raise GraphError(f"{node.op} cannot take {len(node.inputs)} inputs")
    shape = check(node)
    if shape != node.shape:
        raise ShapeError(f"the result has shape {brief(shape)}, not {brief(node.shape)}")


def _source(node: Node) -> Shape:
    """Return the first input's shape, in an op that keeps its dtype."""
    if node.inputs[0].dtype != node.dtype:
        raise DTypeError(f"the result is {node.inputs[0].dtype}, not {node.dtype}")
    return node.inputs[0].shape


def _elementwise(node: Node) -> Shape:
    given = tuple([x.dtype for x in node.inputs])
    try:
        loop = loop_of(node.op, given)
    except TypeError:
        loop = ()
    if loop != (*given, node.dtype):
        raise DTypeError(f"{node.op} does not take {', '.join(map(str, given))} to {node.dtype}")
    shape = common_shape([x.shape for x in node.inputs])
    require(shape is not None, "the shapes do not broadcast", node)
    return shape or ()


def _activation(node: Node) -> Shape:
    check_activation(node.attributes, node.dtype)
    return _source(node)


def _conjugate(node: Node) -> Shape:
    if node.dtype.kind != "c":
        raise DTypeError(f"only complex values have a conjugate, not {node.dtype}")
    return _source(node)


def _shape_of(node: Node) -> Shape:
    if node.dtype != dtypes.INT64:
        raise DTypeError(f"the result is int64, not {node.dtype}")
    return (len(node.inputs[0].shape),)


def _iota(node: Node) -> Shape:
    require(0 <= node.attributes < len(node.shape), f"shape {brief(node.shape)} has no such axis", node)
    return node.shape


def _transpose(node: Node) -> Shape:
    rank = len(_source(node))
    require(len(node.attributes) == rank and are_axes(node.attributes, rank), "name each axis once", node)
    return ops.transpose(node.inputs[0], node.attributes).shape


def _broadcast(node: Node) -> Shape:
    fits = common_shape([_source(node), node.shape]) == node.shape
    require(fits, f"it does not broadcast to {brief(node.shape)}", node)
    return node.shape


def _reshape(node: Node) -> Shape:
    require(prod(_source(node)) == prod(node.shape), f"shape {brief(node.shape)} has another size", node)
    return node.shape


def _diagonal(node: Node) -> Shape:
    shape, targets, extents = _source(node), node.attributes, {DROPPED: 1, **dict(enumerate(node.shape))}
    covers = {DROPPED, *targets} == extents.keys()
    require(covers and shape == tuple(map(extents.get, targets)), "the targets do not fit", node)
    return node.shape


def _slice(node: Node) -> Shape:
    shape, (starts, steps) = _source(node), node.attributes
    require(len(shape) == len(starts) == len(steps) == len(node.shape), "give each axis a range", node)
    for whole, start, step, count in zip(shape, starts, steps, node.shape, strict=True):
        inside = 0 <= start < whole and 0 <= start + (count - 1) * step < whole
        require(0 < abs(step) <= max(whole, 1) and (inside or not count), "the slice is out of range", node)
    return node.shape


def _pad(node: Node) -> Shape:
    valid = len(node.attributes) == len(_source(node)) and all(min(pair) >= 0 for pair in node.attributes)
    require(valid, "give each axis a pair of counts", node)
    return movement.pad(node.inputs[0], node.attributes).shape


def _concat(node: Node) -> Shape:
    first, axis = _source(node), node.attributes
    require(0 <= axis < len(first), "there is no such axis", node)
    for position, x in enumerate(node.inputs):
        if x.dtype != node.dtype:
            raise DTypeError(f"part {position} is {x.dtype}, not {node.dtype}")
        if len(x.shape) != len(first) or movement.replaced(x.shape, axis, first[axis]) != first:
            raise ShapeError(
                f"part {position} has shape {brief(x.shape)} and part 0 {brief(first)}, "
                f"but they may differ only along axis {axis}"
            )
    return movement.concat(node.inputs, axis).shape


def _dynamic_slice(node: Node) -> Shape:
    shape, starts = _source(node), node.inputs[1:]
    require(len(shape) == len(starts) == len(node.shape), "give each axis a start and a size", node)
    fits = all(part <= whole for part, whole in zip(node.shape, shape, strict=True))
    require(fits, f"a slice of shape {brief(node.shape)} does not fit", node)
    require(not any(start.shape for start in starts), "each start must be a scalar", node)
    if not all(start.dtype in dtypes.INTEGERS for start in starts):
        raise DTypeError("each start must be an integer")
    return node.shape


# The fewest and the most inputs of each op, and the check that returns its shape.
_OPS: dict[str, tuple[int, int | None, Callable[[Node], Shape]]] = {
    "parameter": (0, 0, lambda node: node.shape),
    "constant": (0, 0, lambda node: node.attributes.shape),
    "iota": (0, 0, _iota),
    "shape_of": (1, 1, _shape_of),
    "alias": (1, 1, _source),
    "astype": (1, 1, lambda node: node.inputs[0].shape),
    "activation": (1, 1, _activation),
    "conjugate": (1, 1, _conjugate),
    "transpose": (1, 1, _transpose),
    "broadcast": (1, 1, _broadcast),
    "reshape": (1, 1, _reshape),
    "diagonal": (1, 1, _diagonal),
    "slice": (1, 1, _slice),
    "pad": (1, 1, _pad),
    "concat": (1, None, _concat),
    "dynamic_slice": (1, None, _dynamic_slice),
    "einsum": (1, MAX_OPERANDS, check_einsum),
    "dot_general": (2, 3, check_dot),
    "sum": (1, 2, check_sum),
    **dict.fromkeys(conv.OPS, (2, 2, check_conv)),
    "conv": (2, 3, check_conv),
}
OPS = frozenset(_OPS.keys() | ARITY.keys())
