"""dotgen under JAX's transformations."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests import reference
from tests.arrays import values
from tests.cases import random_case, with_numpys_types
from tests.isolated import run_isolated

jax = pytest.importorskip("jax")
jnp = jax.numpy

SPECS = {
    "large": ("bqhd,bkhd->bhqk", (4, 64, 4, 32), (4, 60, 4, 32)),
    "large chain": ("ab,apc,bpd->cd", (90, 80), (90, 4, 70), (80, 4, 60)),
    "swapped": ("ij,kj->ki", (2, 3), (4, 3)),
    "everything": ("iia,ij,jb,j->j", (2, 2, 3), (1, 4), (4, 2), (4,)),
    "view": ("iji->ji", (2, 3, 2)),
    "empty": ("ij,jk->ik", (2, 0), (0, 3)),
}
TRANSFORMS = {
    "grad": lambda f, *x: jax.grad(lambda *x: jnp.sin(f(*x) / 99).real.sum(), range(len(x)))(*x),
    "jvp": lambda f, *x: jax.jvp(f, x, x),
    "vmap": lambda f, x, *rest: jax.vmap(f, (1, *[None] * len(rest)))(jnp.stack([x, -2 * x], 1), *rest),
    "transpose": lambda f, x, *rest: jax.linear_transpose(lambda x: f(x, *rest), x)(f(x, *rest)),
    "second": lambda f, *x: jax.jvp(jax.grad(lambda *x: jnp.abs(f(*x) + 99).sum()), x, x),
    "remat": lambda f, *x: jax.grad(jax.checkpoint(lambda *x: (f(*x) ** 2).real.sum()))(*x),
}


def operands_of(shapes, dtype="float64"):
    return [jnp.asarray(values(n, shape, dtype)) for n, shape in enumerate(shapes)]


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def assert_close(got, wanted):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-8, strict=True), got, wanted)


def test_random_calls_under_jit_match_the_reference(x64):
    for number in range(100):
        spec, operands, options, _ = random_case(9, number, work=2000 if number % 4 else 10**7)
        options = {name: x for name, x in options.items() if name not in ("out", "beta", "max_bytes")}
        options = with_numpys_types(operands, options)
        arrays = [np.array(x, x.dtype.newbyteorder("=")) for x in operands]
        got = jax.jit(partial(dotgen.einsum, spec, **options))(*arrays)
        reference.expected(spec, *operands, **options).check(np.asarray(got))


@pytest.mark.parametrize(("name", "transform"), list(product(SPECS, TRANSFORMS)))
@pytest.mark.sampled(2)
def test_a_transformation_gives_what_it_does_of_jaxs_einsum(name, transform, x64):
    spec, *shapes = SPECS[name]
    operands = operands_of(shapes, "complex128" if name in ("swapped", "large") else "float64")
    ours, theirs = (partial(TRANSFORMS[transform], partial(m.einsum, spec)) for m in (dotgen, jnp))
    wanted = jax.jit(theirs)(*operands)
    assert_close(jax.jit(ours)(*operands), wanted)
    if name == "swapped":
        assert_close(ours(*operands), wanted)


def test_a_large_product_goes_to_the_runner_and_what_xla_can_fuse_does_not():
    pytest.importorskip("dotgen._native")

    def text(spec, *shapes):
        return jax.jit(partial(dotgen.einsum, spec)).lower(*operands_of(shapes, "float32")).as_text()

    assert "custom_call @dotgen" in text(*SPECS["large"])
    assert "custom_call @dotgen" in text("bij,bjk->bik", (500, 3, 3), (500, 3, 3))
    in_blocks = (16, 3000, 32)  # each of which is a plain matrix product
    assert "custom_call @dotgen" in text("bni,bij,bnj->bn", in_blocks, (16, 32, 32), in_blocks)
    assert "custom_call @dotgen" in text("bij,bjk,bkl->bil", *[(5000, 4, 4)] * 3)  # which fuse into one step
    square = (900, 900)
    for case in (
        SPECS["swapped"],
        ("ij,ij->ij", square, square),
        ("ij->i", square),
        ("ij,jk", square, square),
    ):
        assert "custom_call" not in text(*case)


def test_types_follow_jaxs_rules():
    names = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]
    arrays = [jnp.array([0, 1, 3], name) for name in names]
    weak = [jnp.broadcast_to(jnp.asarray(x), (3,)) for x in (2, 0.5)]
    cases = [("i,i->i", *x) for x in product(arrays + weak, repeat=2)] + [
        (",i->", *x) for x in product([2, 0.5], arrays)
    ]
    for number, (spec, a, b) in enumerate(cases):
        wanted = a * b if spec[0] == "i" else (a * b).sum(dtype=(a * b).dtype)
        function = partial(dotgen.einsum, spec)
        for got in (function(a, b), *[jax.jit(function)(a, b)] * (number % 5 == 0)):
            assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())
            assert spec[0] != "i" or got.weak_type == wanted.weak_type


@pytest.mark.parametrize(
    ("first", "second", "preferred", "wanted"),
    [
        (2.0**-30, ("float16", 3), "float32", 3 * 2.0**-30),
        (1 + 2.0**-12, ("bfloat16", 1), "float32", 1 + 2.0**-12),
        (300, ("int8", 2), "int32", 600),
        (("int32", 70000), ("float16", 2), "float32", 140000),
        (("uint32", 2**31), ("int32", 1), "float32", 2**31),
    ],
)
@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_no_operand_is_narrowed_below_the_preferred_type(library, first, second, preferred, wanted):
    module = pytest.importorskip(library)
    operands = [
        module.asarray(float(x[1]), dtype=getattr(module, x[0])) if type(x) is tuple else x
        for x in (first, second)
    ]
    function = partial(dotgen.einsum, ",", preferred_element_type=getattr(module, preferred))
    for way in [function, *[jax.jit(function)] * (module is jnp)]:
        assert (way(*operands).item(), way(*operands).dtype) == (wanted, getattr(module, preferred))


def test_an_empty_sum_keeps_a_symbolic_extent():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 0"), "float32")
    exported = jax.export.export(jax.jit(lambda x: dotgen.einsum("ij,kj,->ik", x, x, np.inf)))(x)
    np.testing.assert_array_equal(exported.call(jnp.ones((3, 0))), np.zeros((3, 3), "float32"), strict=True)


@pytest.mark.parametrize(("setting", "given"), [("highest", None), ("bfloat16", "float32")])
def test_the_precision_is_that_of_the_moment_of_the_call(setting, given):
    def loss(x):
        with jax.default_matmul_precision(setting):
            return dotgen.einsum("ij,jk", x, x, precision=given).sum()

    text = jax.jit(jax.value_and_grad(loss)).lower(jnp.ones((3, 3))).as_text()
    assert text.count("precision = [HIGHEST, HIGHEST]") == text.count("stablehlo.dot_general") > 0


def test_types_outlast_the_settings_that_allowed_them():
    def cube(x):
        with jax.enable_x64(True):
            wide = x.astype("float64") + 2.0**-40
            return dotgen.einsum("ij,jk,ki->", wide, wide, wide) - 8

    x = jnp.ones((2, 2))
    assert jax.jit(cube)(x).item() == 24 * 2.0**-40
    assert jax.vmap(jax.jit(cube))(x[None]).tolist() == [24 * 2.0**-40]
    half = x.astype("bfloat16")
    with jax.numpy_dtype_promotion("strict"):
        assert (jax.grad(lambda x: dotgen.einsum("ij,jk,ki->", x, x, x))(half) == 6).all()


def test_a_pallas_kernel_holds_only_jaxs_operations():
    from jax.experimental import pallas

    def kernel(x, out):
        out[...] = dotgen.einsum("ij,kj->ik", x[...], x[...])

    x = jnp.ones((4, 4))
    call = pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)
    assert "dotgen_einsum" not in str(jax.make_jaxpr(call)(x))
    assert (call(x) == 4).all()


def test_calls_under_graph_jit_follow_the_same_rules():
    def function(half, whole):
        return dotgen.einsum("i,i->i", half, whole), dotgen.einsum(",i->", 0.5, half)

    arguments = jnp.array([1, 2, 3], "bfloat16"), jnp.array([4, 5, 6], "int32")
    found = graph.jit(function)(*arguments)
    assert [(x.dtype.name, x.tolist()) for x in found] == [("bfloat16", [4, 10, 18]), ("bfloat16", 3)]


def test_plans_work_under_jit_and_one_that_needs_slices_is_refused():
    a, b, c = operands_of([(8, 8)] * 3, "float32")
    plan = dotgen.plan("ij,jk,kl->il", a, np.asarray(b, float), c, constants=[1, 2])
    for got in (plan(a), jax.jit(plan)(a), jax.jit(lambda *x: dotgen.plan("ij,jk,kl->il", *x)(*x))(a, b, c)):
        np.testing.assert_allclose(got, a @ b @ c, atol=1e-4, strict=True)
    assert isinstance(dotgen.plan("ij,jk", a, b, constants=[0, 1])(), jax.Array)
    with pytest.raises(TypeError, match="needs slices"):
        jax.jit(partial(dotgen.einsum, "ij,jk,ki->", max_bytes=100))(a, b, c)


def test_an_exported_function_holds_only_xlas_operations():
    spec, *shapes = SPECS["large"]
    operands, function = operands_of(shapes, "float32"), jax.jit(partial(dotgen.einsum, spec))
    (batch,) = jax.export.symbolic_shape("batch")
    for first in (4, batch):
        exported = jax.export.export(function)(
            *[jax.ShapeDtypeStruct((first, *x[1:]), "float32") for x in shapes]
        )
        np.testing.assert_allclose(exported.call(*operands), jnp.einsum(spec, *operands), atol=1e-4)


def sharded_arrays_work():
    from jax.sharding import AxisType, NamedSharding
    from jax.sharding import PartitionSpec as P

    a, b = operands_of([(256, 256)] * 2, "float32")
    function, wanted = partial(dotgen.einsum, "ij,jk,kl->il"), np.asarray(a @ b @ b)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("rows",), axis_types=(kind,))
        rows = jax.device_put(a, NamedSharding(mesh, P("rows")))
        mapped = jax.shard_map(function, mesh=mesh, in_specs=(P("rows"), P(), P()), out_specs=P("rows"))
        for got in (function(rows, b, b), jax.jit(function)(rows, b, b), jax.jit(mapped)(rows, b, b)):
            assert len(got.devices()) == 2
            np.testing.assert_allclose(got, wanted, atol=1e-2)
        with jax.set_mesh(mesh):
            gradient = jax.jit(jax.grad(lambda x: mapped(x, np.asarray(b), np.asarray(b)).sum()))(rows)  # noqa: B023
        np.testing.assert_allclose(gradient, np.ones(a.shape) @ np.asarray(b @ b).T, atol=1e-2)
    np.testing.assert_allclose(
        jax.pmap(function, in_axes=(0, None, None))(a.reshape(2, 128, 256), b, b).reshape(a.shape),
        wanted,
        atol=1e-2,
    )


def test_sharded_arrays_and_shard_map_work():
    run_isolated(sharded_arrays_work, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
