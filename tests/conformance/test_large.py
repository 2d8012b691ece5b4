"""Arrays of more than 2^31 elements, and sums of 10^8 terms."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.arrays import values
from tests.engines import CPU_ROUTES, available
from tests.reference import assert_same, check

TERMS = 10**8


@pytest.fixture(params=["native", *CPU_ROUTES])
def route(request, full):
    if not full and request.param != "native":
        pytest.skip("runs with --full")
    return available(request.param)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_strides_may_pass_two_to_the_31(cpu_engine, dtype):
    gap = 2**31 // np.dtype(dtype).itemsize + 128
    store = np.zeros(2 * gap + 5000, dtype)  # only the pages that are touched take memory
    far = as_strided(store, (3, 40, 60), np.multiply((gap, 60, 1), store.itemsize))
    far[...] = values(0, far.shape, dtype, whole=True)
    b = values(1, (60, 60), dtype, whole=True)
    for spec in ("bik,kj->bij", "bik,bjk->ij", "bik,bik->ik"):
        check(cpu_engine.einsum, spec, far[::-1], far if spec[4] == "b" else b)
    check(cpu_engine.einsum, "bik,kj->bij", far.copy(), b, out=far)


def test_an_operand_may_have_more_than_two_to_the_31_elements(route):
    store = np.zeros(2**31 + 2**16, "int8")
    store[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 3, 4
    assert route.einsum("i->", store) == 10
    assert route.einsum("i,i->", store, store) == 30
    rows = store.reshape(-1, 2**16)
    wanted = np.zeros((len(rows), 2), "int8")
    wanted[[0, -2, -1]] = [[1], [2], [7]]
    assert_same(route.einsum("ik,jk->ij", rows, np.ones((2, 2**16), "int8")), wanted)


def test_a_result_may_have_more_than_two_to_the_31_elements(route, full):
    if not full:
        pytest.skip("writes 2 GiB; runs with --full")
    a, b = values(0, (2**16 + 3, 2), "int8"), values(1, (2, 2**15), "int8")
    for depth in (1, 2):
        got = route.einsum("ik,kj->ij", a[:, :depth], b[:depth], order="C")
        for rows in (slice(None, None, 1021), slice(-8, None)):
            assert_same(got[rows], a[rows, :depth] @ b[:depth])
        del got


@pytest.fixture(scope="module")
def tenths():
    """Equal terms are the hard case: their rounding errors all lean the same way."""
    return np.full(2 * TERMS + 64, 0.1, "float32")


def assert_accurate(got, term):
    np.testing.assert_allclose(got, TERMS * term, rtol=1e-5)


def test_a_long_float32_sum_is_accurate_along_any_axis(route, tenths):
    x, pairs = float(tenths[0]), tenths[: 2 * TERMS]
    assert_accurate(route.einsum("k->", tenths[:TERMS]), x)
    assert_accurate(route.einsum("ki->i", pairs.reshape(-1, 2)), x)
    assert_accurate(route.einsum("ik->i", pairs.reshape(2, -1)), x)
    assert_accurate(route.einsum("kil->i", pairs.reshape(-1, 2, 100)), x)
    assert_accurate(route.einsum("k,k->", tenths[:TERMS], tenths[-TERMS:]), x * x)
    assert_accurate(route.einsum("ki,k->i", pairs.reshape(-1, 2), tenths[:TERMS]), x * x)
    assert_accurate(route.einsum("ik,jk->ij", pairs.reshape(2, -1), pairs.reshape(2, -1)), x * x)


def test_a_long_float32_sum_is_accurate_in_a_wide_product(route, tenths, full):
    if not full:
        pytest.skip("runs with --full")
    windows, x = sliding_window_view(tenths, 32)[:TERMS], float(tenths[0])
    assert_accurate(route.einsum("ki->i", windows), x)
    assert_accurate(route.einsum("ki,kj->ij", windows, windows[:, :8]), x * x)


def test_a_long_float32_sum_is_accurate_in_rows_that_are_streamed_whole(tenths):
    windows = sliding_window_view(tenths, 512)[:TERMS]
    assert_accurate(available("stream").einsum("k,ki->i", tenths[:TERMS], windows), float(tenths[0]) ** 2)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_shorter_sums_are_as_accurate_on_every_route(cpu_engine, dtype):
    for m, n, k in [(1, 1, 10**6), (5, 1, 10**6), (4, 4, 30_000), (64, 1, 30_000), (48, 48, 70_000)]:
        for term in (0.1, 0.7):
            a, b = np.full((k, m), term, dtype), np.full((k, n), term, dtype)
            got = cpu_engine.einsum("ki,kj->ij", a, b)
            np.testing.assert_allclose(got, k * complex(a[0, 0]) ** 2, rtol=1e-5, err_msg=str((m, n, k)))
