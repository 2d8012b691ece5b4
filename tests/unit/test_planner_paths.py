"""Every form of `optimize=`, and paths in and out."""

import cotengra
import numpy as np
import opt_einsum
import pytest

from dotgen.core.errors import DotgenError, PathError
from dotgen.core.rates import Rates
from dotgen.planner.network import Network
from dotgen.planner.paths import path_of
from dotgen.planner.search import find_order

RATES = Rates(5e10, 2e10, 2e-6)
# ab,bc,cd,de->ae, where only the order from the right is cheap.
CHAIN = Network(((0, 1), (1, 2), (2, 3), (3, 4)), (0, 4), (500, 400, 300, 200, 2))
FROM_THE_RIGHT = [(2, 3), (1, 2), (0, 1)]


def path_for(optimize, network=CHAIN, **options):
    return path_of(find_order(network, RATES, 8, optimize, **options), len(network.terms))


@pytest.mark.parametrize(
    "optimize",
    [
        *(True, False, None, "greedy", "optimal", "auto", "auto-hq", "dp", "branch-all"),
        *(("greedy", 0), ("optimal", 1e9), ["greedy", 10**6]),
        *(["einsum_path", (0, 1, 2, 3)], [(1, 2, 3), (0, 1)]),
        opt_einsum.DynamicProgramming(),
        cotengra.OptimalOptimizer(),
        cotengra.einsum_tree("ab,bc,cd,de->ae", (500, 400), (400, 300), (300, 200), (200, 2)),
    ],
)
def test_every_form_finds_the_cheap_order(optimize):
    assert path_for(optimize) == FROM_THE_RIGHT


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda path: ["einsum_path", *path]])
def test_an_explicit_path_is_followed(form):
    path = [(0, 3), (0, 2), (0, 1)]
    assert path_for(form(path)) == path


def test_an_optimiser_needs_no_signature():
    class Compiled:
        @property
        def __signature__(self):
            raise ValueError("no signature found")

        def __call__(self, inputs, output, sizes):
            return [(0, 3), (0, 2), (0, 1)]

    assert path_for(Compiled()) == [(0, 3), (0, 2), (0, 1)]


def test_a_step_of_one_moves_its_operand_to_the_end():
    assert path_for(["einsum_path", (0,), (0, 1), (0, 1), (0, 1)]) == [(1, 2), (0, 1), (0, 1)]


@pytest.mark.parametrize("optimize", [True, [], [(0,)], ["einsum_path", (0,)]])
def test_one_operand_has_opt_einsums_path(optimize):
    expected = opt_einsum.contract_path("ab->a", (2, 3), shapes=True)[0]
    assert path_for(optimize, Network(((0, 1),), (0,), (2, 3))) == expected


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ([(0, 1), (0, 3), (0, 1)], r"step 1 .*\(0, 3\).*0 to 2"),
        ([(0, -1)], "step 0 .*out of range"),
        ([(0, 1), (1, 1)], "step 1 .*repeats"),
        ([(0, 1), ()], "step 1 .*empty"),
        ([(0, 1), (0, 1.0)], "step 1 .*not a tuple of positions"),
        ([(0, 1), 2], "step 1 .*not a tuple of positions"),
        (["einsum_path", (2, 3), (0, 1)], "step 1 .*leaves 2 operands"),
        ([(0, 1)] * 4, "step 3 .*out of range"),
        (["einsum_path"], "no step"),
        (lambda *network: [(0, 9)], "step 0"),
        (lambda *network: None, "returned None"),
        (lambda *network: 5, "returned 5"),
    ],
)
def test_a_bad_path_is_refused_by_step(path, words):
    with pytest.raises(PathError, match=words):
        path_for(path)


@pytest.mark.parametrize("optimize", ["best", ("best", 5), 3, 2.5, ("greedy", "x"), [0, 1], object(), dict])
def test_other_bad_values_raise_what_numpy_raises(optimize):
    with pytest.raises((TypeError, KeyError)) as numpy_error:
        np.einsum("ab,bc,cd->ad", *[np.eye(2)] * 3, optimize=optimize)
    with pytest.raises(numpy_error.type, match="optimize=") as error:
        path_for(optimize)
    assert isinstance(error.value, DotgenError)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "1", True])
def test_a_bad_search_time_is_refused(seconds):
    with pytest.raises(DotgenError, match="search_seconds"):
        path_for(True, search_seconds=seconds)
