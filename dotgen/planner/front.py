"""Orders that move a front across a network, taking in one term at a time."""

import random
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import log2, sqrt

import numpy as np

from dotgen.planner.network import Network, Pairs

# Enough to find the long axis of a lattice of a few hundred terms, which 30 rounds do not.
ROUNDS = 250
# With momentum the rounds go up to 30 times as far, as larger lattices need. Less gives more variety.
MOMENTA = 0, 0.8, 0.97
# How many bits the front may grow by, rather than leave a term behind for a row of a square lattice.
PULLS = 0.03, 0.15, 0.5


def front_pairs(network: Network, seed: int) -> Pairs:
    """Take the terms in the order of random heights, smoothed by diffusion along the labels.

    With many rounds the heights tend to the Fiedler vector, which runs along the network's longest
    axis and so keeps the front small. Annealing cannot turn a front round, so this choice matters.
    """
    count = len(network.terms)
    terms = np.repeat(np.arange(count), [len(term) for term in network.terms])
    labels = np.array([label for term in network.terms for label in term], dtype=np.intp)
    holders = np.bincount(labels)[labels]
    weights = np.array([log2(2 * size) for size in network.sizes])[labels] / holders
    degrees = np.bincount(terms, weights, count)
    degrees[degrees == 0] = 1
    shares = weights / holders / degrees[terms]

    generator = random.Random(seed)
    heights = np.array([generator.random() for _ in range(count)])
    momentum, before = generator.choice(MOMENTA), heights
    for number in range(ROUNDS):
        if number % 8 == 0:
            mean, scale = heights.mean(), np.ptp(heights) or 1
            heights, before = (heights - mean) / scale, (before - mean) / scale
        ahead, before = heights + momentum * (heights - before), heights
        heights = np.bincount(terms, np.bincount(labels, ahead[terms])[labels] * shares, count)
    ranks = np.argsort(np.argsort(heights, kind="stable"))
    return one_by_one(_tidied(network, (ranks * generator.choice(PULLS) / sqrt(count)).tolist()))


def one_by_one(sequence: Sequence[int]) -> Pairs:
    """Return the order that takes the terms into one product, in this sequence."""
    count = len(sequence)
    return tuple(zip([sequence[0], *range(count, 2 * count - 2)], sequence[1:], strict=False))


def _tidied(network: Network, scores: list[float]) -> list[int]:
    """Return the terms by their score plus the bits that each adds to the front when its turn comes.

    Terms of nearly one height would otherwise come in no order, and leave the front jagged.
    """
    bits = [log2(size) for size in network.sizes]
    waiting: list[set[int]] = [set() for _ in bits]
    for number, term in enumerate((*network.terms, network.output)):
        for label in term:
            waiting[label].add(number)
    scores = [score + sum([bits[a] for a in term]) for score, term in zip(scores, network.terms, strict=True)]
    heap = [(score, number) for number, score in enumerate(scores)]
    heapify(heap)
    opened: set[int] = set()
    taken: dict[int, None] = {}
    while heap:
        _, number = heappop(heap)
        for label in () if number in taken else network.terms[number]:
            waiting[label].remove(number)
            # A label on the front costs the others nothing, and the last of them takes it off.
            gain = bits[label] * ((label not in opened) + (len(waiting[label]) == 1))
            opened.add(label)
            for other in waiting[label] if gain else ():
                if other < len(scores):
                    scores[other] -= gain
                    heappush(heap, (scores[other], other))
        taken[number] = None
    return list(taken)


def front_seconds(network: Network) -> float:
    """Return the nominal time of `front_pairs`."""
    return ROUNDS * (6e-6 + 1.2e-8 * network.places())
