"""Plans: an order that is searched for once, and then inspected or called."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from dotgen.backends.cpu.backend import CPU
from dotgen.backends.interface import Backend
from dotgen.call import call_graph, choose_order, compile_call, is_generic
from dotgen.core import dtypes
from dotgen.core.errors import OptionError, ShapeError, brief
from dotgen.core.strides import c_strides
from dotgen.dispatch import contract, layout_of
from dotgen.frontend.equation import Subscripts, einsum_equation, read_shape, split_arguments
from dotgen.frontend.options import Options, checked
from dotgen.interop import host
from dotgen.interop.arrays import gather, outlines
from dotgen.ir.ops import Equation, Shape
from dotgen.lowering.schedule import Layout
from dotgen.planner.paths import path_of
from dotgen.report.explain import explain
from dotgen.report.steps import Step, steps_of
from dotgen.runtime.stages import peak_bytes


class _Planned(NamedTuple):
    equation: Equation
    shapes: tuple[Shape, ...]


def _planned_equation(planned: _Planned, shapes: Sequence[Shape]) -> Equation:
    if len(shapes) != len(planned.shapes):
        raise ShapeError(f"the plan takes {len(planned.shapes)} operands, not {len(shapes)}")
    for position, (shape, expected) in enumerate(zip(shapes, planned.shapes, strict=True)):
        if shape != expected:
            raise ShapeError(
                f"operand {position} has shape {brief(shape)}, but the plan is for {brief(expected)}"
            )
    return planned.equation


class Plan:
    """A contraction with its order fixed. Made by `dotgen.plan`."""

    def __init__(
        self,
        subscripts: Subscripts,
        operands: Sequence[Layout],
        options: Options,
        backend: Backend,
        search_seconds: float | None,
        tune: bool,
    ) -> None:
        shapes = tuple(operand.shape for operand in operands)
        equation = einsum_equation(subscripts, shapes)
        graph = call_graph(equation, operands, None, options)
        order = choose_order(graph.einsum, options, backend, search_seconds)
        self.path = path_of(order, len(shapes))
        self.steps: tuple[Step, ...] = ()
        self.peak_bytes = 0
        if not is_generic(graph):
            compiled = compile_call(graph, order, backend, tune)
            self.steps = steps_of(*compiled)
            self.peak_bytes = peak_bytes(*compiled)
        self.flops = sum(step.flops for step in self.steps)
        self._device = backend.name
        self._request = (
            _planned_equation,
            _Planned(equation, shapes),
            options._replace(optimize=tuple(self.path)),
        )

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        return contract(self._request, arrays, out)

    def explain(self) -> str:
        return explain(self.steps, self._device, self.flops, self.peak_bytes)


def plan(
    *operands: Any,
    shapes: bool = False,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    optimize: Any = True,
    search_seconds: float | None = None,
    max_bytes: int | None = None,
    tune: bool = False,
    precision: Any = "highest",
    preferred_element_type: DTypeLike | None = None,
) -> Plan:
    """Search for an order once. The arguments are einsum's; with `shapes=True`, shapes stand for arrays."""
    subscripts, given = split_arguments(operands)
    options = checked(
        Options(dtype, "K", "safe", optimize, 1, 0, precision, preferred_element_type, max_bytes)
    )
    if shapes:
        element = dtypes.FLOAT64 if options.dtype is None else options.dtype
        read = [read_shape(shape, f"operand {position}") for position, shape in enumerate(given)]
        layouts, backend = (
            [Layout(shape, c_strides(shape), element) for shape in read],
            _backend(device or "cpu"),
        )
    else:
        space, arrays = gather(outlines(given))
        if space is host.HOST:
            arrays = [x if host.is_regular(x) else host.regular_copy(x) for x in arrays]
        layouts = [layout_of((x.shape, x.strides, x.dtype), f"operand {n}") for n, x in enumerate(arrays)]
        backend = space.backend if device is None else _backend(device)
    return Plan(subscripts, layouts, options, backend, search_seconds, tune)


def _backend(device: str) -> Backend:
    if device == "cpu":
        return CPU
    if device != "cuda":
        raise OptionError(f"device must be 'cpu' or 'cuda', not {brief(device)}")
    from dotgen.backends.cuda.backend import planning_backend

    return planning_backend()
