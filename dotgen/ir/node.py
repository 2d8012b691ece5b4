"""Nodes, and walks over them. Walks are iterative, so a graph may be of any depth."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any, TypeAlias

from dotgen.core.dtypes import DType


class Node:
    """One value of a graph. It never changes once made, and it hashes by identity.

    `attributes` holds whatever the op needs beyond its inputs; `ops.py` says what, for each op.
    """

    __slots__ = ("attributes", "dtype", "inputs", "name", "op", "shape")

    def __init__(
        self,
        op: str,
        inputs: tuple["Node", ...],
        shape: tuple[int, ...],
        dtype: DType,
        attributes: Any = None,
        name: str | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.attributes = attributes
        self.name = name

    def with_inputs(self, inputs: tuple["Node", ...]) -> "Node":
        """Return this node reading other values of the same shapes and dtypes."""
        # Not `==`, which is elementwise on the nodes that users hold.
        if len(inputs) == len(self.inputs) and all(map(is_, inputs, self.inputs)):
            return self
        return Node(self.op, inputs, self.shape, self.dtype, self.attributes, self.name)

    def __repr__(self) -> str:
        return f"<{self.op} {self.name or ''}: {self.dtype}{list(self.shape)}>"


# Makes a graph's outputs from a parameter for each array. It is hashable, since it keys caches.
Build: TypeAlias = Callable[[Sequence[Node]], Sequence[Node]]


def execution_order(outputs: Iterable[Node]) -> list[Node]:
    """Return each node that the outputs need, after its inputs, depth first from the left."""
    done: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if ready or not node.inputs:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend([(source, False) for source in reversed(node.inputs)])
    return list(done)


def rewrite(outputs: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Return the outputs with `rule` applied to each node, once its inputs have been rewritten."""
    new: dict[Node, Node] = {}
    for node in execution_order(outputs):
        new[node] = rule(node.with_inputs(tuple([new[source] for source in node.inputs])))
    return [new[node] for node in outputs]


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Return the outputs with some nodes replaced. A replacement may read nodes that are replaced too."""
    new: dict[Node, Node] = {}
    stack = list(outputs)
    while stack:
        node = stack[-1]
        sources = (replacements[node],) if node in replacements else node.inputs
        if waiting := [source for source in sources if source not in new]:
            stack += waiting
        elif stack.pop() not in new:
            inputs = tuple([new[source] for source in sources])
            new[node] = inputs[0] if node in replacements else node.with_inputs(inputs)
    return [new[node] for node in outputs]
