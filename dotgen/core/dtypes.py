"""The 15 dtypes that the kernels take, and how they promote and cast."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from dotgen.core.bfloat16 import ByDType, ToDType, bfloat16, is_bfloat16
from dotgen.core.bfloat16 import DType as DType

Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
COMPLEXES = (COMPLEX64, COMPLEX128)

_HALVES = ("float16", "bfloat16")
_FLOATS = (*_HALVES, "float32", "float64")
_KINDS = (("bool",), [dtype.name for dtype in INTEGERS], _FLOATS, [dtype.name for dtype in COMPLEXES])
_KIND_RANKS = ByDType({name: rank for rank, kind in enumerate(_KINDS) for name in kind})

HALVES = ByDType(dict.fromkeys(_HALVES))
FLOATS = ByDType(dict.fromkeys(_FLOATS))
BY_NAME = ToDType({name: name for kind in _KINDS for name in kind})
# `dtype.name` takes microseconds to compute.
NAMES = ByDType({name: name for name in BY_NAME})
# Every dtype, with its code in the compiled kernels.
CODES = ByDType({name: code for code, name in enumerate(BY_NAME)})


def promote(dtypes: Iterable[DType]) -> DType:
    """Return NumPy's common type, with bfloat16 promoting as float16 does, and both together to float32."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    if not any(map(is_bfloat16, distinct)):
        return np.result_type(*distinct)
    stand_in = FLOAT32 if FLOAT16 in distinct else FLOAT16
    common: DType = np.result_type(stand_in, *(distinct - {bfloat16()}))
    return bfloat16() if common == FLOAT16 else common


def can_cast(source: DType, target: DType, casting: Any) -> bool:
    """Return whether `casting` allows the cast, with bfloat16 as a float of float16's width."""
    if source == target:
        return True
    if source in HALVES and target in HALVES:
        return casting in ("same_kind", "unsafe")
    return np.can_cast(
        FLOAT16 if is_bfloat16(source) else source, FLOAT16 if is_bfloat16(target) else target, casting
    )


def accumulator_for(dtype: DType) -> DType:
    """Return the type of the sums and intermediates behind a result of `dtype`."""
    return FLOAT32 if dtype in HALVES else dtype


def total_for(accumulator: DType) -> DType:
    """Return the type in which many partial sums are added up: double precision, for single."""
    return {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}.get(accumulator, accumulator)


def converts_on_load(source: DType, accumulator: DType) -> bool:
    """Return whether kernels read `source` as `accumulator`: never towards a lesser kind of number."""
    return _KIND_RANKS[source] <= _KIND_RANKS[accumulator]
