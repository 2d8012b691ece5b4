"""Turn each einsum into DotGenerals, along an order."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dotgen.backends.interface import Backend
from dotgen.ir import ops
from dotgen.ir.node import Node, rewrite
from dotgen.ir.ops import DROPPED, Axes, Dot, DotDimensionNumbers, Einsum, Shape, Sum
from dotgen.planner.network import Network
from dotgen.planner.search import find_order


def order_einsums(outputs: Sequence[Node], backend: Backend) -> list[Node]:
    """The pass. An einsum that has no order yet gets the default one."""

    def rule(node: Node) -> Node:
        if node.op != "einsum":
            return node
        accumulator, pairs = node.attributes.accumulator, node.attributes.pairs
        if pairs is None:
            pairs = find_order(network_of(node), backend.rates(accumulator), accumulator.itemsize).pairs
        return expand(node, pairs)

    return rewrite(outputs, rule)


def network_of(einsum: Node) -> Network:
    """Return an einsum's network: its terms without repeats and without the axes that broadcast."""
    terms, output, sizes = einsum.attributes.equation
    distinct = [_distinct(term, x.shape, sizes) for term, x in zip(terms, einsum.inputs, strict=False)]
    return Network(tuple(distinct), output, sizes)


def expand(einsum: Node, pairs: Sequence[tuple[int, int]]) -> Node:
    """Return the DotGenerals and sums that compute an einsum. The last one takes its epilogue."""
    attributes: Einsum = einsum.attributes
    (given, output, sizes), accumulator, precision, epilogue, _ = attributes
    addend = einsum.inputs[len(given) :]
    if 0 in sizes:
        # Not a product with an empty sum, where an infinity in another operand would make a nan.
        zeros = ops.broadcast(ops.constant(np.zeros((), accumulator)), einsum.shape)
        everything = Sum(tuple(range(len(output))), accumulator, epilogue)
        return ops.reduce_sum((zeros, *addend), everything, einsum.dtype)
    terms = list(network_of(einsum).terms)
    uses = Counter(output)
    for term in terms:
        uses.update(term)
    nodes = []
    for position, x in enumerate(einsum.inputs[: len(given)]):
        term = terms[position] = tuple(
            [label for label in terms[position] if uses[label] > 1 or sizes[label] > 1]
        )
        if term != given[position]:
            x = ops.diagonal(x, tuple([term.index(a) if a in term else DROPPED for a in given[position]]))
        kept = [axis for axis, label in enumerate(term) if uses[label] > 1]
        if pairs and len(kept) < len(term):
            x = ops.reduce_sum((x,), Sum(tuple(kept), accumulator), accumulator)
            terms[position] = tuple([term[axis] for axis in kept])
        nodes.append(x)
    if not pairs:
        last = Sum(tuple(map(terms[0].index, output)), accumulator, epilogue)
        return ops.reduce_sum((nodes[0], *addend), last, einsum.dtype)
    between = einsum.dtype if precision == "fast" else accumulator
    for remaining, (left, right) in enumerate(pairs, 1 - len(pairs)):
        numbers, labels = _pair(terms[left], terms[right], uses)
        if remaining:
            dot = Dot(numbers, tuple(range(len(labels))), accumulator, precision)
            nodes.append(ops.dot_general((nodes[left], nodes[right]), dot, between))
            terms.append(labels)
        else:
            dot = Dot(numbers, tuple(map(labels.index, output)), accumulator, precision, epilogue)
            nodes.append(ops.dot_general((nodes[left], nodes[right], *addend), dot, einsum.dtype))
    return nodes[-1]


def _distinct(term: Axes, shape: Shape, sizes: Shape) -> Axes:
    return tuple({label: None for label, size in zip(term, shape, strict=True) if size == sizes[label]})


def _pair(lhs: Axes, rhs: Axes, uses: Counter[int]) -> tuple[DotDimensionNumbers, Axes]:
    """Return a pair's dimension numbers and its result's labels, and count the two terms as one."""
    batch: list[int] = []
    summed: list[int] = []
    free: list[int] = []
    for label in lhs:
        if label not in rhs:
            free.append(label)
        else:
            uses[label] -= 1
            (batch if uses[label] > 1 else summed).append(label)
    numbers = DotDimensionNumbers(
        (tuple(map(lhs.index, summed)), tuple(map(rhs.index, summed))),
        (tuple(map(lhs.index, batch)), tuple(map(rhs.index, batch))),
    )
    return numbers, (*batch, *free, *[label for label in rhs if label not in lhs])
