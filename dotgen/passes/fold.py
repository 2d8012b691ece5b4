"""Compute at compile time what depends on no parameter."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from dotgen.ir import movement, ops
from dotgen.ir.node import Node, execution_order, substitute

DEFAULT_MAX_BYTES = 10 * 2**20
# A broadcast costs nothing at run time, so a constant in its place is worth no more than this.
_LARGEST_BROADCAST = 2**16


class Folding(NamedTuple):
    """What may be folded: no node whose op, activation or name is excluded, and no large one."""

    exclude: frozenset[str] = frozenset()
    max_bytes: int = DEFAULT_MAX_BYTES

    def allows(self, node: Node) -> bool:
        if node.op in self.exclude or node.name in self.exclude or _nbytes(node) > self.max_bytes:
            return False
        return node.op != "activation" or node.attributes.name not in self.exclude


def _nbytes(node: Node) -> int:
    return prod(node.shape) * node.dtype.itemsize


def fold(
    outputs: Sequence[Node], folding: Folding, evaluate: Callable[[Sequence[Node]], Sequence[Any]]
) -> list[Node]:
    """`evaluate` returns the values, in C order, of nodes that read no parameter."""
    nodes = execution_order(outputs)
    known: set[Node] = set()
    shapes: dict[Node, Node] = {}
    for node in nodes:
        if node.op == "constant":
            known.add(node)
        elif node.op == "shape_of" and folding.allows(node):
            shapes[node] = movement.known_shape(node)
            known.add(node)
        elif node.op != "parameter" and known.issuperset(node.inputs) and folding.allows(node):
            known.add(node)
    needed, frontier = set(outputs), []
    for node in reversed(nodes):
        if node in needed and node.op != "constant":
            if node in known and (node.op != "broadcast" or _nbytes(node) <= _LARGEST_BROADCAST):
                frontier.append(node)
            else:
                needed.update(node.inputs)
    if not frontier:
        return list(outputs)
    frontier.reverse()
    values = evaluate(substitute(frontier, shapes))
    for value in values:
        value.flags.writeable = False
    return substitute(outputs, dict(zip(frontier, map(ops.constant, values), strict=True)))
