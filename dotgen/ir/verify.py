"""Check that a node follows from its inputs. Kernels trust shapes, so every user's node passes here."""

from collections.abc import Callable, Sequence
from math import prod

from dotgen.core import dtypes
from dotgen.core.activations import check_activation
from dotgen.core.epilogue import PLAIN, can_activate
from dotgen.core.errors import DTypeError, GraphError, LimitError, ShapeError, brief
from dotgen.core.limits import MAX_BYTES, MAX_OPERANDS, MAX_RANK
from dotgen.ir import conv, movement, ops
from dotgen.ir.elementwise import ARITY, common_shape, loop_of
from dotgen.ir.node import Node
from dotgen.ir.ops import DROPPED, Shape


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


def _require(holds: bool, problem: str, node: Node) -> None:
    if not holds:
        shapes = ", ".join(brief(x.shape) for x in node.inputs[:4])
        raise ShapeError(f"{problem}; the inputs have shapes {shapes}" if shapes else problem)


def _source(node: Node) -> Shape:
    """Return the first input's shape, in an op that keeps its dtype."""
    if node.inputs[0].dtype != node.dtype:
        raise DTypeError(f"the result is {node.inputs[0].dtype}, not {node.dtype}")
    return node.inputs[0].shape


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


def _elementwise(node: Node) -> Shape:
    given = tuple([x.dtype for x in node.inputs])
    try:
        loop = loop_of(node.op, given)
    except TypeError:
        loop = ()
    if loop != (*given, node.dtype):
        raise DTypeError(f"{node.op} does not take {', '.join(map(str, given))} to {node.dtype}")
    shape = common_shape([x.shape for x in node.inputs])
    _require(shape is not None, "the shapes do not broadcast", node)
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
    _require(0 <= node.attributes < len(node.shape), f"shape {brief(node.shape)} has no such axis", node)
    return node.shape


def _transpose(node: Node) -> Shape:
    rank = len(_source(node))
    _require(len(node.attributes) == rank and _are_axes(node.attributes, rank), "name each axis once", node)
    return ops.transpose(node.inputs[0], node.attributes).shape


def _broadcast(node: Node) -> Shape:
    fits = common_shape([_source(node), node.shape]) == node.shape
    _require(fits, f"it does not broadcast to {brief(node.shape)}", node)
    return node.shape


def _reshape(node: Node) -> Shape:
    _require(prod(_source(node)) == prod(node.shape), f"shape {brief(node.shape)} has another size", node)
    return node.shape


def _diagonal(node: Node) -> Shape:
    shape, targets, extents = _source(node), node.attributes, {DROPPED: 1, **dict(enumerate(node.shape))}
    covers = {DROPPED, *targets} == extents.keys()
    _require(covers and shape == tuple(map(extents.get, targets)), "the targets do not fit", node)
    return node.shape


def _slice(node: Node) -> Shape:
    shape, (starts, steps) = _source(node), node.attributes
    _require(len(shape) == len(starts) == len(steps) == len(node.shape), "give each axis a range", node)
    for whole, start, step, count in zip(shape, starts, steps, node.shape, strict=True):
        inside = 0 <= start < whole and 0 <= start + (count - 1) * step < whole
        _require(0 < abs(step) <= max(whole, 1) and (inside or not count), "the slice is out of range", node)
    return node.shape


def _pad(node: Node) -> Shape:
    valid = len(node.attributes) == len(_source(node)) and all(min(pair) >= 0 for pair in node.attributes)
    _require(valid, "give each axis a pair of counts", node)
    return movement.pad(node.inputs[0], node.attributes).shape


def _concat(node: Node) -> Shape:
    first, axis = _source(node), node.attributes
    _require(0 <= axis < len(first), "there is no such axis", node)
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
    _require(len(shape) == len(starts) == len(node.shape), "give each axis a start and a size", node)
    fits = all(part <= whole for part, whole in zip(node.shape, shape, strict=True))
    _require(fits, f"a slice of shape {brief(node.shape)} does not fit", node)
    _require(not any(start.shape for start in starts), "each start must be a scalar", node)
    if not all(start.dtype in dtypes.INTEGERS for start in starts):
        raise DTypeError("each start must be an integer")
    return node.shape


