"""Rounding, special values and activations on the native routes."""

from math import prod

import numpy as np
import pytest

pytest.importorskip("dotgen._native")

import dotgen
from dotgen.backends.cpu.native import ROUTES
from dotgen.core.activations import DEFINITIONS, Activation
from dotgen.core.epilogue import Epilogue
from tests.arrays import fenced, values
from tests.reference import BFLOAT16, DTYPES, HALVES, NARROW, assert_same
from tests.routes.native_steps import Arrays, describe, rank, run


def product(lhs, rhs, route, accumulator=None):
    """Return `bmk,bnk->bmn`."""
    out = np.empty((*lhs.shape[:2], rhs.shape[1]), accumulator or lhs.dtype)
    arrays = Arrays(lhs, rhs, None, out)
    run(describe(arrays, (1, 1, 1, 1), out.dtype), arrays, route)
    return out


def copy(x, dtype, accumulator=None, **options):
    arrays = Arrays(x, None, None, np.empty(x.shape, dtype))
    run(describe(arrays, (0, x.ndim, 0, 0), accumulator or dtype, **options), arrays)
    return arrays.out


def repeated(value, shape, dtype="float32"):
    """Return equal values in little memory, with the last axis contiguous."""
    return np.broadcast_to(np.full(shape[-1], value, dtype), shape)


@pytest.mark.parametrize("value", [0.1, 1 / 3])
@pytest.mark.parametrize("route", ROUTES)
def test_a_hundred_million_equal_products_sum_to_five_digits(route, value):
    m = 2 if route == "packed" else 1
    lhs, rhs = repeated(value, (m, 10**5, 1000)), repeated(0.7, (10**5, 1000))
    arrays = Arrays(lhs, rhs, None, np.empty(m, "float32"))
    assert run(describe(arrays, (0, 1, 0, 2), "float32"), arrays, route) == route
    assert arrays.out == pytest.approx(1e8 * float(lhs.flat[0]) * float(rhs.flat[0]), rel=1e-5)


@pytest.mark.parametrize("value", [0.1, 0.9, 1 / 3, 1.999])
@pytest.mark.parametrize("terms", [255, 8000, 300_000])
@pytest.mark.parametrize("summed_is_contiguous", [False, True])
def test_equal_terms_sum_to_five_digits_along_either_axis(summed_is_contiguous, terms, value):
    x = repeated(value, (40, terms)) if summed_is_contiguous else repeated(value, (terms, 40)).T
    arrays = Arrays(x, None, None, np.empty(40, "float32"))
    run(describe(arrays, (0, 1, 0, 1), "float32"), arrays)
    assert arrays.out == pytest.approx(terms * float(x[0, 0]), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("route", ROUTES)
def test_an_infinity_reaches_only_its_own_results(route, dtype):
    lhs, rhs = np.ones((3, 7, 21), dtype), np.ones((3, 19, 21), dtype)
    lhs[1, 2, 0], rhs[2, 18, 20], rhs[1, 5, 0] = np.inf, -np.inf, 0
    with np.errstate(invalid="ignore"):
        wanted = (lhs[:, :, None] * rhs[:, None]).sum(-1)
    assert np.isnan(wanted[1, 2, 5])
    assert_same(product(lhs, rhs, route), wanted)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_complex_sum_keeps_an_infinity_whole(transposed):
    x = np.ones((40, 40), "complex64")
    x[3, 3] = complex(np.inf, 1)
    arrays = Arrays(x.T if transposed else x, None, None, np.empty(40, x.dtype))
    run(describe(arrays, (0, 1, 0, 1), x.dtype), arrays)
    assert_same(arrays.out, x.sum(0))


@pytest.mark.parametrize(("left", "right"), [(2.0**-130, 4), (4, 2.0**-130), (2.0**-70, 2.0**-70)])
@pytest.mark.parametrize("dtype", [BFLOAT16, "float32"])
@pytest.mark.parametrize("route", ROUTES)
def test_subnormal_factors_and_products_are_kept(route, dtype, left, right):
    lhs, rhs = np.full((1, 40, 33), left, dtype), np.full((1, 50, 33), right, dtype)
    assert_same(product(lhs, rhs, route, "float32"), np.full((1, 40, 50), 33 * left * right, "float32"))


@pytest.mark.parametrize("route", ROUTES)
def test_any_byte_but_zero_is_true(route):
    lhs, rhs = np.full((2, 20, 70), 2, "uint8"), np.full((2, 30, 70), 128, "uint8")
    got = product(lhs.view(bool), rhs.view(bool), route)
    assert_same(got.view("uint8"), np.ones((2, 20, 30), "uint8"))
    assert_same(product(lhs.view(bool), rhs.view(bool), route, "int32"), np.full((2, 20, 30), 70, "int32"))


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_every_narrow_float_widens_exactly(narrow):
    every = np.arange(2**16, dtype="uint16").view(narrow)
    for wide in ("float32", "float64"):
        with np.errstate(invalid="ignore"):
            assert_same(copy(every, wide), every.astype(wide))


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_narrow_floats_round_to_nearest_even(narrow):
    # The low bits put each value on a tie of each type, or just beside one.
    low = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000], "uint32")
    x = (np.arange(2**16, dtype="uint32")[:, None] << 16 | low).view("float32").ravel()
    with np.errstate(all="ignore"):
        assert_same(copy(x, narrow, "float32"), x.astype(narrow))


