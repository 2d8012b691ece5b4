"""Choose the order of a network."""

from collections.abc import Iterable
from typing import Any

from dotgen.core.rates import Rates
from dotgen.planner.cost import Prices, prices_for
from dotgen.planner.exact import exact_pairs
from dotgen.planner.forest import Forest
from dotgen.planner.greedy import greedy_pairs
from dotgen.planner.network import Network, Order, Pairs
from dotgen.planner.paths import ask_optimiser, groups_of
from dotgen.planner.request import check_seconds, read_request


def find_order(
    network: Network, rates: Rates, itemsize: int, optimize: Any = True, search_seconds: float | None = None
) -> Order:
    """Return the order that `optimize` asks for."""
    request = read_request(optimize)
    if search_seconds is not None:
        check_seconds(search_seconds)
    count = len(network.terms)
    if count <= 2 and request.path is None:
        return Order(((0, 1),) * (count - 1))
    prices = prices_for(rates, itemsize, count)
    path = ask_optimiser(request.optimiser, network) if request.optimiser else request.path
    return Order(_search(network, prices) if path is None else _follow(network, prices, path))


def _search(network: Network, prices: Prices) -> Pairs:
    return exact_pairs(network, prices) if len(network.terms) <= 7 else greedy_pairs(network)


def _follow(network: Network, prices: Prices, path: Iterable[Any]) -> Pairs:
    forest = Forest(network)
    numbers = list(forest.live)
    for group in groups_of(path, len(numbers)):
        members = [numbers[term] for term in group]
        pairs: Pairs = ((0, 1),) * (len(members) - 1)
        if len(members) > 2:
            pairs = _search(forest.part(members), prices._replace(repeats=(1,) * len(members)))
        numbers.append(forest.graft(members, pairs))
    return tuple(forest.pairs)
