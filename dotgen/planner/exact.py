"""The cheapest order of a few terms, by dynamic programming over their subsets."""

from math import inf

from dotgen.planner.cost import Prices
from dotgen.planner.network import Network, Pairs


def exact_pairs(network: Network, prices: Prices) -> Pairs:
    """Weigh every order, outer products included, in time that triples with each term."""
    count = len(network.terms)
    whole = (1 << count) - 1
    # A label's mask has a bit for each term that holds it, and one more for the output.
    masks = [0] * len(network.sizes)
    for position, term in enumerate((*network.terms, network.output)):
        for label in term:
            masks[label] |= 1 << position
    groups: dict[int, float] = {}
    for mask, size in zip(masks, network.sizes, strict=True):
        groups[mask] = groups.get(mask, 1.0) * (size or 1)

    # By subset: the product of the sizes summed inside it, the price of moving its result,
    # its repeats, its least cost, and the half that gives that cost.
    summed, moved = [1.0] * (whole + 1), [0.0] * (whole + 1)
    repeats, costs, halves = [0] * (whole + 1), [0.0] * (whole + 1), [0] * (whole + 1)
    for subset in range(1, whole + 1):
        inner = elements = 1.0
        for mask, extent in groups.items():
            if mask & subset:
                if mask & ~subset:
                    elements *= extent
                else:
                    inner *= extent
        summed[subset], moved[subset] = inner, prices.element * elements
        last = subset.bit_length() - 1
        rest = subset ^ (1 << last)
        repeats[subset] = times = max(repeats[rest], prices.repeats[last])
        if not rest:
            continue
        touched, least, half = inner * elements, inf, rest
        halves[subset] = rest
        while half:
            other = subset ^ half
            step = touched / (summed[half] * summed[other]) + moved[half] + moved[other]
            cost = costs[half] + costs[other] + times * step
            if cost < least:
                least, halves[subset] = cost, half
            half = (half - 1) & rest
        costs[subset] = least + times * (moved[subset] + prices.step)

    pairs: list[tuple[int, int]] = []

    def emit(subset: int) -> int:
        if not halves[subset]:
            return subset.bit_length() - 1
        pairs.append((emit(halves[subset]), emit(subset ^ halves[subset])))
        return count + len(pairs) - 1

    emit(whole)
    return tuple(pairs)
