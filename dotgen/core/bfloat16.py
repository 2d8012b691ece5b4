"""bfloat16, and tables of dtypes that include it without importing it.

`ml_dtypes` takes a second to import. Nobody can hold a bfloat16 array before it is imported, so a
look-up needs no import; only naming the type does, or listing a table.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

DType: TypeAlias = np.dtype[Any]
T = TypeVar("T")

_NAME = "bfloat16"
_FIRST_USER_TYPE = 256  # NumPy's NPY_USERDEF


@cache
def bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(value: object) -> bool:
    return isinstance(value, np.dtype) and value.num >= _FIRST_USER_TYPE and value == bfloat16()


def named(name: str) -> DType:
    return bfloat16() if name == _NAME else np.dtype(name)


class ByDType(Mapping[DType, T]):
    """A table whose keys are dtypes, given by their names. One of them is bfloat16."""

    def __init__(self, by_name: Mapping[str, T]) -> None:
        self._by_name = by_name
        self._built_in = {np.dtype(name): value for name, value in by_name.items() if name != _NAME}

    def __contains__(self, dtype: object) -> bool:
        return dtype in self._built_in or is_bfloat16(dtype)

    def __getitem__(self, dtype: DType) -> T:
        try:
            return self._built_in[dtype]
        except KeyError:
            if not is_bfloat16(dtype):
                raise
        return self._by_name[_NAME]

    def __iter__(self) -> Iterator[DType]:
        return map(named, self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


class ToDType(Mapping[T, DType]):
    """A table whose values are dtypes, given by their names."""

    def __init__(self, names: Mapping[T, str]) -> None:
        self._names = names
        self._built_in = {key: np.dtype(name) for key, name in names.items() if name != _NAME}

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def __getitem__(self, key: T) -> DType:
        dtype = self._built_in.get(key)
        return named(self._names[key]) if dtype is None else dtype

    def __iter__(self) -> Iterator[T]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
