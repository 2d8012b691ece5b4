"""Run a graph on arrays: the call cache behind `conv`, compiled graphs and `jit`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from dotgen.backends.interface import forced_route
from dotgen.compiler import Executable, compile_graph
from dotgen.core.memory import ALWAYS_FREE, out_of_memory
from dotgen.core.strides import c_strides
from dotgen.dispatch import Signature, layout_of
from dotgen.interop import host
from dotgen.interop.arrays import gather
from dotgen.interop.libraries import adapter_for
from dotgen.interop.space import Space
from dotgen.ir import ops
from dotgen.ir.node import Build
from dotgen.optimizer import optimize_graph
from dotgen.passes.expand import expand_composites
from dotgen.runtime.stages import peak_bytes

# By type, the operands that take a call over, such as graph nodes. Each takes the build and the operands.
TRACERS: dict[type, Callable[[Build, Sequence[Any]], Sequence[Any]]] = {}

_CACHED_CALLS = 256


def prepare(
    build: Build, signatures: tuple[Signature, ...], space: Space, route: str | None, optimize: bool = True
) -> Executable:
    """Compile for arrays with these signatures, to results in C order. `route` only keys a cache."""
    layouts = [layout_of(signature, f"operand {position}") for position, signature in enumerate(signatures)]
    parameters = [ops.parameter(shape, dtype) for shape, _, dtype in layouts]
    outputs = build(parameters)
    outputs = expand_composites(optimize_graph(outputs) if optimize else outputs)
    strides, wanted = [layout.strides for layout in layouts], [c_strides(node.shape) for node in outputs]
    for backend in (space.backend, space.backend.frugal()):
        compiled = compile_graph(parameters, strides, outputs, wanted, backend)
        needed = peak_bytes(*compiled)
        if space is not host.HOST:  # the results may come from torch's cache, which the backend cannot see
            needed -= sum(result.nbytes for result in compiled.schedule.results)
        if needed <= ALWAYS_FREE or needed <= (free := backend.free_bytes()):
            return Executable(compiled, space)
    raise out_of_memory("this call", needed, free)


_shared = lru_cache(maxsize=_CACHED_CALLS)(prepare)


def run(
    build: Build,
    arrays: Sequence[Any],
    prepared: Callable[..., Executable] = _shared,
    empty: Callable[..., Any] | None = None,
) -> Sequence[Any]:
    """Return the graph's results. `prepared` is a cached `prepare`; `empty(shape, dtype)` makes a result."""
    for array in arrays:
        if tracer := TRACERS.get(type(array)):
            return tracer(build, arrays)
    if adapter := adapter_for(arrays):
        return adapter.run_graph(build, arrays, partial(run, prepared=prepared), run)
    space, arrays = gather(arrays)
    if space is host.HOST:
        arrays = host.made_regular(arrays)
    signatures = tuple([(x.shape, x.strides, x.dtype) for x in arrays])
    executable = prepared(build, signatures, space, forced_route())
    return executable(arrays, empty and [empty(x.shape, x.dtype) for x in executable.schedule.results])
