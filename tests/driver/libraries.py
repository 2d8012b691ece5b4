"""The entry points of cuBLAS's products and of cuRAND, by their C names. NumPy does their work."""

from ctypes import c_double, c_float, c_int, c_int64, c_size_t, string_at
from ctypes import c_size_t as pointer
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

from dotgen.backends.cuda.device import Gemm, Matrix
from dotgen.core.dtypes import accumulator_for
from tests.driver import machine
from tests.driver.machine import CudaError, resolved, stream_of
from tests.driver.runtime import INT, WORD
from tests.emulator.gemm import bind_gemm

# cudaDataType_t, and for each cublasComputeType_t the type of alpha, beta and the sums.
_TYPES = {
    0: "float32",
    1: "float64",
    2: "float16",
    4: "complex64",
    5: "complex128",
    14: np.dtype(ml_dtypes.bfloat16),
}
_COMPUTE_TYPES = {68: "float32", 70: "float64", 77: "float32"}
_FAST_TF32 = 77


@dataclass
class Handle:
    """Of cuBLAS, or a generator of cuRAND."""

    device: int
    stream: int = 0
    math_mode: int = 0
    random: object = None


def cublasCreate_v2(handle: WORD):
    if any(stream.capture for stream in machine.streams):
        raise CudaError("StreamCaptureUnsupported", "cuBLAS is started during a capture")
    handle[0] = machine.handle_of(Handle(machine.thread.device))


def cublasDestroy_v2(handle: pointer):
    del machine.handles[handle]


def cublasSetStream_v2(handle: pointer, stream: pointer):
    resolved(handle, Handle).stream = stream


def cublasSetMathMode(handle: pointer, mode: c_int):
    resolved(handle, Handle).math_mode = mode


def cublasGetMathMode(handle: pointer, mode: INT):
    mode[0] = resolved(handle, Handle).math_mode


def cublasGemmStridedBatchedEx(
    handle: pointer,
    a_operation: c_int,
    b_operation: c_int,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: pointer,
    a: pointer,
    a_type: c_int,
    a_pitch: c_int,
    a_stride: c_int64,
    b: pointer,
    b_type: c_int,
    b_pitch: c_int,
    b_stride: c_int64,
    beta: pointer,
    c: pointer,
    c_type: c_int,
    c_pitch: c_int,
    c_stride: c_int64,
    batch: c_int,
    compute: c_int,
    algorithm: c_int,
):
    found, dtype, out_dtype = resolved(handle, Handle), np.dtype(_TYPES[a_type]), np.dtype(_TYPES[c_type])
    scalar = accumulator_for(dtype)
    # The old form of the call names a data type where the new one names a compute type.
    computed = np.dtype(_COMPUTE_TYPES.get(compute) or _TYPES[compute])
    scale, old = (np.frombuffer(string_at(x, scalar.itemsize), scalar)[0] for x in (alpha, beta))
    if a_type != b_type or np.finfo(computed).bits != np.finfo(scalar).bits or old != 0:
        raise CudaError("NotSupported", "cuBLAS with mixed types, or with a beta")
    if found.device != machine.thread.device:
        raise CudaError("InvalidResourceHandle", "the handle of cuBLAS is another device's")
    matrices = Matrix(a_operation, a_pitch, a_stride), Matrix(b_operation, b_pitch, b_stride)
    tf32 = compute == _FAST_TF32
    gemm = Gemm(m, n, k, batch, *matrices, Matrix(0, c_pitch, c_stride), dtype, out_dtype, scale, tf32)
    queue = stream_of(found.stream)
    queue.put(partial(bind_gemm(gemm, machine.memory_at), a, b, c))
    machine.launched.append((f"cublas with compute type {compute} and math mode {found.math_mode}", queue))


def _narrower(*lacking, **fixed):
    """Return the entry point that has all of the general one's parameters but some, which are fixed or 0."""
    fixed |= dict.fromkeys(lacking, 0)
    types = {name: t for name, t in cublasGemmStridedBatchedEx.__annotations__.items() if name not in fixed}

    def entry(*arguments):
        cublasGemmStridedBatchedEx(**dict(zip(types, arguments, strict=True)), **fixed)

    entry.__annotations__ = types
    return entry


_single = partial(_narrower, "a_stride", "b_stride", "c_stride", batch=1)
cublasGemmEx, cublasSgemmEx = _single(), _single("compute", "algorithm")
for _letter, _code in zip("SDCZ", (0, 1, 4, 5), strict=True):
    _typed = dict.fromkeys(["a_type", "b_type", "c_type", "compute"], _code)
    globals()[f"cublas{_letter}gemm_v2"] = _single("algorithm", **_typed)
    globals()[f"cublas{_letter}gemmStridedBatched"] = _narrower("algorithm", **_typed)


def curandCreateGenerator(generator: WORD, kind: c_int):
    generator[0] = machine.handle_of(Handle(machine.thread.device, random=np.random.default_rng(0)))


curandDestroyGenerator, curandSetStream = cublasDestroy_v2, cublasSetStream_v2


def curandSetPseudoRandomGeneratorSeed(generator: pointer, seed: c_size_t):
    resolved(generator, Handle).random = np.random.default_rng(seed)


def curandSetGeneratorOffset(generator: pointer, offset: c_size_t):
    resolved(generator, Handle).random.bit_generator.advance(offset)


def _generate(generator, address, draw):
    found = resolved(generator, Handle)
    data = draw(found.random).tobytes()
    stream_of(found.stream).put(lambda: setattr(machine.memory_at(address, len(data)), "raw", data))


def curandGenerate(generator: pointer, address: pointer, count: c_size_t):
    _generate(generator, address, lambda random: random.integers(2**32, size=count, dtype="uint32"))


def curandGenerateUniform(generator: pointer, address: pointer, count: c_size_t):
    _generate(generator, address, lambda random: 1 - random.random(count, "float32"))


def curandGenerateUniformDouble(generator: pointer, address: pointer, count: c_size_t):
    _generate(generator, address, lambda random: 1 - random.random(count))


def curandGenerateNormal(generator: pointer, address: pointer, count: c_size_t, mean: c_float, sd: c_float):
    _generate(generator, address, lambda random: random.normal(mean, sd, count).astype("float32"))


def curandGenerateNormalDouble(
    generator: pointer, address: pointer, count: c_size_t, mean: c_double, sd: c_double
):
    _generate(generator, address, lambda random: random.normal(mean, sd, count))
