"""The names of nodes. One that the user did not give comes from what the node computes."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from dotgen.ir.node import Node

PATTERN = r"[\w./-]{1,200}"
_AUTOMATIC = re.compile(r"v\d{6}(_\d+)?")


def is_automatic(name: str | None) -> bool:
    return name is None or _AUTOMATIC.fullmatch(name) is not None


def automatic_name(node: Node, input_names: Sequence[str | None]) -> str:
    """Return a name that is the same whenever, and in whichever process, this node is built."""
    attributes = checksum(node) if node.op == "constant" else node.attributes
    text = f"{node.op} {input_names} {node.shape} {node.dtype.str} {attributes}"
    return f"v{zlib.crc32(text.encode()) % 10**6:06}"


def checksum(constant: Node) -> int:
    return zlib.crc32(bytes_of(constant))


def bytes_of(constant: Node) -> memoryview:
    return constant.attributes.reshape(-1).view(np.uint8).data  # type: ignore[no-any-return]


def renamed(node: Node, name: str | None) -> Node:
    return Node(node.op, node.inputs, node.shape, node.dtype, node.attributes, name)
