"""The CuPy device against the installed CuPy, on a machine with no driver.

Each call reaches CuPy's real function, which checks its arguments and then fails for want of a
driver. Only then does a stand-in answer. cuBLAS cannot be imported without its library, so its
signatures are read from CuPy's binary.
"""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dotgen.backends.cuda.backend import PlanningBackend, planning_backend
from dotgen.backends.cuda.cupy_device import CupyDevice, require
from dotgen.backends.cuda.cupy_gemm import Cublas
from dotgen.backends.cuda.device import H100, Gemm, Matrix, UnusableError
from dotgen.core.errors import DeviceError
from dotgen.interop import cupy as interop
from tests.reference import BFLOAT16

cupy = pytest.importorskip("cupy")
cuda = cupy.cuda
pytestmark = pytest.mark.skipif(cuda.runtime.driverGetVersion() > 0, reason="tests/gpu covers a real driver")

# What an H100 SXM5 reports.
ATTRIBUTES = {
    "MultiProcessorCount": 132,
    "ClockRate": 1_980_000,
    "MemoryClockRate": 2_619_000,
    "GlobalMemoryBusWidth": 5120,
    "L2CacheSize": 50 * 2**20,
    "MaxSharedMemoryPerBlockOptin": 232_448,
}


def checked(calls, name, real, answer=None):
    def stand_in(*arguments):
        with suppress(RuntimeError):  # CUDARuntimeError, or that libcuda cannot be loaded
            real(*arguments)
        calls.setdefault(name, []).append(arguments)
        return answer(*arguments) if callable(answer) else answer

    return stand_in


def pointer(nbytes):
    return cuda.MemoryPointer(cuda.UnownedMemory(4096, nbytes, None, 0), 0)


@pytest.fixture
def calls(monkeypatch):
    """Puts the stand-ins in place, and holds the arguments that each has had."""
    calls = {}

    def replace(owner, name, answer=None):
        monkeypatch.setattr(owner, name, checked(calls, name, getattr(owner, name), answer))

    def imitate(kind, methods, **fields):
        bare = cuda.Stream.null if kind is cuda.Stream else kind.__new__(kind)
        if kind is cuda.Event:
            bare.ptr = 0
        assert set(fields) <= set(dir(bare))
        bound = {name: checked(calls, name, getattr(bare, name), answer) for name, answer in methods.items()}
        return SimpleNamespace(**bound, **fields)

    assert all(hasattr(cuda.runtime, f"cudaDevAttr{name}") for name in ATTRIBUTES)
    function = checked(calls, "launch", cuda.Function.__new__(cuda.Function))
    function.ptr = cuda.Function.__new__(cuda.Function).ptr
    calls["capturing"] = False
    replace(cuda.runtime, "getDeviceCount", 1)
    replace(cuda.runtime, "getDeviceProperties", {"name": b"NVIDIA H100", "totalGlobalMem": 80 * 10**9})
    replace(cuda.runtime, "memGetInfo", (1000, 2000))
    replace(cuda.runtime, "memcpyAsync")
    replace(cuda.driver, "funcGetAttribute", 0)
    replace(cuda.driver, "funcSetAttribute")
    replace(cuda, "Device", imitate(cuda.Device, {}, attributes=ATTRIBUTES, compute_capability="90"))
    replace(cuda, "Module", imitate(cuda.Module, {"load": None, "get_function": lambda name: function}))
    replace(cuda, "Event", imitate(cuda.Event, {"record": None, "synchronize": None}, ptr=0))
    replace(cuda, "get_elapsed_time", 2.0)
    stream = {"synchronize": None, "is_capturing": lambda: calls["capturing"]}
    replace(cuda, "get_current_stream", imitate(cuda.Stream, stream, ptr=7))
    replace(cuda, "alloc", pointer)
    replace(cuda, "malloc_async", pointer)
    pool = imitate(
        cuda.MemoryPool,
        {},
        malloc=cuda.get_allocator(),
        free_bytes=lambda: 24,
        used_bytes=lambda: 10,
        get_limit=lambda: 0,
    )
    replace(cupy, "get_default_memory_pool", pool)
    return calls


def test_properties_are_an_h100s(calls):
    properties = CupyDevice(0).properties
    assert properties.bandwidth == pytest.approx(H100.bandwidth, 0.01)
    assert properties._replace(bandwidth=0) == H100._replace(bandwidth=0)


def test_a_kernel_gets_all_the_shared_memory_and_its_struct_by_value(calls):
    device = CupyDevice(0)
    device.launcher(device.load(b"cubin", "kernel"), 5, 128, 70_000, 16)(b"sixteen bytes...")
    assert calls["funcSetAttribute"] == [(0, 8, 232_448)]  # 8 is MAX_DYNAMIC_SHARED_SIZE_BYTES in cuda.h
    ((grid, block, (struct,), shared_bytes),) = calls["launch"]
    assert (grid, block, shared_bytes, struct.size) == ((5,), (128,), 70_000, 1)
    assert ctypes.string_at(struct.__array_interface__["data"][0], 16) == b"sixteen bytes..."


def test_copies_go_on_the_current_stream_and_wait_for_it(calls):
    device = CupyDevice(0)
    assert len(device.download(device.upload(memoryview(b"data")).address, 4)) == 4
    up, down = calls["memcpyAsync"]
    assert (up[0], *up[2:]) == (4096, 4, 1, 7)  # 1 and 2 are cudaMemcpyHostToDevice and DeviceToHost
    assert down[1:] == (4096, 4, 2, 7)
    assert len(calls["synchronize"]) == 2