@pytest.mark.parametrize("target", [dtype for dtype in DTYPES if dtype not in NARROW], ids=str)
def test_operands_convert_as_numpy_casts(target):
    for source in DTYPES:
        if rank(source) <= rank(target):
            x = values(0, (5, 41), source).T
            assert_same(copy(x, target), x.astype(target))


@pytest.mark.parametrize("bias_shape", [(1, 1, 75), (1, 43, 1), (3, 43, 75), (3, 1, 1), "out"])
@pytest.mark.parametrize("terms", [5, 256, 300])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_layer_adds_its_bias_and_rectifies(dtype, terms, bias_shape):
    lhs, rhs = values(0, (3, 43, terms), dtype, whole=True), values(1, (3, 75, terms), dtype, whole=True)
    lhs[1, 7, 0] = np.nan
    bias = out = values(2, (3, 43, 75), dtype, whole=True)
    if bias_shape != "out":
        nbytes = prod(bias_shape) * out.itemsize
        bias = fenced(nbytes).view(dtype).reshape(bias_shape)
        bias[...] = values(3, bias_shape, dtype, whole=True)
    wanted = np.maximum(np.einsum("bmk,bnk->bmn", lhs, rhs) + bias, 0)
    arrays = Arrays(lhs, rhs, np.broadcast_to(bias, out.shape), out)
    run(describe(arrays, (1, 1, 1, 1), dtype, epilogue=Epilogue(activation=Activation("relu", 0))), arrays)
    assert_same(out, wanted)


def test_a_copy_keeps_the_sign_of_zero():
    assert np.signbit(copy(np.full((40, 50), -0.0).T, "float64")).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_activations_are_right_to_a_few_places(name, dtype):
    info = np.finfo(dtype)
    sizes = np.geomspace(float(info.smallest_subnormal), 1e30, 500), np.linspace(0, 800, 8001)
    x = np.concatenate([*sizes, np.linspace(0, 3, 3001), [np.inf, np.nan]]).astype(dtype)
    x = np.concatenate([x, -x])
    got = copy(x, dtype, epilogue=Epilogue(activation=Activation(name, 0.5, 0)))
    with np.errstate(all="ignore"):
        wanted = DEFINITIONS[name](x.astype(np.longdouble), 0.5, 0).astype(dtype)
        np.testing.assert_allclose(got, wanted, rtol=4 * info.eps, atol=800 * info.smallest_subnormal)


