"""Choose the order of an einsum for a backend, and how closely its steps are watched."""

from collections.abc import Collection, Sequence

from dotgen.backends.interface import Backend
from dotgen.core import dtypes
from dotgen.core.rates import Rates
from dotgen.core.semirings import MAX_TIMES, ORDINARY
from dotgen.core.watch import EACH, UNWATCHED, WHOLE
from dotgen.ir.node import Node, rewrite
from dotgen.passes.order import expand, network_of
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Footprint, Workspace, nodes_of
from dotgen.planner.network import Cut, Order, Pairs
from dotgen.planner.search import find_order
from dotgen.planner.written import in_sequence, is_written

# Where nothing watches, another order must gain about a GPU's launch before it replaces the one written.
SLACK_SECONDS = 5e-6
ONE_PAIR = Order(((0, 1),))
_ONLY_HALVES = {dtypes.FLOAT16}
# A limit that is not in bytes may allow next to no intermediate, which here means one that stays in cache.
LEAST_LIMIT = 4 * 2**20


def rates_for(einsum: Node, backend: Backend) -> tuple[Rates, int]:
    accumulator = einsum.attributes.accumulator
    like = accumulator if accumulator in dtypes.CODES else dtypes.COMPLEX128
    return backend.rates(like), accumulator.itemsize


def can_watch(backend: Backend) -> bool:
    return backend.name == "cpu"


def may_leave_range(einsum: Node) -> bool:
    """No product of a few float16 leaves float32, in any order."""
    if einsum.attributes.accumulator.kind not in "fc" or einsum.attributes.semiring not in (
        ORDINARY,
        MAX_TIMES,
    ):
        return False
    return len(einsum.inputs) > 4 or {x.dtype for x in einsum.inputs} != _ONLY_HALVES


def watch_for(einsum: Node, pairs: Pairs, backend: Backend) -> int:
    """In the order written only a sum can go further than the terms do, which shows in the whole result."""
    if not can_watch(backend) or not may_leave_range(einsum):
        return UNWATCHED
    return WHOLE if len(pairs) < 2 or is_written(pairs) else EACH


def choose_order(
    einsum: Node,
    optimize: object,
    backend: Backend,
    seconds: float | None = None,
    calls: int = 1,
    constants: Collection[int] = (),
    slack: float | None = None,
) -> Order:
    """A `slack` says that the steps will not be watched, even if the backend could: see `find_order`."""
    if optimize is True and seconds is None and len(einsum.attributes.equation.terms) == 2:
        return ONE_PAIR
    network = network_of(einsum)
    operands = einsum.inputs[: len(network.terms)]
    values = None
    if len(operands) > 3 and len(set(operands)) < len(operands):
        given = einsum.attributes.equation.terms
        values = [(x, *map(term.index, term)) for x, term in zip(operands, given, strict=True)]
    if slack is None and not can_watch(backend):
        slack = SLACK_SECONDS
    if slack is not None and not may_leave_range(einsum):
        slack = None
    rates, itemsize = rates_for(einsum, backend)
    return find_order(
        network,
        rates,
        itemsize,
        optimize,
        seconds,
        calls=calls,
        constants=constants,
        values=values,
        slack=slack,
    )


def order_of(einsum: Node, backend: Backend, slack: float | None = None) -> Order:
    """Return the order that a graph's einsum was given, or else the one that it asks for."""
    attributes = einsum.attributes
    if attributes.pairs is None:
        search = True if attributes.search == "auto" else attributes.search
        return choose_order(einsum, search, backend, slack=slack)
    sizes = attributes.equation.sizes
    return Order(attributes.pairs, tuple([Cut(label, sizes[label], n) for label, n in attributes.cuts]))


def order_einsums(outputs: Sequence[Node], backend: Backend) -> list[Node]:
    """The pass, for einsums that nothing is to watch or to slice."""
    return rewrite(outputs, lambda x: expand(x, order_of(x, backend).pairs) if x.op == "einsum" else x)


def limit_of(einsum: Node) -> int:
    """Return the limit of a bounded einsum. Where only its cuts say so, it is what they leave."""
    attributes, network = einsum.attributes, network_of(einsum)
    if attributes.working_limit is not None:
        return int(attributes.working_limit)
    cuts = {label: Cut(label, network.sizes[label], chunk) for label, chunk in attributes.cuts}
    peak = Footprint(network, nodes_of(network, attributes.pairs, ()), cuts).peak(Workspace())
    return max(LEAST_LIMIT, int(min(peak * attributes.accumulator.itemsize, 2**62)))


def sequenced(einsum: Node, order: Order, backend: Backend) -> Order:
    """Return the order, or one in its place that suits factors which do not commute."""
    network = network_of(einsum)
    pairs = in_sequence(network, prices_for(*rates_for(einsum, backend), len(network.terms)), order.pairs)
    return order._replace(pairs=pairs)
