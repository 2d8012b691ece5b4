"""`dotgen.conv` against its definition, written out one tap at a time."""

import tracemalloc

import numpy as np
import pytest

import dotgen
from tests.arrays import scatter, values
from tests.convolutions import ACTIVATIONS, correlate, random_conv
from tests.reference import BFLOAT16, HALVES, INTEGERS


def test_any_geometry_and_strides_match_the_definition(cpu_engine):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, w, bias, options = random_conv(rng, "float32")
        got = cpu_engine.conv(scatter(rng, x)[0], scatter(rng, w)[0], bias, **options)
        assert got.flags.c_contiguous
        np.testing.assert_array_equal(got, correlate(x, w, bias, **options), f"seed {seed}", strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_every_engine_convolves(engine, seed):
    x, w, bias, options = random_conv(np.random.default_rng(100 + seed), "float32")
    got = engine.conv(x, w, bias, activation="relu", **options)
    np.testing.assert_array_equal(got, np.maximum(correlate(x, w, bias, **options), 0), strict=True)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *HALVES, "float64", "complex64"], ids=str)
def test_every_dtype_is_exact_or_rounded_once(cpu_engine, dtype):
    x, w, bias, options = random_conv(np.random.default_rng(5), dtype)
    wide = "float32" if np.dtype(dtype) in HALVES else dtype
    want = correlate(*(a.astype(wide) for a in (x, w, bias)), **options).astype(dtype)
    np.testing.assert_array_equal(cpu_engine.conv(x, w, bias, **options), want, strict=True)


def test_int8_sums_in_int32(engine):
    x, w = values(0, (2, 4, 6, 6), "uint8"), values(1, (3, 4, 3, 3), "int8")
    want = correlate(x.astype("int32"), w.astype("int32"), padding=[(1, 1)] * 2)
    got = engine.conv(x, w, padding=1, activation="relu", preferred_element_type="int32")
    assert want.max() > 2**15
    np.testing.assert_array_equal(got, np.maximum(want, 0), strict=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_follows_the_bias(engine, name):
    x, w, bias = values(0, (1, 2, 9), "float32"), values(1, (3, 2, 2), "float32"), values(2, (3,), "float32")
    want = ACTIVATIONS[name](correlate(x.astype(float), w, bias), 0.75, -0.5)
    got = engine.conv(x, w, bias, activation=(name, 0.75, -0.5))
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "want"), [("soft_relu", [0, 1000]), ("logistic", [0, 1]), ("swish", [0, 1000])]
)
def test_smooth_activations_stay_finite_far_out(engine, name, want):
    x = np.array([[[-1000, 1000]]], "float32")
    got = engine.conv(x, np.ones((1, 1, 1), "float32"), activation=name)
    np.testing.assert_allclose(got.ravel(), want, atol=1e-30)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("name", ["relu", "square", "abs", "linear", "bounded_relu"])
def test_integers_take_the_exact_activations(dtype, name):
    x = np.arange(-9, 9, dtype=dtype).reshape(1, 1, -1)
    got = dotgen.conv(x, np.ones((1, 1, 1), dtype), activation=(name, 3, 2))
    np.testing.assert_array_equal(got, ACTIVATIONS[name](x.astype(int), 3, 2).astype(dtype), strict=True)


@pytest.mark.parametrize("seed", range(10))
def test_torch_agrees(seed):
    torch = pytest.importorskip("torch")
    x, w, bias, options = random_conv(np.random.default_rng(seed), "float64")
    if options.pop("layout")[1] != "C":
        x = np.moveaxis(x, -1, 1)
    options["padding"] = [max(pair) for pair in options["padding"]]
    want = getattr(torch, f"conv{x.ndim - 2}d")(*map(torch.tensor, (x, w, bias)), **options)
    np.testing.assert_array_equal(dotgen.conv(x, w, bias, **options), want.numpy())


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"padding": "valid"}, (0, 0)),
        ({"padding": "same"}, (1, 2)),
        ({"padding": "same", "stride": 2}, (1, 1)),
        ({"padding": "same", "stride": 5}, (0, 1)),
        ({"padding": "same", "dilation": 2}, (3, 3)),
        ({"padding": (2, 0)}, (2, 0)),
        ({"padding": np.array([5])}, (5, 5)),
    ],
)
def test_the_forms_of_padding(options, padding):
    x, w = values(0, (1, 2, 8), "int64"), values(1, (2, 2, 4), "int64")
    by_axis = {name: [number] for name, number in options.items() if name != "padding"}
    np.testing.assert_array_equal(dotgen.conv(x, w, **options), correlate(x, w, padding=[padding], **by_axis))


def test_empty_operands_give_an_empty_result_or_the_bias():
    assert dotgen.conv(np.ones((0, 2, 5)), np.ones((3, 2, 2)), padding=1).shape == (0, 3, 6)
    assert dotgen.conv(np.ones((1, 0, 2)), np.ones((2, 0, 2)), [4.0, 5.0]).tolist() == [[[4], [5]]]


def test_no_im2col_buffer_is_made():
    x, w = np.ones((1, 8, 512, 512), "float32"), np.ones((2, 8, 5, 5), "float32")
    tracemalloc.start()
    try:
        dotgen.conv(x, w)
        assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes  # the patches would take 25 times x
    finally:
        tracemalloc.stop()


X, W = np.ones((1, 4, 5, 5), "float32"), np.ones((6, 4, 3, 3), "float32")


@pytest.mark.parametrize(
    ("operands", "options", "error", "words"),
    [
        ((X[0, 0], W), {}, ValueError, "batch axis"),
        ((X, W[0]), {}, ValueError, "2-D window"),
        ((X, W[:, :3]), {}, ValueError, "4 channels.*takes 3"),
        ((X, W[:, :1]), {"groups": 4}, ValueError, "6 output channels"),
        ((X, W, np.ones(5)), {}, ValueError, r"bias has shape \(5,\)"),
        ((X, W), {"dilation": 3}, ValueError, "does not fit"),
        ((X, W), {"stride": 0}, ValueError, "stride must be at least 1"),
        ((X, W), {"stride": 1.0}, TypeError, "whole numbers"),
        ((X, W), {"stride": (1, 1, 1)}, ValueError, "2 spatial axes"),
        ((X, W), {"padding": -1}, ValueError, "at least 0"),
        ((X, W), {"padding": "full"}, ValueError, "'same'"),
        ((X, W), {"padding": [(1, 2, 3), 1]}, ValueError, "pair"),
        ((X, W), {"padding": 10**7}, MemoryError, "bytes"),
        ((X, W), {"layout": "nChw8c"}, ValueError, "'NCHW' or 'NHWC'"),
        ((X, W), {"activation": "gelu"}, ValueError, "soft_relu"),
        ((X, W), {"activation": ("relu", "x")}, TypeError, "real numbers"),
        ((X, W), {"activation": ("elu", np.nan)}, ValueError, "finite"),
        ((X.astype(int), W.astype(int)), {"activation": "tanh"}, TypeError, "takes floats"),
        ((X.astype(int), W.astype(int)), {"activation": ("relu", 0.1)}, TypeError, "must fit"),
        ((X.astype(BFLOAT16), W), {"preferred_element_type": "int32"}, TypeError, "cannot hold"),
        ((X.astype(object), W), {}, TypeError, "object"),
    ],
)
def test_bad_arguments_are_refused_with_the_reason(operands, options, error, words):
    with pytest.raises(error, match=words) as caught:
        dotgen.conv(*operands, **options)
    assert isinstance(caught.value, dotgen.DotgenError)