def _product(node: Node, operands: int, addend_shape: Shape | None = None) -> None:
    """Check what a backend assumes of a contraction's types, epilogue and addend."""
    accumulator, (alpha, beta, function) = node.attributes.accumulator, node.attributes.epilogue
    if accumulator != dtypes.accumulator_for(node.dtype):
        raise DTypeError(f"a result of {node.dtype} is not summed in {accumulator}")
    for x in node.inputs:
        if not dtypes.converts_on_load(x.dtype, accumulator):
            raise DTypeError(f"{x.dtype} cannot be summed in {accumulator}")
    for factor in (alpha, beta):
        whole = isinstance(factor, int) and -(2**63) <= factor < 2**63
        holds = {"b": factor == 1, "f": not isinstance(factor, complex), "c": True}
        if not holds.get(accumulator.kind, whole):
            raise DTypeError(f"{brief(factor)} cannot scale a result of {node.dtype}")
    if function is not None:
        check_activation(function, accumulator)
        if not can_activate(accumulator, function):
            raise DTypeError(f"{function.name} cannot be fused into sums of {accumulator}")
    for addend in node.inputs[operands:]:
        shape = node.shape if addend_shape is None else addend_shape
        _require(common_shape([addend.shape, shape]) == shape, "the addend does not broadcast", node)


def _einsum(node: Node) -> Shape:
    terms, output, sizes = node.attributes.equation
    _require(len(terms) == len(node.inputs), "give each input a term", node)
    _require(node.attributes.epilogue.activation is None, "an einsum has no activation", node)
    reached = set()
    for term, x in zip(terms, node.inputs, strict=True):
        _require(
            len(term) == len(x.shape) and _are_axes(list(set(term)), len(sizes)), "a term does not fit", node
        )
        own: dict[int, int] = {}
        for label, extent in zip(term, x.shape, strict=True):
            _require(
                own.setdefault(label, extent) == extent and extent in (1, sizes[label]), "sizes differ", node
            )
        reached.update([label for label, extent in own.items() if extent == sizes[label]])
    _require(len(reached) == len(sizes) and _are_axes(output, len(sizes)), "a label is in no input", node)
    _product(node, len(terms))
    return node.attributes.equation.shape  # type: ignore[no-any-return]


def _dot(node: Node) -> Shape:
    (summed, batch), permutation = node.attributes[:2]
    extents = []
    for side, x in enumerate(node.inputs[:2]):
        _require(
            _are_axes(summed[side] + batch[side], len(x.shape)), "an axis is missing or named twice", node
        )
        extents.append([[x.shape[axis] for axis in axes[side]] for axes in (summed, batch)])
    _require(extents[0] == extents[1], "paired axes differ in size", node)
    rank = len(node.inputs[0].shape) + len(node.inputs[1].shape) - 2 * len(summed[0]) - len(batch[0])
    _require(len(permutation) == rank and _are_axes(permutation, rank), f"the result has {rank} axes", node)
    _product(node, 2)
    return ops.dot_general(node.inputs, node.attributes, node.dtype).shape


def _sum(node: Node) -> Shape:
    _require(
        _are_axes(node.attributes.kept, len(node.inputs[0].shape)), "an axis is missing or named twice", node
    )
    _product(node, 1)
    return ops.reduce_sum(node.inputs, node.attributes, node.dtype).shape


def _conv(node: Node) -> Shape:
    geometry: conv.Geometry = node.attributes.geometry
    x, w, stride, padding, dilation, groups, _ = geometry
    rank = len(stride)
    valid = 1 <= rank <= 3 and len(x) - 2 == len(w) - 2 == len(padding) == len(dilation) == rank
    numbers = [*stride, *dilation, groups, *w[2:], *[side + 1 for pair in padding for side in pair]]
    valid = valid and 1 <= min(numbers) <= max(numbers) <= 2**31 and min(x + w) >= 0 and w[0] % groups == 0
    valid = valid and x[geometry.channel_axis] == w[1] * groups and min(geometry.output_spatial) > 0
    _require(valid, "the geometry is not that of a convolution", node)
    wanted = {"conv": (x, w), "conv_input_grad": (w, geometry.output)}.get(node.op, (x, geometry.output))
    _require((node.inputs[0].shape, node.inputs[1].shape) == wanted, f"it takes shapes {wanted}", node)
    _require(node.op == "conv" or node.attributes.epilogue == PLAIN, "a gradient has no epilogue", node)
    _product(node, 2, w[:1] if len(node.inputs[-1].shape) == 1 else None)
    return conv.shape_of(node.op, geometry)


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
    "einsum": (1, MAX_OPERANDS, _einsum),
    "dot_general": (2, 3, _dot),
    "sum": (1, 2, _sum),
    **dict.fromkeys(conv.OPS, (2, 2, _conv)),
    "conv": (2, 3, _conv),
}
OPS = frozenset(_OPS.keys() | ARITY.keys())
