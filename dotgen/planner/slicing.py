"""Cut labels until an order fits in memory, and improve the order around the cuts."""

from collections import Counter
from collections.abc import Collection, Mapping
from math import inf, log2
from typing import NamedTuple

from dotgen.planner.anneal import cool
from dotgen.planner.budget import Budget
from dotgen.planner.cost import Prices
from dotgen.planner.engine import ENGINE
from dotgen.planner.footprint import Costs, Footprint, Node, Workspace, nodes_of
from dotgen.planner.forest import Forest
from dotgen.planner.network import Cut, Network, Order, Pairs

MAX_SLICES = 2**64
# Each label whose last chunk is shorter doubles the programs to compile.
MAX_RAGGED = 2
# Hot enough to move the steps around a new cut, and too cool to lose the shape of the tree.
TEMPERATURE = 0.2


class Room(NamedTuple):
    elements: float  # for everything but the operands and the result
    workspace: Workspace = Workspace()
    converted: Collection[int] = ()  # the operands that are copied to another type first


def cut_to_fit(
    network: Network, prices: Prices, order: Order, room: Room, budget: Budget | None, most_cost: float = inf
) -> Order | None:
    """Return `order` with the cuts that make it fit, or None if they are too many or cost too much.

    With a budget, the pairs may change too.
    """
    cost, improved = inf, None
    if budget is not None and len(order.pairs) > 1:
        cost, improved = _fitted(network, prices, order, room, budget, most_cost)
    plain_cost, plain = _fitted(network, prices, order, room, None, min(most_cost, 2 * cost))
    return plain if plain_cost <= cost else improved


def _fitted(
    network: Network, prices: Prices, order: Order, room: Room, budget: Budget | None, most_cost: float
) -> tuple[float, Order | None]:
    pairs, cuts = order.pairs, {cut.label: cut for cut in order.cuts}
    nodes = nodes_of(network, pairs, room.converted)
    while True:
        footprint = Footprint(network, nodes, cuts)
        largest = max(size for size, node in zip(footprint.elements, nodes, strict=True) if node.inputs)
        if largest * footprint.slices > MAX_SLICES * int(room.elements):
            return inf, None
        excess = footprint.peak(room.workspace) / room.elements
        if excess <= 1:
            break
        costs = footprint.costs(prices)
        cut = _next_cut(network, footprint, costs, room, excess)
        if cut is None or costs.total > most_cost:
            return inf, None
        cuts[cut.label] = cut
        if budget is not None:
            run_seconds = costs.total * prices.seconds
            seconds = budget.left(len(network.terms), run_seconds) / (1 + 1.5 * log2(excess))
            pairs = _reordered(
                network, prices, Order(pairs, tuple(cuts.values())), budget, seconds, largest / excess
            )
            nodes = nodes_of(network, pairs, room.converted)
    cuts = _loosened(network, nodes, cuts, room)
    cost = Footprint(network, nodes, cuts).costs(prices).total
    return cost, Order(pairs, tuple(sorted(cuts.values())))


def _next_cut(network: Network, footprint: Footprint, costs: Costs, room: Room, excess: float) -> Cut | None:
    """Return the cut that shrinks the large tensors the most for the time that it adds."""
    sizes = [
        size * bool(node.inputs) + room.workspace.beside(size)
        for size, node in zip(footprint.elements, footprint.nodes, strict=True)
    ]
    target = max(sizes) / max(2.0, excess)
    gains: Counter[int] = Counter()
    for size, node in zip(sizes, footprint.nodes, strict=True):
        if size > target:
            gains.update(dict.fromkeys(node.labels, round(16 * log2(size / target)) + 1))

    def merit(cut: Cut) -> float:
        factor = cut.chunks / (footprint.cuts[cut.label].chunks if cut.label in footprint.cuts else 1)
        slowdown = max(1.0, costs.with_finer(cut.label, factor) / costs.total)
        return gains[cut.label] * min(log2(factor), max(1.0, log2(excess))) / log2(1.02 * slowdown)

    candidates = [
        _cut(network, footprint.cuts, label, (footprint.sizes[label] + 1) // 2)
        for label in gains
        if footprint.sizes[label] > 1
    ]
    return max(candidates, key=merit, default=None)


def _cut(network: Network, cuts: Mapping[int, Cut], label: int, most: int) -> Cut:
    """Return a cut into chunks of at most `most`, which are even if that makes them not much smaller."""
    size = network.sizes[label]
    ragged = sum(bool(cut.size % cut.chunk) for cut in cuts.values() if cut.label != label)
    fewest = -(-size // most)
    tried = range(fewest, min(size, fewest + 4096, fewest * 5 // 4 if ragged < MAX_RAGGED else size) + 1)
    chunks = next((count for count in tried if size % count == 0), fewest if ragged < MAX_RAGGED else size)
    return Cut(label, size, -(-size // chunks))


def _loosened(network: Network, nodes: list[Node], cuts: dict[int, Cut], room: Room) -> dict[int, Cut]:
    """Widen or drop the cuts that later ones made needless."""
    for label in list(cuts):
        for growth in (2, 1.4):
            while label in cuts:
                cut = cuts[label]
                wider = {**cuts, label: _cut(network, cuts, label, min(cut.size, int(growth * cut.chunk)))}
                if wider[label].chunk <= cut.chunk:
                    break
                if wider[label].chunks == 1:
                    del wider[label]
                if not wider or Footprint(network, nodes, wider).peak(room.workspace) > room.elements:
                    break
                cuts = wider
    return cuts


def _reordered(
    network: Network, prices: Prices, order: Order, budget: Budget, seconds: float, cap: float
) -> Pairs:
    chunks = {cut.label: cut.chunk for cut in order.cuts}
    sliced = network._replace(sizes=tuple(chunks.get(n, size) for n, size in enumerate(network.sizes)))
    whole = Forest(sliced).part(range(len(network.terms)))
    if seconds < ENGINE.sweep_seconds(whole):
        return order.pairs
    repeats = tuple(1 if chunks.keys().isdisjoint(term) else order.slices for term in network.terms)
    return cool(
        ENGINE, whole, prices._replace(repeats=repeats), order.pairs, TEMPERATURE, seconds, budget, cap
    )[1]
