"""float8 operands: exact conversions, sums in float32, and the type of the result."""

import pickle

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.arrays import around_float8, values
from tests.reference import BFLOAT16, FLOAT8S, assert_same, check

E4M3, E5M2 = FLOAT8S
each_type = pytest.mark.parametrize("dtype", FLOAT8S, ids=str)


@each_type
def test_every_value_widens_exactly(engine, dtype):
    every = np.arange(256, dtype="uint8").view(dtype)
    with np.errstate(invalid="ignore"):
        got, wanted = engine.einsum("i->i", every, dtype="float32"), every.astype("float32")
    assert_same(got, wanted)
    assert (np.signbit(got) == np.signbit(wanted))[wanted == wanted].all()


@each_type
def test_results_round_to_nearest_even_and_never_saturate(engine, dtype):
    x = around_float8(dtype, "float32")
    with np.errstate(all="ignore"):
        assert_same(engine.einsum("i->i", x, preferred_element_type=dtype), x.astype(dtype))


@each_type
def test_sums_are_float32_and_so_is_the_result(engine, dtype):
    """In its own type a sum of these would stop at 28 or less, and e4m3 ends at 448."""
    x = np.full(3001, 1.75, dtype)
    assert_same(engine.einsum("i,i", x, x), np.float32(3001 * 1.75**2))
    assert_same(engine.einsum("i->", x), np.float32(3001 * 1.75))


@pytest.mark.parametrize(
    ("other", "options", "wanted"),
    [
        (E4M3, {}, "float32"),
        (E4M3, {"casting": "no"}, "float32"),
        (E4M3, {"alpha": 0.5}, "float32"),
        (E4M3, {"dtype": "float8_e4m3fn"}, E4M3),
        (E4M3, {"dtype": "float16"}, "float16"),
        (E4M3, {"preferred_element_type": "float8_e5m2"}, E5M2),
        (E4M3, {"preferred_element_type": BFLOAT16}, BFLOAT16),
        (E4M3, {"out": np.zeros((5, 7), E4M3)}, E4M3),
        (E4M3, {"out": np.ones((5, 7), "float16"), "beta": 2}, "float16"),
        (E5M2, {}, "float32"),
        ("int8", {}, "float32"),
        ("int32", {}, "float64"),
        ("float16", {}, "float16"),
        (BFLOAT16, {}, BFLOAT16),
        ("complex64", {}, "complex64"),
    ],
    ids=str,
)
def test_the_type_of_a_product(other, options, wanted):
    a, b = values(0, (5, 9), E4M3, whole=True), values(1, (9, 7), other, whole=True)
    assert check(dotgen.einsum, "ik,kj->ij", a, b, **options).dtype == wanted


@each_type
def test_moving_elements_keeps_their_type(dtype):
    a = values(0, (6, 6), dtype)
    assert np.shares_memory(dotgen.einsum("ii->i", a), a)
    assert_same(dotgen.einsum("ij->ji", a, order="C"), a.T)


@pytest.mark.parametrize("source", ["int8", "float16", E5M2], ids=str)
def test_a_cast_to_float8_is_not_safe(source):
    with pytest.raises(TypeError, match="cannot be cast"):
        dotgen.einsum("i->", np.ones(3, source), dtype=E4M3)


def test_no_intermediate_is_float8():
    a = np.full((4, 4), 64, E4M3)
    small = np.full(4, 2**-9, E4M3)
    options = {"precision": "fast", "dtype": E4M3, "optimize": [(0, 1), (0, 1)]}
    assert_same(dotgen.einsum("ij,jk,k->i", a, a, small, **options), np.full(4, 128, E4M3))


def test_a_convolution_returns_float32():
    got = dotgen.conv(np.full((1, 2, 5), 16, E4M3), np.full((1, 2, 3), 16, E4M3))
    assert_same(got, np.full((1, 1, 3), 1536, "float32"))


@each_type
def test_a_saved_plan_keeps_its_constant(dtype, tmp_path):
    x, w = values(0, (5, 9), dtype, whole=True), values(1, (9, 7), dtype, whole=True)
    planned = dotgen.plan("ik,kj->ij", x, w, constants=[1])
    planned.save(tmp_path / "saved")
    for again in (planned, dotgen.Plan.load(tmp_path / "saved"), pickle.loads(pickle.dumps(planned))):
        assert_same(again(x), x.astype("float32") @ w.astype("float32"))


def test_a_plan_from_shapes_has_the_result_of_one_from_arrays():
    a = np.full((3, 3), 64, E4M3)
    planned = dotgen.plan("ik,kj->ij", a.shape, a.shape, shapes=True, dtype=E4M3)
    assert_same(planned(a, a), np.full((3, 3), 3 * 64**2, "float32"))


@each_type
def test_a_traced_function_slices_its_einsum(dtype):
    def chain(*operands):
        return dotgen.einsum("ij,jk,kl", *operands, max_bytes=1500)

    a, b, c = (values(0, shape, dtype, whole=True) for shape in [(20, 300), (300, 24), (24, 6)])
    assert_same(graph.jit(chain)(a, b, c), a.astype("float32") @ b.astype("float32") @ c.astype("float32"))


@each_type
def test_a_traced_function_has_numpys_types(dtype):
    def layer(x, w, half):
        return x @ w, x * x + 1, x * half, x * half.astype(BFLOAT16), (x @ w).astype(dtype)

    given = values(0, (5, 9), dtype, True), values(1, (9, 7), dtype, True), values(2, (9,), "float16", True)
    for got, wanted in zip(graph.jit(layer)(*given), layer(*given), strict=True):
        assert_same(got, wanted)
