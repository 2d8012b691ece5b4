"""The semirings on the arrays of torch, JAX and Dask, and their derivatives."""

from functools import partial

import numpy as np
import pytest

import dotgen
from dotgen.backends.cpu.backend import HAS_EXTENSION
from tests.semirings import SEMIRINGS, ZEROS, brute_force, terms_of, values

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
each_semiring = pytest.mark.parametrize("semiring", SEMIRINGS)
each_max = pytest.mark.parametrize("semiring", SEMIRINGS[:3])
SPECS = {
    "bmk,bkn->nbm": [(2, 3, 4), (2, 4, 2)],
    "iia,ij,jb,j,->j": [(2, 2, 3), (1, 4), (4, 2), (4,), ()],
    "ijk->j": [(2, 3, 2)],
}
CHAIN = "a,ab,bc,cd->"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


def distinct(shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(0.5 + rng.random(shape)) for shape in shapes]


def differences(function, operands):
    """Return the gradients of a function of NumPy arrays, by central differences."""
    gradients = [np.zeros_like(x) for x in operands]
    for x, gradient in zip(operands, gradients, strict=True):
        for index in np.ndindex(x.shape):
            for step in (1e-6, -1e-6):
                old, x[index] = x[index], x[index] + step
                gradient[index] += function(*operands) / (2 * step)
                x[index] = old
    return gradients


def by_torch(function, operands):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(x, requires_grad=True) for x in operands]
    return [x.numpy() for x in torch.autograd.grad(function(*leaves).sum(), leaves)]


def by_jax(function, operands):
    jax = pytest.importorskip("jax")
    gradients = jax.jit(jax.grad(lambda *x: function(*x).sum(), range(len(operands))))(*operands)
    return list(map(np.asarray, gradients))


each_library = pytest.mark.parametrize("gradients", [by_torch, by_jax])


@each_semiring
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("max_bytes", [None, 10**6])
@pytest.mark.sampled(2)
def test_torchs_derivatives_of_first_and_second_order(torch, semiring, spec, max_bytes):
    leaves = [torch.tensor(x, requires_grad=True) for x in distinct(SPECS[spec])]
    function = partial(dotgen.einsum, spec, semiring=semiring, max_bytes=max_bytes)
    np.testing.assert_allclose(
        function(*leaves).detach(), brute_force(spec, *distinct(SPECS[spec]), semiring=semiring)
    )
    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True, check_fwd_over_rev=True)


@each_semiring
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.sampled(2)
def test_jaxs_gradients(jax, semiring, spec):
    operands = distinct(SPECS[spec])
    wanted = differences(lambda *x: np.sin(3 * brute_force(spec, *x, semiring=semiring)).sum(), operands)
    got = by_jax(lambda *x: jax.numpy.sin(3 * dotgen.einsum(spec, *x, semiring=semiring)), operands)
    for pair in zip(got, wanted, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_jaxs_hessian_under_vmap(jax):
    a, b = distinct([(2, 3, 4), (4, 3)])
    ours = partial(dotgen.einsum, "ik,kj->", semiring="log")

    def theirs(a, b):
        return jax.nn.logsumexp(a[:, :, None] + b)

    got, wanted = (jax.jit(jax.vmap(jax.hessian(f, (0, 1)), (0, None)))(a, b) for f in (ours, theirs))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-12), got, wanted)


@each_library
@each_max
def test_ties_mark_one_assignment_in_every_operand(gradients, semiring):
    rng = np.random.default_rng(1)
    operands = [rng.integers(1, 3, shape).astype("float32") for shape in [(5,), (5, 5), (5, 5), (5, 5)]]
    marks = gradients(partial(dotgen.einsum, CHAIN, semiring=semiring), operands)
    ((a,),), ((a2, b),), ((b2, c),), ((c2, d),) = map(np.argwhere, marks)
    assert (a, b, c) == (a2, b2, c2)
    terms = terms_of(CHAIN, operands, semiring)
    best = brute_force(CHAIN, *operands, semiring=semiring)
    assert terms.reshape(5, 5, 5, 5)[a, b, c, d] == best
    assert (terms == best).sum() > 1


def test_a_limit_and_more_assignments_than_a_float_can_number(torch, monkeypatch):
    monkeypatch.setattr("dotgen.frameworks.semiring_rules._GATHERED_ELEMENTS", 300)
    count, rng = 70, np.random.default_rng(0)
    leaves = [torch.tensor(x, requires_grad=True) for x in rng.integers(0, 2, (count, 3, 2, 2)).astype(float)]
    arguments = [part for n, x in enumerate(leaves) for part in (x, [99, n, n + 1])]
    best = dotgen.einsum(*arguments, [99], semiring="max-plus", max_bytes=10**5)
    marks = torch.stack(torch.autograd.grad(best.sum(), leaves))
    assert (marks.sum((2, 3)) == 1).all()
    assert (marks[:-1].sum(2) == marks[1:].sum(3)).all()
    assert ((marks * torch.stack(leaves)).sum((0, 2, 3)) == best).all()


@each_library
def test_marginals_of_a_large_product_with_impossible_states(gradients):
    a, b = np.random.default_rng(0).normal(0, 20, (2, 64, 64)).astype("float32")
    a[3], b[:, 5], a[:, 9], b[::2, ::3] = -np.inf, -np.inf, -np.inf, -np.inf
    terms = terms_of("ik,kj->ij", [a, b], "log")
    total = brute_force("ik,kj->ij", a, b, semiring="log")[..., None]
    shares = np.exp(terms - np.where(total == -np.inf, 0, total))
    got = gradients(partial(dotgen.einsum, "ik,kj->ij", semiring="log"), [a, b])
    for pair in zip(got, (shares.sum(1), shares.sum(0).T), strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-30)


