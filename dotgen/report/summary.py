"""Gather what there is to tell of a plan, as plain data."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from math import inf, prod
from typing import Any, NamedTuple

from dotgen.backends.interface import Backend, Route
from dotgen.compiler.call_graph import CallGraph
from dotgen.compiler.fit import Fitted
from dotgen.compiler.slice_graphs import SliceGraphs
from dotgen.compiler.slices import ReportedGraph, Sliced
from dotgen.core.semirings import MENDED_LOG
from dotgen.frontend.equation import EllipsisAxis
from dotgen.ir.node import Node, execution_order
from dotgen.ir.ops import Axes
from dotgen.passes.choose import rates_for
from dotgen.passes.order import Origin, expand
from dotgen.planner.network import Order
from dotgen.report import units
from dotgen.report.steps import Step


class Operand(NamedTuple):
    members: tuple[int, ...]  # positions in the spec: several for a product of constants
    term: str
    shape: tuple[int, ...]
    bytes: int


class Summary(NamedTuple):
    device: str
    dtype: str
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    flops: int
    peak_bytes: int
    slices: int
    cuts: tuple[tuple[str, int, int], ...]  # a label, its size and its chunk
    constants: tuple[int, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def headline(self) -> str:
        operands = units.counted(sum(len(operand.members) for operand in self.operands), "operand")
        sliced = f", {units.counted(self.slices, 'slice')}" * (self.slices > 1)
        return (
            f"{operands}, {self.dtype} on {self.device}: {units.number(self.flops)} flops, "
            f"peak {units.size(self.peak_bytes)}{sliced}, about {units.duration(self.seconds)}"
        )


class RoutedGraph(NamedTuple):
    """A call's graph, with its routes by what their steps look like, or the name that all go by."""

    reported: ReportedGraph
    routes: dict[Hashable, deque[Route]] | str


def work_of(fitted: Fitted) -> RoutedGraph:
    program = fitted.program
    pieces = (
        [program.ahead, next(iter(program.bodies.values()))] if isinstance(program, Sliced) else [program]
    )
    routes: dict[Hashable, deque[Route]] = defaultdict(deque)
    for schedule, chosen in pieces:
        for instruction, route in zip(schedule.instructions, chosen, strict=True):
            if getattr(instruction.work, "semiring", None) == MENDED_LOG:  # the second product of one step
                continue
            members = instruction.members or (instruction,)  # steps that run as one share its time
            for member in members:
                share = route._replace(seconds=route.seconds / len(members))
                routes[member.dimension_numbers, member.shape].append(share)
    return RoutedGraph(fitted.reported, routes)


def work_without_routes(graph: CallGraph, order: Order, name: str) -> RoutedGraph:
    if order.cuts:
        stages = SliceGraphs(graph, order)
        _, body = stages.body({cut.label: cut.chunk for cut in order.cuts})
        return RoutedGraph(ReportedGraph(stages.ahead, body, stages.origins), name)
    origins: dict[Node, Origin] = {}
    return RoutedGraph(ReportedGraph([expand(graph.einsum, order.pairs, origins)], None, origins), name)


def summarise(
    graph: CallGraph,
    order: Order,
    work: RoutedGraph,
    working_bytes: int,
    backend: Backend,
    names: Sequence[Any],
    members: Sequence[tuple[int, ...]],
    constants: tuple[int, ...],
) -> Summary:
    terms, output, sizes = graph.einsum.attributes.equation
    words = [word_for(name) for name in names]
    joiner = "" if all(len(word) == 1 for word in words) else " "
    rates, _ = rates_for(graph.einsum, backend)
    (once, body, origins), routes = work

    def spelt(term: Axes) -> str:
        return joiner.join([words[label] for label in term])

    def elements(labels: set[int], sliced: bool) -> int:
        """Count over all runs: a cut label that a tensor lacks repeats it."""
        repeats = [cut.chunks for cut in order.cuts if cut.label not in labels] if sliced else []
        return prod([sizes[label] for label in labels] + repeats)

    numbers: dict[Node | int, int] = {position: ~position for position in range(len(terms))}
    steps: list[Step] = []
    for outputs, sliced in (once, False), ([body] if body else [], True):
        for node in execution_order(outputs):
            if node not in origins or 0 in node.shape:
                continue
            sources, read, written = origins[node]
            dot = node.attributes.dimension_numbers if node.op == "dot_general" else None
            multiply_adds = elements(set().union(*read), sliced)
            tensors = [(written, node), *zip(read, node.inputs, strict=False)]
            moved = sum([elements(set(term), sliced) * x.dtype.itemsize for term, x in tensors])
            runs = order.slices if sliced else 1
            if isinstance(routes, str):
                route = routes
                seconds = _ratio(multiply_adds, rates.multiply_adds) + _ratio(moved, rates.bytes)
            else:
                chosen = routes[dot, node.shape].popleft()
                route, seconds = chosen.name, chosen.seconds * runs
            equation = f"{','.join(map(spelt, read))}->{spelt(written)}"
            inputs, flops = tuple([numbers[source] for source in sources]), multiply_adds * (2 if dot else 1)
            numbers[node] = len(steps)
            steps.append(Step(equation, inputs, dot, route, node.shape, runs, flops, moved, seconds))

    additions = elements(set(output), True) - prod(graph.einsum.shape)
    operands = [
        Operand(positions, spelt(term), x.shape, prod(x.shape) * x.dtype.itemsize)
        for positions, term, x in zip(members, terms, graph.parameters, strict=True)
    ]
    return Summary(
        backend.name,
        graph.result_dtype.name,
        tuple(operands),
        tuple(steps),
        sum([step.flops for step in steps]) + additions,
        graph.new_bytes + working_bytes,
        order.slices,
        tuple((words[cut.label], cut.size, cut.chunk) for cut in order.cuts),
        constants,
    )


def word_for(name: Any) -> str:
    """Return a label as text that neither a terminal nor a font takes for a command."""
    if isinstance(name, EllipsisAxis):
        return f"...{name.from_right}"
    return str(name) if str(name).isprintable() else ascii(name)[1:-1]


def _ratio(count: int, rate: float) -> float:
    return count / rate if count.bit_length() < 1000 else inf
