"""Compile one eager call, as a graph of one einsum, and make it callable on arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dotgen.backends.interface import Backend
from dotgen.compiler import Compiled, Executable, compile_graph
from dotgen.core import dtypes
from dotgen.core.errors import DTypeError, OptionError
from dotgen.core.memory import ALWAYS_FREE, out_of_memory
from dotgen.core.strides import c_strides, f_strides, may_overlap_itself, same_layout
from dotgen.frontend.einsum import build_einsum
from dotgen.frontend.options import Options
from dotgen.interop.host import HOST
from dotgen.interop.space import Space
from dotgen.ir import ops
from dotgen.ir.node import Node, execution_order
from dotgen.ir.ops import Equation
from dotgen.lowering.schedule import Layout, Strides
from dotgen.passes.order import expand, network_of
from dotgen.planner.network import Order
from dotgen.planner.search import find_order
from dotgen.runtime import generic
from dotgen.runtime.stages import peak_bytes

# Takes regular arrays with the layouts that it was made for, and an `out` that overlaps none of them.
Call: TypeAlias = Callable[[Sequence[Any], Any], Any]


class CallGraph(NamedTuple):
    """A call as IR. If `out`'s old contents are read, it is also the last parameter."""

    parameters: tuple[Node, ...]
    strides: tuple[Strides, ...]
    einsum: Node
    result_dtype: dtypes.DType
    result_strides: Strides | None


def prepare(
    equation: Equation, operands: Sequence[Layout], out: Layout | None, options: Options, space: Space
) -> Call:
    """Return the call, having raised whatever is wrong with it. The options are checked ones."""
    backend = space.backend
    graph = call_graph(equation, operands, out, options)
    needed = 0 if out is not None else prod(graph.einsum.shape) * graph.result_dtype.itemsize
    _require_room("the result", needed, options.max_bytes, backend)
    order = choose_order(graph.einsum, options, backend)
    if is_generic(graph):
        if space is not HOST:
            raise DTypeError(f"{graph.einsum.dtype} is not supported on {space.name}")
        return _generic_call(graph, order)
    compiled = compile_call(graph, order, backend)
    already_there = 0 if out is None else out.nbytes
    _require_room("this contraction", peak_bytes(*compiled) - already_there, options.max_bytes, backend)
    return KernelCall(Executable(compiled, space), len(graph.parameters) > len(operands))


def call_graph(
    equation: Equation, operands: Sequence[Layout], out: Layout | None, options: Options
) -> CallGraph:
    parameters = [ops.parameter(shape, dtype) for shape, _, dtype in operands]
    strides = [layout.strides for layout in operands]
    if out is None:
        einsum = build_einsum(equation, parameters, None, options)
        wanted = result_strides(einsum.shape, operands, options.order)
        return CallGraph(tuple(parameters), tuple(strides), einsum, einsum.dtype, wanted)
    old = ops.parameter(out.shape, out.dtype)
    einsum = build_einsum(equation, parameters, old, options)
    check_out_layout(out.shape, out.strides)
    if options.beta:
        parameters.append(old)
        strides.append(out.strides)
    return CallGraph(tuple(parameters), tuple(strides), einsum, out.dtype, out.strides)


def check_out_layout(shape: Sequence[int], strides: Strides) -> None:
    if may_overlap_itself(shape, strides):
        raise OptionError("out has elements that share memory")


def result_strides(shape: tuple[int, ...], operands: Sequence[Layout], order: str) -> Strides | None:
    """Return the strides that `order` asks for, or None if it leaves them open."""
    if order == "A":
        order = "F" if all(same_layout(x.shape, x.strides, f_strides(x.shape)) for x in operands) else "C"
    return None if order == "K" else c_strides(shape) if order == "C" else f_strides(shape)


def choose_order(
    einsum: Node, options: Options, backend: Backend, search_seconds: float | None = None
) -> Order:
    accumulator = einsum.attributes.accumulator
    rates = backend.rates(accumulator if accumulator in dtypes.CODES else dtypes.COMPLEX128)
    return find_order(network_of(einsum), rates, accumulator.itemsize, options.optimize, search_seconds)


def compile_call(graph: CallGraph, order: Order, backend: Backend, tune: bool = False) -> Compiled:
    output = ops.astype(expand(graph.einsum, order.pairs), graph.result_dtype)
    return compile_graph(graph.parameters, graph.strides, [output], [graph.result_strides], backend, tune)


def is_generic(graph: CallGraph) -> bool:
    """Return whether a dtype is one that only NumPy's own loops take."""
    used = {graph.result_dtype, *[node.dtype for node in execution_order([graph.einsum])]}
    return not used <= dtypes.CODES.keys()


@dataclass(frozen=True, slots=True)
class KernelCall:
    executable: Executable
    reads_out: bool

    def __call__(self, arrays: Sequence[Any], out: Any) -> Any:
        if out is None:
            return self.executable(arrays)[0]
        return self.executable([*arrays, out] if self.reads_out else arrays, [out])[0]


def _generic_call(graph: CallGraph, order: Order) -> Call:
    output = expand(graph.einsum, order.pairs)
    memory_order = "C" if graph.result_strides in (None, c_strides(output.shape)) else "F"

    def call(arrays: Sequence[Any], out: Any) -> Any:
        value = generic.evaluate(output, dict(zip(graph.parameters, [*arrays, out], strict=False)))
        if out is None:
            return np.array(value, order=memory_order)  # type: ignore[call-overload]
        out[...] = value.astype(out.dtype, copy=False)  # a cast of objects can fail half-way
        return out

    return call


def _require_room(what: str, needed: int, max_bytes: int | None, backend: Backend) -> None:
    if max_bytes is not None and needed > max_bytes:
        raise out_of_memory(what, needed, max_bytes)
    if needed > ALWAYS_FREE and needed > (free := backend.free_bytes()):
        raise out_of_memory(what, needed, free)
