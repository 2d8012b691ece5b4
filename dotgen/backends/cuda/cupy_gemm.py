"""cuBLAS, through CuPy's bindings."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from dotgen.backends.cuda.device import Gemm, UnusableError
from dotgen.core import dtypes

# cudaDataType_t and cublasComputeType_t.
_DATA_TYPES = {
    dtypes.FLOAT32: 0,
    dtypes.FLOAT64: 1,
    dtypes.FLOAT16: 2,
    dtypes.COMPLEX64: 4,
    dtypes.COMPLEX128: 5,
    dtypes.BY_NAME["bfloat16"]: 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
# Without this math mode, cuBLAS may add the parts of a split sum in the result's half type.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16


class Cublas:
    """Handles of our own, one for each thread, since a user may have changed the modes of CuPy's."""

    def __init__(self) -> None:
        self._local = threading.local()

    @cached_property
    def bindings(self) -> Any:
        """None if the library is absent. It is large, so it is loaded only for a step that would use it."""
        try:
            from cupy_backends.cuda.libs import cublas
        except ImportError:
            return None
        return cublas

    def _handle(self, cublas: Any) -> int:
        held = getattr(self._local, "held", None)
        if held is None:
            from cupy.cuda.device import Handle

            held = Handle(cublas.create(), cublas.destroy)
            cublas.setMathMode(held.handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
            self._local.held = held
        return int(held.handle)

    def bind(self, gemm: Gemm) -> Callable[[int, int, int], None]:
        cublas = self.bindings
        accumulator = dtypes.accumulator_for(gemm.dtype)
        double = accumulator in (dtypes.FLOAT64, dtypes.COMPLEX128)
        compute = _COMPUTE_64F if double else _COMPUTE_32F_FAST_TF32 if gemm.tf32 else _COMPUTE_32F
        scalars = np.array([gemm.alpha if accumulator.kind == "c" else gemm.alpha.real, 0], accumulator)
        alpha = scalars.ctypes.data
        shape = (gemm.a.operation, gemm.b.operation, gemm.m, gemm.n, gemm.k, alpha)
        operand, out = _DATA_TYPES[gemm.dtype], _DATA_TYPES[gemm.out_dtype]
        batched = gemm.batch > 1
        function = cublas.gemmStridedBatchedEx if batched else cublas.gemmEx
        a_layout, b_layout, c_layout = (
            (code, matrix.pitch, matrix.batch_stride) if batched else (code, matrix.pitch)
            for code, matrix in ((operand, gemm.a), (operand, gemm.b), (out, gemm.c))
        )
        last = (*([gemm.batch] if batched else []), compute, _DEFAULT_ALGORITHM)

        def run(a: int, b: int, c: int) -> None:
            beta = alpha + scalars.itemsize  # naming the array here keeps it alive
            try:
                function(self._handle(cublas), *shape, a, *a_layout, b, *b_layout, beta, c, *c_layout, *last)
            except cublas.CUBLASError as error:
                raise UnusableError(f"failed in a call to cuBLAS: {error}") from None

        return run
