"""Programs under `jax.jit`."""

from functools import partial

import jax
import numpy as np

from bench.programs import Einsum, Step


def _arrays(*shapes: tuple[int, ...]) -> list[jax.Array]:
    rng = np.random.default_rng(0)
    return [jax.numpy.asarray(rng.normal(size=shape) / 8, "float32") for shape in shapes]


def mixer_training(einsum: Einsum) -> Step:
    """The gradients of a block that mixes an image's rows, then its columns, then its channels."""
    x, *weights = _arrays((16, 24, 24, 64), (24, 24), (24, 24), (64, 64))

    def loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        for spec, w in zip(("nhwc,hx->nxwc", "nhwc,wx->nhxc", "nhwc,cx->nhwx"), weights, strict=True):
            x = x + jax.nn.relu(einsum(spec, x, w))
        return (x * x).mean()

    gradient = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(gradient(weights, x))[0]


def mean_field_scan(einsum: Einsum) -> Step:
    """Twenty rounds of mean-field updates for a batch of models with three-way couplings."""
    couplings, field = _arrays((32, 24, 24, 24), (32, 24))

    def updated(couplings: jax.Array, m: jax.Array, _: None) -> tuple[jax.Array, None]:
        return jax.numpy.tanh(field + einsum("bijk,bj,bk->bi", couplings, m, m) / 4), None

    rounds = jax.jit(lambda couplings: jax.lax.scan(partial(updated, couplings), field, length=20)[0])
    return lambda: rounds(couplings).block_until_ready()
