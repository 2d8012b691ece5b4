"""Tables of dtypes that include those of `ml_dtypes` without importing it.

`ml_dtypes` takes a second to import. Nobody can hold an array of its types before it is imported, so a
look-up needs no import; only naming such a type does, or listing a table.
"""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

DType: TypeAlias = np.dtype[Any]
T = TypeVar("T")

_FIRST_USER_TYPE = 256  # NumPy's NPY_USERDEF


def is_added(value: object) -> bool:
    """Return whether this is a dtype that NumPy lacks, and so has no name in its files and protocols."""
    return isinstance(value, np.dtype) and value.num >= _FIRST_USER_TYPE


def as_bits(array: Any) -> Any:
    """Return an array of such a dtype as unsigned integers. CuPy views a float8, but never copies one."""
    return array.view(f"u{array.itemsize}") if is_added(array.dtype) else array


@cache
def _named(name: str) -> DType:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype


class ByDType(Mapping[DType, T]):
    """A table whose keys are dtypes, given by their names."""

    def __init__(self, by_name: Mapping[str, T]) -> None:
        self._by_name = by_name
        self._built_in = {_named(name): value for name, value in by_name.items() if hasattr(np, name)}

    @cached_property
    def _whole(self) -> dict[DType, T]:
        return {_named(name): value for name, value in self._by_name.items()}

    def __contains__(self, dtype: object) -> bool:
        return dtype in self._built_in or (is_added(dtype) and dtype in self._whole)

    def __getitem__(self, dtype: DType) -> T:
        try:
            return self._built_in[dtype]
        except KeyError:
            if not is_added(dtype):
                raise
        return self._whole[dtype]

    def __iter__(self) -> Iterator[DType]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._by_name)


class ToDType(Mapping[T, DType]):
    """A table whose values are dtypes, given by their names."""

    def __init__(self, names: Mapping[T, str]) -> None:
        self._names = names

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def __getitem__(self, key: T) -> DType:
        return _named(self._names[key])

    def __iter__(self) -> Iterator[T]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
