"""The files of graphs and plans: a header, a text in UTF-8, and the bytes of some arrays.

The arrays are little-endian, in C order, and follow one another. Only the text knows their shapes and types.
"""

import os
import struct
import zlib
from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import ArgumentError, GraphError
from dotgen.core.files import reporting, write_atomically

_Read = TypeVar("_Read")
# Takes the next array, given its shape and its type.
ArrayReader: TypeAlias = Callable[[tuple[int, ...], DType], Array]

# The magic and the version, which stay first in every version; the lengths of the text and of the arrays;
# and a CRC-32 of both.
_HEADER = struct.Struct("<8sIQQI")


class Container(NamedTuple):
    holds: str  # for messages
    magic: bytes
    version: int  # which is written; the earlier ones are read too

    def pieces(self, text: str, arrays: Sequence[Array]) -> list[Any]:
        source, data = text.encode(), [x.reshape(-1).view(np.uint8).data for x in arrays]
        checksum = zlib.crc32(source)
        for piece in data:
            checksum = zlib.crc32(piece, checksum)
        header = _HEADER.pack(self.magic, self.version, len(source), sum(map(len, data)), checksum)
        return [header, source, *data]

    def save(self, path: Any, text: str, arrays: Sequence[Array]) -> None:
        write_atomically(read_path(path), lambda file: file.writelines(self.pieces(text, arrays)))

    def load(self, path: Any, read: Callable[[str, ArrayReader], _Read]) -> _Read:
        """Return what `read` makes of the text and the arrays. Whatever it raises becomes a `FileError`."""
        path = read_path(path)
        with reporting("read", path):
            if path.exists() and not path.is_file():
                raise ValueError("it is not a regular file")
            with path.open("rb") as file:
                return self.read(file, os.fstat(file.fileno()).st_size, read)

    def read(self, file: IO[bytes], size: int, read: Callable[[str, ArrayReader], _Read]) -> _Read:
        text, rest = self._contents(file, size)

        def take(shape: tuple[int, ...], dtype: DType) -> Array:
            nonlocal rest
            nbytes = prod(shape) * dtype.itemsize
            data, rest = rest[:nbytes], rest[nbytes:]
            return from_bytes(data, shape, dtype)

        result = read(text, take)
        if rest:
            raise ValueError(f"{len(rest):,} bytes belong to no constant")
        return result

    def _contents(self, file: IO[bytes], size: int) -> tuple[str, memoryview]:
        """The header's claims are checked against the file's size before anything more is read."""
        header = file.read(_HEADER.size)
        if not header or not self.magic.startswith(header[: len(self.magic)]):
            raise ValueError(f"it is not a saved dotgen {self.holds}" if header else "it is empty")
        if len(header) < _HEADER.size:
            raise ValueError("it is truncated")
        _, version, text_bytes, array_bytes, checksum = _HEADER.unpack(header)
        if not 0 < version <= self.version:
            remedy = "it takes a newer dotgen" if version > self.version else "it is damaged"
            raise ValueError(
                f"it is in format version {version}, and this dotgen reads {self.version}; {remedy}"
            )
        claimed = _HEADER.size + text_bytes + array_bytes
        if size != claimed:
            raise ValueError(
                f"it is {'truncated' if size < claimed else 'damaged'}: it has {size:,} of {claimed:,} bytes"
            )
        contents = memoryview(file.read(size))
        if zlib.crc32(contents) != checksum:
            raise ValueError("it is damaged: its checksum does not match")
        return str(contents[:text_bytes], "utf-8"), contents[text_bytes:]


def from_bytes(data: bytes | memoryview, shape: tuple[int, ...], dtype: DType) -> Array:
    """Return a read-only array with its own copy of the data."""
    needed = prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise GraphError(f"the constant takes {needed:,} bytes, but has {len(data):,}")
    flat = np.frombuffer(data, np.uint8).copy().view(dtype)
    flat.flags.writeable = False
    return flat.reshape(shape)


def read_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"path must be a string or a Path, not {type(path).__name__}")
    return Path(os.fsdecode(path))
