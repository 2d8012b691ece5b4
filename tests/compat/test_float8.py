"""float8 arrays of torch and JAX."""

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.reference import FLOAT8S, assert_same

each_name = pytest.mark.parametrize("name", [dtype.name for dtype in FLOAT8S])
# Whole numbers, whose gradients both types hold exactly.
A, B = values(0, (24, 40), "float32", whole=True), values(1, (40, 2), "float32", whole=True)
GRADIENT = np.broadcast_to(B.sum(1), A.shape)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@each_name
@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch_products_and_gradients(torch, name, is_compiled):
    def product(a, b):
        return dotgen.einsum("ik,kj->ij", a, b)

    a, b = (torch.from_numpy(x).to(getattr(torch, name)) for x in (A, B))
    run = torch.compile(product, backend="aot_eager", fullgraph=True) if is_compiled else product
    got = run(a.requires_grad_(), b)
    assert_same(got.detach().numpy(), A @ B)
    got.sum().backward()
    assert a.grad.dtype == a.dtype
    assert_same(a.grad.float().numpy(), GRADIENT)


def test_torch_types(torch):
    a, b = (torch.from_numpy(x).to(torch.float8_e4m3fn) for x in (A, B))
    for other, wanted in [("float8_e5m2", "float32"), ("int64", "float32"), ("bfloat16", "bfloat16")]:
        got = dotgen.matmul(a, b.to(getattr(torch, other)))
        torch.testing.assert_close(got, torch.from_numpy(A @ B).to(getattr(torch, wanted)), rtol=0, atol=0)
    assert_same(dotgen.einsum("ik,kj,->ij", a, b, 1000.0).numpy(), 1000 * A @ B)
    assert_same(dotgen.einsum("ik,kj", a, b, alpha=1j).numpy(), 1j * A @ B)
    narrow = dotgen.einsum("ik,kj", a, b, preferred_element_type=a.dtype)
    assert_same(narrow.view(torch.uint8).numpy().view(FLOAT8S[0]), (A @ B).astype(FLOAT8S[0]))
    assert dotgen.einsum("ij->ji", a).dtype == a.dtype
    with torch.autocast("cpu"):
        assert dotgen.matmul(a, b.float()).dtype == torch.bfloat16


@each_name
def test_jax_products_and_gradients(jax, name):
    a, b = (jax.numpy.asarray(x).astype(name) for x in (A, B))
    for run in (dotgen.matmul, jax.jit(dotgen.matmul)):
        assert_same(run(a, b), A @ B)
    assert_same(jax.jit(jax.grad(lambda a: dotgen.matmul(a, b).sum()))(a), GRADIENT.astype(name))


@pytest.mark.parametrize("is_jitted", [False, True])
def test_jax_types(jax, is_jitted):
    def products(a, b):
        return (
            dotgen.matmul(a, b.astype("float8_e5m2")),
            dotgen.matmul(a, b.astype("bfloat16")),
            dotgen.einsum("ik,kj", a, b, preferred_element_type=a.dtype),
            dotgen.einsum("ik,kj,->ij", a, b, 1000.0),
            dotgen.einsum("ik,kj->", a, b, alpha=0.5),
            dotgen.einsum("ij->ji", a),
        )

    a, b = (jax.numpy.asarray(x).astype(FLOAT8S[0]) for x in (A, B))
    wanted = A @ B, (A @ B).astype("bfloat16"), (A @ B).astype(a.dtype), 1000 * A @ B, (A @ B).sum() / 2, a.T
    for got, one in zip((jax.jit(products) if is_jitted else products)(a, b), wanted, strict=True):
        assert_same(got, one)