@pytest.mark.parametrize(("extra", "offset"), [(16, 0), (3, 0), (16, 1)])
@pytest.mark.parametrize(
    ("spec", "dtype"),
    [("ij,jn->in", "float32"), ("ij,jn->in", "complex64"), ("ijn,jn->in", "float64"), ("in,in->in", "int32")],
)
def test_a_result_larger_than_the_cache_is_written_whole(spec, dtype, extra, offset):
    """Stores bypass the cache only where every vector is a whole cache line."""
    width = np.dtype(dtype).itemsize
    sizes = {"i": 3, "j": 3, "n": 2**23 // width + extra}
    lhs, rhs = (
        values(n, [sizes[label] for label in term], dtype, whole=True)
        for n, term in enumerate(spec[:-4].split(","))
    )
    store = np.full(3 * sizes["n"] + 32, 12345, dtype)
    start = -store.ctypes.data % 64 // width + offset
    out = store[start : start + 3 * sizes["n"]].reshape(3, -1)
    assert np.array_equal(dotgen.einsum(spec, lhs, rhs, out=out), np.einsum(spec, lhs, rhs))
    assert (store == 12345).sum() == 32


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex128", "int8", "bool"])
@pytest.mark.parametrize("factor", ["a", "c", "d", "ac", "bd", "db", "abc", "cd"])
@pytest.mark.parametrize("shape", [(5, 9, 31, 23), (3, 700, 8, 3), (2, 3, 5, 1301)])
def test_a_broadcast_factor_multiplies_every_element(shape, factor, dtype):
    x = values(0, shape, dtype, True)
    y = values(1, [shape["abcd".index(label)] for label in factor], dtype, True)
    for output in ("abcd", "adbc"):
        wanted = np.einsum(f"abcd,{factor}->{output}", x, y)
        assert_same(dotgen.einsum(f"abcd,{factor}->{output}", x, y), wanted)
        assert_same(dotgen.einsum(f"{factor},abcd->{output}", y, x, order="C"), wanted)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("rows", [1, 5])
def test_rows_with_nothing_to_sum_end_where_they_should(rows, dtype):
    """The lengths cover each remainder of four vectors, and rows of several blocks."""
    lhs = values(0, (3, rows, 1), dtype, whole=True)
    for length in (*range(96, 161), 2049, 4100):
        rhs = fenced(3 * length * lhs.itemsize).view(dtype).reshape(3, length, 1)
        rhs[...] = values(1, rhs.shape, dtype, whole=True)
        store = np.full((3, rows, length + 1), 77, dtype)
        arrays = Arrays(lhs, rhs, None, store[..., :-1])
        run(describe(arrays, (1, 1, 1, 1), dtype), arrays, "stream")
        assert (arrays.out == lhs * rhs.swapaxes(1, 2)).all(), length
        assert (store[..., -1] == 77).all(), length


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("spec", ["ij,ij->ij", "ij,j->ij", "ij,i->ij", "i,j->ij"])
@pytest.mark.parametrize("width", [8, 64, 1021])
def test_products_of_halves_are_rounded_once(width, spec, half):
    """Every half is a factor: subnormals, infinities and nans too. float32 holds their products' digits."""
    rng, rows = np.random.default_rng(0), 2**16 // width + 1
    shapes = [[{"i": rows, "j": width}[label] for label in term] for term in spec[:-4].split(",")]
    x, y = (np.resize(rng.permutation(2**16), shape).astype("uint16").view(half) for shape in shapes)
    with np.errstate(all="ignore"):
        wanted = np.einsum(spec, x.astype("float32"), y.astype("float32")).astype(half).astype("float32")
        np.testing.assert_array_equal(dotgen.einsum(spec, x, y).astype("float32"), wanted)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("rows", [1, 2, 5, 8, 9])
@pytest.mark.parametrize("route", ROUTES)
def test_a_few_rows_against_half_weights_are_summed_in_float32(route, rows, half):
    for columns, terms in [(1, 5003), (67, 45), (300, 517), (2100, 33)]:
        lhs = values(0, (2, rows, terms), half, whole=True)
        for axes in [(0, 1, 2), (0, 2, 1)]:
            shape = [(2, columns, terms)[axis] for axis in axes]
            rhs = fenced(2 * prod(shape)).view(half).reshape(shape).transpose(axes)
            rhs[...] = values(1, rhs.shape, half, whole=True)
            wanted = lhs.astype("float32") @ rhs.astype("float32").swapaxes(1, 2)
            assert_same(product(lhs, rhs, route, "float32"), wanted)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_what_lies_past_an_operand_on_its_last_page_stays_out_of_the_result(route, dtype):
    lhs = values(0, (1, 3, 21), dtype, whole=True)
    for spare in range(18):
        store = fenced((21 * 37 + spare) * lhs.itemsize).view(dtype)
        store[...] = np.nan
        for rhs in (store[: 21 * 37].reshape(1, 37, 21), store[: 21 * 37].reshape(1, 21, 37).swapaxes(1, 2)):
            rhs[...] = values(1, rhs.shape, dtype, whole=True)
            wide = np.promote_types(dtype, "float32")
            assert_same(product(lhs, rhs, route, wide), lhs.astype(wide) @ rhs.astype(wide).swapaxes(1, 2))
