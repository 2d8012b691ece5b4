"""The operands on a command line: described first, so that bad input is refused before any data is made."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dotgen.cli import array_files
from dotgen.cli.samples import random_array
from dotgen.cli.sizes import parse_shape
from dotgen.core import dtypes
from dotgen.core.dtype_tables import is_added
from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import ArgumentError, DTypeError, LimitError, brief
from dotgen.core.limits import MAX_BYTES
from dotgen.core.strides import c_strides, f_strides
from dotgen.frontend.options import read_dtype, supported

# How numpy.save stores the types of `ml_dtypes`, for which the format has no names.
_RAW = (np.dtype("V1"), np.dtype("V2"))


class GivenOperand(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    stored: array_files.Stored | None  # None for random data

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def host_bytes(self) -> int:
        """The memory that making it takes. A mapped file's pages can be dropped, so they do not count."""
        if self.stored is None:
            return self.nbytes
        read = 0 if self.stored.is_mapped else prod(self.shape) * self.stored.dtype.itemsize
        return read + (self.nbytes if self.stored.dtype not in (self.dtype, *_RAW) else 0)


def describe(words: Sequence[str], dtype_name: str | None) -> list[GivenOperand]:
    """Return what the words stand for. Random operands take the files' common type, unless one is named."""
    wanted = None if dtype_name is None else _kernel_dtype(dtype_name)
    sources = [source for word in words for source in _sources(word)]
    types = {s: _file_dtype(s, wanted) for s in sources if isinstance(s, array_files.Stored)}
    if wanted is None:
        wanted = dtypes.promote(types.values()) if types else dtypes.FLOAT64
    operands = [
        GivenOperand(s.shape, types[s], s)
        if isinstance(s, array_files.Stored)
        else GivenOperand(s, wanted, None)
        for s in sources
    ]
    for position, (shape, dtype, _) in enumerate(operands):
        if prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
            raise LimitError(f"operand {position}, shape {brief(shape)}, is too large for any memory")
    return operands


def _kernel_dtype(name: str) -> DType:
    try:
        if (dtype := read_dtype(name.strip(), "--dtype")) in dtypes.CODES:
            return dtype
    except DTypeError:
        pass
    raise DTypeError(f"--dtype must be one of {', '.join(dtypes.BY_NAME)}, not {brief(name)}")


def _sources(word: str) -> Sequence[tuple[int, ...] | array_files.Stored]:
    if (shape := parse_shape(word)) is not None:
        return [shape]
    if os.path.exists(word) or word.lower().endswith((".npy", ".npz")):
        return array_files.find_arrays(Path(word), None)
    path, _, name = word.rpartition(":")
    if os.path.exists(path) or path.lower().endswith(".npz"):
        return array_files.find_arrays(Path(path), name)
    raise ArgumentError(f"{brief(word, 200)} is neither a shape, such as 8x64, nor a file that exists")


def _file_dtype(stored: array_files.Stored, wanted: DType | None) -> DType:
    name = brief(stored.name, 200)
    if stored.dtype in _RAW:
        size = stored.dtype.itemsize
        fitting = [dtype for dtype in dtypes.CODES if is_added(dtype) and dtype.itemsize == size]
        if wanted is None or wanted not in fitting:
            names = " or ".join(map(str, fitting))
            raise DTypeError(
                f"{name} holds raw {size}-byte values; if they are {names}, pass --dtype {names}"
            )
        return wanted
    own = supported(stored.dtype, f"the dtype of {name}")
    if wanted is None:
        return own
    both_integers = own in dtypes.INTEGERS and wanted in dtypes.INTEGERS
    if not both_integers and not dtypes.can_cast(own, wanted, "same_kind"):
        raise DTypeError(f"{name} holds {own}, and converting it to {wanted} would lose its values")
    return wanted


def stand_in(operand: GivenOperand) -> Array:
    """Return an array with the operand's layout and one element behind it: to plan with, never to read."""
    shape, dtype, stored = operand
    strides = f_strides(shape) if stored and stored.fortran else c_strides(shape)
    raw = np.zeros(1, f"u{dtype.itemsize}" if is_added(dtype) else dtype)  # as_strided needs a named type
    return as_strided(raw, shape, [s * dtype.itemsize for s in strides], writeable=False).view(dtype)


def make(operand: GivenOperand, position: int) -> Array:
    """Return the data. Random data depends on the operand's position, shape and type alone."""
    shape, dtype, stored = operand
    if stored is None:
        return random_array(shape, dtype, np.random.default_rng(position))
    array = array_files.load(stored)
    if array.dtype in (dtype, *_RAW):
        return array.view(dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if dtype in dtypes.INTEGERS:
            limits = np.iinfo(dtype)
            fits = limits.min <= int(array.min(initial=0)) and int(array.max(initial=0)) <= limits.max
        else:  # the types of `ml_dtypes` overflow without a flag, and one of them to nan
            fits = all(
                np.count_nonzero(f(converted)) == np.count_nonzero(f(array)) for f in (np.isinf, np.isnan)
            )
    if not fits:
        raise DTypeError(f"{brief(stored.name, 200)} has values that do not fit in {dtype}")
    return converted
