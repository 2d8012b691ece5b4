"""Compile a call to stay within its memory limit."""

from collections.abc import Mapping
from math import inf, prod
from typing import NamedTuple

from dotgen.backends.interface import Backend
from dotgen.compiler.call_graph import CallGraph
from dotgen.compiler.executable import Compiled, compile_steps
from dotgen.compiler.slice_graphs import is_converted
from dotgen.compiler.slices import ReportedGraph, Sliced, compile_slices
from dotgen.compiler.working_memory import (
    SMALL_LIMIT,
    default_limit,
    greediest_route,
    is_within,
    too_large,
    working_bytes,
)
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.semirings import LOG
from dotgen.core.watch import UNWATCHED, WHOLE
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.passes.choose import can_watch, may_leave_range, rates_for, watch_for
from dotgen.passes.order import Origin, expand, network_of
from dotgen.planner.budget import Budget
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Workspace
from dotgen.planner.network import Cut, Order
from dotgen.planner.slicing import MemoryModel, cut_to_fit, loosened
from dotgen.planner.written import with_scales_in_place

# An intermediate with more elements than this is not worth compiling to find that it does not fit.
MAX_ELEMENTS = 2**37
MAX_LIMIT = 2**56  # keeps offsets within 64 bits, whatever limit is asked for
ATTEMPTS = 16
FEW_ELEMENTS = 2**14
FEW_STEPS = 40  # that compile in a few milliseconds


class Fitted(NamedTuple):
    order: Order
    program: Compiled | Sliced
    reported: ReportedGraph
    working_limit: float

    @property
    def working_bytes(self) -> int:
        """The peak, without the result."""
        return working_bytes(self.program, self.working_limit)


def fit(
    graph: CallGraph,
    order: Order,
    backend: Backend,
    asked: float,
    budget: Budget | None,
    *,
    here: bool = True,
    most_seconds: float = inf,
    tune: bool = False,
) -> Fitted:
    """Compile within `asked` bytes beyond the result, and within what is free if it is to run `here`.

    The order gains whatever cuts it needs, and with a budget it is improved around them.
    """
    asked = asked if asked == inf else min(asked, MAX_LIMIT)
    if asked < SMALL_LIMIT:
        backend = backend.frugal()
    fitted = _compile(graph, order, backend, asked)
    if fitted is None or not is_within(fitted.program, asked, min(asked, ALWAYS_FREE)):
        working_limit = min(asked, default_limit(graph, backend) if here else MAX_LIMIT)
        if fitted is None or fitted.working_bytes > working_limit:
            backend = backend.frugal()
            fitted = _with_less_scratch(graph, fitted, backend, working_limit) or _cut(
                graph, order, backend, working_limit, budget, most_seconds
            )
        asked = working_limit
    tuned = _compile(graph, fitted.order, backend, asked, tune=True) if tune else None
    return tuned if tuned and tuned.working_bytes <= asked else fitted


def _with_less_scratch(
    graph: CallGraph, fitted: Fitted | None, frugal: Backend, working_limit: float
) -> Fitted | None:
    """Return the same order on the frugal backend's routes, if that is enough to fit."""
    if fitted is None or fitted.working_bytes - greediest_route(fitted.program).scratch_bytes > working_limit:
        return None
    fitted = _compile(graph, fitted.order, frugal, working_limit)
    return fitted if fitted and fitted.working_bytes <= working_limit else None


def _cut(
    graph: CallGraph,
    order: Order,
    backend: Backend,
    working_limit: float,
    budget: Budget | None,
    most_seconds: float,
) -> Fitted:
    network = network_of(graph.einsum)
    rates, itemsize = rates_for(graph.einsum, backend)
    prices = prices_for(rates, itemsize, len(network.terms))
    most_cost = most_seconds / prices.seconds
    converted = {n for n, x in enumerate(graph.einsum.inputs[: len(network.terms)]) if is_converted(x)}
    model = MemoryModel(int(working_limit) // itemsize, Workspace(), converted)
    is_log = graph.einsum.attributes.semiring == LOG
    # The planner knows no route, so each attempt that is too large teaches it what routes borrow.
    for attempt in range(ATTEMPTS):
        found = cut_to_fit(network, prices, order, model, budget, most_cost) if model.elements else None
        if found is None:
            break
        if found.pairs != order.pairs and not can_watch(backend) and may_leave_range(graph.einsum):
            found = found._replace(pairs=with_scales_in_place(network, found.pairs))
        fitted = _compile(graph, found, backend, working_limit)
        if fitted is not None and fitted.working_bytes <= working_limit:
            return _widened(graph, fitted, backend) if attempt and len(found.pairs) <= FEW_STEPS else fitted
        share, most = model.workspace
        if fitted is not None and working_limit >= SMALL_LIMIT:
            route = greediest_route(fitted.program)
            share = max(1.25 * share, route.scratch_bytes / route.work.bytes_moved)
            most = max(most, route.scratch_bytes / itemsize)
        # Nor does it know of the exponentials of a log product.
        shrink = 0.9 * (working_limit / fitted.working_bytes if fitted and is_log else 1)
        model = MemoryModel(int(shrink * model.elements), Workspace(share, most), converted)
        order, budget = found, None
    raise too_large(graph, working_limit)


def _widened(graph: CallGraph, fitted: Fitted, backend: Backend) -> Fitted:
    """Win back, by compiling wider cuts, what the guesses at the routes' workspace gave away."""
    best = fitted

    def fits(cuts: Mapping[int, Cut]) -> bool:
        nonlocal best
        wider = _compile(
            graph, Order(fitted.order.pairs, tuple(sorted(cuts.values()))), backend, fitted.working_limit
        )
        if wider is not None and wider.working_bytes <= fitted.working_limit:
            best = wider
        return best is wider

    loosened(network_of(graph.einsum), {cut.label: cut for cut in fitted.order.cuts}, fits)
    return best


def watch_of(graph: CallGraph, order: Order, backend: Backend) -> int:
    watch = watch_for(graph.einsum, order.pairs, backend)
    if graph.is_part:
        return watch and graph.watch
    # The order written is not worth the copy of a large `out` that its chains would need.
    if (
        watch == WHOLE
        and len(order.pairs) > 1
        and graph.reads_out
        and prod(graph.einsum.shape) > FEW_ELEMENTS
    ):
        return UNWATCHED
    return min(watch, graph.watch)


def _compile(
    graph: CallGraph, order: Order, backend: Backend, working_limit: float, tune: bool = False
) -> Fitted | None:
    watch = watch_of(graph, order, backend)
    if order.cuts:
        return Fitted(order, *compile_slices(graph, order, backend, tune, watch), working_limit)
    origins: dict[Node, Origin] = {}
    output = expand(graph.einsum, order.pairs, origins, watch, graph.is_part)
    most = MAX_ELEMENTS if working_limit == inf else max(MAX_ELEMENTS, working_limit)
    for node in origins:
        if node is not output and prod(node.shape) > most:
            return None
    result = ops.astype(output, graph.result_dtype)
    # A watched chain needs a copy of the `out` that it reads, which a limit leaves no room for.
    chains = working_limit == inf or not watch or not graph.reads_out
    compiled = compile_steps(
        graph.parameters, graph.strides, [result], [graph.result_strides], backend, tune, chains
    )
    return Fitted(order, compiled, ReportedGraph([output], None, origins), working_limit)
