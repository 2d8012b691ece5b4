"""Choose the order of a call, and compile it to stay within its memory limit."""

from collections.abc import Collection, Mapping
from math import inf, prod
from typing import NamedTuple

from dotgen.backends.interface import Backend
from dotgen.compiler import Compiled, compile_graph
from dotgen.core import dtypes
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.rates import Rates
from dotgen.eager.graph import CallGraph
from dotgen.eager.limits import SMALL_ROOM, free_room, greediest_route, is_within, too_large, working_bytes
from dotgen.eager.slices import Sketch, Sliced, compile_slices
from dotgen.eager.stages import is_converted
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.passes.order import Origin, expand, network_of
from dotgen.planner.budget import Budget
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Workspace
from dotgen.planner.network import Cut, Order
from dotgen.planner.request import Planned
from dotgen.planner.search import find_order
from dotgen.planner.slicing import Room, cut_to_fit, loosened

# An intermediate with more elements than this is not worth compiling to find that it does not fit.
MAX_ELEMENTS = 2**37
MAX_ROOM = 2**56  # keeps offsets within 64 bits, whatever limit is asked for
ATTEMPTS = 16
FEW_STEPS = 40  # that compile in a few milliseconds
ONE_PAIR = Order(((0, 1),))


class Fitted(NamedTuple):
    order: Order
    program: Compiled | Sliced
    sketch: Sketch
    room: float

    @property
    def working_bytes(self) -> int:
        """The peak, without the result."""
        return working_bytes(self.program, self.room)


def rates_for(einsum: Node, backend: Backend) -> tuple[Rates, int]:
    accumulator = einsum.attributes.accumulator
    like = accumulator if accumulator in dtypes.CODES else dtypes.COMPLEX128
    return backend.rates(like), accumulator.itemsize


def choose_order(
    einsum: Node,
    optimize: object,
    backend: Backend,
    seconds: float | None = None,
    calls: int = 1,
    constants: Collection[int] = (),
) -> Order:
    if isinstance(optimize, Planned):
        return optimize.order
    if optimize is True and seconds is None and len(einsum.attributes.equation.terms) == 2:
        return ONE_PAIR
    network = network_of(einsum)
    operands = einsum.inputs[: len(network.terms)]
    values = None
    if len(operands) > 3 and len(set(operands)) < len(operands):
        given = einsum.attributes.equation.terms
        values = [(x, *map(term.index, term)) for x, term in zip(operands, given, strict=True)]
    rates, itemsize = rates_for(einsum, backend)
    return find_order(
        network, rates, itemsize, optimize, seconds, calls=calls, constants=constants, values=values
    )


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
    asked = asked if asked == inf else min(asked, MAX_ROOM)
    if asked < SMALL_ROOM:
        backend = backend.frugal()
    fitted = _compile(graph, order, backend, asked)
    if fitted is None or not is_within(fitted.program, asked, min(asked, ALWAYS_FREE)):
        room = min(asked, free_room(graph, backend) if here else MAX_ROOM)
        if fitted is None or fitted.working_bytes > room:
            backend = backend.frugal()
            fitted = _with_less_scratch(graph, fitted, backend, room) or _cut(
                graph, order, backend, room, budget, most_seconds
            )
        asked = room
    tuned = _compile(graph, fitted.order, backend, asked, tune=True) if tune else None
    return tuned if tuned and tuned.working_bytes <= asked else fitted


def _with_less_scratch(
    graph: CallGraph, fitted: Fitted | None, frugal: Backend, room: float
) -> Fitted | None:
    """Return the same order on the frugal backend's routes, if that is enough to fit."""
    if fitted is None or fitted.working_bytes - greediest_route(fitted.program).scratch_bytes > room:
        return None
    fitted = _compile(graph, fitted.order, frugal, room)
    return fitted if fitted and fitted.working_bytes <= room else None


def _cut(
    graph: CallGraph, order: Order, backend: Backend, room: float, budget: Budget | None, most_seconds: float
) -> Fitted:
    network = network_of(graph.einsum)
    rates, itemsize = rates_for(graph.einsum, backend)
    prices = prices_for(rates, itemsize, len(network.terms))
    most_cost = most_seconds / prices.seconds
    converted = {n for n, x in enumerate(graph.einsum.inputs[: len(network.terms)]) if is_converted(x)}
    model = Room(int(room) // itemsize, Workspace(), converted)
    # The planner knows no route, so each attempt that is too large teaches it what routes borrow.
    for attempt in range(ATTEMPTS):
        found = cut_to_fit(network, prices, order, model, budget, most_cost) if model.elements else None
        if found is None:
            break
        fitted = _compile(graph, found, backend, room)
        if fitted is not None and fitted.working_bytes <= room:
            return _widened(graph, fitted, backend) if attempt and len(found.pairs) <= FEW_STEPS else fitted
        share, most = model.workspace
        if fitted is not None and room >= SMALL_ROOM:
            route = greediest_route(fitted.program)
            share = max(1.25 * share, route.scratch_bytes / route.work.bytes_moved)
            most = max(most, route.scratch_bytes / itemsize)
        model = Room(int(0.9 * model.elements), Workspace(share, most), converted)
        order, budget = found, None
    raise too_large(graph, room)


def _widened(graph: CallGraph, fitted: Fitted, backend: Backend) -> Fitted:
    """Win back, by compiling wider cuts, what the guesses at the routes' workspace gave away."""
    best = fitted

    def fits(cuts: Mapping[int, Cut]) -> bool:
        nonlocal best
        wider = _compile(graph, Order(fitted.order.pairs, tuple(sorted(cuts.values()))), backend, fitted.room)
        if wider is not None and wider.working_bytes <= fitted.room:
            best = wider
        return best is wider

    loosened(network_of(graph.einsum), {cut.label: cut for cut in fitted.order.cuts}, fits)
    return best


def _compile(
    graph: CallGraph, order: Order, backend: Backend, room: float, tune: bool = False
) -> Fitted | None:
    if order.cuts:
        return Fitted(order, *compile_slices(graph, order, backend, tune), room)
    origins: dict[Node, Origin] = {}
    output = expand(graph.einsum, order.pairs, origins)
    most = MAX_ELEMENTS if room == inf else max(MAX_ELEMENTS, room)
    for node in origins:
        if node is not output and prod(node.shape) > most:
            return None
    result = ops.astype(output, graph.result_dtype)
    compiled = compile_graph(graph.parameters, graph.strides, [result], [graph.result_strides], backend, tune)
    return Fitted(order, compiled, Sketch([output], None, origins), room)
