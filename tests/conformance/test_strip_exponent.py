"""`strip_exponent=True`. Expected values are exact integers, or sums of terms in long double."""

import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import reduce
from math import inf, log10, nan
from multiprocessing import get_context

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.arrays import values
from tests.engines import CPU_ROUTES, available
from tests.reference import assert_same
from tests.restated import check_stripped, value_of

TETRAHEDRON = "ab,ac,ad,bc,bd,cd->a"


def ring(matrices):
    return [x for n, m in enumerate(matrices) for x in (m, [n, (n + 1) % len(matrices)])]


def tetrahedron(size=8, dtype="float64", bits=900):
    """Return small operands, and the same with each `2**bits` times as large."""
    small = [values(n, (size, size), dtype) for n in range(6)]
    return small, [x * 2.0**bits for x in small]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("name", "dtype", "count", "bits"),
    [
        *[(name, "float64", 40, 1000) for name in ("native", "cuda", *CPU_ROUTES)],
        ("native", "float32", 400, 100),
    ],
)
def test_ten_to_the_twelve_thousand(name, dtype, count, bits, sign):
    whole = np.random.default_rng(0).integers(1, 9, (count, 3, 3))
    exact = np.trace(reduce(np.dot, whole.astype(object)))
    operands = ring(whole.astype(dtype) * 2.0 ** (sign * bits))
    mantissa, exponent = available(name).einsum(*operands, strip_exponent=True)
    assert (mantissa.dtype, exponent.dtype, mantissa) == (dtype, "float64", 1)
    assert name == "cuda" or (np.isscalar(mantissa) and np.isscalar(exponent))
    assert abs(exponent) > 11_000
    error = exponent - (log10(exact) + sign * bits * count * log10(2))
    assert abs(error) < count * np.finfo(dtype).eps + 4 * np.spacing(abs(exponent))


def test_the_ends_of_the_range(engine):
    limits = np.finfo("float32")
    for size in limits.max, limits.smallest_subnormal:
        operands = [np.full((4, 4), size, "float32")] * 3
        check_stripped(
            engine.einsum("ij,jk,kl->il", *operands, strip_exponent=True), "ij,jk,kl->il", operands
        )


@pytest.mark.parametrize("limit", [None, 1500])
@pytest.mark.parametrize(("dtype", "far"), [("float32", 1e30), ("float64", 1e300)])
def test_on_the_cpu_small_elements_are_kept_for_a_later_operand(dtype, far, limit):
    up, down = (np.tile(np.array(x, dtype), 300) for x in ([far, 1 / far], [1 / far, far]))
    operands, spec = [up, up, up, down, down, down], "i,i,i,i,i,i->"
    pair = dotgen.einsum(spec, *operands, strip_exponent=True, optimize=[(0, 1)] * 5, max_bytes=limit)
    check_stripped(pair, spec, operands)


@pytest.mark.parametrize("limit", [None, 2500])
@pytest.mark.parametrize(
    ("rows", "mantissa", "exponent"),
    [
        ([0, 0], [0, 0], -inf),
        ([0, -1e300], [0, -1], 602),
        ([inf, 1e300], [inf, 1], 602),
        ([nan, 1e-300], [nan, 1], 2),
        ([-inf, 0], [-inf, 0], 0),
    ],
)
def test_zeros_infinities_and_nans(engine, rows, mantissa, exponent, limit):
    a, b = np.outer(rows, np.ones(100)), np.full(100, 1e300)
    got = engine.einsum("ij,j->i", a, b, strip_exponent=True, max_bytes=limit)
    assert_same(got[0], np.array(mantissa, float))
    assert float(got[1]) == pytest.approx(exponent, abs=1e-12)


@pytest.mark.parametrize(("spec", "shape"), [("ij,jk->ik", (2, 3)), ("ij,jk->j", (0,))])
def test_empty_axes(engine, spec, shape):
    mantissa, exponent = engine.einsum(spec, np.ones((2, 0)), np.ones((0, 3)), strip_exponent=True)
    assert_same(mantissa, np.zeros(shape))
    assert exponent == -inf


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16", "complex64", "longdouble"])
def test_the_mantissa_has_the_type_of_the_result_unless_that_is_of_integers(dtype):
    x = np.full(1000, 100, dtype)
    for pair in (
        dotgen.einsum("i,i,i", x, x, x, strip_exponent=True),
        dotgen.plan("i,i,i", x, x, x, strip_exponent=True, constants=[1])(x, x),
    ):
        assert pair[0].dtype == ("float64" if x.dtype.kind in "bi" else dtype)
        assert (pair[0], pair[1]) == (1, pytest.approx(3 if dtype == "bool" else 9, abs=1e-6))


def test_an_operand_is_scaled_before_it_is_narrowed(engine):
    operands = [np.array([1e200, 3e200]), np.array([1e100, 1e100])]
    pair = engine.einsum("i,i->i", *operands, strip_exponent=True, dtype="float32", casting="unsafe")
    assert pair[0].dtype == "float32"
    check_stripped(pair, "i,i->i", operands)


