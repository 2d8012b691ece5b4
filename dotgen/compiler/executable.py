"""From a graph of steps to a schedule with routes, and from there to arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dotgen.arrays.host import HOST
from dotgen.arrays.space import Signature, Space
from dotgen.backends.cpu.backend import CPU
from dotgen.backends.interface import Backend, Route, forced_route
from dotgen.core.errors import OptionError, brief
from dotgen.core.memory import out_of_memory
from dotgen.core.strides import in_bytes
from dotgen.ir.node import Node
from dotgen.lowering.chains import form_chains
from dotgen.lowering.lower import lower
from dotgen.lowering.schedule import Schedule, Strides
from dotgen.passes.choose import order_einsums
from dotgen.passes.semirings import lower_semirings
from dotgen.runtime.fusion import fuse_chains
from dotgen.runtime.program import Program, select_routes


class Compiled(NamedTuple):
    """Plain data, which needs no device."""

    schedule: Schedule
    routes: tuple[Route, ...]


def compile_graph(
    parameters: Sequence[Node],
    strides: Sequence[Strides],
    outputs: Sequence[Node],
    output_strides: Sequence[Strides | None],
    backend: Backend,
) -> Compiled:
    """Compile a graph whose einsums are yet to be ordered."""
    return compile_steps(parameters, strides, order_einsums(outputs, backend), output_strides, backend)


def compile_steps(
    parameters: Sequence[Node],
    strides: Sequence[Strides],
    outputs: Sequence[Node],
    output_strides: Sequence[Strides | None],
    backend: Backend,
    tune: bool = False,
    chains: bool = True,
) -> Compiled:
    """Compile for parameters with these strides. An output whose strides are None gets the fastest."""
    outputs = lower_semirings(outputs, backend)
    schedule = lower(parameters, strides, outputs, output_strides, backend.layout_advisor)
    forced = _checked_route(backend)
    if chains:
        schedule = fuse_chains(form_chains(schedule, backend.cache), backend, forced, tune)
    return Compiled(schedule, select_routes(schedule, backend, forced, tune))


def _checked_route(backend: Backend) -> str | None:
    """A route of the other backend is no error: one program may use both."""
    forced = forced_route()
    if forced is None or forced in backend.route_names:
        return forced
    from dotgen.backends.cuda.backend import ROUTE_NAMES

    if forced not in (*CPU.route_names, *ROUTE_NAMES):
        names = ", ".join(backend.route_names)
        raise OptionError(f"DOTGEN_ROUTE is {brief(forced)}, but the {backend.name} routes are {names}")
    return None


class Repeatable(NamedTuple):
    """What the extension needs to repeat a call. kernels/python/call_cache.cpp reads it by position."""

    program: Any  # a `_native.Program`, which it runs by itself on NumPy arrays; None for a view
    results: Sequence[Signature]
    reads_out: bool = False  # `out` is also the last parameter
    recover: Callable[..., Any] | None = None  # takes a `RangeError`, the operands and `out`
    array_types: tuple[type, ...] = ()  # of a device, which it knows by CuPy's attributes
    run_at: Callable[[Sequence[int], Sequence[Any], Any], Sequence[Any]] | None = None  # for those


class Executable:
    """A compiled graph, bound to a space. Each call first sees that `checked_bytes` are free."""

    def __init__(self, compiled: Compiled, space: Space, checked_bytes: int = 0) -> None:
        self.space, self._checked_bytes = space, checked_bytes
        self.schedule = compiled.schedule
        with space.activate():
            self.program = Program(compiled.schedule, compiled.routes, space.backend)
        self._results = [
            (r.shape, in_bytes(r.strides, r.dtype.itemsize), r.dtype) for r in compiled.schedule.results
        ]

    def __call__(self, arrays: Sequence[Any], results: Sequence[Any] | None = None) -> Sequence[Any]:
        """Return the results, which are new unless given. All arrays have the schedule's layouts."""
        if self._checked_bytes and not self.space.backend.has_room(self._checked_bytes):
            raise out_of_memory("this call", self._checked_bytes, self.space.backend.free_bytes())
        return self._run(list(map(self.space.address, arrays)), results)

    def repeatable(self, recover: Callable[..., Any], reads_out: bool = False) -> Repeatable | None:
        on_host = Repeatable(self.program.native, self._results, reads_out, recover)
        if self.space is HOST:
            return None if self._checked_bytes else on_host
        types = self.space.array_types
        return on_host._replace(array_types=types, run_at=self._run_at) if types else None

    def _run_at(self, addresses: Sequence[int], operands: Sequence[Any], out: Any) -> Sequence[Any]:
        results = self._run(addresses, None if out is None else [out])
        self.space.note_read(operands)
        return results

    def _run(self, addresses: Sequence[int], results: Sequence[Any] | None) -> Sequence[Any]:
        space = self.space
        with space.activate():
            if results is None:
                results = [space.empty(*result) for result in self._results]
            self.program.run([*addresses, *map(space.address, results)])
        return results
