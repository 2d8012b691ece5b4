"""CuPy arrays: a space for each GPU."""

from contextlib import AbstractContextManager
from math import prod
from typing import Any

import numpy as np

from dotgen.backends.cuda.backend import backend_for
from dotgen.backends.cuda.cupy_device import require
from dotgen.backends.interface import Backend
from dotgen.core.dtypes import DType
from dotgen.core.memory import out_of_memory
from dotgen.interop.space import Space

__all__ = ["require", "space_of"]


class CupySpace:
    def __init__(self, index: int) -> None:
        self._cupy = require()
        self.name = f"cuda:{index}"
        self.backend: Backend = backend_for(index)
        self._device: AbstractContextManager[object] = self._cupy.cuda.Device(index)

    def address(self, array: Any) -> int:
        address: int = array.data.ptr
        return address

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Any:
        nbytes = prod(shape) * dtype.itemsize
        try:
            pointer = self._cupy.cuda.alloc(nbytes)
        except (MemoryError, OverflowError):
            raise out_of_memory("the result", nbytes) from None
        return self._cupy.ndarray(shape, dtype, pointer, strides if nbytes else None)

    def view(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return self._cupy.ndarray(shape, array.dtype, array.data, strides)

    def from_host(self, array: np.ndarray[Any, Any]) -> Any:
        return self._cupy.asarray(array)

    def activate(self) -> AbstractContextManager[object]:
        return self._device


_SPACES: dict[int, CupySpace] = {}


def space_of(array: Any) -> Space:
    index = array.data.device_id
    # Threads that race to make a space must all end up with the same one.
    return _SPACES.get(index) or _SPACES.setdefault(index, CupySpace(index))
