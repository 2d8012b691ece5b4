"""Host memory by address: allocate it, and see it as a NumPy array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotgen.backends.interface import Memory
from dotgen.core.dtype_tables import is_added
from dotgen.core.dtypes import UINT8, Array, DType
from dotgen.core.memory import out_of_memory
from dotgen.core.strides import in_bytes

ALIGNMENT = 64


class _Exposed:
    """Describes memory to NumPy, and keeps its owner alive."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, interface: dict[str, Any], owner: object = None) -> None:
        self.__array_interface__, self.owner = interface, owner


def exposed(interface: dict[str, Any], dtype: DType, owner: object) -> Array:
    """Return the array of an `__array_interface__`, which has no name for the types of `ml_dtypes`."""
    typestr = f"|V{dtype.itemsize}" if is_added(dtype) else dtype.str
    return np.asarray(_Exposed({**interface, "typestr": typestr}, owner)).view(dtype)


try:
    # These are quicker, and large arrays reuse the memory of freed ones.
    from dotgen._native import address_of as address_of
    from dotgen._native import array_at as array_at
    from dotgen._native import empty as empty
except ImportError:

    def address_of(array: Array, /) -> int:
        return int(array.__array_interface__["data"][0])

    def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, /) -> Array:
        """With strides and no buffer, NumPy allocates, and the array owns its data."""
        return np.ndarray(shape, dtype, strides=None if 0 in shape else strides)

    def array_at(
        address: int, extents: Sequence[int], strides: Sequence[int], dtype: DType, owner: object = None, /
    ) -> Array:
        """Return an array over memory that `owner`, or someone else, keeps alive. Strides count elements."""
        interface = {
            "version": 3,
            "data": (address, False),
            "shape": tuple(extents),
            "strides": in_bytes(strides, dtype.itemsize),
        }
        return exposed(interface, dtype, owner)


def allocate(nbytes: int) -> Memory:
    try:
        block = empty((nbytes + ALIGNMENT,), (1,), UINT8)
    except (MemoryError, ValueError, OverflowError):
        raise out_of_memory("an intermediate", nbytes) from None
    address = address_of(block)
    return Memory(address + -address % ALIGNMENT, block)
