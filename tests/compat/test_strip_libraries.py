"""`strip_exponent` on the arrays of torch, JAX and Dask. Gradients are compared with the library's own."""

from math import inf, log, log10, prod

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.cases import random_case
from tests.compat.test_dlpack import Foreign
from tests.reference import assert_same
from tests.restated import check_stripped, scaled

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SPEC = "ab,ac,ad,bc,bd,cd->a"
SMALL = [np.random.default_rng(n).uniform(0.5, 1, (8, 8)).astype("float32") for n in range(6)]
LARGE, BITS = [x * 2.0**100 for x in SMALL], 600


def stripped(*operands, spec=SPEC, **options):
    return dotgen.einsum(spec, *operands, strip_exponent=True, **options)


def log_of(library, pair):
    return library.log(pair[0]).sum() + prod(pair[0].shape) * pair[1] * log(10)


def runner(way):
    """Return `stripped` for NumPy arrays, by way of a library's."""
    if way == "dask":
        da = pytest.importorskip("dask.array")
        return lambda *arrays, **options: da.compute(
            *stripped(*[da.from_array(x, [n // 2 + 1 for n in x.shape]) for x in arrays], **options),
            scheduler="synchronous",
        )
    if way.startswith("jax"):
        jax = pytest.importorskip("jax")
        transform = jax.jit if way == "jax.jit" else lambda function: function

        def by_jax(*arrays, **options):
            with jax.enable_x64(any(x.dtype.char in "dD" for x in arrays)):
                pair = transform(lambda *x: stripped(*x, **options))(*map(jax.numpy.asarray, arrays))
            assert all(isinstance(x, jax.Array) for x in pair)
            return tuple(map(np.asarray, pair))

        return by_jax
    torch = pytest.importorskip("torch")

    def by_torch(*arrays, **options):
        tensors = [torch.tensor(x.copy(), requires_grad=way == "torch.autograd") for x in arrays]
        return tuple(x.numpy(force=True) for x in stripped(*tensors, **options))

    return by_torch


WAYS = ["torch", "torch.autograd", "jax", "jax.jit", "dask"]


@pytest.mark.parametrize("way", WAYS)
def test_random_calls(way, full):
    run = runner(way)
    for number in range(500 if full else 12):
        dtype = np.dtype(["float32", "float64", "complex64", "complex128"][number % 4])
        spec, given, options, _ = random_case(4, number, 300, dtypes=[dtype])
        operands = [values(n, x.shape, dtype) for n, x in enumerate(given)]
        arrays, bits = scaled(np.random.default_rng(number), operands)
        options = {name: options[name] for name in ("alpha", "order", "optimize") if name in options}
        pair = run(*arrays, spec=spec, **options)
        assert pair[0].dtype == dtype
        check_stripped(pair, spec, operands, bits, options.get("alpha", 1))


@pytest.mark.parametrize("way", WAYS)
def test_zeros_infinities_and_empty_axes(way):
    run, column = runner(way), np.full(2, 2.0**100, "float32")
    for rows, mantissa, exponent in [
        ([0, 0], [0, 0], -inf),
        ([inf, 0], [inf, 0], 0),
        ([-inf, 2.0**100], [-inf, 1], 201 * log10(2)),
        ([], [], -inf),
    ]:
        got = run(np.outer(rows, [1, 1]).astype("float32"), column, spec="ij,j->i")
        np.testing.assert_allclose(got[0], mantissa, rtol=1e-5)
        assert got[1] == pytest.approx(exponent)
    assert tuple(run(column[:0], column[:0], spec="i,i")) == (0, -inf)


@pytest.mark.parametrize("way", ["torch", "torch.autograd", "jax", "dask"])
def test_within_a_limit(way):
    check_stripped(runner(way)(*LARGE, max_bytes=2000), SPEC, SMALL, BITS)


def test_slices_are_refused_under_a_transformation_of_jax():
    with pytest.raises(TypeError, match="needs slices"):
        runner("jax.jit")(*LARGE, max_bytes=2000)


def test_single_precision_jax_keeps_its_digits_beside_a_large_exponent():
    scale, operands = np.full(5, 2.0**100, "float32"), [values(0, (5,), "float32")]
    for way in "jax", "jax.jit":
        pair = runner(way)(*operands, *[scale] * 70, spec="i" + ",i" * 70 + "->i")
        assert pair[1].dtype == "float32"
        check_stripped(pair, "i->i", operands, 7000)


@pytest.mark.parametrize("limit", [None, 2000])
@pytest.mark.parametrize("way", ["eager", "compile", "plan", "func"])
def test_torch_gradients_of_the_logarithm(way, limit):
    torch = pytest.importorskip("torch")
    small, large = ([torch.tensor(x, requires_grad=True) for x in arrays] for arrays in (SMALL, LARGE))
    plan = dotgen.plan(SPEC, *LARGE, strip_exponent=True, max_bytes=limit)

    def function(*operands):
        return log_of(torch, plan(*operands) if way == "plan" else stripped(*operands, max_bytes=limit))

    run = torch.compile(function, fullgraph=True, backend="aot_eager") if way == "compile" else function
    wanted = torch.einsum(SPEC, *small).log().sum()
    assert run(*large).item() == pytest.approx(wanted.item() + 8 * BITS * log(2), abs=1e-4)
    got = (
        torch.func.grad(run, tuple(range(6)))(*large)
        if way == "func"
        else torch.autograd.grad(run(*large), large)
    )
    for own, theirs in zip(got, torch.autograd.grad(wanted, small), strict=True):
        torch.testing.assert_close(own * 2.0**100, theirs, rtol=1e-5, atol=0)


@pytest.mark.parametrize("limit", [None, 1000])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_torch_derivatives_of_each_part_match_differences(dtype, limit):
    torch = pytest.importorskip("torch")
    shapes = [(5, 5, 3), (3, 20), (20, 1), (2,)]
    operands = [torch.tensor(values(n, x, dtype) * 3, requires_grad=True) for n, x in enumerate(shapes)]

    def function(*operands):
        return stripped(*operands, spec="aab,bc,cd,d->a", max_bytes=limit, alpha=-3)

    assert (
        dotgen.plan("aab,bc,cd,d->a", *operands, strip_exponent=True, max_bytes=limit).slices > 1
    ) == bool(limit)
    assert torch.autograd.gradcheck(function, operands, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, operands, fast_mode=True)


def test_torch_gradients_where_elements_lie_too_far_apart_for_one_scale():
    torch = pytest.importorskip("torch")
    up, down = (torch.tensor(x, requires_grad=True) for x in ([1e30, 1e-30], [1e-30, 1e30]))
    pair = stripped(up, up, down, down, spec="i,i,i,i->", optimize=[(0, 1)] * 3)
    assert log_of(torch, pair).item() == pytest.approx(log(2), abs=1e-6)
    torch.testing.assert_close(torch.autograd.grad(log_of(torch, pair), up)[0], 1 / up, rtol=1e-6, atol=0)


def test_torch_without_gradients_under_the_compiler_and_vmap():
    torch = pytest.importorskip("torch")
    large = list(map(torch.tensor, LARGE))
    check_stripped(torch.compile(stripped, fullgraph=True, backend="aot_eager")(*large), SPEC, SMALL, BITS)
    mantissas, exponents = torch.vmap(stripped)(
        *[torch.stack([x, x * 2.0**-200 * 2.0**100]) for x in map(torch.Tensor.double, large)]
    )
    for row, bits in enumerate([BITS, 0]):
        check_stripped((mantissas[row], exponents[row]), SPEC, SMALL, bits)


@pytest.mark.parametrize("x64", [False, True])
def test_jax_gradients_of_the_logarithm(x64):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    with jax.enable_x64(x64):
        wanted = jax.grad(lambda x: jnp.log(jnp.einsum(SPEC, *x)).sum())(SMALL)
        gradient = jax.grad(lambda x: log_of(jnp, stripped(*x)))
        for got in gradient(LARGE), jax.jit(gradient)(LARGE):
            np.testing.assert_allclose(np.array(got) * 2.0**100, np.array(wanted), rtol=1e-5)


def test_jax_vmap_gives_each_item_its_own_exponent():
    jax = pytest.importorskip("jax")
    mantissas, exponents = jax.vmap(stripped)(*np.stack([LARGE, SMALL], 1))
    for row, bits in enumerate([BITS, 0]):
        check_stripped((mantissas[row], exponents[row]), SPEC, SMALL, bits)


def test_dask_computes_nothing_until_asked():
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        pair = stripped(*[da.from_array(x, 4) for x in LARGE])
    assert [(type(x), x.shape, x.dtype) for x in pair] == [
        (da.Array, (8,), "float32"),
        (da.Array, (), "float64"),
    ]


def test_slices_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    plan = dotgen.plan(SPEC, *LARGE, strip_exponent=True, max_bytes=2000)
    with distributed.Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as client:
        pair = plan(*LARGE, executor=client)
    check_stripped(pair, SPEC, SMALL, BITS)
    assert_same(pair[0], plan(*LARGE)[0])


def test_arrays_that_offer_only_dlpack():
    check_stripped([x.data for x in stripped(*map(Foreign, LARGE))], SPEC, SMALL, BITS)
