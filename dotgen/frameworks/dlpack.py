"""The arrays of any library that speaks DLPack. A result is a new array in C order."""

import ctypes
import sys
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST
from dotgen.arrays.libraries import library_of, owner_at, package_of
from dotgen.arrays.space import Space, new_array
from dotgen.backends.cuda.cupy_device import require
from dotgen.backends.cuda.cupy_streams import beside_captures
from dotgen.core import dtypes
from dotgen.core.dtype_tables import as_bits, is_added
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, DeviceError
from dotgen.core.memory import ALWAYS_FREE, out_of_memory
from dotgen.dispatch import Run
from dotgen.frameworks.described import run_into_new
from dotgen.frameworks.stripping import arrays as stripping
from dotgen.frontend.computation import Computation
from dotgen.ir.ops import Shape
from dotgen.runtime.executors import Workers

# From dlpack.h: DLDeviceType, DLDataTypeCode, and where each kind of capsule keeps that code.
_HOST_DEVICES = (1, 3)  # CPU, pinned
_CUDA_DEVICES = (2, 13)  # CUDA, managed
_UINT = 1
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# By an event after each call that may still be reading borrowed device memory: what holds that memory.
_in_flight: dict[Any, list[Any]] = {}


class _Retyped:
    """Exports an array with another type code, since NumPy and CuPy refuse those of `ml_dtypes`."""

    def __init__(self, array: Any, old: Container[int], new: int) -> None:
        self.array, self.old, self.new = array, old, new
        self.replaced: int | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.array.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])
        if code.value in self.old:
            code.value, self.replaced = self.new, code.value
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


def _imported(library: Any, array: Any) -> Any:
    retyped = _Retyped(array, dtypes.BY_DLPACK_CODE, _UINT)
    view = library.from_dlpack(retyped)
    return view.view(dtypes.BY_DLPACK_CODE[retyped.replaced]) if retyped.replaced else view


def exported(array: Any) -> Any:
    """Return a NumPy or CuPy array in the form that another library's `from_dlpack` needs."""
    code = dtypes.TRAITS[array.dtype].dlpack if is_added(array.dtype) else None
    return _Retyped(as_bits(array), [_UINT], code) if code else array


def load_cupy() -> Any:
    return sys.modules.get("cupy") or require()


def plain_view(array: Any, owner: str) -> Any:
    try:
        kind, index = array.__dlpack_device__()
        if kind in _CUDA_DEVICES:
            cupy = load_cupy()
            with cupy.cuda.Device(index):  # the owner makes this device's current stream wait for the data
                return _imported(cupy, array)
        if kind not in _HOST_DEVICES:
            raise DeviceError(f"{owner} is on DLPack device type {int(kind)}; dotgen runs on cpu and cuda")
        return _imported(np, array)
    except DeviceError:
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"{owner} cannot be read through DLPack: {error}") from None


placeholder = plain_view


class Borrowed(NamedTuple):
    space: Space
    arrays: list[Any]
    out: Any
    like: Any  # the first operand, or else `out`, that is from the library

    def empty(self, shape: Shape, dtype: DType) -> Any:
        """Return a C-ordered array, aligned so that JAX takes it without a copy."""
        if self.space is not HOST:
            return new_array(self.space, shape, dtype)
        if dtype not in dtypes.CODES:
            raise ArgumentError(f"a {package_of(type(self.like))} array cannot hold a result of {dtype}")
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > ALWAYS_FREE and nbytes > (free := HOST.backend.free_bytes()):
            raise out_of_memory("the result", nbytes, free)
        block = np.empty(nbytes + 64, np.uint8)
        return np.ndarray(shape, dtype, block, -HOST.address(block) % 64)


@contextmanager
def borrow(
    operands: Sequence[Any], out: Any, read: Callable[[Any, str], Any] = plain_view
) -> Iterator[Borrowed]:
    """Give views of a call's arrays, which stay alive for as long as a GPU may be using them."""
    given = enumerate((*operands, out))
    *views, view = [read(x, owner_at(n, operands)) if library_of(type(x)) else x for n, x in given]
    space, arrays = gather(views, view)
    like = next(x for x in (*operands, out) if library_of(type(x)))
    if space is HOST:
        yield Borrowed(space, arrays, view, like)
        return
    with space.activate():
        yield Borrowed(space, arrays, view, like)
        cuda = load_cupy().cuda
        stream = cuda.get_current_stream()
        if stream.is_capturing():  # nothing runs yet, and whoever replays the graph keeps its arrays
            return
        done = stream.record(cuda.Event(disable_timing=True))
    if view is not out:  # DLPack has no way to make the owner of `out` wait
        done.synchronize()
        return
    # The owner's allocator follows its own streams, and would reuse an operand that is dropped now.
    _release_finished()
    held = _in_flight[done] = list(arrays)
    for operand in operands:
        with suppress(TypeError):
            held.append(weakref.ref(operand, _release_finished))


def _release_finished(_: object = None) -> None:
    with beside_captures():
        for event in list(_in_flight):
            if event.done:
                _in_flight.pop(event, None)


def call(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    with borrow(operands, out) as borrowed:
        if out is not None:
            run(computation, borrowed.arrays, borrowed.out)
            return out
        result, like = run_into_new(computation, borrowed.arrays, borrowed.empty, run), borrowed.like
        return tuple([_adopt(x, like) for x in result]) if computation.is_graph else _adopt(result, like)


def stripped(computation: Computation, operands: Sequence[Any], workers: Workers) -> tuple[Any, Any]:
    with borrow(operands, None) as borrowed:
        pair = stripping.stripped(computation.with_options(order="C"), borrowed.arrays, workers)
        mantissa, exponent = (_adopt(x[...], borrowed.like) for x in pair)
    return mantissa, exponent


def reshaped(array: Any, shape: Shape, owner: str) -> Any:
    if hasattr(array, "__array_namespace__") and hasattr(namespace := array.__array_namespace__(), "reshape"):
        return namespace.reshape(array, shape)
    return _adopt(plain_view(array, owner).reshape(shape), array)


def _adopt(result: Any, like: Any) -> Any:
    from_dlpack = _importer(like)
    return result if from_dlpack is None else from_dlpack(exported(result))


def _importer(array: Any) -> Callable[[Any], Any] | None:
    """Return the `from_dlpack` of the array's namespace, or else of its package."""
    namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else None
    homes = (namespace, sys.modules.get(type(array).__module__), sys.modules.get(package_of(type(array))))
    return next((home.from_dlpack for home in homes if hasattr(home, "from_dlpack")), None)  # type: ignore[union-attr]
