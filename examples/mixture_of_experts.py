"""A mixture-of-experts layer: sort the tokens by expert, and take all experts in one product."""

from functools import partial
from timeit import repeat

import numpy as np

import dotgen

TOKENS, EXPERTS, CHOSEN, WIDTH, HIDDEN = 1024, 64, 2, 64, 128
rng = np.random.default_rng(0)
x = rng.standard_normal((TOKENS, WIDTH), np.float32)
router = rng.standard_normal((WIDTH, EXPERTS), np.float32) / 8
up = rng.standard_normal((EXPERTS, WIDTH, HIDDEN), np.float32) / 8
down = rng.standard_normal((EXPERTS, HIDDEN, WIDTH), np.float32) / 8


def layer(ragged_dot):
    scores = x @ router
    experts = np.argpartition(-scores, CHOSEN)[:, :CHOSEN]
    gates = np.exp(np.take_along_axis(scores, experts, 1))
    gates /= gates.sum(1, keepdims=True)
    order, sizes = np.argsort(experts, None), np.bincount(experts.ravel(), minlength=EXPERTS)
    hidden = np.maximum(ragged_dot(x[order // CHOSEN], up, sizes), 0)
    outputs = ragged_dot(hidden, down, sizes)[np.argsort(order)]
    return np.einsum("tcw,tc->tw", outputs.reshape(TOKENS, CHOSEN, WIDTH), gates)


def looped(lhs, rhs, sizes):
    return np.concatenate(list(map(np.matmul, np.split(lhs, sizes.cumsum()[:-1]), rhs)))


engines = {"dotgen": dotgen.ragged_dot, "NumPy": looped}
np.testing.assert_allclose(layer(engines["dotgen"]), layer(engines["NumPy"]), atol=1e-4)
for name, ragged_dot in engines.items():
    print(f"{name:6} {1e3 * min(repeat(partial(layer, ragged_dot), number=1, repeat=5)):7.1f} ms")
