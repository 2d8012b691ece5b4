"""Run a pattern with brackets: split the operands' axes, which is a view, and merge the result's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST
from dotgen.arrays.libraries import library_of
from dotgen.core.errors import ShapeError, brief
from dotgen.core.strides import c_strides, in_bytes, reshaped_strides
from dotgen.dispatch import Run, cached
from dotgen.frameworks.entry import call, gather_values
from dotgen.frameworks.result_order import in_order
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.groups import Regrouping, regrouping_of
from dotgen.frontend.options import DEFAULTS, Options
from dotgen.frontend.pattern import Pattern
from dotgen.ir.ops import Shape


def call_grouped(run: Run, sizes: Any, computation: Computation, operands: Sequence[Any], out: Any) -> Any:
    """The computation is an einsum of a `Pattern`."""
    pattern: Pattern = computation.arguments
    regrouping = regrouping_of(pattern, shapes_of(operands), sizes)
    if out is not None or not regrouping.merges:
        return run_regrouped(run, computation, regrouping, operands, out)
    # In C order any axes merge as a view. Those of a view of the operand may do so as they lie.
    is_view = len(operands) == 1 and len(pattern.spec.output) == len(pattern.spec.terms[0])
    if computation.options is DEFAULTS:
        return run_regrouped(
            run, computation if is_view else _in_c_order(computation), regrouping, operands, out
        )
    order = computation.checked().options.order
    result = run_regrouped(run, computation.with_options(order="C"), regrouping, operands, out)
    if computation.options.strip_exponent:
        return in_order(result[0], order, operands), result[1]
    return in_order(result, order, operands)


@cached
def _in_c_order(computation: Computation) -> Computation:
    return computation.with_options(order="C")


def run_regrouped(
    run: Run, computation: Computation, regrouping: Regrouping, operands: Sequence[Any], out: Any
) -> Any:
    """The operands have the regrouping's shapes."""
    shapes, split_shapes, shape, split_shape = regrouping
    if shapes != split_shapes:
        operands = split(operands, shapes, split_shapes)
    if out is not None and not computation.options.strip_exponent:
        run(computation, operands, _split_out(out, shape, split_shape))
        return out
    result = run(computation, operands, out)
    if shape == split_shape:
        return result
    if type(result) is ndarray:
        return result.reshape(shape)
    return (_reshaped(result[0], shape), result[1]) if type(result) is tuple else _reshaped(result, shape)


def shapes_of(operands: Sequence[Any]) -> tuple[Shape, ...]:
    try:
        return tuple([x.shape for x in operands])
    except AttributeError:
        return tuple([(x if hasattr(x, "shape") else _converted(x, n)).shape for n, x in enumerate(operands)])


def split(operands: Sequence[Any], shapes: Sequence[Shape], split_shapes: Sequence[Shape]) -> list[Any]:
    """An operand that repeats stays one array, so that its products may be shared."""
    views = list(operands)
    for position, shape in enumerate(split_shapes):
        if shape != shapes[position]:
            x = views[position]
            views[position] = x.reshape(shape) if type(x) is ndarray else _reshaped(x, shape, position)
    if len(views) > 3:
        firsts: dict[Any, Any] = {}
        keys = zip(map(id, operands), map(str, split_shapes), strict=True)
        views = [firsts.setdefault(key, view) for key, view in zip(keys, views, strict=True)]
    return views


def _converted(operand: Any, position: int) -> Any:
    return gather_values([*[0] * position, operand])[1][-1]


def _reshaped(array: Any, shape: Shape, position: int = 0) -> Any:
    kind = type(array)
    library = library_of(kind)
    if library and library.adapter == "dlpack":
        from dotgen.frameworks.dlpack import reshaped

        return reshaped(array, shape, f"operand {position}")
    if (
        (library and library.adapter)
        or hasattr(kind, "__dotgen_call__")
        or kind.__module__.startswith("cupy")
    ):
        return array.reshape(shape)
    array = _converted(array, position)
    if hasattr(array, "reshape"):
        return array.reshape(shape)
    if (view := _view(array, shape)) is None:
        axes = tuple(range(len(array.shape)))
        view = _view(call(einsum_of([axes], axes, Options(order="C")), [array], None), shape)
    return view


def _view(array: Any, shape: Shape) -> Any:
    """Return a view of a device's array, if there is one with this shape."""
    strides = in_bytes(c_strides(shape), array.dtype.itemsize)
    found = strides if 0 in shape else reshaped_strides(array.shape, array.strides, shape)
    return None if found is None else gather([array])[0].view(array, shape, found)


def _split_out(out: Any, shape: Shape, split_shape: Shape) -> Any:
    if not hasattr(out, "shape"):  # which is refused with the rest of the call
        return out
    if tuple(out.shape) != shape:
        raise ShapeError(f"out has shape {brief(tuple(out.shape))}, but the result has shape {brief(shape)}")
    if shape == split_shape:
        return out
    if type(out) is not ndarray:
        library = library_of(type(out))
        if hasattr(type(out), "__dotgen_call__") or (library and library.adapter != "dlpack"):
            return out.reshape(split_shape)
        out = _converted(out, 0) if library else out
        if gather([], out)[0] is not HOST:
            return _view(out, split_shape)
    return np.asarray(out).reshape(split_shape)
