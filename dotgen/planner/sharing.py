"""Find products that occur more than once, where the same array stands for several terms."""

from collections import Counter
from collections.abc import Hashable, Sequence

from dotgen.planner.cost import Prices
from dotgen.planner.forest import Forest
from dotgen.planner.greedy import neighbours
from dotgen.planner.network import Network


def join_repeated(network: Network, prices: Prices, values: Sequence[Hashable]) -> tuple[Forest, int]:
    """Join the commonest pairs, round after round, so that a power takes a logarithm's worth of steps.

    Terms with equal `values` hold the same numbers, axis for axis. Returns the forest, and the cost
    of its joins that only repeat another.
    """
    forest = Forest(network)
    axes = [[label for label in term if label in forest.terms[n]] for n, term in enumerate(network.terms)]
    names: dict[Hashable, int] = {}
    kinds = [
        names.setdefault((value, *[label in forest.terms[n] for label in term]), len(names))
        for n, (value, term) in enumerate(zip(values, network.terms, strict=True))
    ]
    repeats = list(prices.repeats)
    saved = 0
    while groups := _repeated_pairs(forest, axes, kinds):
        for pattern, group in groups:
            for first, second in group:
                multiply_adds, written = forest.measure(first, second)
                product = forest.join(first, second)
                labels = dict.fromkeys(axes[first] + axes[second])
                axes.append([label for label in labels if label in forest.terms[product]])
                repeats.append(max(repeats[first], repeats[second]))
                if pattern in names:
                    moved = forest.elements[first] + forest.elements[second] + written
                    saved += repeats[-1] * prices.of_step(multiply_adds, moved)
                kinds.append(names.setdefault(pattern, len(names)))
    return forest, saved


def _repeated_pairs(
    forest: Forest, axes: Sequence[list[int]], kinds: Sequence[int]
) -> list[tuple[Hashable, list[tuple[int, int]]]]:
    """Return disjoint pairs that do not grow, by the pattern that makes their products equal."""
    common = Counter(kinds[number] for number in forest.live)
    found: dict[Hashable, list[tuple[int, int]]] = {}
    for first in forest.live:
        for second in neighbours(forest, first) if common[kinds[first]] > 1 else ():
            largest = max(forest.elements[first], forest.elements[second])
            if common[kinds[second]] > 1 and forest.measure(first, second)[1] <= largest:
                links = tuple(
                    (
                        axis,
                        axes[second].index(label),
                        len(forest.holders[label]) > 2 or label in forest.output,
                    )
                    for axis, label in enumerate(axes[first])
                    if label in forest.terms[second]
                )
                found.setdefault(((kinds[first], kinds[second]), links), []).append((first, second))
    taken: set[int] = set()
    groups = []
    for pattern, pairs in sorted(found.items(), key=lambda item: -len(item[1])):
        group = []
        for pair in pairs:
            if taken.isdisjoint(pair):
                taken.update(pair)
                group.append(pair)
        if len(group) > 1:
            groups.append((pattern, group))
        else:
            taken.difference_update(*group)
    return groups
