"""Choose the order of a network."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from math import inf
from typing import Any

from dotgen.core.rates import Rates
from dotgen.planner.budget import SECONDS_PER_TERM, Budget
from dotgen.planner.cost import Prices, cost_of, prices_for
from dotgen.planner.engine import ENGINE, Engine
from dotgen.planner.forest import Forest
from dotgen.planner.network import Network, Order, Pairs
from dotgen.planner.paths import ask_optimiser, cuts_of, groups_of
from dotgen.planner.race import Race
from dotgen.planner.request import check_seconds, read_request
from dotgen.planner.safe_joins import simplify
from dotgen.planner.sharing import join_repeated
from dotgen.planner.written import cautious

# The longest exact search, which Ctrl-C has to wait for: 18 terms when compiled, and 14 in Python.
MAX_EXACT_SECONDS = 0.7
# Joins that make up less than this share of the cost are not worth a second look.
NEGLIGIBLE_SHARE = 0.02
# The nominal time of a join of the simplification, with the renumbering that follows.
JOIN_SECONDS = 3e-5


def find_order(
    network: Network,
    rates: Rates,
    itemsize: int,
    optimize: Any = True,
    search_seconds: float | None = None,
    *,
    calls: int = 1,
    constants: Collection[int] = (),
    values: Sequence[Hashable] | None = None,
    slack: float | None = None,
    engine: Engine = ENGINE,
) -> Order:
    """Return the order that `optimize` asks for.

    The more `calls` it will serve, the longer the search. Work on `constants` alone is nearly free.
    Terms with equal `values` are the same array, so that their products may be equal too. With a
    `slack`, in seconds, nothing will watch the steps' range, so a search stays close to the order written.
    """
    request = read_request(optimize)
    if search_seconds is not None:
        check_seconds(search_seconds)
    count = len(network.terms)
    if count <= 2 and request.path is None:
        return Order(((0, 1),) * (count - 1))
    prices = prices_for(rates, itemsize, count, constants)
    budget = Budget(request.calls(calls), search_seconds)
    path, sliced = (
        ask_optimiser(request.optimiser, network) if request.optimiser else (request.path, request.sliced)
    )
    if path is not None:
        return Order(_follow(engine, network, prices, path, budget), cuts_of(sliced, network))
    if values is None:
        pairs, saved = search(engine, network, prices, budget), 0
    else:
        pairs, saved = _search_sharing(engine, network, prices, values, budget)
    return Order(pairs if slack is None else cautious(network, prices, pairs, slack, saved))


def is_searched_exactly(engine: Engine, network: Network) -> bool:
    """Return whether every order is weighed, whatever the sizes and the budget."""
    count = len(network.terms)
    return count <= 5 or engine.exact_seconds(network) < SECONDS_PER_TERM * count


def search(engine: Engine, network: Network, prices: Prices, budget: Budget) -> Pairs:
    """Return the best order that the budget buys."""
    count = len(network.terms)
    if is_searched_exactly(engine, network):
        return engine.exact(network, prices)
    forest = Forest(network)
    whole = forest.part(range(count))
    if engine.exact_seconds(whole) > MAX_EXACT_SECONDS:
        simplify(forest, list(prices.repeats))
    if len(forest.live) > 0.8 * count:
        return _search_whole(engine, whole, prices, budget)

    budget.spent += JOIN_SECONDS * len(forest.pairs)
    rest, rest_prices = _what_is_left(forest, prices)
    if is_searched_exactly(engine, rest):
        pairs = engine.exact(rest, rest_prices)
    else:
        race = Race(engine, rest, rest_prices, budget)
        if not race.run(until=SECONDS_PER_TERM * len(rest.terms) / 2):
            return forest.completed(race.best[1])
        moved = 3 * sum(forest.elements[count:])
        if moved * (1 + prices.element) * max(prices.repeats) < NEGLIGIBLE_SHARE * race.best[0]:
            race.run()
            return forest.completed(race.best[1])
        pairs = race.best[1]
    # The joins of the simplification count for something, and not all were the best.
    race = Race(engine, whole, prices, budget, forest.completed(pairs))
    race.run()
    return race.best[1]


def _search_sharing(
    engine: Engine, network: Network, prices: Prices, values: Sequence[Hashable], budget: Budget
) -> tuple[Pairs, int]:
    """Return the best order, or the best that starts with the repeated products, and what repeats save."""
    forest, saved = join_repeated(network, prices, values)
    if not saved:
        return search(engine, network, prices, budget), 0
    forest.graft(forest.live, search(engine, *_what_is_left(forest, prices), budget.share(0.5)))
    shared, plain = tuple(forest.pairs), search(engine, network, prices, budget.share(0.5))
    is_better = cost_of(network, prices, shared) - saved <= cost_of(network, prices, plain)
    return (shared, saved) if is_better else (plain, 0)


def _what_is_left(forest: Forest, prices: Prices) -> tuple[Network, Prices]:
    repeats = list(prices.repeats)
    for first, second in forest.pairs:
        repeats.append(max(repeats[first], repeats[second]))
    return forest.part(list(forest.live)), prices._replace(repeats=tuple(repeats[n] for n in forest.live))


def _search_whole(engine: Engine, network: Network, prices: Prices, budget: Budget) -> Pairs:
    race = Race(engine, network, prices, budget)
    # An exact search is worth more than annealing for the same time, since it ends the doubt.
    if engine.exact_seconds(network) < min(
        MAX_EXACT_SECONDS, inf if budget.calls == inf else 2 * race.left()
    ):
        budget.spent += engine.exact_seconds(network)
        return engine.exact(race.network, prices)
    race.run()
    return race.best[1]


def _follow(engine: Engine, network: Network, prices: Prices, path: Iterable[Any], budget: Budget) -> Pairs:
    """Return the order of a path, with a search inside each step of three or more."""
    forest = Forest(network)
    numbers, repeats = list(forest.live), list(prices.repeats)
    groups = groups_of(path, len(numbers))
    searched = sum(len(group) for group in groups if len(group) > 2)
    for group in groups:
        members = [numbers[term] for term in group]
        inner = prices._replace(repeats=tuple(repeats[term] for term in group))
        pairs: Pairs = ((0, 1),) * (len(members) - 1)
        if len(members) > 2:
            pairs = search(engine, forest.part(members), inner, budget.share(len(group) / searched))
        numbers.append(forest.graft(members, pairs))
        repeats.append(max(inner.repeats))
    return tuple(forest.pairs)
