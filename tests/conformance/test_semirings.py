"""`semiring=`, against brute force. The soak runs random calls too."""

import pickle
import tracemalloc

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.engines import available
from tests.semirings import SEMIRINGS, ZEROS, brute_force, check, values

each_semiring = pytest.mark.parametrize("semiring", SEMIRINGS)
inf, nan = np.inf, np.nan


def operands_of(spec, sizes, semiring, dtype="float32", seed=0, has_infinities=False):
    shapes = [[sizes[label] for label in term] for term in spec.partition("->")[0].split(",")]
    return [values([seed, n], shape, dtype, semiring, has_infinities) for n, shape in enumerate(shapes)]


@each_semiring
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("spec", ["bmk,bkn->bmn", "kmb,nkb->mnb", "mk,k->m", "kb,kb->b", "bmk->m", "m,n->nm"])
@pytest.mark.sampled(5)
def test_every_cpu_route(cpu_engine, semiring, dtype, spec):
    for seed in range(3):
        operands = operands_of(spec, {"b": 3, "m": 19, "n": 37, "k": 301}, semiring, dtype, seed, seed > 0)
        check(cpu_engine.einsum, spec, *operands, semiring=semiring)


@each_semiring
def test_a_long_sum_that_threads_share(cpu_engine, semiring):
    operands = operands_of("mk,nk->mn", {"m": 2, "n": 3, "k": 200_003}, semiring)
    check(cpu_engine.einsum, "mk,nk->mn", *operands, semiring=semiring)


@each_semiring
@pytest.mark.parametrize("at", [(0, 0), (12, 299), (69, 150)])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.sampled(3)
def test_a_nan_spoils_its_own_row_or_column_only(cpu_engine, semiring, at, side):
    operands = operands_of("mk,nk->mn", {"m": 70, "n": 70, "k": 300}, semiring)
    operands[side][at] = nan
    check(cpu_engine.einsum, "mk,nk->mn", *operands, semiring=semiring)


@each_semiring
@pytest.mark.parametrize("size", [2, 40])
def test_the_zero_absorbs_an_infinity(cpu_engine, semiring, size):
    zero, other = ZEROS[semiring], -inf if semiring == "min-plus" else inf
    a, b = np.full((size, size), zero, float), np.full((size, size), other)
    assert (cpu_engine.einsum("ik,kj->ij", a, b, semiring=semiring) == zero).all()


@each_semiring
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_an_empty_sum_is_the_zero(engine, semiring, dtype):
    a, b = np.ones((2, 0), dtype), np.ones((0, 3), dtype)
    check(engine.einsum, "ik,kj->ij", a, b, semiring=semiring)
    check(engine.einsum, "ik,kj->k", a, b, semiring=semiring)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [1, 9, 96])
def test_log_is_exact_where_every_term_lies_far_below_the_maxima(cpu_engine, dtype, rows):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 96, 96)).astype(dtype)
    a[:rows, 0], a[:, 1], b[0], b[1] = 4096, -8192, -8192, 0
    a[:rows, 1], b[1, :rows] = -8192, 4096
    check(cpu_engine.einsum, "ik,kj->ij", a, b, semiring="log")


def test_log_of_triangular_matrices(cpu_engine):
    a = np.where(np.tri(96, dtype=bool), values(0, (96, 96), "float32", "log"), -inf)
    check(cpu_engine.einsum, "ik,kj->ij", a, a, semiring="log")


def test_log_keeps_its_digits_where_the_shifts_cancel(cpu_engine):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 96, 96)).astype("float32")
    check(cpu_engine.einsum, "ik,kj->ij", a + 2**20, b - 2**20, semiring="log")


def test_log_of_many_equal_terms(engine):
    total = engine.einsum("k->", np.zeros(300_000, "float32"), semiring="log")
    assert total == pytest.approx(np.log(300_000), rel=3e-7)


def test_log_of_integers_is_a_float(engine):
    check(engine.einsum, "ik,k->i", np.arange(6).reshape(2, 3), np.arange(3), semiring="log")


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integers_saturate(engine, dtype):
    far = np.iinfo(dtype).max
    edges = np.array([[0, 5, far], [far, 0, 7], [far, far, 0]], dtype)
    paths = engine.einsum("ik,kj->ij", edges, edges, semiring="min-plus")
    assert (paths.dtype, paths.tolist()) == (dtype, [[0, 5, 12], [far, 0, 7], [far, far, 0]])
    assert engine.einsum("k,k->", edges[1], edges[1], semiring="max-times") == far


def test_int64_keeps_every_bit(engine):
    x = np.array([2**61 + 1, 2**61 + 3, 5])
    assert engine.einsum("k,k->", x, np.array([1, 0, 0]), semiring="max-plus") == 2**61 + 3
    assert engine.einsum("k,k->", x, np.array([3, 2, 0]), semiring="max-times") == 3 * 2**61 + 3


