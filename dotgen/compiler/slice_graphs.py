"""Take an einsum apart at its cuts: what is done once, what each slice does, and the epilogue."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dotgen.compiler.call_graph import CallGraph
from dotgen.core.dtypes import Array, DType
from dotgen.core.epilogue import PLAIN
from dotgen.core.watch import UNWATCHED
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Axes, Equation, Shape, Sum
from dotgen.passes.order import Origin, equation_of_part, expand, network_of
from dotgen.planner.network import Order
from dotgen.planner.parts import split


class Input(NamedTuple):
    """An operand of every slice: one of the call's, or a product made ahead."""

    node: Node
    term: Axes
    source: Node | int  # the product, or the operand's position


class SliceGraphs:
    """`origins` tells what each step stands for, in the labels and operands of the whole einsum."""

    def __init__(self, graph: CallGraph, order: Order, watch: int = UNWATCHED) -> None:
        self._graph, self._watch = graph, watch
        self._attributes = graph.einsum.attributes._replace(epilogue=PLAIN)
        self.semiring: str = self._attributes.semiring
        self.origins: dict[Node, Origin] = {}
        self.inputs: list[Input] = []

        network, cut = network_of(graph.einsum), {cut.label for cut in order.cuts}
        fixed = {number for number, term in enumerate(network.terms) if cut.isdisjoint(term)}
        parts, self._pairs = split(network, order.pairs, fixed)
        made: dict[object, Node] = {}
        for part in parts:
            first, operands = part.members[0], tuple(graph.einsum.inputs[n] for n in part.members)
            untouched = (
                not part.pairs and part.output == network.terms[first] and not is_converted(operands[0])
            )
            if first not in fixed or untouched:
                self.inputs.append(Input(operands[0], self._attributes.equation.terms[first], first))
                continue
            equation, labels = equation_of_part(self._attributes.equation, part)
            if (key := (operands, equation, part.pairs)) not in made:
                origins: dict[Node, Origin] = {}
                made[key] = expand(self._einsum(operands, equation), part.pairs, origins, watch, is_part=True)
                self._record(origins, part.members, labels)
            self.inputs.append(Input(made[key], part.output, made[key]))
        self.ahead = list(made.values())

    def body(self, chunks: Mapping[int, int]) -> tuple[list[Node], Node]:
        """Return a parameter for each input, and the slice whose cut labels have these sizes."""
        _, output, whole = self._attributes.equation
        sizes = tuple(chunks.get(label, size) for label, size in enumerate(whole))
        parameters, operands = [], []
        uncut: dict[Node, Node] = {}
        for node, term, source in self.inputs:
            shape = tuple(min(size, sizes[label]) for label, size in zip(term, node.shape, strict=True))
            if isinstance(source, Node):
                parameter = operand = ops.parameter(shape, node.dtype)
            else:
                parameter, operand = resized(node, shape)
            parameters.append(parameter)
            operands.append(uncut.setdefault(node, operand) if shape == node.shape else operand)
        equation = Equation(tuple(x.term for x in self.inputs), output, sizes)
        origins: dict[Node, Origin] = {}
        partial = expand(
            self._einsum(tuple(operands), equation), self._pairs, origins, self._watch, self._graph.is_part
        )
        self._record(origins, tuple(x.source for x in self.inputs), tuple(range(len(sizes))))
        return parameters, partial

    def finish(self, shape: Shape, dtype: DType) -> tuple[list[Node], Node]:
        """Return a block of the result, from its sum and then the old block if that is read."""
        einsum, total = self._graph.einsum, ops.parameter(shape, dtype)
        old = [resized(x, shape) for x in einsum.inputs[len(self._attributes.equation.terms) :]]
        same = Sum(
            tuple(range(len(shape))),
            self._attributes.accumulator,
            einsum.attributes.epilogue,
            semiring=self.semiring,
        )
        block = ops.reduce_sum((total, *[addend for _, addend in old]), same, einsum.dtype)
        return [total, *[parameter for parameter, _ in old]], ops.astype(block, self._graph.result_dtype)

    def _einsum(self, operands: tuple[Node, ...], equation: Equation) -> Node:
        return ops.einsum(
            operands, self._attributes._replace(equation=equation), self._attributes.accumulator
        )

    def _record(self, origins: Mapping[Node, Origin], operands: tuple[Node | int, ...], labels: Axes) -> None:
        for node, (sources, terms, output) in origins.items():
            *terms_here, output_here = (tuple(labels[label] for label in term) for term in (*terms, output))
            sources = tuple(source if isinstance(source, Node) else operands[source] for source in sources)
            self.origins[node] = Origin(sources, tuple(terms_here), output_here)


def is_converted(operand: Node) -> bool:
    """Return whether an einsum's operand is a copy of its parameter in another type, or its logarithm."""
    return operand.op in ("astype", "log")


def resized(operand: Node, shape: Shape) -> tuple[Node, Node]:
    """Return a parameter of this shape, and the same conversions of it as `operand` has."""
    if not operand.inputs:
        parameter = ops.parameter(shape, operand.dtype)
        return parameter, parameter
    parameter, inner = resized(operand.inputs[0], shape)
    return parameter, Node(operand.op, (inner,), shape, operand.dtype)


def piece(array: Array, term: Axes, spans: Mapping[int, slice]) -> Array:
    """Return the part of an array in which these labels have these spans."""
    axes = zip(term, array.shape, strict=True)
    index: Any = (*(spans[a] if a in spans and size > 1 else slice(None) for a, size in axes), ...)
    part: Array = array[index]
    return part
