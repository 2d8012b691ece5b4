"""Patterns of names and `einsum_path`, on the arrays of torch, JAX and Dask."""

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.compat.test_dlpack import Foreign
from tests.reference import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PATTERN = "q (head d), k (head d) -> (head q) k"
Q, K = values(0, (3, 20), "float32", True), values(1, (6, 20), "float32", True)
PLAN = dotgen.plan(Q, K, PATTERN, sizes={"head": 4})
CHAIN = [np.ones(shape, "float32") for shape in [(900, 20), (20, 900), (900, 5)]]
PATH = ["einsum_path", (1, 2), (0, 1)]


def ours(q, k):
    return dotgen.einsum(q, k, PATTERN, sizes={"head": 4})


def theirs(library, q, k):
    return library.einsum("qhd,khd->hqk", q.reshape(len(q), 4, -1), k.reshape(len(k), 4, -1)).reshape(
        -1, len(k)
    )


@pytest.mark.parametrize("function", [ours, PLAN], ids=["einsum", "plan"])
@pytest.mark.parametrize("compiled", [False, True])
def test_torch_values_and_gradients(function, compiled):
    torch = pytest.importorskip("torch")
    q, k = (torch.tensor(x, requires_grad=True) for x in (Q, K))
    run = (
        torch.compile(lambda q, k: function(q, k), fullgraph=True, backend="aot_eager")
        if compiled
        else function
    )
    got, wanted = run(q, k), theirs(torch, q, k)
    assert torch.equal(got, wanted)
    assert all(map(torch.equal, *[torch.autograd.grad(x.square().sum(), [q, k]) for x in (got, wanted)]))


def test_torch_compiles_once_for_all_extents():
    torch = pytest.importorskip("torch")
    graphs = []
    run = torch.compile(ours, fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g)
    for rows, width in (3, 20), (7, 36):
        q, k = (torch.tensor(values(n, (n, width), "float32", True)) for n in (rows, rows + 3))
        assert torch.equal(run(q, k), theirs(torch, q, k))
    assert len(graphs) == 1


def test_a_torch_out():
    torch = pytest.importorskip("torch")
    out = torch.zeros(6, 12).T
    assert dotgen.einsum(torch.tensor(Q), K, PATTERN, sizes={"head": 4}, out=out) is out
    assert_same(out.numpy(), theirs(np, Q, K))


@pytest.mark.parametrize("function", [ours, PLAN], ids=["einsum", "plan"])
def test_jax_values_and_gradients(function):
    jax = pytest.importorskip("jax")
    q, k = map(jax.numpy.asarray, (Q, K))
    for got in function(q, k), jax.jit(function)(q, k), jax.vmap(function)(q[None], k[None])[0]:
        assert isinstance(got, jax.Array)
        assert_same(np.asarray(got), theirs(np, Q, K))
    wanted = jax.grad(lambda q: (theirs(jax.numpy, q, k) ** 2).sum())(q)
    assert_same(np.asarray(jax.jit(jax.grad(lambda q: (function(q, k) ** 2).sum()))(q)), wanted)


def test_jax_exports_symbolic_extents():
    jax = pytest.importorskip("jax")
    shapes = jax.export.symbolic_args_specs((Q, K), ("q, 4 * d", "k, 4 * d"))
    assert_same(np.asarray(jax.export.export(jax.jit(ours))(*shapes).call(Q, K)), theirs(np, Q, K))


def test_dask_chunks_need_not_follow_the_brackets():
    da = pytest.importorskip("dask.array")
    got = ours(da.from_array(Q, (2, 7)), da.from_array(K, (4, 10)))
    assert isinstance(got, da.Array)
    assert_same(got.compute(scheduler="synchronous"), theirs(np, Q, K))


def test_arrays_that_offer_only_dlpack():
    got = ours(Foreign(Q), Foreign(K))
    assert isinstance(got, Foreign)
    assert_same(got.data, theirs(np, Q, K))


def along_its_path(*operands):
    path, _ = dotgen.einsum_path("ab,bc,cd->ad", *operands)
    assert path == PATH
    return dotgen.einsum("ab,bc,cd->ad", *operands, optimize=path)


@pytest.mark.parametrize("library", ["torch", "torch.compile", "jax", "jax.jit", "dask"])
def test_einsum_path(library):
    name, _, transform = library.partition(".")
    module = pytest.importorskip({"jax": "jax.numpy", "dask": "dask.array"}.get(name, name))
    options = {"backend": "aot_eager", "fullgraph": True, "dynamic": True} if name == "torch" else {}
    run = getattr(__import__(name), transform)(along_its_path, **options) if transform else along_its_path
    assert_same(np.asarray(run(*map(module.asarray, CHAIN))), np.full((900, 5), 18_000, "float32"))
