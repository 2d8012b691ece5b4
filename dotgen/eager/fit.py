"""Choose the order of a call, and compile it to stay within its memory limit."""

from collections.abc import Collection, Iterator
from math import inf, prod
from typing import NamedTuple

from dotgen.backends.interface import Backend, Route
from dotgen.compiler import Compiled, compile_graph
from dotgen.core import dtypes
from dotgen.core.errors import OutOfMemoryError
from dotgen.core.memory import ALWAYS_FREE, describe_bytes, out_of_memory
from dotgen.core.rates import Rates
from dotgen.eager.graph import CallGraph
from dotgen.eager.slices import Sketch, Sliced, compile_slices
from dotgen.eager.stages import is_converted
from dotgen.frontend.options import Options
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.passes.order import Origin, expand, network_of
from dotgen.planner.budget import Budget
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Workspace
from dotgen.planner.network import Order
from dotgen.planner.request import Planned, read_request
from dotgen.planner.search import find_order
from dotgen.planner.slicing import Room, cut_to_fit
from dotgen.runtime.stages import peak_bytes

FREE_SHARE = 0.8
# With less room than this, what routes borrow is not counted: a buffer or two would use it all up.
SMALL_ROOM = 2**20
# NumPy's `(name, limit)` may ask for no intermediate at all, which here means one that stays in cache.
LEAST_NAMED_ROOM = 4 * 2**20
# An intermediate with more elements than this is not worth compiling to find that it does not fit.
MAX_ELEMENTS = 2**37
ATTEMPTS = 16


class Fitted(NamedTuple):
    order: Order
    program: Compiled | Sliced
    sketch: Sketch
    working_bytes: int  # the peak, without the result


def rates_for(einsum: Node, backend: Backend) -> tuple[Rates, int]:
    accumulator = einsum.attributes.accumulator
    return backend.rates(
        accumulator if accumulator in dtypes.CODES else dtypes.COMPLEX128
    ), accumulator.itemsize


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


def check_result(graph: CallGraph, max_bytes: int | None, backend: Backend | None) -> None:
    """Refuse a result that is past the limit, or past what is free on `backend`."""
    if max_bytes is not None and graph.new_bytes > max_bytes:
        raise out_of_memory("the result", graph.new_bytes, max_bytes)
    if backend and graph.new_bytes > ALWAYS_FREE and graph.new_bytes > (free := backend.free_bytes()):
        raise out_of_memory("the result", graph.new_bytes, free)


def asked_room(graph: CallGraph, options: Options) -> float:
    """Return the bytes that the options allow beyond the result."""
    room = inf if options.max_bytes is None else options.max_bytes - graph.new_bytes
    if isinstance(options.optimize, Planned):
        room = min(room, options.optimize.room)
    elif isinstance(options.optimize, tuple | list):
        named = read_request(options.optimize).limit * graph.einsum.attributes.accumulator.itemsize
        room = min(room, max(named, LEAST_NAMED_ROOM))
    return room


def free_room(graph: CallGraph, backend: Backend) -> int:
    """Return most of what the result leaves free, coarsely, so that small changes leave the slices alone."""
    room = max(0, int(FREE_SHARE * (backend.free_bytes() - graph.new_bytes)))
    dropped = max(0, room.bit_length() - 3)
    return room >> dropped << dropped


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
    fitted = _compile(graph, order, backend, asked)
    if fitted is None or fitted.working_bytes > min(asked, ALWAYS_FREE):
        room = min(asked, free_room(graph, backend)) if here else asked
        if fitted is None or fitted.working_bytes > room:
            fitted = _cut(graph, order, backend, room, budget, most_seconds)
        asked = room
    tuned = _compile(graph, fitted.order, backend, asked, tune=True) if tune else None
    return tuned if tuned and tuned.working_bytes <= asked else fitted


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
    for _ in range(ATTEMPTS):
        found = cut_to_fit(network, prices, order, model, budget, most_cost) if model.elements else None
        if found is None:
            break
        fitted = _compile(graph, found, backend, room)
        if fitted is not None and fitted.working_bytes <= room:
            return fitted
        share, most = model.workspace
        if fitted is not None and room >= SMALL_ROOM:
            route = _greediest_route(fitted.program)
            share = max(1.25 * share, route.scratch_bytes / route.work.bytes_moved)
            most = max(most, route.scratch_bytes / itemsize)
        model = Room(int(0.9 * model.elements), Workspace(share, most), converted)
        order, budget = Order(found.pairs, order.cuts), None
    raise too_large(graph, room)


def too_large(graph: CallGraph, room: float) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"no slicing that could ever finish fits the intermediates in the {describe_bytes(int(room))} that "
        f"may be used beside the result, which takes {describe_bytes(graph.new_bytes)}"
    )


def _compile(
    graph: CallGraph, order: Order, backend: Backend, room: float, tune: bool = False
) -> Fitted | None:
    if order.cuts:
        sliced, sketch = compile_slices(graph, order, backend, tune)
        return Fitted(order, sliced, sketch, _sliced_bytes(sliced, room))
    origins: dict[Node, Origin] = {}
    output = expand(graph.einsum, order.pairs, origins)
    if len(origins) > 1 and any(prod(node.shape) > MAX_ELEMENTS for node in origins):
        return None
    result = ops.astype(output, graph.result_dtype)
    compiled = compile_graph(graph.parameters, graph.strides, [result], [graph.result_strides], backend, tune)
    return Fitted(order, compiled, Sketch([output], None, origins), _working_bytes(compiled, room))


def _working_bytes(compiled: Compiled, room: float) -> int:
    schedule, routes = compiled
    if room < SMALL_ROOM:
        routes = tuple(route._replace(scratch_bytes=0) for route in routes)
    return peak_bytes(schedule, routes) - _result_bytes(compiled)


def _result_bytes(compiled: Compiled) -> int:
    return sum([result.nbytes for result in compiled.schedule.results])


def _sliced_bytes(sliced: Sliced, room: float) -> int:
    block = next(iter(sliced.blocks.values()))
    sums = _result_bytes(block.add_slice) * (1 + (sliced.group > 1))
    sums += _result_bytes(block.start) * (sliced.groups_per_block > 1)
    looped = sums + max(_working_bytes(compiled, room) for compiled in _looped(sliced))
    return _result_bytes(sliced.ahead) + max(looped, _working_bytes(sliced.ahead, room))


def _looped(sliced: Sliced) -> Iterator[Compiled]:
    yield from sliced.bodies.values()
    for block in sliced.blocks.values():
        yield from block if sliced.inner else [block.finish]


def _greediest_route(program: Compiled | Sliced) -> Route:
    parts = [program.ahead, *_looped(program)] if isinstance(program, Sliced) else [program]
    return max((route for part in parts for route in part.routes), key=lambda route: route.scratch_bytes)
