"""What every route owes to the numbers: exactness, one rounding, and IEEE's special values."""

import ml_dtypes
import numpy as np
import pytest

from tests.arrays import values
from tests.engines import CPU_ROUTES, available
from tests.reference import BFLOAT16, FLOATS, HALVES, INTEGERS, assert_same, check

# Batch, m, n and k: a dot, an outer product, matrix times vector both ways, tiny products and large ones.
SHAPES = [(1, 1, 1, 70), (1, 37, 21, 1), (1, 45, 1, 67), (1, 1, 45, 67), (19, 3, 3, 3), (2, 70, 50, 90)]
PRODUCT = "bmk,bkn->bmn"


@pytest.fixture(params=["native", *CPU_ROUTES, "cuda"])
def route(request):
    return available(request.param)


def operands(sizes, fill):
    batch, m, n, k = sizes
    return fill(0, (batch, m, k)), fill(1, (batch, k, n))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_keep_every_low_bit(cpu_engine, dtype):
    limits = np.iinfo(dtype)
    a, b = values(0, (11, 37), dtype), values(1, (37, 13), dtype)
    exact = a.astype(object) @ b.astype(object)
    wrapped = (exact - limits.min) % 2**limits.bits + limits.min
    assert_same(cpu_engine.einsum("ik,kj->ij", a, b), wrapped.astype(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
def test_extreme_integers_do_not_saturate(cpu_engine, dtype):
    limits = np.iinfo(dtype)
    for x, y in [(limits.min, limits.min), (limits.max, limits.max), (limits.min, limits.max)]:
        a, b = np.full((17, 1100), x, dtype), np.full((1100, 33), y, dtype)
        for preferred in ("int32", "int64"):
            wanted = np.full((17, 33), 1100 * x * y % 2**64, "uint64").astype(preferred)
            assert_same(cpu_engine.einsum("ik,kj->ij", a, b, preferred_element_type=preferred), wanted)


def test_a_bool_sum_does_not_wrap_to_false(route):
    rows = np.arange(2**16) < np.array([[0], [256], [1024], [2**16]])
    assert_same(route.einsum("ik->i", rows), np.array([False, True, True, True]))
    assert_same(route.einsum("ik,jk->ij", rows, rows).view("uint8"), np.outer(*[np.uint8([0, 1, 1, 1])] * 2))


def test_any_nonzero_byte_is_true(route):
    for sizes in SHAPES:
        a, b = operands(sizes, lambda seed, shape: values(seed, shape, bool).astype("uint8"))
        wanted = a.astype(int) @ b
        a, b = (a * 128).view(bool), (b * 2).view(bool)
        assert_same(route.einsum(PRODUCT, a, b).view("uint8"), (wanted > 0).astype("uint8"))
        assert_same(route.einsum(PRODUCT, a, b, preferred_element_type="int32"), wanted.astype("int32"))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_half_sum_keeps_growing(route, dtype):
    a = np.full((12_288, 5), 0.25, dtype)
    assert_same(route.einsum("ki->i", a), np.full(5, 3072, dtype))
    assert_same(route.einsum("ik->i", a.T.copy()), np.full(5, 3072, dtype))
    assert_same(route.einsum("ki,kj->ij", a, a), np.full((5, 5), 768, dtype))


def test_half_intermediates_may_exceed_the_half_range(route):
    big, tiny = np.full((3, 8), 1024, "float16"), np.full((3, 20), 2.0**-14, "float16")
    got = route.einsum("ik,jk,jl->il", big, big, tiny, optimize=[(0, 1), (0, 1)])
    assert_same(got, np.full((3, 20), 1536, "float16"))
    assert_same(route.einsum("k->", np.float16([60_000, 60_000, -60_000, -59_968])), np.float16(32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_half_result_is_rounded_once_and_to_even(route, dtype):
    tie = 2 / float(ml_dtypes.finfo(dtype).eps)  # the numbers from here on are 2 apart
    a = np.array([[tie, 1], [tie, 3], [tie, 1]], dtype)
    out = np.array([0, 0, 0.25], dtype)
    route.einsum("ik,k->i", a, np.ones(2, dtype), out=out, beta=1)
    assert_same(out, np.array([tie, tie + 4, tie + 2], dtype))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_half_value_survives_a_product(route, dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    with np.errstate(invalid="ignore"):  # some are signalling nans
        assert_same(route.einsum("i,i->i", every, np.ones(2**16, dtype)), every)
        assert_same(route.einsum("i,j->ij", every, np.ones(3, dtype))[:, 2], every)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_infinities_and_nans_reach_their_own_results_only(route, dtype):
    for sizes in SHAPES:
        a, b = operands(sizes, lambda seed, shape: values(seed, shape, dtype, whole=True))
        a[0, 0, -1] = np.inf
        assert np.isinf(check(route.einsum, PRODUCT, a, b)[0, 0]).all()
        b[0, :, 0] = 0
        assert np.isnan(check(route.einsum, PRODUCT, a, b)[0, 0, 0])
        a[...], b[-1, 0, -1] = 0, np.nan
        assert np.isnan(check(route.einsum, PRODUCT, a, b)[-1, :, -1]).all()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_sum_keeps_an_infinity_in_its_own_part(cpu_engine, dtype):
    a = np.ones((40, 50), dtype)
    a[3, 4] = complex(np.inf, 2)
    assert_same(cpu_engine.einsum("ij->i", a), a.sum(1))
    assert_same(cpu_engine.einsum("ij->j", a), a.sum(0))
    assert_same(cpu_engine.einsum("ij->ji", a, order="C"), a.T)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_subnormals_are_not_flushed(route, dtype):
    least = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    for sizes in SHAPES:
        a, b = operands(sizes, lambda seed, shape: values(seed, shape, float, whole=True))
        a[..., 5:] = 0  # the results are subnormal too
        got = route.einsum(PRODUCT, (a * least).astype(dtype), b.astype(dtype))
        assert_same(got, ((a @ b) * least).astype(dtype))


def test_bfloat16_products_may_be_subnormal_in_float32(route):
    a = np.full((40, 64), 2.0**-70, BFLOAT16)
    got = route.einsum("ik,jk->ij", a, a, preferred_element_type="float32")
    assert_same(got, np.full((40, 40), 2.0**-134, "float32"))


def test_alpha_zero_does_not_hide_a_nan(route):
    a = np.ones((40, 40), "float32")
    a[0, 0] = np.inf
    assert np.isnan(check(route.einsum, "ik,kj->ij", a, a, alpha=0)[0]).all()


def test_a_copy_keeps_the_sign_of_zero(route):
    a = np.full((33, 20), -0.0, "float32")
    assert np.signbit(route.einsum("ij->ji", a, order="C")).all()


def test_entries_off_a_diagonal_are_never_read(route):
    a = np.where(np.eye(4), np.float32([3, -1, 8, 2]), np.float32(np.nan))
    assert_same(route.einsum("ii", a), np.float32(12))
    assert_same(route.einsum("ii,ij->j", a, np.ones((4, 2), "float32")), np.float32([12, 12]))


def test_an_empty_sum_is_zero_even_beside_an_infinity(route):
    empty, infinite = np.ones((3, 0), "float32"), np.full(3, np.inf, "float32")
    assert_same(route.einsum("ik,i->i", empty, infinite), np.zeros(3, "float32"))


def test_float32_products_keep_all_their_bits_unless_asked(route):
    a = np.eye(64, dtype="float32") * np.float32(1 + 2.0**-23)
    assert_same(route.einsum("ik,kj->ij", a, np.ones((64, 64), "float32")), np.full((64, 64), a[0, 0]))


@pytest.mark.parametrize("precision", ["high", "fast"])
def test_lower_precisions_stay_within_their_bounds(engine, precision):
    a, b = values(0, (70, 90), "float32"), values(1, (90, 50), "float32")
    check(engine.einsum, "ik,kj->ij", a, b, precision=precision)
