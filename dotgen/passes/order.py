"""Turn each einsum into DotGenerals, along an order."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

from dotgen.core import dtypes, semirings
from dotgen.core.epilogue import PLAIN
from dotgen.core.watch import UNWATCHED
from dotgen.ir import ops
from dotgen.ir.elementwise import scalar
from dotgen.ir.node import Node
from dotgen.ir.ops import DROPPED, Axes, Dot, DotDimensionNumbers, Equation, Shape, Sum
from dotgen.planner.network import Network
from dotgen.planner.parts import Part


def network_of(einsum: Node) -> Network:
    return network_for(einsum.attributes.equation, [x.shape for x in einsum.inputs])


def network_for(equation: Equation, shapes: Sequence[Shape]) -> Network:
    """Return an einsum's network: its terms without repeats and without the axes that broadcast."""
    terms, output, sizes = equation
    distinct = [_distinct(term, shape, sizes) for term, shape in zip(terms, shapes, strict=False)]
    return Network(tuple(distinct), output, sizes)


def equation_of_part(whole: Equation, part: Part) -> tuple[Equation, Axes]:
    """Return the equation of a part alone, and for each of its labels the einsum's own."""
    terms, _, sizes = whole
    numbers: dict[int, int] = {}
    own = tuple(tuple(numbers.setdefault(a, len(numbers)) for a in terms[n]) for n in part.members)
    return Equation(own, tuple(numbers[a] for a in part.output), tuple(sizes[a] for a in numbers)), tuple(
        numbers
    )


class Origin(NamedTuple):
    """What a step of `expand` stands for. A source is a step, or the position of an operand."""

    sources: tuple[Node | int, ...]
    terms: tuple[Axes, ...]
    output: Axes


def expand(
    einsum: Node,
    pairs: Sequence[tuple[int, int]],
    origins: dict[Node, Origin] | None = None,
    watch: int = UNWATCHED,
    is_part: bool = False,
) -> Node:
    """Return the DotGenerals and sums that compute an einsum. The last one takes its epilogue.

    Equal products become one node. Each step is recorded in `origins`. The steps before the last are
    watched, and so is the last if its result `is_part` of a longer product.
    """
    (given, output, sizes), accumulator, precision, epilogue = einsum.attributes[:4]
    addend, semiring = einsum.inputs[len(given) :], einsum.attributes.semiring
    origins = {} if origins is None else origins
    if 0 in sizes:
        # Not a product with an empty sum, where an infinity in another operand would make a nan.
        zeros = ops.broadcast(scalar(semirings.zero(semiring, einsum.dtype), accumulator), einsum.shape)
        everything = Sum(tuple(range(len(output))), accumulator, epilogue, UNWATCHED, semiring)
        node = ops.reduce_sum((zeros, *addend), everything, einsum.dtype)
        origins[node] = Origin(tuple(range(len(given))), given, output)
        return node
    terms = list(network_of(einsum).terms)
    uses = Counter(chain(output, *terms))
    nodes, sources = _operands(einsum, terms, uses, origins, watch)
    last_watch = watch if is_part and einsum.dtype == accumulator else UNWATCHED
    if not pairs:
        last = Sum(tuple(map(terms[0].index, output)), accumulator, epilogue, last_watch, semiring)
        node = ops.reduce_sum((nodes[0], *addend), last, einsum.dtype)
        origins[node] = Origin((0,), (terms[0],), output)
        return node

    between = dtypes.result_for(einsum.dtype) if precision == "fast" and not semiring else accumulator
    watch = watch if between == accumulator else UNWATCHED
    products: dict[tuple[Node, Node], dict[DotDimensionNumbers, Node]] = {}
    # For each term: its elements if it is a product, and the most that are live on the way to it.
    held, needs = [0] * len(nodes), [0] * len(nodes)
    # Objects may not commute, so there each term keeps its side, by the first operand in it.
    firsts = list(range(len(nodes))) if accumulator.kind == "O" else []
    for remaining, (left, right) in enumerate(pairs, 1 - len(pairs)):
        if firsts:
            left, right = sorted((left, right), key=firsts.__getitem__)
            firsts.append(firsts[left])
        else:
            # The left operand is computed first, so it is the one that frees the most on the way.
            if held[left] and needs[right] - held[right] > needs[left] - held[left]:
                left, right = right, left
            if (nodes[left], nodes[right]) not in products and (nodes[right], nodes[left]) in products:
                left, right = right, left
        operands = nodes[left], nodes[right]
        numbers, labels = _pair(terms[left], terms[right], uses)
        if remaining:
            dot = Dot(numbers, tuple(range(len(labels))), accumulator, precision, PLAIN, watch, semiring)
            node = products.setdefault(operands, {}).setdefault(
                numbers, ops.dot_general(operands, dot, between)
            )
            held.append(prod(node.shape))
            needs.append(max(needs[left], held[left] + needs[right], held[left] + held[right] + held[-1]))
        else:
            dot = Dot(
                numbers,
                tuple(map(labels.index, output)),
                accumulator,
                precision,
                epilogue,
                last_watch,
                semiring,
            )
            node, labels = ops.dot_general((*operands, *addend), dot, einsum.dtype), output
        origins.setdefault(node, Origin((sources[left], sources[right]), (terms[left], terms[right]), labels))
        nodes.append(node)
        sources.append(node)
        terms.append(labels)
    return nodes[-1]


def has_equal_steps(einsum: Node, pairs: Sequence[tuple[int, int]]) -> bool:
    """Return whether `expand` finds a step whose result is read twice."""
    origins: dict[Node, Origin] = {}
    expand(einsum, pairs, origins)
    read = [source for origin in origins.values() for source in origin.sources if isinstance(source, Node)]
    return len(set(read)) < len(read)


def _operands(
    einsum: Node, terms: list[Axes], uses: Counter[int], origins: dict[Node, Origin], watch: int
) -> tuple[list[Node], list[Node | int]]:
    """Take each operand's diagonals and sum the labels that it has alone, and update `terms` to match."""
    (given, _, sizes), accumulator = einsum.attributes[:2]
    made: dict[tuple[Node, str, Axes], Node] = {}
    nodes = list(einsum.inputs[: len(given)])
    sources: list[Node | int] = list(range(len(given)))
    for position, x in enumerate(nodes):
        term = terms[position] = tuple([a for a in terms[position] if uses[a] > 1 or sizes[a] > 1])
        if term != given[position]:
            targets = tuple([term.index(a) if a in term else DROPPED for a in given[position]])
            x = made.setdefault((x, "diagonal", targets), ops.diagonal(x, targets))
        kept = tuple([axis for axis, label in enumerate(term) if uses[label] > 1])
        if len(kept) < len(term) and len(given) > 1:
            total = ops.reduce_sum(
                (x,), Sum(kept, accumulator, PLAIN, watch, einsum.attributes.semiring), accumulator
            )
            x = made.setdefault((x, "sum", kept), total)
            terms[position], sources[position] = tuple([term[axis] for axis in kept]), x
            origins.setdefault(x, Origin((position,), (term,), terms[position]))
        nodes[position] = x
    return nodes, sources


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
