"""Multi-head self-attention, with the heads left where the projections put them."""

from functools import partial
from timeit import repeat

import numpy as np

import dotgen

BATCH, TOKENS, HEADS, WIDTH = 8, 128, 8, 32
rng = np.random.default_rng(0)
x = rng.standard_normal((BATCH, TOKENS, HEADS * WIDTH), np.float32)
wq, wk, wv, wo = rng.standard_normal((4, HEADS * WIDTH, HEADS, WIDTH), np.float32) / 16


def attention(einsum):
    q, k, v = (einsum("btm,mhd->bthd", x, w) for w in (wq * WIDTH**-0.5, wk, wv))
    scores = einsum("bthd,bshd->bhts", q, k)
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=-1, keepdims=True)
    return einsum("bhts,bshd,mhd->btm", scores, v, wo)


engines = {"dotgen": dotgen.einsum, "NumPy": partial(np.einsum, optimize=True)}
np.testing.assert_allclose(attention(engines["dotgen"]), attention(engines["NumPy"]), atol=1e-4)
for name, einsum in engines.items():
    print(f"{name:6} {1e3 * min(repeat(partial(attention, einsum), number=1, repeat=5)):7.1f} ms")
