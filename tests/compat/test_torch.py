import tracemalloc
from functools import partial

import numpy as np
import pytest

import dotgen
from tests import reference
from tests.arrays import values
from tests.cases import random_case, with_numpys_types
from tests.compat.tensors import leaves, to_numpy, to_torch, torch


def test_random_calls_on_tensors_match_the_reference():
    for number in range(200):
        spec, operands, options, _ = random_case(7, number, work=2000)
        options = with_numpys_types(operands, options)
        wanted = reference.expected(spec, *operands, **options)
        if "out" in options:
            options["out"] = to_torch(options["out"])
        got = dotgen.einsum(spec, *map(to_torch, operands), **options)
        assert got is options.get("out", got)
        wanted.check(to_numpy(got))


@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
def test_strided_tensors_of_every_dtype_are_read_where_they_lie(dtype):
    a, b = values(0, (9, 8), dtype, whole=True), values(1, (1, 5), dtype, whole=True)
    got = dotgen.einsum("ij,jk", to_torch(a)[1::2, 2:].T, to_torch(b).expand(4, 5))
    reference.expected("ij,jk", a[1::2, 2:].T, np.broadcast_to(b, (4, 5))).check(to_numpy(got))


@pytest.mark.parametrize("pending", [lambda z: z, lambda z: z.conj(), lambda z: z.conj().imag])
def test_an_operand_is_not_copied(pending):
    huge = pending(torch.full((1,), 1 + 2j).expand(2**13, 2**13))  # 256 MiB or more, if it were copied
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        tracemalloc.start()
        got = dotgen.einsum("ii,i->", huge, torch.ones(2**13))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert got == huge[0, 0] * 2**13
    assert max(peak, *(event.cpu_memory_usage for event in profile.events())) < 2**24


def test_pending_conjugation_and_negation_take_effect():
    a, b = (x.detach() for x in leaves((3, 4), (4, 5), dtype=np.complex128, whole=True))
    for x in (a.conj(), a.conj().imag, a._neg_view().conj()):
        for y in (b, b.conj(), b.conj().imag):
            plain = [to_numpy(x), to_numpy(y)]
            reference.assert_same(to_numpy(dotgen.matmul(x, y)), plain[0] @ plain[1])
        for spec in ("ij->ji", "ij->j"):
            for alpha in (1, -1):
                got = dotgen.einsum(spec, x, alpha=alpha)
                np.testing.assert_array_equal(to_numpy(got), alpha * np.einsum(spec, to_numpy(x)))
                assert got._is_view() or got.data_ptr() != x.data_ptr()
    truth = dotgen.einsum("ij,ij->i", a.conj().imag, a.real, dtype=bool, casting="unsafe")
    assert truth.tolist() == ((a.imag != 0) & (a.real != 0)).any(1).tolist()


def test_out_may_be_lazily_conjugated():
    a, b, old = (x.detach() for x in leaves((3, 4), (4, 5), (3, 5), dtype=np.complex128, whole=True))
    out = old.clone().conj()
    assert dotgen.einsum("ij,jk", a, b, out=out, beta=2j) is out
    assert torch.equal(out, a @ b + 2j * old.conj())


def test_out_may_be_an_operand():
    (a,) = (x.detach() for x in leaves((4, 4), whole=True))
    wanted = a @ a.T
    assert torch.equal(dotgen.einsum("ij,kj", a, a, out=a), wanted)


def test_torch_dtypes_name_the_working_and_result_types():
    a = torch.full((2, 300), 100, dtype=torch.int8)
    got = dotgen.dot_general(a, a, (((1,), (1,)), ((), ())), preferred_element_type=torch.int32)
    assert got.dtype is torch.int32
    assert got.tolist() == [[3_000_000] * 2] * 2
    assert dotgen.einsum("ij->i", a, dtype=torch.bfloat16).dtype is torch.bfloat16
    with pytest.raises(TypeError, match="float8"):
        dotgen.einsum("ij->i", a, dtype=torch.float8_e5m2fnuz)


def test_scalars_and_empty_results_are_tensors():
    assert torch.equal(dotgen.einsum("i,i", torch.ones(3), torch.ones(3)), torch.tensor(3.0))
    assert torch.equal(dotgen.matmul(torch.ones(2, 0), torch.ones(0, 3)), torch.zeros(2, 3))
    assert dotgen.matmul(torch.ones(0, 2), torch.ones(2, 3)).shape == (0, 3)


def test_numpy_arrays_and_lists_join_a_tensor():
    got = dotgen.einsum("i,i,i->i", np.array([1, 2], ">i4")[::-1], torch.tensor([3, 4]), [5, 6])
    assert torch.equal(got, torch.tensor([30, 24]))
    out = np.zeros(2, np.float32)
    assert dotgen.einsum("ij->i", torch.ones(2, 3), out=out) is out
    assert out.tolist() == [3, 3]


def test_an_operand_can_still_be_resized():
    a = torch.ones(3)
    dotgen.dot(a, a)
    assert a.resize_(1000).shape == (1000,)


def test_a_plan_is_made_from_tensors_and_called_on_them():
    a, b = (x.bfloat16() for x in leaves((3, 4), (4, 5), whole=True))
    got = dotgen.plan("ij,jk", a, b)(a, b)
    assert torch.equal(got, a @ b)
    assert got.requires_grad


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(
    ("make", "error", "advice"),
    [
        (lambda: torch.eye(2).to_sparse(), TypeError, "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), TypeError, "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(1)]), TypeError, "to_padded_tensor"),
        (lambda: torch.eye(2).to(torch.float8_e4m3fnuz), TypeError, "float8"),
        (lambda: torch.ones(2, 2, device="meta"), TypeError, "is on meta"),
        (lambda: [torch.ones(2, requires_grad=True)] * 2, TypeError, "requires grad"),
        (lambda: np.ma.masked_array(np.eye(2)), TypeError, "masked"),
        (lambda: np.eye(2).astype(object), TypeError, "object"),
    ],
)
def test_what_has_no_dense_numbers_is_refused_with_advice(make, error, advice, tracked):
    with pytest.raises(error, match=advice) as caught:
        dotgen.einsum("ij,jk", torch.ones(2, 2, requires_grad=tracked), make())
    assert isinstance(caught.value, dotgen.DotgenError)


@pytest.mark.parametrize("pack", [list, tuple])
def test_tensors_may_come_in_one_list(pack):
    a, b = torch.rand(4, 3, requires_grad=True), torch.rand(3, 5)
    torch.testing.assert_close(dotgen.einsum("...i->...", pack([a])), a.sum(1))
    torch.testing.assert_close(dotgen.einsum("ij,jk", pack([a, b])), a @ b)
    assert dotgen.plan("ij,jk", pack([a, b])).path == [(0, 1)]


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("ni,oi->no", [(64, 128), (256, 128)]),
        ("oi,ni->no", [(256, 128), (64, 128)]),
        ("bij,bjk->bik", [(16, 32, 17), (16, 17, 17)]),
        ("ni,oi,po->np", [(64, 8), (128, 8), (256, 128)]),
    ],
)
@pytest.mark.parametrize("tracked", [False, True])
def test_a_matrix_product_can_be_viewed(spec, shapes, tracked):
    operands = [torch.rand(shape, requires_grad=tracked) for shape in shapes]
    for function in (partial(dotgen.einsum, spec), dotgen.plan(spec, *operands)):
        torch.testing.assert_close(function(*operands).view(-1), torch.einsum(spec, *operands).reshape(-1))
