"""Networks for the planner's tests, and an independent count of an order's cost."""

import random
from itertools import combinations, pairwise, product
from math import inf, prod

import pytest
from hypothesis import settings
from hypothesis import strategies as st

from dotgen.core.rates import Rates
from dotgen.planner.cost import Prices
from dotgen.planner.engine import ENGINE, PYTHON
from dotgen.planner.network import Network

RATES = Rates(5e10, 2.5e10, 2e-6)
FLOPS_ONLY = Rates(5e10, inf, 0)
unbuilt = pytest.mark.skipif(ENGINE is PYTHON, reason="the planner's extension is not built")
engines = pytest.mark.parametrize(
    "engine", [pytest.param(PYTHON, id="python"), pytest.param(ENGINE, id="compiled", marks=unbuilt)]
)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@st.composite
def problems(draw, least, most):
    """Networks with hyperedges, scalars, lone labels, separate parts and sizes of 0 and 1."""
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 5, 9, 40]), min_size=1, max_size=most + 3))
    term = st.lists(st.integers(0, len(sizes) - 1), unique=True, max_size=4).map(tuple)
    terms = draw(st.lists(term, min_size=least, max_size=most))
    output = tuple(label for label in draw(term) if any(label in term for term in terms))
    repeats = tuple(draw(st.sampled_from([1, 1, 50])) for _ in terms)
    prices = Prices(draw(st.sampled_from([0, 16])), draw(st.sampled_from([0, 100])), repeats, 1e-10)
    return Network(tuple(terms), output, tuple(sizes)), prices


def recount(network, prices, pairs):
    """The cost of an order, straight from the definition of the prices."""
    live = {number: set(term) for number, term in enumerate(network.terms)}
    repeats = list(prices.repeats)

    def needed(labels, skip=None):
        return labels & set(network.output).union(*(term for n, term in live.items() if n != skip))

    def elements(labels):
        return prod(network.sizes[label] or 1 for label in labels)

    live = {number: needed(term, number) for number, term in live.items()}
    total = 0
    for first, second in pairs:
        a, b = live.pop(first), live.pop(second)
        live[len(repeats)] = result = needed(a | b)
        repeats.append(max(repeats[first], repeats[second]))
        moved = elements(a) + elements(b) + elements(result)
        total += repeats[-1] * (elements(a | b) + prices.element * moved + prices.step)
    assert len(live) == 1
    return total


def multiply_adds(network, pairs):
    return recount(network, Prices(0, 0, (1,) * len(network.terms), 1), pairs)


def chain(sizes):
    return Network(tuple(pairwise(range(len(sizes)))), (0, len(sizes) - 1), tuple(sizes))


def lattice(rows, columns, size):
    """A closed grid, with its sites shuffled so that their numbers give nothing away."""
    sites = list(product(range(rows), range(columns)))
    random.Random(0).shuffle(sites)
    bonds = [(a, b) for a, b in combinations(sites, 2) if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1]
    terms = tuple(tuple(label for label, bond in enumerate(bonds) if site in bond) for site in sites)
    return Network(terms, (), (size,) * len(bonds)), sites


def boltzmann(visible, hidden):
    """A restricted Boltzmann machine: a factor for each pair of a visible and a hidden bit."""
    return Network(
        tuple(product(range(visible), range(visible, visible + hidden))), (), (2,) * (visible + hidden)
    )


def surface_code(distance):
    """A term for each qubit, in no order, over the stabilisers at the corners of its square."""
    qubits = list(product(range(distance), repeat=2))
    random.Random(0).shuffle(qubits)
    side = distance + 1
    terms = tuple(
        tuple(side * (row + i) + column + j for i in (0, 1) for j in (0, 1)) for row, column in qubits
    )
    return Network(terms, (), (2,) * side**2), qubits


def in_turn(sequence):
    """The order that takes the terms into one product."""
    first, *others = sequence
    return tuple(zip([first, *range(len(others) + 1, 2 * len(others))], others, strict=True))
