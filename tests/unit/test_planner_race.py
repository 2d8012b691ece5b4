"""The starts of a search, and the race between them, on networks whose good orders are known."""

import random
import time
from itertools import combinations, pairwise
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotgen.planner.budget import Budget
from dotgen.planner.cost import cost_of, prices_for
from dotgen.planner.engine import ENGINE
from dotgen.planner.forest import Forest
from dotgen.planner.network import Network, is_tree
from dotgen.planner.search import find_order, search
from tests.unit.networks import (
    FLOPS_ONLY,
    RATES,
    boltzmann,
    chain,
    engines,
    in_turn,
    lattice,
    multiply_adds,
    problems,
    seeded,
    surface_code,
    unbuilt,
)


@engines
@seeded
@given(problems(1, 60), st.integers(0, 1000), st.sampled_from([0, 2e-5, inf]))
def test_every_start_gives_a_whole_order_however_soon_it_gives_up(engine, problem, seed, most):
    count = len(problem[0].terms)
    network = Forest(problem[0]).part(range(count))
    for start in engine.starts:
        assert is_tree(start(network, random.Random(seed), most).pairs, count)


@engines
def test_a_boltzmann_machine_costs_no_more_than_summing_one_side_first(engine):
    # Each hidden bit takes two steps over all the visible ones, and smaller steps before those.
    network = boltzmann(14, 20)
    order = find_order(network, FLOPS_ONLY, 8, calls=1000, engine=engine)
    assert multiply_adds(network, order.pairs) <= 20 * 5 * 2**14


@unbuilt
def test_a_large_surface_code_costs_no_more_than_a_sweep_by_rows():
    network, qubits = surface_code(36)
    by_rows = in_turn(sorted(range(len(qubits)), key=qubits.__getitem__))
    prices = prices_for(FLOPS_ONLY, 8, len(qubits))
    pairs = search(ENGINE, network, prices, Budget(inf, most=0.3))
    assert cost_of(network, prices, pairs) <= cost_of(network, prices, by_rows)


@unbuilt
def test_the_least_fill_adds_no_link_to_a_chordal_graph():
    # Each new label is linked to three that are all linked already, so no step needs more than four.
    generator, cliques, links = random.Random(0), [(0, 1, 2)], [(0, 1), (0, 2), (1, 2)]
    for label in range(3, 200):
        clique = generator.choice(cliques)
        links += [(other, label) for other in clique]
        cliques += [(*pair, label) for pair in combinations(clique, 2)]
    network = Network(tuple(links), (), (3,) * 200)
    forest = Forest(network)
    for pair in ENGINE.starts[0](network, generator, inf).pairs:
        assert forest.measure(*pair)[0] <= 3**4
        forest.join(*pair)


@unbuilt
def test_a_dissection_first_cuts_a_long_lattice_across():
    from dotgen._search import dissect

    network, _ = lattice(5, 40, 2)
    depths, _ = dissect(network, (0.1, 0, 50, 0), inf)
    assert depths.count(0) == 5
    assert depths.count(1) == 2 * 5


def with_vectors(network):
    return network._replace(terms=network.terms + tuple((label,) for label in range(len(network.sizes))))


@engines
@pytest.mark.parametrize(
    "network",
    [surface_code(7)[0], with_vectors(lattice(6, 7, 2)[0]), with_vectors(lattice(6, 7, 8)[0])],
    ids=["as-given", "cheap-once-simplified", "dear-once-simplified"],
)
def test_a_longer_search_is_never_worse(engine, network):
    prices = prices_for(RATES, 8, len(network.terms))
    costs = [
        cost_of(network, prices, search(engine, network, prices, Budget(inf, most=1e-4 * 1.6**n)))
        for n in range(15)
    ]
    assert all(later <= earlier * (1 + 1e-9) for earlier, later in pairwise(costs))


@unbuilt
def test_a_search_by_the_clock_is_no_worse_than_the_default():
    network, _ = surface_code(9)
    prices = prices_for(RATES, 8, len(network.terms))
    default, timed = (find_order(network, RATES, 8, True, seconds).pairs for seconds in (None, 0.5))
    assert cost_of(network, prices, timed) <= cost_of(network, prices, default)


@engines
def test_a_search_of_thousands_of_terms_keeps_its_deadline(engine):
    network, _ = surface_code(50)
    start = time.process_time()
    pairs = find_order(network, RATES, 8, True, 0.5, engine=engine).pairs
    assert time.process_time() - start < 5
    assert is_tree(pairs, 2500)


@unbuilt
@pytest.mark.parametrize("delays", [[], [0] * 5, [0, 0, 0, "late"]])
def test_the_extension_refuses_delays_that_do_not_match_the_labels(delays):
    from dotgen._search import eliminate

    with pytest.raises((ValueError, TypeError), match=r"delay|number"):
        eliminate(chain([2] * 4), (1, 0, 0, 0, 0), delays, inf)
