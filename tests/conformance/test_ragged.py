"""`ragged_dot` and its two gradients on NumPy arrays, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import dotgen
from dotgen import dispatch, graph
from dotgen.core.errors import ArgumentError, DTypeError, OptionError, ShapeError
from tests.engines import available
from tests.ragged import PRODUCTS, Case, operands_of, product, random_case
from tests.reference import DTYPES, assert_same

LHS, RHS = operands_of("mn", "float32", m=9, k=4, n=3, g=3)


@pytest.fixture(params=["numpy", "native"])
def engine(request):
    return available(request.param)


def test_each_group_takes_the_next_rows_and_the_rest_are_zero():
    got = dotgen.ragged_dot(
        [[1, 2], [3, 4], [5, 6], [7, 8]], [[[1], [1]], [[9], [9]], [[10], [0]]], (1, 0, 2)
    )
    assert_same(got, [[3], [30], [50], [0]])


def test_random_calls_agree_with_the_reference(engine):
    for seed in range(100):
        random_case(seed, 10.0 ** (2 + seed % 4)).check(engine)


@pytest.mark.parametrize("result", PRODUCTS)
def test_every_dtype(engine, result):
    for dtype in DTYPES:
        Case(result, [*operands_of(result, dtype, m=50, k=7, n=18, g=4), [17, 0, 1, 30]], {}).check(engine)


@pytest.mark.parametrize("result", PRODUCTS)
@pytest.mark.parametrize("sizes", [[700], [600, 9, 0, 20], list(range(37))], ids=["one", "lopsided", "many"])
def test_threads_share_long_groups_and_short_ones(result, sizes):
    pair = operands_of(result, "float32", m=700, k=130, n=90, g=len(sizes))
    Case(result, [*pair, sizes], {}).check(available("native"))


@pytest.mark.parametrize("result", PRODUCTS)
def test_nothing_leaks_from_other_groups_or_from_the_rows_beyond(engine, result):
    lhs, rhs = operands_of(result, "float32", m=12, k=5, n=6, g=4)
    lhs[[2, 6, 10, 11]] = np.nan
    rhs[[2, 6, 10, 11] if result == "gkn" else [0, 1, 3]] = np.inf
    got = engine.wrap(product)(result, lhs, rhs, [3, 0, 3, 4])
    assert np.isfinite(got[[1, 2] if result == "gkn" else [3, 4, 5, 10, 11]]).all()
    Case(result, [lhs, rhs, [3, 0, 3, 4]], {}).check(engine)


@pytest.mark.parametrize("result", PRODUCTS)
@pytest.mark.parametrize("label", "mkng")
def test_an_empty_axis(result, label):
    extents = {"m": 4, "k": 3, "n": 2, "g": 2, label: 0}
    sizes = [extents["m"] // 2] * extents["g"]
    Case(result, [*operands_of(result, "float32", **extents), sizes], {}).check(available("native"))


@pytest.mark.parametrize("one", [Fraction(1, 3), np.longdouble(1) / 3])
def test_objects_and_long_doubles(one):
    lhs, rhs = LHS.astype(int) * np.array(one), RHS.astype(int)
    wanted = np.concatenate([lhs[:2] @ rhs[0], lhs[2:8] @ rhs[2], 0 * lhs[8:] @ rhs[0]])
    got = dotgen.ragged_dot(lhs, rhs, [2, 0, 6])
    assert got.dtype == lhs.dtype
    assert (got == wanted).all()


def test_new_sizes_compile_nothing(monkeypatch):
    sizes = np.array([1, 2, 3])
    dotgen.ragged_dot(LHS, RHS, sizes)
    monkeypatch.setattr(dispatch, "compile_call", None)
    sizes[:] = 4, 0, 5
    Case("mn", [LHS, RHS, sizes], {}).check(available("native"))


def test_earlier_calls_and_other_threads_change_no_bit():
    lhs, rhs = operands_of("mn", "float32", whole=False, m=400, k=600, n=40, g=6)
    every = [np.random.default_rng(n).multinomial(400, [1 / 6] * 6) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda sizes: dotgen.ragged_dot(lhs, rhs, sizes), every))
    for sizes, got in zip(every, results, strict=True):
        dispatch.forget()
        assert_same(got, dotgen.ragged_dot(lhs, rhs, sizes))


@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ([4, -1, 2], ShapeError, r"group_sizes\[1\] is -1"),
        ([4, 4, 2], ShapeError, "add up to 10, but lhs has only 9 rows"),
        ([2**63 - 1, 2**63 - 1, 4], ShapeError, "add up to"),
        ([4, 4], ShapeError, r"has 3 groups, but group_sizes, shape \(2,\), has 2"),
        ([[1, 2, 3]], ShapeError, r"group_sizes must have shape \(groups,\)"),
        ([1.0, 2.0, 3.0], DTypeError, "must be integers, not float64"),
        ([True, True, False], DTypeError, "must be integers, not bool"),
    ],
)
def test_bad_sizes_on_the_host_raise(form, sizes, error, message):
    with pytest.raises(error, match=message):
        dotgen.ragged_dot(LHS, RHS, form(sizes))


@pytest.mark.parametrize(
    ("lhs", "rhs", "options", "error", "message"),
    [
        (LHS[0], RHS, {}, ShapeError, r"lhs must have shape \(m, k\)"),
        (LHS, RHS[0], {}, ShapeError, r"rhs must have shape \(groups, k, n\)"),
        (LHS[:, :1], RHS, {}, ShapeError, r"lhs, shape \(9, 1\), has 1 terms"),
        (LHS, RHS, {"precision": "best"}, OptionError, "precision must be"),
        (LHS, RHS, {"preferred_element_type": "int32"}, DTypeError, "cannot hold"),
        (LHS.astype(str), RHS, {}, DTypeError, "not a supported"),
    ],
)
def test_bad_operands_and_options_raise(lhs, rhs, options, error, message):
    with pytest.raises(error, match=message):
        dotgen.ragged_dot(lhs, rhs, np.array([1, 2, 3]), **options)


def test_a_graph_refuses_it():
    with pytest.raises(ArgumentError, match="cannot be part of a graph"):
        graph.jit(lambda x: dotgen.ragged_dot(x, RHS, [1, 2, 3]))(LHS)