@each_semiring
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_slices(cpu_engine, semiring, dtype):
    spec = "ab,ac,ad,bc,bd,cd->a"
    operands = operands_of(spec, dict.fromkeys("abcd", 24), semiring, dtype, has_infinities=True)
    options = {"semiring": semiring, "max_bytes": 20_000}
    assert cpu_engine.plan(spec, *operands, **options).slices > 1
    check(cpu_engine.einsum, spec, *operands, **options)


@each_semiring
def test_a_plan_with_constants_keeps_its_semiring_when_stored(semiring, tmp_path):
    spec = "ab,bc,cd->ad"
    x, *constants = operands = operands_of(spec, {"a": 50, "b": 40, "c": 60, "d": 45}, semiring, "float64")
    plan = dotgen.plan(spec, *operands, constants=[1, 2], semiring=semiring)
    assert len(plan.steps) == 1
    plan.save(tmp_path / "plan")
    for same in (plan, pickle.loads(pickle.dumps(plan)), dotgen.Plan.load(tmp_path / "plan")):
        np.testing.assert_allclose(same(x), brute_force(spec, x, *constants, semiring=semiring), 1e-13, 1e-13)


@each_semiring
def test_steps_that_run_block_by_block(semiring):
    a, b, c = operands_of("mk,kn,mn->n", {"m": 30_000, "k": 3, "n": 40}, semiring)
    check(dotgen.einsum, "mk,kn,mn->n", a, b, c, semiring=semiring, optimize=[(0, 1), (0, 1)])


@each_semiring
def test_no_array_holds_all_the_terms(semiring):
    a = np.ones((200, 200))
    tracemalloc.start()
    available("numpy").einsum("ik,kj->ij", a, a, semiring=semiring)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200**3
    assert (
        dotgen.plan("ik,kj->ij", (2000, 2000), (2000, 2000), shapes=True, semiring=semiring).peak_bytes
        < 2**28
    )


@pytest.mark.parametrize(("dtype", "large"), [("float32", 1e30), ("float64", 1e300)])
@pytest.mark.parametrize("max_bytes", [None, 40_000])
def test_max_times_stays_in_range_if_the_order_written_does(cpu_engine, dtype, large, max_bytes):
    operands = [np.full(s, x, dtype) for s, x in [((90, 90), large), ((90, 90), 1 / large), (90, 1 / large)]]
    got = cpu_engine.einsum("ij,jk,k->i", *operands, semiring="max-times", max_bytes=max_bytes)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, 1 / large, 1e-6 if dtype == "float32" else 1e-12)


def test_bools_in_a_plan_with_constants():
    x = np.eye(12, dtype=bool)[::-1]
    got = dotgen.plan("ij,jk,kl->il", x, x, x, constants=[0, 1], semiring="max-times")(x)
    assert (got.dtype, got.tolist()) == (bool, x.tolist())


def test_a_nan_does_not_hide_a_negative_number():
    with pytest.raises(dotgen.DotgenError, match="no negative numbers"):
        dotgen.einsum("k->", np.array([nan, -1]), semiring="max-times")


def test_named_axes():
    x = values(0, (2, 12), "float32", "max-plus")
    pooled = dotgen.einsum(x, "batch (place window) -> batch place", sizes={"window": 3}, semiring="max-plus")
    assert (pooled == x.reshape(2, 4, 3).max(2)).all()


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("complex64", {}, "compares numbers"),
        ("float32", {"preferred_element_type": "complex64"}, "compares numbers"),
        ("uint64", {}, "takes no uint64"),
        (object, {}, "takes no object"),
        ("float32", {"beta": 1}, "alpha or beta"),
        ("float32", {"strip_exponent": True}, "takes no semiring"),
        ("float32", {"alpha": 2}, "alpha or beta"),
        ("float32", {"semiring": "max"}, "'max-plus', 'min-plus', 'max-times', 'log'"),
        ("complex64", {"semiring": "tagged"}, "must be one of"),
        ("float32", {"semiring": max}, "must be one of"),
        ("float32", {"semiring": "max-times"}, "no negative numbers"),
        ("int32", {"semiring": "log", "dtype": "int32"}, "gives floats"),
        ("int32", {"semiring": "log"}, "cannot be cast from float64"),
    ],
)
def test_what_makes_no_sense_is_refused_and_out_is_untouched(dtype, options, message):
    x, out = np.array([[1, -2], [3, 4]]).astype(dtype), np.full((2, 2), 7, dtype)
    with pytest.raises(dotgen.DotgenError, match=message):
        dotgen.einsum("ik,kj->ij", x, x, out=out, **{"semiring": "max-plus", **options})
    assert (out == 7).all()


def test_a_graph_refuses_a_semiring():
    with pytest.raises(dotgen.DotgenError, match="graph takes no semiring"):
        graph.jit(lambda x: dotgen.einsum("ij->i", x, semiring="log"))(np.ones((2, 3)))
