"""A quick order: always join the pair that frees the most memory."""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import islice

from dotgen.planner.forest import Forest
from dotgen.planner.network import Network, Pairs

# A term is weighed against this many holders of each label, and this many terms in all, so that
# a label which thousands of terms share costs linear time.
HOLDERS_PER_LABEL = 8
NEIGHBOURS = 64


def neighbours(forest: Forest, number: int) -> list[int]:
    """Return live terms that share a summed label with this one."""
    found: dict[int, None] = {}
    for label in forest.terms[number] - forest.output:
        holders = forest.holders[label]
        if len(holders) > HOLDERS_PER_LABEL:
            holders = dict.fromkeys(islice(reversed(holders), HOLDERS_PER_LABEL))
        found.update(holders)
        if len(found) > NEIGHBOURS:
            break
    found.pop(number, None)
    return list(found)


def greedy_pairs(network: Network) -> Pairs:
    forest = Forest(network)
    elements, live = forest.elements, forest.live
    candidates: list[tuple[int, int, int, int]] = []

    def offer(first: int, second: int) -> None:
        multiply_adds, written = forest.measure(first, second)
        heappush(candidates, (written - elements[first] - elements[second], multiply_adds, first, second))

    for pair in {(min(a, b), max(a, b)) for a in live for b in neighbours(forest, a)}:
        offer(*pair)
    while candidates:
        _, _, first, second = heappop(candidates)
        if first in live and second in live:
            product = forest.join(first, second)
            for other in neighbours(forest, product):
                offer(other, product)

    join_smallest_first(forest, live)  # what is left shares no summed label
    return tuple(forest.pairs)


def join_smallest_first(forest: Forest, members: Iterable[int]) -> None:
    rest = [(forest.elements[number], number) for number in members]
    heapify(rest)
    while len(rest) > 1:
        product = forest.join(heappop(rest)[1], heappop(rest)[1])
        heappush(rest, (forest.elements[product], product))
