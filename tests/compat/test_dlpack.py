import sys
from types import SimpleNamespace

import numpy as np
import pytest

import dotgen
from tests import reference
from tests.arrays import values


class Foreign:
    """An array that offers DLPack and a namespace, and nothing else. Its `home` library holds the data."""

    def __init__(self, data, home=np):
        self.data, self.home = data, home

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda x: Foreign(self.home.from_dlpack(x), self.home))


@pytest.mark.parametrize("spec", ["ij,jk->ki", "ij,jk->", "ij->ji"])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.complex128])
def test_a_result_comes_back_through_the_namespace(spec, dtype):
    operands = [values(0, (3, 4), np.dtype(dtype))[::-1], values(1, (2, 4), np.dtype(dtype)).T]
    operands = operands[: spec.count(",") + 1]
    got = dotgen.einsum(spec, Foreign(operands[0]), *operands[1:])
    reference.expected(spec, *operands).check(got.data)


def test_bfloat16_goes_in_and_out():
    torch = pytest.importorskip("torch")
    a = torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16)
    got = dotgen.matmul(Foreign(a, torch), Foreign(a.T, torch))
    torch.testing.assert_close(got.data, a @ a.T, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_goes_in_and_out(name):
    torch = pytest.importorskip("torch")
    a = torch.tensor([[1.5, -2], [3, 4]])
    given = Foreign(a.to(getattr(torch, name)), torch)
    torch.testing.assert_close(dotgen.matmul(given, given).data, a @ a, rtol=0, atol=0)
    torch.testing.assert_close(dotgen.einsum("ij->ji", given).data, given.data.T, rtol=0, atol=0)


def test_a_library_with_no_way_in_gets_a_numpy_array():
    methods = {name: vars(Foreign)[name] for name in ("__init__", "__dlpack__", "__dlpack_device__")}
    exporter = type("Exporter", (), methods)
    reference.assert_same(dotgen.einsum("ij->i", exporter(np.ones((2, 3)))), np.array([3.0, 3.0]))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="DLPack views were read-only")
def test_out_is_written_where_it_lies():
    out = Foreign(np.ones(2))
    assert dotgen.einsum("ij->i", np.ones((2, 3)), out=out, beta=2) is out
    assert out.data.tolist() == [5, 5]


def test_the_bound_on_memory_counts_the_result():
    a = Foreign(np.ones(100))
    assert dotgen.einsum("i,j", a, a, max_bytes=10**6).data.shape == (100, 100)
    with pytest.raises(MemoryError):
        dotgen.einsum("i,j", a, a, max_bytes=79_999)
    vast = Foreign(np.lib.stride_tricks.as_strided(np.ones(1), (10**8,), (0,)))
    with pytest.raises(MemoryError, match="the result needs"):
        dotgen.einsum("i,j", vast, vast)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(TypeError, match="operand 0 cannot be read through DLPack"):
        dotgen.einsum("i->", Foreign(np.ones(2, ">f8")))
    with pytest.raises(dotgen.DotgenError, match="device type 8"):
        dotgen.einsum("i->", Foreign(SimpleNamespace(__dlpack_device__=lambda: (8, 0))))


def test_a_cuda_array_without_cupy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(dotgen.DotgenError, match="cuda13 or cuda12"):
        dotgen.einsum("i->", Foreign(SimpleNamespace(__dlpack_device__=lambda: (2, 0))))
    assert dotgen.einsum("i->", [1, 2]) == 3


@pytest.mark.parametrize("name", ["csr_array", "coo_matrix", "dok_array"])
def test_a_scipy_sparse_array_is_refused_with_advice(name):
    sparse = getattr(pytest.importorskip("scipy.sparse"), name)(np.eye(2))
    for function in (dotgen.dot, lambda *xs: dotgen.plan("ij,jk", *xs)):
        with pytest.raises(TypeError, match=r"operand 1 is a sparse array.*toarray"):
            function(np.eye(2), sparse)
