"""Orders to start a search from, which need no extension."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from math import log2
from random import Random
from typing import NamedTuple, TypeAlias

from dotgen.planner.forest import Forest
from dotgen.planner.front import front_pairs, front_seconds
from dotgen.planner.greedy import greedy_pairs, join_smallest_first
from dotgen.planner.network import Network, Pairs

# The nominal time of the greedy search and of elimination in Python, for each label of each term.
PLACE_SECONDS = 1e-5
# A label that more terms have is summed last, which keeps the time linear.
MOST_HOLDERS = 64


class Started(NamedTuple):
    pairs: Pairs
    seconds: float  # that it took, nominally
    is_complete: bool = True  # if not, the order is whole but poor


# A start may give up after the seconds that it is given.
Start: TypeAlias = Callable[[Network, Random, float], Started]


def greedy(network: Network, random: Random, most: float) -> Started:
    return Started(greedy_pairs(network), PLACE_SECONDS * network.places())


def front(network: Network, random: Random, most: float) -> Started:
    return Started(front_pairs(network, random.getrandbits(48)), front_seconds(network))


def least_weight(network: Network, random: Random, most: float) -> Started:
    """Sum label after label, always the one whose terms have the fewest elements together."""
    forest = Forest(network)
    bits = [log2(size or 1) for size in network.sizes]

    def weight(label: int) -> float:
        labels = frozenset().union(*[forest.terms[term] for term in forest.holders[label]])
        return sum([bits[other] for other in labels]) + ties[label]

    ties = [random.random() / 2 for _ in bits]
    summed = [
        a for a in range(len(bits)) if a not in forest.output and len(forest.holders[a]) <= MOST_HOLDERS
    ]
    heap = [(weight(label), label) for label in summed]
    heapify(heap)
    while heap:
        known, label = heappop(heap)
        if len(forest.holders[label]) < 2:
            continue
        # Weights mostly grow, so each is brought up to date only when its turn seems to have come.
        if (now := weight(label)) > known:
            heappush(heap, (now, label))
        else:
            join_smallest_first(forest, forest.holders[label])
    join_smallest_first(forest, forest.live)
    return Started(tuple(forest.pairs), PLACE_SECONDS * network.places())
