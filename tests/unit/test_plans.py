"""Plans: constants, equal products, pickling, threads and progress."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import opt_einsum
import pytest

import dotgen
from dotgen import graph
from tests.arrays import values
from tests.cases import random_case
from tests.reference import assert_same, check

CHAIN = "ab,bc,cd,de->ae"


def matrices(*sizes, dtype=float):
    return [values(n, shape, np.dtype(dtype), whole=True) for n, shape in enumerate(pairwise(sizes))]


def sublists(operands):
    return [*(x for n, operand in enumerate(operands) for x in (operand, [n, n + 1])), [0, len(operands)]]


def test_path_and_flops_are_what_opt_einsum_makes_of_them():
    operands = matrices(9, 200, 3, 150, 40)
    planned = dotgen.plan(CHAIN, *operands)
    _, info = opt_einsum.contract_path(CHAIN, *operands, optimize=planned.path)
    assert planned.flops == info.opt_cost == sum(step.flops for step in planned.steps)
    assert_same(planned(*operands), np.linalg.multi_dot(operands))


def test_any_operands_of_any_call_may_be_constants(engine):
    for number in range(12 if engine.name == "cuda" else 200):
        case = random_case(6, number, work=600)
        kept = {"out", "precision", "preferred_element_type", "optimize"}
        if not case.options.keys() <= kept:
            continue
        print(number, case)

        def with_constants(spec, *operands, out=None, number=number, **options):
            fixed = [n for n in range(len(operands)) if (number + 1) >> n & 1]
            planned = dotgen.plan(spec, *operands, constants=fixed, **options)
            return planned(*[x for n, x in enumerate(operands) if n not in fixed], out=out)

        case.check(engine.wrap(with_constants))


def test_constants_are_contracted_once_and_the_order_suits_a_call():
    x, *weights = matrices(8, 100, 100, 100, 100)
    assert dotgen.plan(CHAIN, x, *weights).flops == 3 * 2 * 8 * 100 * 100
    planned = dotgen.plan(CHAIN, x.shape, *weights, shapes=True, constants=[1, 2, 3])
    assert (planned.flops, len(planned.steps)) == (2 * 8 * 100 * 100, 1)
    assert planned.path[-1] == (0, 1)
    assert 0 not in planned.path[0]
    assert_same(planned(x), np.linalg.multi_dot([x, *weights]))


def test_a_plan_with_constants_takes_nodes():
    x, *weights = matrices(8, 20, 20, 20, 20)
    planned = dotgen.plan(CHAIN, x, *weights, constants=[1, 2, 3])
    np.testing.assert_allclose(graph.jit(planned)(x), np.linalg.multi_dot([x, *weights]), atol=1e-9)


def test_constants_are_left_apart_where_their_product_would_slow_a_call():
    x, down, up = matrices(50, 1000, 2, 1000)
    assert dotgen.plan("ab,bc,cd", x, down, up, constants=[1, 2]).flops == 2 * 2 * 50 * 1000 * 2


@pytest.mark.parametrize("constants", [[1], [0, 1], [1, 3], [0, 1, 2, 3]])
def test_a_plan_owns_its_constants(constants):
    operands = matrices(4, 5, 6, 7, 8)
    expected = np.linalg.multi_dot(operands)
    planned = dotgen.plan(CHAIN, *operands, constants=constants)
    others = [x for n, x in enumerate(operands) if n not in constants]
    for position in constants:
        operands[position][...] = np.nan
    planned(*others)[...] = np.nan
    assert_same(planned(*others), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, np.complex128, object])
def test_types_are_promoted_over_constants_and_operands_together(dtype):
    x, weights = np.ones((1, 3), np.int8), np.full((3, 3), 9, np.int8)  # their product wraps in int8
    planned = dotgen.plan("ab,bc,cd->ad", x, weights, weights, constants=[1, 2])
    assert [step.flops for step in planned.steps] == [18]
    x = x.astype(dtype)
    np.testing.assert_array_equal(planned(x), x @ weights @ weights, strict=True)


def test_constants_and_slices_go_together():
    spec = "ab,ac,ad,bc,bd,ce,ed->"
    operands = [values(n, (12, 12), np.dtype(float), whole=True) for n in range(7)]
    planned = dotgen.plan(spec, *operands, constants=[0, 5, 6], max_bytes=5000)
    assert (planned.slices > 1, planned.peak_bytes <= 5000, len(planned.path)) == (True, True, 6)
    check(lambda spec, *arrays: planned(*arrays[1:5]), spec, *operands)


def test_equal_products_are_computed_once():
    a, b = matrices(40, 40, 40)
    planned = dotgen.plan(CHAIN, a, b, a, b)
    assert planned.flops == 2 * 2 * 40**3
    assert_same(planned(a, b, a, b), a @ b @ a @ b)
    assert_same(planned(a, b, b, a), a @ b @ b @ a)
    assert_same(planned(a, b, a.T, b + 1), a @ b @ a.T @ (b + 1))


def test_a_power_takes_a_logarithms_worth_of_steps():
    a = values(0, (64, 64), np.dtype(np.int64))
    planned = dotgen.plan(*sublists([a] * 100))
    assert len(planned.steps) <= 9
    assert_same(planned(*[a] * 100), np.linalg.matrix_power(a, 100))
    assert_same(dotgen.einsum(*sublists([a] * 100)), np.linalg.matrix_power(a, 100))


def test_sharing_gives_way_to_a_cheaper_order():
    v, a = matrices(1, 200, 200)
    assert dotgen.plan(*sublists([v, a, a, a, a])).flops == 4 * 2 * 200**2


@pytest.mark.parametrize("limit", [None, 1500])
def test_one_array_in_many_roles_gives_the_reference_result(limit):
    rng = np.random.default_rng(3)
    arrays = [values(n, (6, 6), np.dtype(np.int32)) for n in range(2)]
    for _ in range(60):
        terms = ["".join(rng.choice(list("abcdef"), 2)) for _ in range(rng.integers(4, 9))]
        spec = ",".join(terms) + "->" + "".join(sorted(set(terms[0]))[: rng.integers(3)])
        operands = [arrays[rng.random() < 0.25] for _ in terms]
        check(lambda spec, *xs: dotgen.plan(spec, *xs, max_bytes=limit)(*xs), spec, *operands)


@pytest.mark.parametrize("options", [{}, {"constants": [1, 2]}, {"max_bytes": 30 * 30 * 8 + 3000}])
def test_a_plan_pickles_and_threads_share_it(options):
    operands = matrices(30, 30, 30, 30, 30)
    original = dotgen.plan(CHAIN, *operands, **options)
    planned = pickle.loads(pickle.dumps(original))
    assert (planned.path, planned.steps, planned.explain()) == (
        original.path,
        original.steps,
        original.explain(),
    )
    first, *others = (x for n, x in enumerate(operands) if n not in options.get("constants", ()))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda scale: planned(scale * first, *others), range(1, 25)))
    for scale, result in enumerate(results, 1):
        assert_same(result, scale * np.linalg.multi_dot(operands))


def test_a_long_chain_plans_and_runs():
    rng = np.random.default_rng(0)
    operands = [np.eye(3)[rng.permutation(3)] for _ in range(1500)]
    expected = np.eye(3)
    for operand in operands:
        expected = expected @ operand
    assert_same(pickle.loads(pickle.dumps(dotgen.plan(*sublists(operands))))(*operands), expected)


@pytest.mark.parametrize("limit", [None, 30 * 30 * 8 + 3000])
def test_progress_counts_the_slices(capsys, limit):
    operands = matrices(30, 30, 30, 30, 30)
    planned = dotgen.plan(CHAIN, *operands, max_bytes=limit)
    planned(*operands)
    assert not capsys.readouterr().err
    assert_same(planned(*operands, progress=True), np.linalg.multi_dot(operands))
    assert f"{planned.slices}/{planned.slices}" in capsys.readouterr().err


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="pip install tqdm"):
        dotgen.plan("a,a", [1], [2])([1], [2], progress=True)


@pytest.mark.parametrize(
    ("constants", "arrays", "words"),
    [
        ([4], [], "position 4, but there are 4"),
        ([1, -3], [], "operand 1 twice"),
        (1, [], "must list"),
        ([True], [], "must list"),
        ([0, 1], [np.eye(2)], "takes 2 operands beside its constants, not 1"),
        ([0, 1], [np.eye(2), np.eye(3)], r"operand 3 has shape \(3, 3\)"),
        ([], [np.eye(2)], "takes 4 operands, not 1"),
    ],
)
def test_bad_constants_and_calls_are_refused(constants, arrays, words):
    with pytest.raises(dotgen.DotgenError, match=words):
        dotgen.plan(CHAIN, *[np.eye(2)] * 4, constants=constants)(*arrays)


def test_constants_given_as_shapes_can_be_inspected_but_not_called():
    planned = dotgen.plan("ab,bc,cd", (2, 9), (9, 9), (9, 9), shapes=True, constants=[1, 2])
    assert planned.flops == 2 * 2 * 9 * 9
    with pytest.raises(TypeError, match="operand 1 was given as a shape"):
        planned(np.ones((2, 9)))
