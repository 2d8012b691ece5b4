"""Saved graphs. Format 1 is a header, the graph's text in UTF-8, and the bytes of its constants.

The constants are little-endian, in C order, and follow one another in the order of their lines.
"""

import os
import struct
import zlib
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import IO, Any

from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import ArgumentError
from dotgen.core.files import reporting, write_atomically
from dotgen.ir import text
from dotgen.ir.literals import from_bytes
from dotgen.ir.names import bytes_of
from dotgen.ir.node import Node
from dotgen.ir.ops import Shape

FORMAT = 1
_MAGIC = b"\x89dotgen\n"
# The magic and the format, which stay first in every format; the lengths of the text and of the
# constants; and a CRC-32 of both.
_HEADER = struct.Struct("<8sIQQI")


def save(path: Any, nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
    source = text.write(nodes, inputs, outputs, lambda constant: {}).encode()
    constants = [bytes_of(node) for node in nodes if node.op == "constant"]
    checksum = zlib.crc32(source)
    for data in constants:
        checksum = zlib.crc32(data, checksum)
    header = _HEADER.pack(_MAGIC, FORMAT, len(source), sum(map(len, constants)), checksum)
    write_atomically(_read_path(path), lambda file: file.writelines([header, source, *constants]))


def load(path: Any) -> tuple[list[Node], list[Node]]:
    """Return the inputs and the outputs."""
    path = _read_path(path)
    with reporting("read", path):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            source, rest = _contents(file)

        def take(_: text.Fields, shape: Shape, dtype: DType) -> Array:
            nonlocal rest
            size = prod(shape) * dtype.itemsize
            data, rest = rest[:size], rest[size:]
            return from_bytes(data, shape, dtype)

        graph = text.read(source, take)
        if rest:
            raise ValueError(f"{len(rest):,} bytes belong to no constant")
        return graph


def _contents(file: IO[bytes]) -> tuple[str, memoryview]:
    """The header's claims are checked against the file's size before anything more is read."""
    header, size = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
    if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise ValueError("it is not a saved dotgen graph" if header else "it is empty")
    if len(header) < _HEADER.size:
        raise ValueError("it is truncated")
    _, version, text_bytes, constant_bytes, checksum = _HEADER.unpack(header)
    if version != FORMAT:
        remedy = "it takes a newer dotgen" if version > FORMAT else "it is damaged"
        raise ValueError(f"it is in format version {version}, and this dotgen reads {FORMAT}; {remedy}")
    claimed = _HEADER.size + text_bytes + constant_bytes
    if size != claimed:
        raise ValueError(
            f"it is {'truncated' if size < claimed else 'damaged'}: it has {size:,} of {claimed:,} bytes"
        )
    contents = memoryview(file.read(size))
    if zlib.crc32(contents) != checksum:
        raise ValueError("it is damaged: its checksum does not match")
    return str(contents[:text_bytes], "utf-8"), contents[text_bytes:]


def _read_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"path must be a string or a Path, not {type(path).__name__}")
    return Path(os.fsdecode(path))
