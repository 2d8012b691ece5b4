"""The dtypes that the kernels take, and how they promote and cast."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dotgen.core.dtype_tables import ByDType, ToDType, is_added
from dotgen.core.dtype_tables import DType as DType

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

_BOOL, _INTEGER, _FLOAT, _COMPLEX = range(4)


class Traits(NamedTuple):
    rank: int  # of its kind of number. NumPy's `kind` is arbitrary for the types of `ml_dtypes`.
    bits: int
    epsilon: float = 0.0  # the gap above 1
    dlpack: int | None = None  # the DLDataTypeCode of a type that NumPy lacks


# A position is a code in kernels/cpu/dtype.h and kernels/cuda/numbers.cuh. Stored files hold names.
_TABLE = {
    "bool": Traits(_BOOL, 8),
    **{dtype.name: Traits(_INTEGER, 8 * dtype.itemsize) for dtype in INTEGERS},
    "float8_e4m3fn": Traits(_FLOAT, 8, 2**-3, dlpack=10),
    "float8_e5m2": Traits(_FLOAT, 8, 2**-2, dlpack=12),
    "float16": Traits(_FLOAT, 16, 2**-10),
    "bfloat16": Traits(_FLOAT, 16, 2**-7, dlpack=4),
    "float32": Traits(_FLOAT, 32, 2**-23),
    "float64": Traits(_FLOAT, 64, 2**-52),
    "complex64": Traits(_COMPLEX, 64, 2**-23),
    "complex128": Traits(_COMPLEX, 128, 2**-52),
}


def _floats(has_width: Callable[[int], bool]) -> ByDType[Traits]:
    return ByDType({name: x for name, x in _TABLE.items() if x.rank == _FLOAT and has_width(x.bits)})


TRAITS = ByDType(_TABLE)
FLOATS = _floats(lambda bits: True)
NARROW = _floats(lambda bits: bits < 32)  # only stored: their arithmetic is float32's
HALVES = _floats(lambda bits: bits == 16)
FLOAT8S = _floats(lambda bits: bits == 8)  # either half type holds all their values
BY_NAME = ToDType({name: name for name in _TABLE})
# `dtype.name` takes microseconds to compute.
NAMES = ByDType({name: name for name in _TABLE})
CODES = ByDType({name: code for code, name in enumerate(_TABLE)})
BY_DLPACK_CODE = ToDType({x.dlpack: name for name, x in _TABLE.items() if x.dlpack})


def promote(dtypes: Iterable[DType]) -> DType:
    """Return NumPy's common type. bfloat16 promotes as float16 does, and the two together to float32."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    if not any(map(is_added, distinct)):
        return np.result_type(*distinct)
    if any(dtype in FLOAT8S for dtype in distinct):
        return promote(without_float8(distinct))
    halves = {dtype for dtype in distinct if dtype in HALVES}
    common: DType = np.result_type(FLOAT16 if len(halves) == 1 else FLOAT32, *(distinct - halves))
    return halves.pop() if common == FLOAT16 else common


def without_float8(dtypes: Collection[DType]) -> list[DType]:
    """Return what each type counts as in a mix. A float8 joins a half type, and is otherwise float32."""
    wider = next((dtype for dtype in dtypes if dtype in HALVES), FLOAT32)
    return [wider if dtype in FLOAT8S else dtype for dtype in dtypes]


def can_cast(source: DType, target: DType, casting: Any) -> bool:
    """Return whether `casting` allows the cast. Only one that keeps every value is safe."""
    if source == target:
        return True
    if target in FLOAT8S or (source in NARROW and target in NARROW):
        if casting == "safe":
            return source == BOOL or (source in FLOAT8S and target in HALVES)
        return casting == "unsafe" or (casting == "same_kind" and source.kind not in "cO")
    return np.can_cast(
        FLOAT16 if source in NARROW else source, FLOAT16 if target in NARROW else target, casting
    )


def accumulator_for(dtype: DType) -> DType:
    """Return the type of the sums and intermediates behind a result of `dtype`."""
    return FLOAT32 if dtype in NARROW else dtype


def result_for(common: DType) -> DType:
    """Return the type of products and sums of `common`, if none is asked for. Few would fit in a float8."""
    return FLOAT32 if common in FLOAT8S else common


def total_for(accumulator: DType) -> DType:
    """Return the type in which many partial sums are added up: double precision, for single."""
    return {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}.get(accumulator, accumulator)


def converts_on_load(source: DType, accumulator: DType) -> bool:
    """Return whether kernels read `source` as `accumulator`: never towards a lesser kind of number."""
    return TRAITS[source].rank <= TRAITS[accumulator].rank
