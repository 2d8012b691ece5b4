import pickle

import numpy as np
import opt_einsum
import pytest

import dotgen
from tests.arrays import values
from tests.cases import random_case
from tests.reference import assert_same

CHAIN = [values(n, shape, "int64") for n, shape in enumerate([(900, 20), (20, 900), (900, 5)])]


def facts(report):
    return {
        name.strip(): value.strip() for name, value in (line.split(":") for line in report.splitlines()[:7])
    }


def test_the_path_and_its_figures_are_numpys_where_the_best_order_is_plain():
    path, report = dotgen.einsum_path("ab,bc,cd->ad", *CHAIN)
    wanted, numpys = np.einsum_path("ab,bc,cd->ad", *CHAIN, optimize="optimal")
    assert path == wanted == ["einsum_path", (1, 2), (0, 1)]
    assert facts(report) == facts(numpys) | {"Theoretical speedup": "675.000"}  # NumPy adds one to the cost
    assert pickle.loads(pickle.dumps(path)) == path


def test_numpy_opt_einsum_and_dotgen_take_the_path_of_random_calls():
    for number in range(150):
        spec, given, _, _ = random_case(3, number, 500)
        operands = [values(n, x.shape, "int64") for n, x in enumerate(given)]
        path, _ = dotgen.einsum_path(spec, *operands)
        for einsum in np.einsum, opt_einsum.contract, dotgen.einsum:
            assert_same(einsum(spec, *operands, optimize=path), np.einsum(spec, *operands))


def test_the_others_follow_a_path_that_they_would_not_choose():
    path, _ = dotgen.einsum_path("ab,bc,cd->ad", *CHAIN, optimize=[(0, 1), (0, 1)])
    assert opt_einsum.contract_path("ab,bc,cd->ad", *CHAIN, optimize=path)[0] == [(0, 1), (0, 1)]
    assert np.einsum_path("ab,bc,cd->ad", *CHAIN, optimize=path)[0] == ["einsum_path", (0, 1), (0, 1)]


def test_every_form_of_spec():
    a, b, c = CHAIN
    path, report = dotgen.einsum_path(a, b, c.ravel(), "row x, x y, (y col) -> row col")
    assert (
        path
        == dotgen.einsum_path(a, [0, 1], b, [1, 2], c.tolist(), [2, 3])[0]
        == ["einsum_path", (1, 2), (0, 1)]
    )
    assert facts(report)["Complete contraction"] == "row x, x y, y col -> row col"


def test_a_network_whose_naive_cost_is_past_the_range_of_floats():
    arguments = [x for n in range(400) for x in (np.ones((10, 10)), [n, n + 1])]
    path, report = dotgen.einsum_path(*arguments, optimize="greedy")
    assert (len(path), facts(report)["Naive FLOP count"]) == (400, "4.000e+403")


@pytest.mark.parametrize(
    ("arguments", "optimize", "words"),
    [
        (("ab,ab", *CHAIN[:2]), True, "label 'a'"),
        (("ab,bc,cd", *CHAIN), [(0, 1)], "uncontracted"),
        (("ab,bc", *CHAIN[:2]), "fastest", "names no search"),
        (("a", np.array(["text"])), True, "not a supported"),
        (("a",), True, "operand"),
    ],
)
def test_faults(arguments, optimize, words):
    with pytest.raises(dotgen.DotgenError, match=words):
        dotgen.einsum_path(*arguments, optimize=optimize)
