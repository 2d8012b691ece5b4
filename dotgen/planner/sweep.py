"""Orders that sweep across a network, taking in one term at a time."""

import random
from math import log2

import numpy as np

from dotgen.planner.network import Network, Pairs

# Enough to find the long axis of a lattice of a few hundred terms, which 30 rounds do not.
ROUNDS = 250


def sweep_pairs(network: Network, seed: int) -> Pairs:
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
    for number in range(ROUNDS):
        if number % 8 == 0:
            heights -= heights.mean()
            heights /= np.abs(heights).max() or 1
        heights = np.bincount(terms, np.bincount(labels, heights[terms])[labels] * shares, count)
    first, *others = np.argsort(heights, kind="stable").tolist()
    return tuple(zip([first, *range(count, 2 * count - 2)], others, strict=True))


def sweep_seconds(network: Network) -> float:
    """Return the nominal time of `sweep_pairs`."""
    return ROUNDS * (4e-6 + 6e-9 * sum(map(len, network.terms)))
