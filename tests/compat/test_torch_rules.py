"""Tensors follow torch's rules: for types, autocast, layouts, storage and threads."""

import os
from functools import partial
from itertools import product

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.compat.tensors import leaves, torch
from tests.isolated import needs_linux, run_isolated

TYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float32]
TYPES += [torch.float64, torch.complex64]


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "float16", "complex64", "int8", "int64"])
def test_torchs_own_samples_give_its_values_types_and_gradients(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    dtype, (info,) = getattr(torch, name), [info for info in op_db if info.name == "einsum"]
    is_inexact = dtype.is_floating_point or dtype.is_complex
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=is_inexact))
    assert len(samples) >= 8
    for sample in samples * 2:
        got, wanted = (einsum(*sample.args, sample.input) for einsum in (dotgen.einsum, torch.einsum))
        assert got.dtype is wanted.dtype
        assert got.is_contiguous() >= wanted.is_contiguous()
        # torch rounds each step to a half type, so the values to meet are its own in float32.
        wide = [x.float() if x.dtype.itemsize == 2 else x for x in sample.input]
        wanted = torch.einsum(*sample.args, wide).to(wanted.dtype)
        torch.testing.assert_close(got, wanted)
        if is_inexact:
            seed = torch.randint(-2, 3, wanted.shape).to(dtype)
            torch.testing.assert_close(*(torch.autograd.grad(y, sample.input, seed) for y in (got, wanted)))


def test_types_promote_as_in_torchs_product():
    for first, second in list(product(TYPES, TYPES)) * 2:
        a, b = torch.tensor([0, 1, 3]).to(first), torch.tensor([2, 1, 1]).to(second)
        assert_same(dotgen.einsum("i,i->i", a, b), a * b)
    for dtype, scalar in product(TYPES, [True, 3, 0.5, np.float64(0.5), 2j]):
        a = torch.tensor([0, 1, 3]).to(dtype)
        if dtype is not torch.float16 or scalar != 2j:  # which gives complex32
            assert_same(dotgen.einsum("i,->i", a, scalar), a * scalar)
            if scalar is not True:
                assert_same(dotgen.einsum("i->i", a, alpha=scalar), a * scalar)


def test_a_scalar_is_not_rounded_to_a_half_type_and_a_list_is_weak():
    a = torch.full((2,), 2.0**15, dtype=torch.float16)
    assert_same(dotgen.einsum("i,->i", a, 2.0**-28), torch.full((2,), 2.0**-13, dtype=torch.float16))
    assert_same(dotgen.einsum("i,i->i", a, [0.5, 0.25]), torch.tensor([2**14, 2**13], dtype=torch.float16))


@pytest.mark.parametrize("spec", ["ij->i", "ii", "ii->i", "ij,kl->il", "ij,jk->ik", "ij,ij->ij"])
def test_integers_are_summed_in_torchs_type(spec):
    operands = [torch.full((3, 3), 100, dtype=torch.int8)] * (spec.count(",") + 1)
    assert_same(dotgen.einsum(spec, *operands), torch.einsum(spec, *operands))


def test_a_float_result_is_not_cast_into_an_integer_out():
    out = torch.zeros(3, dtype=torch.int64)
    with pytest.raises(TypeError, match="cannot be cast"):
        dotgen.einsum("i,i->i", torch.full((3,), 0.5), torch.arange(3), out=out)
    assert not out.any()


