"""Search for an order and its cuts together, by turns: move some cuts, then anneal the sliced tree.

It looks at the largest intermediate only and takes every step to be repeated, which is quick to count.
"""

import random
from collections.abc import Sequence
from itertools import chain, count, cycle
from math import inf, log2
from typing import NamedTuple

import numpy as np

from dotgen.core.dtypes import Array
from dotgen.planner.anneal import cool
from dotgen.planner.budget import Budget
from dotgen.planner.cost import Prices
from dotgen.planner.engine import ENGINE
from dotgen.planner.greedy import greedy_pairs
from dotgen.planner.network import Network, Pairs

# Tuned on Sycamore circuits, PEPS and random graphs. The shapes that slice well are often not the
# cheapest unsliced, and no run crosses from one shape to another, so many runs start afresh.
STARTS = ("best", "fresh", "fresh")
TEMPERATURE = 0.5
TURNS = 24
TIGHTENING_TURNS = 9  # over which the bound comes down from the largest intermediate
MOVED_CUTS = 3  # in each turn
LEAST_SWEEPS, MOST_SWEEPS = 10, 400  # in each turn
# Slices that cost this little more than the whole are good enough.
GOOD_ENOUGH = log2(1.3)
# To count a tree, for each label of each step.
LABEL_SECONDS = 4e-7


class Found(NamedTuple):
    log_cost: float
    pairs: Pairs
    chunks: tuple[int, ...]  # by label


def recut(network: Network, prices: Prices, pairs: Pairs, most_elements: float, budget: Budget) -> Found:
    """Return the best order and chunks found for intermediates of at most `most_elements`.

    No label may be summed by one term alone.
    """
    best = Found(inf, pairs, network.sizes)
    unsliced = _Steps(network, prices, pairs).log_cost(network.sizes)
    prices = prices._replace(step=0, repeats=(1,) * len(network.terms))
    greedy = None
    for seed, start in zip(count(), cycle(STARTS)):
        left = budget.left(len(network.terms), 2 ** min(900, max(unsliced, best.log_cost)) * prices.seconds)
        sweep = ENGINE.sweep_seconds(network)
        if best.log_cost < unsliced + GOOD_ENOUGH or left < TURNS * LEAST_SWEEPS * sweep:
            break
        seconds = sweep * min(MOST_SWEEPS, max(LEAST_SWEEPS, left / (2 * TURNS * sweep)))
        if start == "fresh":
            greedy = greedy or greedy_pairs(network)
            pairs = _annealed(network, prices, greedy, network.sizes, seconds, budget)
        else:
            pairs = best.pairs
        best = min(best, _run(network, prices, pairs, log2(most_elements), seconds, budget, seed))
    return best


def _run(
    network: Network, prices: Prices, pairs: Pairs, goal: float, seconds: float, budget: Budget, seed: int
) -> Found:
    generator, chunks = random.Random(seed), list(network.sizes)
    best, excess = Found(inf, pairs, network.sizes), None
    for turn in range(1, TURNS + 1):
        steps = _Steps(network, prices, pairs)
        budget.spent += LABEL_SECONDS * len(steps.involved.labels)
        if excess is None:
            excess = max(0.0, steps.log_sizes(chunks).max() - goal)
        steps.restore_dearest(chunks, generator)
        steps.cut(chunks, goal + excess * max(0.0, 1 - turn / TIGHTENING_TURNS))
        if turn >= TIGHTENING_TURNS:
            best = min(best, Found(steps.log_cost(chunks), pairs, tuple(chunks)))
        if budget.is_overdue():
            break
        pairs = _annealed(
            network, prices, pairs, chunks, seconds, budget, TEMPERATURE * (1 - turn / (TURNS + 1))
        )
    return best


def _annealed(
    network: Network,
    prices: Prices,
    pairs: Pairs,
    sizes: Sequence[int],
    seconds: float,
    budget: Budget,
    temperature: float = TEMPERATURE,
) -> Pairs:
    sliced = network._replace(sizes=tuple(sizes))
    return cool(
        ENGINE, sliced, prices, pairs, temperature, seconds, budget, random.Random(budget.seed), last=True
    )[1]


class _Incidence:
    """Which labels each step has, as a sparse matrix."""

    def __init__(self, terms: Sequence[frozenset[int]], labels: int) -> None:
        self.steps = np.repeat(np.arange(len(terms)), [len(term) for term in terms])
        self.labels = np.fromiter(chain(*terms), np.intp, len(self.steps))
        self._shape = len(terms), labels

    def by_step(self, by_label: Array) -> Array:
        return np.bincount(self.steps, by_label[self.labels], self._shape[0])

    def by_label(self, by_step: Array) -> Array:
        return np.bincount(self.labels, by_step[self.steps], self._shape[1])


class _Steps:
    """The steps of one tree. Sizes and costs are logarithms to base 2."""

    def __init__(self, network: Network, prices: Prices, pairs: Pairs) -> None:
        terms, involved = list(map(frozenset, network.terms)), []
        uses = network.uses()
        for first, second in pairs:
            shared = terms[first] & terms[second]
            for label in shared:
                uses[label] -= 1
            involved.append(terms[first] | terms[second])
            terms.append(involved[-1].difference([label for label in shared if uses[label] == 1]))
        self.involved = _Incidence(involved, len(network.sizes))
        self.kept = _Incidence(terms[len(network.terms) :], len(network.sizes))
        self._sizes = np.array(network.sizes, float)
        self._traffic = log2(1 + 2 * prices.element)

    def log_sizes(self, chunks: Sequence[int]) -> Array:
        return self.kept.by_step(np.log2(np.array(chunks, float)))

    def _log_costs(self, chunks: Sequence[int]) -> Array:
        multiply_adds = self.involved.by_step(np.log2(np.array(chunks, float)))
        return np.asarray(np.logaddexp2(multiply_adds, self.log_sizes(chunks) + self._traffic))

    def log_cost(self, chunks: Sequence[int]) -> float:
        slices = np.log2(np.ceil(self._sizes / np.array(chunks, float))).sum()
        return float(np.logaddexp2.reduce(self._log_costs(chunks)) + slices)

    def _shares(self, chunks: Sequence[int]) -> Array:
        """Return, by label, the share of the cost that a cut of it does not repeat."""
        costs = self._log_costs(chunks)
        costs = np.exp2(costs - costs.max())
        return np.asarray(self.involved.by_label(costs) / costs.sum())

    def restore_dearest(self, chunks: list[int], generator: random.Random) -> None:
        shares = self._shares(chunks)
        cut = [label for label, chunk in enumerate(chunks) if chunk < self._sizes[label]]
        for label in sorted(cut, key=lambda label: shares[label] + 0.2 * generator.random())[:MOVED_CUTS]:
            chunks[label] = int(self._sizes[label])

    def cut(self, chunks: list[int], goal: float) -> None:
        while (excess := np.maximum(0, self.log_sizes(chunks) - goal)).max() > 1e-9:
            now = np.array(chunks, float)
            finer = np.where((now > 8) | (now % 2 == 0), np.ceil(now / 2), 1)
            shares = self._shares(chunks)
            slowdown = shares + (1 - shares) * now / finer
            label = int(
                np.argmax(self.kept.by_label(excess) * np.log2(now / finer) / np.log2(1.02 * slowdown))
            )
            chunks[label] = int(finer[label])
