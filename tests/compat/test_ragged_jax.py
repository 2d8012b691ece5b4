"""`ragged_dot` on JAX arrays, beside JAX's own."""

from functools import partial

import numpy as np
import pytest

import dotgen
from dotgen.core.errors import ShapeError
from dotgen.frontend.ragged import ragged
from tests.ragged import PRODUCTS, expected_product, operands_of, product
from tests.reference import assert_same

jax = pytest.importorskip("jax")
jnp = jax.numpy

SIZES = np.array([2, 0, 3], np.int32)
OPERANDS = operands_of("mn", "float32", m=7, k=4, n=5, g=3)


def looped(lhs, rhs, _):
    return jnp.concatenate([lhs[:2] @ rhs[0], lhs[2:5] @ rhs[2], jnp.zeros((2, 5))])


def gradient(f):
    return jax.grad(lambda *x: (f(*x) ** 2).sum(), (0, 1))


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": gradient,
    "jvp": lambda f: lambda x, y, s: jax.jvp(lambda x, y: f(x, y, s), (x, y), (x + 1, 2 * y)),
    "second": lambda f: jax.grad(
        lambda *x: sum((g * z).sum() for g, z in zip(gradient(f)(*x), x[:2], strict=True)), (0, 1)
    ),
}


@pytest.mark.parametrize("jit", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_values_and_derivatives_are_jaxs(name, jit):
    operands = list(map(jnp.asarray, (*OPERANDS, SIZES)))
    got = jit(TRANSFORMS[name](dotgen.ragged_dot))(*operands)
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(got))
    theirs = looped if name == "second" else jax.lax.ragged_dot  # which has no second derivative
    jax.tree.map(assert_same, got, jax.jit(TRANSFORMS[name](theirs))(*operands))


@pytest.mark.parametrize("axes", [(1, None, None), (None, 0, 0), (0, 2, 1)])
def test_vmap(axes):
    rows = [(*OPERANDS, SIZES), (OPERANDS[0] + 1, -OPERANDS[1], SIZES[::-1] + 1)]
    rows[1] = [x if axis is None else y for x, y, axis in zip(*rows, axes, strict=True)]
    stacked = [x if axis is None else np.stack([x, y], axis) for x, y, axis in zip(*rows, axes, strict=True)]
    got = jax.jit(jax.vmap(dotgen.ragged_dot, axes))(*stacked)
    for row, own in zip(rows, got, strict=True):
        expected_product("mn", *row).check(own)


def test_sizes_at_hand_are_checked():
    lhs, rhs = map(jnp.asarray, OPERANDS)
    for form in (list, np.array, jnp.array):
        expected_product("mn", *OPERANDS, SIZES).check(dotgen.ragged_dot(lhs, rhs, form(SIZES)))
        with pytest.raises(ShapeError, match="add up to 9"):
            dotgen.ragged_dot(lhs, rhs, form([3, 3, 3]))
    with pytest.raises(ShapeError, match="add up to 9"):
        jax.jit(partial(dotgen.ragged_dot, group_sizes=[3, 3, 3]))(lhs, rhs)


@pytest.mark.parametrize("exported", [False, True], ids=["our kernels", "XLA's operations"])
@pytest.mark.parametrize("result", PRODUCTS)
def test_traced_sizes_are_clamped_and_nothing_leaks(result, exported):
    lhs, rhs = operands_of(result, "float32", m=13, k=4, n=5, g=4)
    lhs[[2, 12]], rhs[1] = np.nan, np.inf
    function = jax.jit(partial(product, result))
    if exported:
        function = jax.export.export(function)(lhs, rhs, np.zeros(4, np.int32)).call
    for sizes in ([3, 0, 8, 1], [0, 0, 0, 0], [0, 0, 0, 13], [4, -2, 2**31 - 1, 2**31 - 1]):
        expected_product(result, lhs, rhs, sizes).check(function(lhs, rhs, np.array(sizes, np.int32)))


@pytest.mark.parametrize(
    ("result", "dtype", "preferred"),
    [("gkn", "bool", None), ("mn", "int8", "int32"), ("gkn", "bfloat16", None)],
)
def test_xlas_operations_keep_the_types(result, dtype, preferred):
    from dotgen.frameworks.jax.ragged_tiles import by_tiles

    pair, sizes = operands_of(result, dtype, m=300, k=4, n=5, g=3), np.array([200, 0, 90], np.uint8)
    computation = ragged(result, None, np.dtype(preferred or dtype))
    got = jax.jit(partial(by_tiles, computation, precision=None))([*pair, sizes])
    expected_product(result, *pair, sizes, preferred_element_type=preferred).check(got)


def test_a_jitted_call_on_the_cpu_runs_our_kernels():
    pytest.importorskip("dotgen._native")
    text = jax.jit(gradient(dotgen.ragged_dot)).lower(*OPERANDS, SIZES).as_text()
    assert text.count("custom_call @dotgen") == 3
    assert "dot_general" not in text


def test_types_follow_jax_and_an_axis_may_be_empty():
    lhs, rhs = jnp.asarray(OPERANDS[0], "int32"), jnp.asarray(OPERANDS[1], "bfloat16")
    for function in (dotgen.ragged_dot, jax.jit(dotgen.ragged_dot)):
        expected_product("mn", OPERANDS[0].astype(rhs.dtype), np.asarray(rhs), SIZES).check(
            function(lhs, rhs, SIZES)
        )
        assert_same(function(lhs[:, :0], rhs[:, :0], SIZES), np.zeros((7, 5), rhs.dtype))
