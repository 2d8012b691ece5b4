"""The searches, compiled and in Python, against brute force and known answers."""

import _thread
import random
import signal
import threading
from functools import cache
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotgen.planner.cost import Prices, cost_of
from dotgen.planner.engine import ENGINE
from dotgen.planner.forest import Forest
from dotgen.planner.greedy import greedy_pairs
from dotgen.planner.network import Network
from dotgen.planner.rotations import Cooling
from dotgen.planner.search import find_order
from tests.unit.networks import (
    FLOPS_ONLY,
    RATES,
    chain,
    engines,
    in_turn,
    lattice,
    multiply_adds,
    problems,
    recount,
    seeded,
    unbuilt,
)


def every_order(live, number):
    if len(live) == 1:
        yield ()
    for pair in combinations(live, 2):
        for rest in every_order([n for n in live if n not in pair] + [number], number + 1):
            yield (pair, *rest)


@engines
@seeded
@given(problems(1, 5))
def test_the_exact_search_matches_brute_force(engine, problem):
    count = len(problem[0].terms)
    least = min(recount(*problem, pairs) for pairs in every_order(list(range(count)), count))
    assert recount(*problem, engine.exact(*problem)) == least


@engines
@seeded
@given(problems(3, 14), st.sampled_from([0, 3000, 5000]))
def test_annealing_keeps_a_true_count_of_the_cost(engine, problem, spare_labels):
    network, prices = problem
    whole = Forest(network).part(range(len(network.terms)))
    start = greedy_pairs(whole)
    whole = whole._replace(sizes=whole.sizes + (1,) * spare_labels)  # many are kept in another way
    assert cost_of(network, prices, start) == recount(network, prices, start)
    last, best = engine.anneal(whole, prices, start, Cooling(2, 0.1, 20, 1))
    for cost, pairs in last, best:
        assert cost == pytest.approx(recount(network, prices, pairs), rel=1e-9)
    assert best[0] <= min(last[0], recount(network, prices, start)) * (1 + 1e-9)


@engines
@seeded
@given(problems(6, 30))
def test_any_network_gets_a_whole_order_and_the_same_one_twice(engine, problem):
    network, _ = problem
    order = find_order(network, RATES, 8, engine=engine)
    assert sorted(sum(order.pairs, ())) == list(range(2 * len(network.terms) - 2))
    assert all(max(pair) < number for number, pair in enumerate(order.pairs, len(network.terms)))
    assert find_order(network, RATES, 8, engine=engine) == order


@engines
def test_a_matrix_chain_comes_close_to_the_textbook_optimum(engine):
    sizes = random.Random(1).choices(range(20, 900), k=41)

    @cache
    def least(i, j):
        splits = range(i + 1, j)
        return min((least(i, k) + least(k, j) + sizes[i] * sizes[k] * sizes[j] for k in splits), default=0)

    order = find_order(chain(sizes), FLOPS_ONLY, 8, calls=100, engine=engine)
    assert multiply_adds(chain(sizes), order.pairs) <= 1.05 * least(0, 40)


@unbuilt
def test_a_lattice_costs_no_more_than_a_sweep_along_its_length():
    network, sites = lattice(7, 14, 3)
    by_columns = in_turn(sorted(range(len(sites)), key=lambda number: sites[number][::-1]))
    order = find_order(network, FLOPS_ONLY, 8, calls=1000)
    assert multiply_adds(network, order.pairs) <= multiply_adds(network, by_columns)


def test_memory_traffic_outweighs_a_few_multiply_adds():
    # ab,bc,cd->ad: (ab)(bc) takes fewer multiply-adds, but its product is 17 times as large.
    network = Network(((0, 1), (1, 2), (2, 3)), (0, 3), (10, 24, 1000, 24))
    assert sorted(find_order(network, FLOPS_ONLY, 8).pairs[0]) == [0, 1]
    assert sorted(find_order(network, RATES, 8).pairs[0]) == [1, 2]


@engines
def test_costs_beyond_a_double_do_not_overflow(engine):
    network, _ = lattice(6, 6, 2**200)
    order = find_order(network, RATES, 8, engine=engine)
    assert 2**1024 < multiply_adds(network, order.pairs) < (2**200) ** 10


@engines
@pytest.mark.parametrize("count", [3, 25])
def test_labels_that_merge_to_a_size_beyond_a_double_are_ordered(engine, count):
    network = Network((tuple(range(20)),) * count, (), (2**60,) * 20)
    for optimize in True, [range(count)]:
        pairs = find_order(network, RATES, 8, optimize, engine=engine).pairs
        assert multiply_adds(network, pairs) == (count - 1) * 2**1200


def test_optimal_on_a_large_network_ends_with_a_good_order():
    network = chain([30] * 24 + [1])
    assert multiply_adds(network, find_order(network, RATES, 8, "optimal").pairs) == 23 * 30 * 30


def test_a_label_that_thousands_of_terms_share_is_ordered():
    count = 3000
    network = Network(tuple((0, n + 1, n + 2) for n in range(count)), (), (100,) + (8,) * (count + 1))
    pairs = find_order(network, RATES, 8, "greedy").pairs
    assert cost_of(network, Prices(0, 0, (1,) * count, 1), pairs) <= count * 100 * 8**3


@engines
def test_ctrl_c_stops_a_long_search(engine):
    network, _ = lattice(6, 6, 2)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    former = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        find_order(network, RATES, 8, search_seconds=600, engine=engine)
    signal.signal(signal.SIGINT, former)


@unbuilt
@pytest.mark.parametrize("pairs", [(), ((0, 1), (0, 2)), ((0, 4), (1, 2)), ((0, 1), (2, -1)), ((0, 1, 2),)])
def test_the_extension_refuses_a_broken_order(pairs):
    with pytest.raises(ValueError, match=r"order|term|index"):
        ENGINE.anneal(chain([2] * 4), Prices(0, 0, (1, 1, 1), 1), pairs, Cooling(1, 0, 1, 0))