def test_memory_comes_from_the_pool_unless_a_graph_must_own_it(calls):
    device = CupyDevice(0)
    device.allocate(10)
    assert device.free_bytes() == 1024
    calls["capturing"] = True
    device.allocate(20)
    assert (calls["alloc"], calls["malloc_async"]) == ([(10,)], [(20,)])


def test_time_is_in_seconds(calls):
    assert CupyDevice(0).time(lambda: None) == 0.002


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_results_and_views_are_real_cupy_arrays(calls, monkeypatch, dtype):
    monkeypatch.setattr(interop, "backend_for", lambda index: None)
    space = interop.CupySpace(0)
    array = space.empty((2, 3), (2, 4), dtype)
    view = space.view(array, (2,), (6,))
    assert (array.strides, array.dtype, calls["alloc"]) == ((2, 4), dtype, [(12,)])
    assert (view.shape, view.strides, space.address(view), view.data.device_id) == ((2,), (6,), 4096, 0)


def test_a_failed_allocation_gives_the_size(calls, monkeypatch):
    def full(nbytes):
        raise cuda.memory.OutOfMemoryError(nbytes, 0)

    monkeypatch.setattr(cuda, "alloc", full)
    with pytest.raises(MemoryError, match="3,000,000 bytes"):
        CupyDevice(0).allocate(3_000_000)


@pytest.fixture
def cublas(monkeypatch):
    """Stands in for CuPy's bindings, and holds each one's latest arguments by their real names."""
    from cupy_backends.cuda import libs

    binary = next(Path(libs.__file__).parent.glob("cublas.*")).read_bytes()
    seen = {}

    def binding(name):
        parameters = re.search(rb"\0%s\((.*?)\)" % name.encode(), binary)[1].decode().split(",")
        names = [parameter.split()[-1] for parameter in parameters if parameter]

        def call(*arguments):
            assert all(type(argument) is int for argument in arguments)
            seen[name] = dict(zip(names, arguments, strict=True))
            return 99

        return call

    names = ("create", "destroy", "setMathMode", "gemmEx", "gemmStridedBatchedEx")
    module = SimpleNamespace(CUBLASError=LookupError, **{name: binding(name) for name in names})
    monkeypatch.setitem(vars(libs), "cublas", module)
    return seen


@pytest.mark.parametrize("batch", [1, 6])
@pytest.mark.parametrize(
    ("dtype", "out", "tf32", "types", "compute"),
    [
        ("float16", "float16", False, ("R_16F", "R_16F"), 68),
        (BFLOAT16, "float32", False, ("R_16BF", "R_32F"), 68),
        ("float32", "float32", True, ("R_32F", "R_32F"), 77),
        ("float64", "float64", False, ("R_64F", "R_64F"), 70),
        ("complex64", "complex64", False, ("C_32F", "C_32F"), 68),
        ("complex128", "complex128", False, ("C_64F", "C_64F"), 70),
    ],
    ids=str,
)
def test_cublas_gets_each_argument_in_its_place(cublas, batch, dtype, out, tf32, types, compute):
    """The compute types are CUBLAS_COMPUTE_32F, 32F_FAST_TF32 and 64F in cublas_api.h."""
    matrices = Matrix(1, 11, 110), Matrix(0, 12, 120), Matrix(0, 13, 130)
    run = Cublas().bind(Gemm(3, 4, 5, batch, *matrices, np.dtype(dtype), np.dtype(out), 2.5, tf32))
    run(1000, 2000, 3000)
    given = cublas["gemmEx" if batch == 1 else "gemmStridedBatchedEx"]
    scalar = np.dtype("float32" if out == "float16" else out)
    alpha, beta = (
        np.frombuffer(ctypes.string_at(given.pop(x), scalar.itemsize), scalar) for x in ("alpha", "beta")
    )
    operand, result = (getattr(cuda.runtime, f"CUDA_{name}") for name in types)
    strides = {"strideA": 110, "strideB": 120, "strideC": 130, "batchCount": 6} if batch > 1 else {}
    assert (alpha, beta) == (2.5, 0)
    assert given == {
        "handle": 99,
        "transa": 1,
        "transb": 0,
        "m": 3,
        "n": 4,
        "k": 5,
        "computeType": compute,
        "algo": -1,
        "A": 1000,
        "B": 2000,
        "C": 3000,
        "lda": 11,
        "ldb": 12,
        "ldc": 13,
        **strides,
        "Atype": operand,
        "Btype": operand,
        "Ctype": result,
    }
    assert cublas["setMathMode"] == {"handle": 99, "mode": 16}


def test_a_missing_cublas_is_not_fatal(monkeypatch):
    from cupy_backends.cuda import libs

    def missing(name):
        raise ImportError(name)

    monkeypatch.delitem(vars(libs), "cublas", raising=False)
    monkeypatch.setattr(libs, "__getattr__", missing)
    with pytest.raises(UnusableError, match="not installed"):
        Cublas().bind(Gemm(1, 1, 1, 1, *[Matrix(0, 1, 0)] * 3, *[np.dtype("float32")] * 2, 1, False))


def test_one_sentence_says_what_is_missing(monkeypatch):
    with pytest.raises(DeviceError, match=r"^no NVIDIA driver[^.]*$"):
        require()
    assert type(planning_backend()) is PlanningBackend
    monkeypatch.setattr(cuda.runtime, "driverGetVersion", lambda: 13000)
    with pytest.raises(DeviceError, match=r"^the NVIDIA driver finds no GPU[^.]*$"):
        require()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"^CuPy is not installed[^.]*$"):
        require()
