"""CuPy arrays: a space for each GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from math import prod
from typing import Any

import numpy as np

from dotgen.arrays.space import Space
from dotgen.backends.cuda.backend import backend_for
from dotgen.backends.cuda.cupy_device import require
from dotgen.backends.cuda.cupy_memory import allocated
from dotgen.backends.interface import Backend
from dotgen.core.dtype_tables import as_bits
from dotgen.core.dtypes import DType


@cache
def kept_type() -> Any:
    """Return the type of an array whose contents are complete, and which has `Backend.share`'s call."""
    return type("KeptArray", (require().ndarray,), {"note_read": staticmethod(lambda: None)})


class CupySpace:
    def __init__(self, index: int) -> None:
        self._cupy = require()
        self._kept = kept_type()
        self.array_types: tuple[type, ...] = self._cupy.ndarray, self._kept
        self.name = f"cuda:{index}"
        self.backend: Backend = backend_for(index)
        self._device: AbstractContextManager[object] = self._cupy.cuda.Device(index)

    def address(self, array: Any) -> int:
        address: int = array.data.ptr
        return address

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Any:
        nbytes = prod(shape) * dtype.itemsize
        pointer = allocated(self._cupy, self._cupy.cuda.alloc, nbytes, "the result")
        return self._cupy.ndarray(shape, dtype, pointer, strides if nbytes else None)

    def view(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return self._cupy.ndarray(shape, array.dtype, array.data, strides)

    def from_host(self, array: np.ndarray[Any, Any]) -> Any:
        return self._cupy.asarray(as_bits(array)).view(array.dtype)

    def to_host(self, array: Any) -> Any:
        return as_bits(array).get().view(array.dtype)

    def keep(self, array: Any) -> Any:
        with self._device:
            self._cupy.cuda.get_current_stream().synchronize()
        kept = self._kept(array.shape, array.dtype, array.data, array.strides)
        kept.note_read = self.backend.share(array)
        return kept

    def note_read(self, arrays: Sequence[Any]) -> None:
        for array in arrays:
            if type(array) is self._kept:
                with self._device:
                    array.note_read()

    def activate(self) -> AbstractContextManager[object]:
        return self._device


_SPACES: dict[int, CupySpace] = {}


def space_of(array: Any) -> Space:
    return _space_at(array.data.device_id)


def current_space() -> Space:
    return _space_at(require().cuda.get_device_id())


def _space_at(index: int) -> Space:
    # Threads that race to make a space must all end up with the same one.
    return _SPACES.get(index) or _SPACES.setdefault(index, CupySpace(index))