@each_library
@pytest.mark.parametrize("scale", [1e4, 1e10])
def test_marginals_add_up_to_one_however_large_the_terms(gradients, scale):
    operands = [(-scale * x).astype("float32") for x in distinct([(5,), (5, 6), (6, 7), (7, 4)])]
    for marginals in gradients(partial(dotgen.einsum, CHAIN, semiring="log"), operands):
        assert marginals.sum() == pytest.approx(1, abs=1e-4)


@each_library
@pytest.mark.parametrize("mask", [-1e9, -1e30])
def test_terms_that_are_all_masked_share_evenly(gradients, mask):
    operands = [np.full(4, mask, "float32"), np.zeros((4, 2), "float32")]
    for marginals in gradients(partial(dotgen.einsum, "k,kn->", semiring="log"), operands):
        np.testing.assert_allclose(marginals, 1 / marginals.size, 1e-6)


@each_semiring
def test_xlas_own_operations_hold_few_terms_and_give_the_same_gradient(semiring):
    """A symbolic extent leaves the whole call to them, as sharding does."""
    jax = pytest.importorskip("jax")
    a = values(0, (96, 96), "float32", semiring)
    a[0] = ZEROS[semiring]
    function = jax.jit(
        jax.value_and_grad(lambda a: dotgen.einsum("ik,kj->ij", a, a, semiring=semiring)[1:].sum())
    )
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, n"), a.dtype)
    exported = jax.jit(jax.export.export(function)(shape).call).lower(a).compile()
    assert exported.memory_analysis().temp_size_in_bytes < 96**3
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), exported(a), function(a))


def test_jaxs_second_derivative_without_x64():
    jax = pytest.importorskip("jax")
    x = np.arange(4, dtype="float32")
    got, wanted = (
        jax.jacrev(jax.grad(f))(x) for f in (partial(dotgen.einsum, "k->", semiring="log"), jax.nn.logsumexp)
    )
    np.testing.assert_allclose(got, wanted, atol=1e-6)


@each_library
@pytest.mark.parametrize("semiring", ["max-plus", "log"])
def test_an_empty_sum_has_no_gradient(gradients, semiring):
    operands = [np.ones(shape, "float32") for shape in [(2, 0), (0,), (2,)]]
    assert not gradients(partial(dotgen.einsum, "ik,k,i->i", semiring=semiring), operands)[2].any()


@pytest.mark.parametrize("semiring", ["max-times", "log"])
def test_torch_compile_and_func(torch, semiring):
    operands = distinct([(3,), (3, 4), (4, 5), (5, 2)])
    function = partial(dotgen.einsum, CHAIN, semiring=semiring)
    wanted = differences(partial(brute_force, CHAIN, semiring=semiring), operands)
    torch.compiler.reset()
    compiled = by_torch(torch.compile(lambda *x: function(*x), fullgraph=True, backend="aot_eager"), operands)
    mapped = torch.func.vmap(torch.func.grad(function, (0, 1, 2, 3)))(
        *[torch.tensor(x)[None] for x in operands]
    )
    for one, other, right in zip(compiled, mapped, wanted, strict=True):
        np.testing.assert_allclose(np.stack([one, other[0]]), [right, right], atol=1e-7)


def test_torch_keeps_its_types(torch):
    x = torch.tensor([[1, 5], [3, 2]], dtype=torch.int32)
    assert dotgen.einsum("ij->i", x, semiring="max-plus").dtype == torch.int32
    assert dotgen.einsum("ij->i", x, semiring="log").dtype == torch.float32
    with torch.autocast("cpu"):
        assert dotgen.einsum("ik,kj", x.float(), x.float(), semiring="log").dtype == torch.float32
    negated = torch.complex(x.float(), x.float()).conj().imag
    assert dotgen.einsum("ij->i", negated, semiring="max-plus").tolist() == [-1, -2]


@each_semiring
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("size", [0, 3, 64])
@pytest.mark.sampled(2)
def test_jit_by_the_runner_and_by_xla(semiring, dtype, size):
    jax = pytest.importorskip("jax")
    a, b = values(0, (2, 5 + size, size), dtype, semiring, True)
    function = partial(dotgen.einsum, "ik,jk->ji", semiring=semiring)
    got, wanted = jax.jit(function)(a, b), function(a, b)
    assert got.dtype == ("float32" if semiring == "log" else dtype)
    np.testing.assert_allclose(got, wanted, 1e-5, 1e-5)
    assert ("@dotgen(" in jax.jit(function).lower(a, b).as_text()) == (size == 64 and HAS_EXTENSION)


@each_semiring
@pytest.mark.parametrize("depth", [0, 9])
def test_dask_sums_its_blocks_in_the_semiring(semiring, depth):
    da = pytest.importorskip("dask.array")
    operands = [
        values(n, shape, "float64", semiring, True)
        for n, shape in enumerate([(4, depth), (depth, 6), (6, 5)])
    ]
    lazy = dotgen.einsum("ab,bc,cd->a", *[da.from_array(x, 2) for x in operands], semiring=semiring)
    np.testing.assert_allclose(
        lazy.compute(), brute_force("ab,bc,cd->a", *operands, semiring=semiring), 1e-12
    )