@pytest.mark.parametrize("spec", ["ij,jk->ik", "ij,ij->ij", "ij->i", "ij,kl->il", "ij,ij->", "ij,jk,ik->ik"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_autocast_casts_what_it_does_for_torch(spec, dtype):
    operands = [x.detach().to(dtype).requires_grad_() for x in leaves(*[(4, 4)] * 3, whole=True)]
    operands = operands[: spec.count(",") + 1]
    plan = dotgen.plan(spec, *operands)
    for function in [partial(dotgen.einsum, spec), plan] * 2:
        with torch.autocast("cpu", torch.bfloat16):
            got, wanted = function(*operands), torch.einsum(spec, *operands)
        assert_same(got, wanted)
        assert_same(*(torch.autograd.grad(y.sum(), operands) for y in (got, wanted)))
        assert function(*operands).dtype is dtype


def test_autocast_reaches_conv_and_a_plans_constants():
    x, w = (x.detach().float() for x in leaves((1, 2, 5), (2, 2, 3), whole=True))
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(dotgen.conv(x, w), torch.conv1d(x, w))
        assert_same(
            dotgen.plan("aij,ikl->jkl", x, w, constants=[1])(x),
            torch.einsum("aij,ikl->jkl", x[0][None], w).bfloat16(),
        )


def test_a_plans_constants_follow_torchs_rules(tmp_path):
    a, b = torch.ones(2, 3), torch.arange(3)
    assert_same(dotgen.plan("ij,j", a, b, constants=[0])(b), a @ b.float())
    dotgen.plan("ij,kj", a, a, constants=[0, 1]).save(tmp_path / "a.plan")
    plan = dotgen.Plan.load(tmp_path / "a.plan")
    plan().zero_()
    assert_same(plan(), a @ a.T)


def test_a_result_is_contiguous_in_torchs_storage_unless_it_follows_an_elementwise_operand():
    for size in (5, 6, 6):
        x = torch.rand(2, 3, 4, size)
        for result in (
            dotgen.einsum("abcd,aecd->ebad", x, x),
            dotgen.einsum("abcd,b->abcd", x, x[0, :, 0, 0]),
        ):
            assert result.is_contiguous()
            assert result.untyped_storage().resizable()
        operands = x.to(memory_format=torch.channels_last), torch.rand(3)
        got, wanted = (einsum("abcd,b->abcd", *operands) for einsum in (dotgen.einsum, torch.einsum))
        assert_same(got, wanted)
        assert got.stride() == wanted.stride()


def test_a_warm_call_notices_what_has_changed():
    a, b = (x.detach() for x in leaves((3, 3), (3, 3), dtype=np.complex128, whole=True))
    for x in [a, a, a.T, a.conj(), a._neg_view(), a[:1].expand(3, 3), a.clone().requires_grad_(), a]:
        for spec in ("ij,jk->ik", "ij,ij->ij"):
            got, wanted = dotgen.einsum(spec, x, b), torch.einsum(spec, x, b)
            assert_same(got, wanted)
            assert got.requires_grad == wanted.requires_grad
    with pytest.raises(TypeError, match="to_dense"):
        dotgen.einsum("ij,jk->ik", a.to_sparse(), b)


def torchs_threads_do_the_work():
    def threads_after(count):
        torch.set_num_threads(count)
        (a * a).sum()  # starts torch's own
        before = set(os.listdir("/proc/self/task"))
        assert (dotgen.einsum("ij,jk", a, a) == 600).all()
        assert set(os.listdir("/proc/self/task")) == before

    a = torch.ones(600, 600)
    threads_after(1)
    threads_after(2)
    if not (child := os.fork()):
        os._exit(int(dotgen.einsum("ij,jk", a, a).numpy().min() != 600))
    assert os.waitpid(child, 0)[1] == 0


@needs_linux
@pytest.mark.parametrize("route", ["", "blas"])
def test_no_threads_start_beside_torchs_and_a_fork_does_not_hang(route):
    pytest.importorskip("dotgen._native")
    run_isolated(torchs_threads_do_the_work, timeout=120, OMP_NUM_THREADS="2", DOTGEN_ROUTE=route)


def test_calls_under_graph_jit_follow_the_same_rules():
    def function(small, x, image):
        return (
            dotgen.einsum("i->", small),
            dotgen.einsum("i,ij->j", small, x),
            dotgen.einsum(",ij->ji", 0.5, x),
            x @ x,
            torch.einsum("ij,jk->ki", x, x),
            dotgen.conv(image, image),
        )

    traced = graph.jit(function)
    arguments = torch.full((3,), 100, dtype=torch.int8), torch.eye(3) / 3, torch.full((1, 1, 2), 1 / 3)
    assert traced(*arguments)[0] == 300
    for is_on in (True, False, True):
        with torch.autocast("cpu", enabled=is_on):
            assert_same(traced(*arguments), function(*arguments))


@pytest.mark.parametrize("spec", ["bij,bjk->bik", "ii,ij->j", "ij,ij->ij", "ij,jk,kl->li", "ij->ji", "ij->"])
def test_new_extents_follow_a_known_call(spec):
    rng, terms = np.random.default_rng(0), spec.partition("->")[0].split(",")
    for trial in range(25):
        sizes = {label: int(rng.choice([0, 1, 2, 3, 5, 7, 9, 11])) for label in "bijkl"}
        shapes = [[sizes[label] for label in term] for term in terms]
        operands = [torch.randn(shape, dtype=torch.float64, requires_grad=trial % 2 == 0) for shape in shapes]
        got, wanted = dotgen.einsum(spec, *operands), torch.einsum(spec, *operands)
        torch.testing.assert_close(got, wanted)
        if got.requires_grad:
            gradients = [torch.autograd.grad(y.square().sum(), operands) for y in (got, wanted)]
            torch.testing.assert_close(*gradients)


def test_new_extents_that_do_not_fit_are_refused():
    dotgen.einsum("ij,jk->ik", torch.ones(2, 3), torch.ones(3, 4))
    with pytest.raises(ValueError, match="label 'j' has size 3"):
        dotgen.einsum("ij,jk->ik", torch.ones(2, 3), torch.ones(5, 4))
