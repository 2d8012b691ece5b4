"""The BLAS route: steps whose strides already form a GEMM, through NumPy's matmul, with no copy."""

from math import prod

import numpy as np

from dotgen.backends.cpu.host_memory import array_at
from dotgen.backends.interface import Launch
from dotgen.core import dtypes
from dotgen.core.epilogue import PLAIN
from dotgen.core.rates import Rates
from dotgen.lowering.contraction import Contraction, Work

_BLAS_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT64, *dtypes.COMPLEXES)
# BLAS adds its blocks of k one after another, which is accurate enough only up to about here.
_LONGEST_SUM = 2**15
# OpenBLAS gives products up to this size to kernels that add term by term.
_UNBLOCKED_WORK, _LONGEST_UNBLOCKED_SUM = 10**6, 512
_LARGEST_INDEX = 2**31 - 1
# Ctrl-C is heard only between calls. BLAS packs rhs anew in each, which this many rows make up for.
_WORK_PER_CALL, _FEWEST_ROWS_PER_CALL = 2**35, 1024


def accepts_numbers(work: Contraction) -> bool:
    """Return whether BLAS could take the step, if its strides were others."""
    dtype = work.accumulator
    if dtype not in _BLAS_DTYPES or not dtype == work.lhs_dtype == work.out_dtype or work.rhs_dtype is None:
        return False
    if work.rhs_dtype != dtype or work.conjugate_lhs or work.conjugate_rhs:
        return False
    return work.epilogue == PLAIN and work.addend_dtype is None and not work.semiring


def accepts(work: Contraction) -> bool:
    if not accepts_numbers(work) or not len(work.m) == len(work.n) == len(work.k) == 1:
        return False
    (m,), (n,), (k,) = work.m, work.n, work.k
    may_be_unblocked = work.accumulator == dtypes.FLOAT32 and prod(work.sizes[1:]) <= _UNBLOCKED_WORK
    return (
        k.extent <= (_LONGEST_UNBLOCKED_SUM if may_be_unblocked else _LONGEST_SUM)
        and _is_matrix(m.extent, m.lhs, k.extent, k.lhs)
        and _is_matrix(k.extent, k.rhs, n.extent, n.rhs)
        and _is_matrix(m.extent, m.out, n.extent, n.out)
    )


def _is_matrix(rows: int, row_stride: int, columns: int, column_stride: int) -> bool:
    by_rows = column_stride == 1 and columns <= row_stride <= _LARGEST_INDEX
    return by_rows or (row_stride == 1 and rows <= column_stride <= _LARGEST_INDEX)


def seconds(work: Work, rates: Rates) -> float:
    """Estimate one call through NumPy that runs at these rates."""
    multiply_adds = work.multiply_adds if isinstance(work, Contraction) else 0
    return 2e-5 + work.bytes_moved / rates.bytes + multiply_adds / rates.multiply_adds


def bind(work: Contraction) -> Launch:
    (m,), (n,), (k,) = work.m, work.n, work.k
    batch, dtype = work.batch[::-1], work.accumulator

    def layout(rows: int, columns: int, field: str) -> tuple[list[int], list[int]]:
        modes = (*batch, (m, k, n)[rows], (m, k, n)[columns])
        return [mode.extent for mode in modes], [getattr(mode, field) for mode in modes]

    left, right, result = layout(0, 1, "lhs"), layout(1, 2, "rhs"), layout(0, 2, "out")

    rows = max(_FEWEST_ROWS_PER_CALL, _WORK_PER_CALL // (n.extent * k.extent))
    looped = [mode.extent for mode in batch] if work.multiply_adds > _WORK_PER_CALL else []

    def launch(lhs: int, rhs: int, addend: int, out: int) -> None:
        a, b, c = array_at(lhs, *left, dtype), array_at(rhs, *right, dtype), array_at(out, *result, dtype)
        with np.errstate(all="ignore"):
            for item in np.ndindex(*looped):
                for row in range(0, m.extent, rows):
                    part = np.s_[..., row : row + rows, :]
                    np.matmul(a[item][part], b[item], out=c[item][part])

    return launch
