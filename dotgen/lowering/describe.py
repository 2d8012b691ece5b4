"""Describe one node as a Contraction or a Map, given where its inputs and its result lie."""

from collections.abc import Sequence

from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Sum
from dotgen.ir.place import Place
from dotgen.lowering.contraction import Contraction, Map, Mode, merged, size
from dotgen.lowering.layout import StepAxis


def loops_of(node: Node, places: Sequence[Place]) -> tuple[list[StepAxis], list[StepAxis]]:
    """Return the loops of a dot_general or a sum: one for each result axis, and the summed ones."""
    shape, lhs = node.inputs[0].shape, places[0].strides
    if node.op == "sum":
        kept = node.attributes.kept
        loops = [StepAxis(extent, stride, None) for extent, stride in zip(shape, lhs, strict=True)]
        return [loops[axis] for axis in kept], [loop for axis, loop in enumerate(loops) if axis not in kept]
    rhs = places[1].strides
    axes = ops.result_axes(node.attributes, len(lhs), len(rhs))
    pairs = zip(*node.attributes.dimension_numbers.contracting, strict=True)
    return [
        StepAxis(extent, None if left is None else lhs[left], None if right is None else rhs[right])
        for extent, (left, right) in zip(node.shape, axes, strict=True)
    ], [StepAxis(shape[left], lhs[left], rhs[right]) for left, right in pairs]


def contraction_of(
    node: Node,
    places: Sequence[Place],
    kept: Sequence[StepAxis],
    summed: Sequence[StepAxis],
    out: Sequence[int],
) -> Contraction:
    """Return the work of a dot_general or a sum whose result has the strides `out`."""
    product = node.op == "dot_general"
    has_addend = len(places) > 1 + product
    addend = places[-1].strides if has_addend else (0,) * len(out)
    batch: list[Mode] = []
    m: list[Mode] = []
    n: list[Mode] = []
    for (extent, lhs, rhs), out_stride, addend_stride in zip(kept, out, addend, strict=True):
        if extent > 1:
            group = m if rhs is None else n if lhs is None else batch
            group.append(Mode(extent, lhs or 0, rhs or 0, out_stride, addend_stride))
    k = [Mode(extent, lhs or 0, rhs or 0, 0) for extent, lhs, rhs in summed if extent > 1]
    if len(k) > 1:
        larger = 1 if size(m) >= size(n) else 2
        k.sort(key=lambda mode: (abs(mode[larger]), abs(mode[3 - larger])))
    return Contraction(
        _in_result_order(batch),
        _in_result_order(m),
        _in_result_order(n),
        merged(k),
        node.inputs[0].dtype,
        node.inputs[1].dtype if product else None,
        node.attributes.accumulator,
        node.dtype,
        node.inputs[-1].dtype if has_addend else None,
        node.attributes.epilogue,
        places[0].conjugated,
        product and places[1].conjugated,
        node.attributes.precision if product else "highest",
        False,
        node.attributes.watch,
        node.attributes.semiring,
    )


def _in_result_order(modes: list[Mode]) -> tuple[Mode, ...]:
    return tuple(modes) if len(modes) < 2 else merged(sorted(modes, key=lambda mode: abs(mode.out)))


def copy_of(x: Node, dtype: DType) -> Node | None:
    """Return the conversion of `x` as a sum over no axis, if a contraction can do it."""
    accumulator = dtypes.accumulator_for(dtype)
    # Going through float32 on the way to a half type must not round twice.
    exact = accumulator == dtype or dtypes.can_cast(x.dtype, accumulator, "safe")
    if not exact or not dtypes.converts_on_load(x.dtype, accumulator):
        return None
    return ops.reduce_sum((x,), Sum(tuple(range(len(x.shape))), accumulator), dtype)


def map_of(node: Node, places: Sequence[Place], out: Sequence[int]) -> Map:
    """Return the work of an elementwise node, whose inputs lie at places of its shape."""
    loops = zip(node.shape, zip(*(place.strides for place in places), out, strict=True), strict=True)
    extents: list[int] = []
    steps: list[tuple[int, ...]] = []
    for extent, strides in sorted((loop for loop in loops if loop[0] > 1), key=lambda loop: abs(loop[1][-1])):
        if extents and strides == tuple(extents[-1] * stride for stride in steps[-1]):
            extents[-1] *= extent
        else:
            extents.append(extent)
            steps.append(strides)
    by_array = tuple(tuple(strides[array] for strides in steps) for array in range(len(places) + 1))
    return Map(
        node.op,
        tuple(extents),
        by_array,
        (*(x.dtype for x in node.inputs), node.dtype),
        node.attributes or (),
    )
