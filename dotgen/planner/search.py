"""Choose the order of a network."""

from typing import Any

import opt_einsum

from dotgen.core.rates import Rates
from dotgen.planner.network import Network, Order


def find_order(
    network: Network, rates: Rates, itemsize: int, optimize: Any = True, search_seconds: float | None = None
) -> Order:
    """Return the order that `optimize` asks for."""
    count = len(network.terms)
    if count <= 2:
        return Order(((0, 1),) * (count - 1))
    path = opt_einsum.paths.auto(
        [frozenset(term) for term in network.terms], frozenset(network.output), dict(enumerate(network.sizes))
    )
    live, pairs = list(range(count)), []
    for positions in path:
        first, *others = (live.pop(position) for position in sorted(positions, reverse=True))
        for other in others:
            pairs.append((other, first))
            first = count + len(pairs) - 1
        live.append(first)
    return Order(tuple(pairs))
