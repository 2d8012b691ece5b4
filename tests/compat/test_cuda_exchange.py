"""The CUDA paths of torch and DLPack, with a mock of CuPy in front of the emulator.

This shows which device and stream are current at each launch, and what is kept alive. It cannot show
that the real libraries agree; test_cuda.py does that, on a GPU.
"""

import sys
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import dotgen
from dotgen.backends.cuda.backend import CudaBackend
from dotgen.interop import dlpack
from tests import emulator
from tests.compat.tensors import leaves, to_numpy, torch
from tests.compat.test_dlpack import Foreign
from tests.engines import available

INDEX, TORCH_STREAM, CUPY_STREAM = 1, 0xABC, 0xDEF


class OnGpu(torch.Tensor):
    is_cpu, is_cuda, device = False, True, torch.device("cuda", INDEX)


class ForeignOnGpu(Foreign):
    def __dlpack_device__(self):
        return 2, INDEX

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda array: ForeignOnGpu(array.host))


class MockCupy:
    def __init__(self):
        self.cuda = self.Stream = self
        self.space = emulator.EmulatedSpace(emulator.space_for().device)
        self.space.activate = lambda: self.Device(INDEX)
        self.device, self.stream = 0, CUPY_STREAM
        self.launches, self.events = set(), []
        self.space.backend.bind = self._bind

    def _bind(self, route):
        launch = CudaBackend.bind(self.space.backend, route)
        return lambda *addresses: (self.launches.add((self.device, self.stream)), launch(*addresses))

    @contextmanager
    def _with(self, name, value):
        old = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, old)

    def Device(self, index):
        return self._with("device", index)

    def from_external(self, stream):
        version, handle = stream.__cuda_stream__()
        assert (version, self.device) == (0, INDEX)
        return self._with("stream", handle)

    def from_dlpack(self, source):
        if hasattr(source, "__dlpack__"):
            assert self.device == INDEX, "the owner would order the stream of another device"
            return emulator.DeviceArray(self.space, source.data[...])
        return emulator.DeviceArray(self.space, to_numpy(torch.from_dlpack(source)))

    def get_current_stream(self):
        return self

    def record(self):
        event = SimpleNamespace(done=False)
        event.synchronize = lambda: setattr(event, "done", True)
        self.events.append(event)
        return event

    ndarray = emulator.DeviceArray


@pytest.fixture
def cupy(monkeypatch):
    available("cuda")
    mock, allocate = MockCupy(), torch.empty_strided

    def empty_strided(shape, strides, dtype, device):
        assert device == OnGpu.device
        return allocate(shape, strides, dtype=dtype).as_subclass(OnGpu)

    monkeypatch.setitem(sys.modules, "cupy", mock)
    monkeypatch.setattr(torch, "empty_strided", empty_strided)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=TORCH_STREAM))
    yield mock
    dlpack._in_flight.clear()


def assert_on_gpu(got, wanted):
    assert type(got) is OnGpu
    torch.testing.assert_close(got.as_subclass(torch.Tensor), wanted, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_tensors_are_contracted_on_torchs_device_and_stream(cupy, dtype):
    a, b = (x.detach().to(dtype) for x in leaves((3, 4), (5, 4), whole=True))
    a = a * (1 + 1j) if dtype.is_complex else a
    got = dotgen.einsum("ij,kj", a.as_subclass(OnGpu).conj(), b.as_subclass(OnGpu)._neg_view(), order="F")
    assert_on_gpu(got, -a.conj() @ b.T)
    assert got.stride() == (1, 3)
    assert cupy.launches == {(INDEX, TORCH_STREAM)}
    assert (cupy.device, cupy.stream, cupy.events) == (0, CUPY_STREAM, [])


def test_out_and_lists_join_tensors_on_the_gpu(cupy):
    a, out = (
        torch.ones(2, 2, dtype=torch.float64).as_subclass(OnGpu),
        torch.ones(2).double().as_subclass(OnGpu),
    )
    assert dotgen.einsum("ij,j", a, [1.0, 2.0], out=out, beta=1) is out
    assert out.tolist() == [4, 4]
    assert cupy.launches == {(INDEX, TORCH_STREAM)}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(dotgen.matmul, torch.matmul), (dotgen.conv, torch.nn.functional.conv1d)],
)
def test_gradients_run_on_torchs_device_and_stream(cupy, ours, theirs):
    plain = leaves((1, 2, 2), (1, 2, 2), whole=True)
    placed = [x.detach().as_subclass(OnGpu).requires_grad_() for x in plain]
    got, wanted = ours(*placed), theirs(*plain)
    assert_on_gpu(got, wanted)
    cotangent = torch.ones_like(wanted)
    # The engine would hand on a plain tensor, so call the node as it would.
    with torch.no_grad():
        gradients = got.grad_fn.apply(cotangent.as_subclass(OnGpu))[1:]
    for pair in zip(gradients, torch.autograd.grad(wanted, plain, cotangent), strict=True):
        assert_on_gpu(*pair)
    assert cupy.launches == {(INDEX, TORCH_STREAM)}


def test_nothing_moves_between_devices(cupy):
    gpu, cpu = torch.ones(2, 2).as_subclass(OnGpu), torch.ones(2, 2)
    for x, y, out in [(gpu, cpu, None), (np.ones((2, 2)), gpu, None), (gpu, gpu, cpu), (cpu, cpu, gpu)]:
        with pytest.raises(dotgen.DotgenError, match="one device"):
            dotgen.matmul(x, y, out=out)
    assert not cupy.launches


def test_a_borrowed_operand_lives_until_its_kernel_is_done(cupy):
    data = np.ones(3)
    alive = weakref.ref(data)
    assert dotgen.einsum("i->", ForeignOnGpu(data)).data == 3
    del data
    dotgen.einsum("i->", ForeignOnGpu(np.ones(3)))
    assert alive() is not None
    cupy.events[0].done = True
    dotgen.einsum("i->", ForeignOnGpu(np.ones(3)))
    assert alive() is None
    assert cupy.launches == {(INDEX, CUPY_STREAM)}


def test_a_borrowed_out_is_complete_on_return(cupy):
    out = ForeignOnGpu(np.zeros(()))
    assert dotgen.einsum("i->", ForeignOnGpu(np.ones(3)), out=out) is out
    assert out.data == 3
    assert cupy.events[-1].done
