"""NumPy arrays: the space that they form, and their preparation for the kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np

from dotgen.backends.cpu.backend import CPU
from dotgen.backends.cpu.host_memory import address_of, empty, exposed
from dotgen.backends.interface import Backend
from dotgen.core.dtypes import Array, DType
from dotgen.core.memory import out_of_memory
from dotgen.core.strides import diagonal_steps


class HostSpace:
    name = "cpu"
    backend: Backend = CPU
    array_types: tuple[type, ...] = ()

    def address(self, array: Any) -> int:
        return address_of(array)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Any:
        try:
            return empty(shape, strides, dtype)
        except (MemoryError, ValueError, OverflowError):
            raise out_of_memory("the result", prod(shape) * dtype.itemsize) from None

    def view(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        interface = {
            "version": 3,
            "data": array.__array_interface__["data"],
            "shape": shape,
            "strides": strides,
        }
        return exposed(interface, array.dtype, array)

    def from_host(self, array: Array) -> Any:
        return array

    def to_host(self, array: Any) -> Any:
        return array

    def keep(self, array: Any) -> Any:
        return array

    def note_read(self, arrays: Sequence[Any]) -> None:
        pass

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()


HOST = HostSpace()


def is_regular(array: Array) -> bool:
    """Return whether kernels can address the array: native, aligned, and with whole strides."""
    if not array.dtype.isnative or not array.flags.aligned:
        return False
    width = array.itemsize
    return array.dtype.kind != "c" or all(stride % width == 0 for stride in array.strides)


def made_regular(arrays: Sequence[Array]) -> list[Array]:
    """Return the arrays, with a copy in place of each one that kernels cannot address."""
    return [x if is_regular(x) else _regular_copy(x) for x in arrays]


def _regular_copy(array: Array) -> Array:
    """Return a regular array with the same values. A broadcast axis stays broadcast."""
    core = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    try:
        return np.broadcast_to(core.astype(array.dtype.newbyteorder("=")), array.shape)
    except MemoryError:
        raise out_of_memory("the copy of a swapped or unaligned operand", core.nbytes) from None


def as_subclass(result: Any, operands: Sequence[Any]) -> Any:
    """Hand a result to the subclass of `ndarray` that has the highest priority, as a ufunc does."""
    owners = [x for x in operands if isinstance(x, np.ndarray) and type(x) is not np.ndarray]
    if not owners or not isinstance(result, np.ndarray | np.generic):
        return result
    owner = max(owners, key=lambda x: x.__array_priority__)
    if owner.__array_priority__ < 0 and np.ndarray in map(type, operands):
        return result
    return owner.__array_wrap__(np.asarray(result), (np.matmul, tuple(operands), 0), not result.ndim)


def diagonal_view(array: Array, targets: Sequence[int]) -> Array:
    """Return the view whose axis `targets[i]` follows axis i, with the `base` that NumPy would give it."""
    view, (pairs, permutation) = array, diagonal_steps(targets)
    for pair in pairs:
        view = view.diagonal(0, *pair)
    view = view.transpose(permutation)
    if pairs and array.flags.writeable:
        view.flags.writeable = True
    return view
