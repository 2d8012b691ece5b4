"""The starts that need the extension: elimination by least fill, alone or guided by partitions."""

from collections.abc import Sequence
from math import sqrt
from random import Random
from typing import NamedTuple

from dotgen._search import dissect, eliminate, peel
from dotgen.planner.front import one_by_one
from dotgen.planner.network import Network
from dotgen.planner.starts import Started

# The nominal time of a unit of the extension's work, and of handing it one label of one term.
WORK_SECONDS = 2e-9
PASSING_SECONDS = 1.5e-7


class Rule(NamedTuple):
    """The label with the least score is summed next. The score weighs three measures, all in bits."""

    fill: float  # the root of the links that it adds between its neighbours
    degree: float  # its neighbours. A negative weight lets one large product grow, rather than many.
    mean: float  # the links that it adds for each neighbour
    noise: float  # each label's score is up to this share larger, at random
    seed: int


class Dissection(NamedTuple):
    imbalance: float  # the largest difference of the halves, as a share of both
    boundary: float  # how far the halves are weighed by their labels that are cut already
    smallest: int  # a part of this many terms is not divided
    seed: int


class Peeling(NamedTuple):
    imbalance: float
    haste: float  # the bits that the front may grow by, rather than leave a term behind for a row
    tries: int  # at the cut
    seed: int


def least_fill(network: Network, random: Random, most: float) -> Started:
    mean = random.choice([0, 1])
    return _eliminated(network, Rule(1 - mean, 0, mean, _noise(random), _seed(random)), most)


def growing(network: Network, random: Random, most: float) -> Started:
    mean = random.choice([0, 0, 1])
    degree = -random.uniform(0.2, 0.8) / (1 + mean)
    return _eliminated(network, Rule(1 - mean, degree, mean, _noise(random), _seed(random)), most)


def least_degree(network: Network, random: Random, most: float) -> Started:
    return _eliminated(network, Rule(0, 1, 0, _noise(random), _seed(random)), most)


def dissected(network: Network, random: Random, most: float) -> Started:
    """Sum the labels within the parts first, and those of the first cut last."""
    smallest = max(8, int(len(network.terms) / 2 ** random.uniform(0.5, 4)))
    how = Dissection(random.uniform(0.03, 0.6), random.uniform(0, 0.9), smallest, _seed(random))
    depths, work = dissect(network, how, most / WORK_SECONDS)
    delays = [0 if depth < 0 else 1e3 * (1e3 - depth) for depth in depths]
    return _guided(network, random, most, delays, work)


def peeled(network: Network, random: Random, most: float) -> Started:
    sequence, work = _peel(network, random, most)
    return Started(one_by_one(sequence), _seconds(network, work))


def along_a_peel(network: Network, random: Random, most: float) -> Started:
    """Sum the labels in about the sequence of a front, so that small products form ahead of it."""
    sequence, work = _peel(network, random, most)
    pull = 2 ** random.uniform(-2, 4) / sqrt(len(sequence))
    delays = [0.0] * len(network.sizes)
    for position, term in enumerate(sequence):
        for label in network.terms[term]:
            delays[label] = pull * position
    return _guided(network, random, most, delays, work)


def _peel(network: Network, random: Random, most: float) -> tuple[Sequence[int], int]:
    how = Peeling(
        0.03 + 0.6 * random.random() ** 2, 2 ** random.uniform(-7, 1), random.randint(1, 4), _seed(random)
    )
    return peel(network, how, most / WORK_SECONDS)


def _guided(network: Network, random: Random, most: float, delays: Sequence[float], work: int) -> Started:
    before = _seconds(network, work)
    rule = Rule(1, random.choice([0, -0.3, -0.6]), 0, _noise(random), _seed(random))
    started = _eliminated(network, rule, most - before, delays)
    return started._replace(seconds=before + started.seconds)


def _eliminated(network: Network, rule: Rule, most: float, delays: Sequence[float] = ()) -> Started:
    pairs, work = eliminate(network, rule, delays or [0] * len(network.sizes), most / WORK_SECONDS)
    return Started(pairs, _seconds(network, work), work * WORK_SECONDS <= most)


def _seconds(network: Network, work: int) -> float:
    return WORK_SECONDS * work + PASSING_SECONDS * network.places() + 1e-5


def _noise(random: Random) -> float:
    return float(2 ** random.uniform(-8, -2))


def _seed(random: Random) -> int:
    return random.getrandbits(48)