def test_with_brackets(engine):
    x = np.arange(6.0) * 1e300
    mantissa, exponent = engine.einsum(x, x[1:3], "(a b), b -> (b a)", strip_exponent=True, alpha=1e300)
    check_stripped(
        (mantissa.reshape(2, 3), exponent), "ab,b->ba", [x.reshape(3, 2), x[1:3]], alpha=np.longdouble(1e300)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": np.full((), 7.0)}, "takes no out"),
        ({"out": np.full((), 7.0), "beta": 1}, "takes no beta"),
        ({"dtype": "int64"}, "dtype=int64 cannot hold"),
        ({"dtype": object}, "dtype=object cannot hold"),
        ({"preferred_element_type": "int64"}, "preferred_element_type=int64 cannot hold"),
        ({"strip_exponent": "yes"}, "True or False"),
        ({"optimize": "fastest"}, "names no search"),
    ],
)
def test_a_senseless_option_is_refused(options, words):
    x, options = np.ones(2, "int32"), {"strip_exponent": True, **options}
    with pytest.raises(dotgen.DotgenError, match=words):
        dotgen.einsum("i,i", x, x, **options)
    out = options.pop("out", None)
    if "beta" not in options:
        with pytest.raises(dotgen.DotgenError, match=words):
            dotgen.plan("i,i", x, x, **options)(x, x, out=out)
    assert out is None or out == 7


@pytest.mark.parametrize("function", [dotgen.einsum, dotgen.plan])
def test_objects_are_refused(function):
    with pytest.raises(TypeError, match="the operands are objects"):
        function("i,i", *np.ones((2, 2), object), strip_exponent=True)


@pytest.mark.parametrize("constants", [[], [0, 1, 4], range(6)])
@pytest.mark.parametrize("limit", [None, 4000])
def test_a_plan_keeps_the_option_in_a_file_and_a_pickle(constants, limit, tmp_path):
    small, large = tetrahedron()
    plan = dotgen.plan(TETRAHEDRON, *large, strip_exponent=True, max_bytes=limit, constants=constants)
    assert (plan.slices > 1 and plan.peak_bytes <= limit) if limit else plan.slices == 1
    assert plan.explain()
    plan.save(tmp_path / "a.plan")
    own = [x for n, x in enumerate(large) if n not in constants]
    for each in plan, dotgen.Plan.load(tmp_path / "a.plan"), pickle.loads(pickle.dumps(plan)):
        check_stripped(each(*own), TETRAHEDRON, small, 5400)


def test_only_a_plan_that_format_1_would_misread_is_in_format_2(tmp_path):
    for options, version in ({}, 1), ({"strip_exponent": True}, 2), ({"sizes": {"a": 2}}, 2):
        dotgen.plan(np.ones(2), "a ->", **options).save(tmp_path / "a.plan")
        assert (tmp_path / "a.plan").read_bytes()[8] == version


@pytest.mark.parametrize("spec", ["ij,ij,ij->", "ij,ij,ij->i", "ij,ij,ij->ij"])
def test_slices_of_very_different_sizes(engine, spec):
    x = values(0, (16, 24), "float64") * np.logspace(-200, 200, 16)[:, None]
    limit = 8 * np.einsum(spec, *[x > 0] * 3).size + 6000
    assert engine.plan(spec, x, x, x, strip_exponent=True, max_bytes=limit).slices > 1
    check_stripped(engine.einsum(spec, x, x, x, strip_exponent=True, max_bytes=limit), spec, [x] * 3)


def test_executors_give_the_bits_of_a_local_run():
    small, large = tetrahedron()
    plan = dotgen.plan(TETRAHEDRON, *large, strip_exponent=True, max_bytes=4000)
    check_stripped(here := plan(*large), TETRAHEDRON, small, 5400)
    for pool in ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn")):
        with pool:
            mantissa, exponent = plan(*large, executor=pool)
        assert (mantissa.tobytes(), exponent) == (here[0].tobytes(), here[1])


def test_the_limit_holds():
    small, large = tetrahedron(100)
    plan = dotgen.plan(TETRAHEDRON, *large, strip_exponent=True, max_bytes=2**21)
    plan(*large)
    tracemalloc.start()
    pair, peak = plan(*large), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 2**21
    wanted = np.einsum(TETRAHEDRON, *small, optimize=("greedy", 10**7))
    np.testing.assert_allclose(value_of(pair, 5400), wanted, atol=1e-11 * abs(wanted).max(), rtol=0)


def test_in_a_graph():
    small, large = tetrahedron(3)
    function = graph.jit(lambda *operands: dotgen.einsum(TETRAHEDRON, *operands, strip_exponent=True))
    check_stripped(function(*large), TETRAHEDRON, small, 5400)
