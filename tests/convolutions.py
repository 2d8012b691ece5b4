"""Convolution and the activations by their definitions, and random convolutions."""

import numpy as np

from tests.arrays import values

ACTIVATIONS = {
    "relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * (np.exp(x) - 1)),
    "square": lambda x, a, b: x**2,
    "abs": lambda x, a, b: abs(x),
    "linear": lambda x, a, b: a * x + b,
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "soft_relu": lambda x, a, b: np.logaddexp(0, x),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "exp": lambda x, a, b: np.exp(x),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
}


def correlate(x, w, bias=None, stride=None, padding=None, dilation=None, groups=1, layout="NC"):
    """The options have one entry for each spatial axis, and those of `padding` are pairs."""
    rank = x.ndim - 2
    stride, dilation = stride or [1] * rank, dilation or [1] * rank
    x = np.moveaxis(x, -1, 1) if layout[1] != "C" else x
    x = np.pad(x, [(0, 0), (0, 0), *(padding or [(0, 0)] * rank)])
    axes = zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True)
    counts = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
    y = np.zeros((len(x), len(w), *counts), np.result_type(x, w))
    for out, channel, *tap in np.ndindex(w.shape):
        source = out // (len(w) // groups) * w.shape[1] + channel
        at = [
            slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilation, counts, stride, strict=True)
        ]
        y[:, out] += x[(slice(None), source, *at)] * w[(out, channel, *tap)]
    if bias is not None:
        y += bias.reshape(-1, *[1] * rank)
    return np.moveaxis(y, 1, -1) if layout[1] != "C" else y


def random_conv(rng, dtype):
    """Return x, w, a bias and the options. The values are whole, so that sums are exact."""
    rank = int(rng.integers(1, 4))
    batch, groups, inner, outer = rng.integers(1, 4, 4).tolist()
    window, stride, dilation = rng.integers(1, 4, (3, rank)).tolist()
    padding = rng.integers(0, 4, (rank, 2)).tolist() if rng.random() < 0.7 else [[0, 0]] * rank
    axes = zip(window, dilation, padding, strict=True)
    spatial = [max(1, (k - 1) * d + 1 - sum(pair)) + int(rng.integers(0, 6)) for k, d, pair in axes]
    if rng.random() < 0.5:
        layout, shape = "NC" + "DHW"[-rank:], (batch, groups * inner, *spatial)
    else:
        layout, shape = "N" + "DHW"[-rank:] + "C", (batch, *spatial, groups * inner)
    shapes = shape, (groups * outer, inner, *window), (groups * outer,)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "layout": layout}
    return *(values(rng, own, dtype, whole=True) for own in shapes), options
