"""Compile an einsum to run in slices.

Cuts of output labels divide the result into blocks. Cuts of summed labels divide a block into
slices, which are added in groups, and the groups into the block's total. A group is what one task
of an executor computes. Its length is fixed here, so the bits never depend on who runs it.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

from dotgen.backends.interface import Backend
from dotgen.compiler.call_graph import CallGraph
from dotgen.compiler.executable import Compiled, compile_steps
from dotgen.compiler.slice_graphs import SliceGraphs
from dotgen.core import dtypes
from dotgen.core.strides import dense_strides
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Axes, Sum
from dotgen.lowering.schedule import Layout, Strides
from dotgen.passes.order import Origin
from dotgen.planner.network import Cut, Order
from dotgen.runtime.slice_loop import SliceCounts

Extents: TypeAlias = tuple[int, ...]  # of the chunks in hand, one for each cut

# A task should far outlast the 10 ms that Dask takes to place it and fetch its result,
GROUP_SECONDS = 0.25
# but leave enough tasks to keep a cluster busy.
FEWEST_GROUPS = 64
# Adding this many terms one by one keeps float32 well within 1e-5. More go into a wider total.
LONGEST_SUM = 64


class BlockPrograms(NamedTuple):
    """The programs for blocks of one shape."""

    add_slice: Compiled  # slice, group -> group
    start: Compiled  # group -> total
    add_group: Compiled  # group, total -> total
    finish: Compiled  # the total or the only group, and the old block if it is read -> block


class Sliced(NamedTuple):
    """Plain data, which pickles."""

    outer: tuple[Cut, ...]  # of output labels
    inner: tuple[Cut, ...]  # of summed labels
    group: int  # slices
    ahead: Compiled  # the call's parameters -> the products that no slice changes
    inputs: tuple[int, ...]  # what a slice reads, among the parameters followed by those products
    jumps: tuple[tuple[int, ...], ...]  # by cut and input: the bytes from one chunk to the next
    bodies: dict[Extents, Compiled]
    blocks: dict[Extents, BlockPrograms]
    result: Layout
    result_jumps: tuple[int, ...]

    @property
    def counts(self) -> SliceCounts:
        blocks, slices = (prod([cut.chunks for cut in cuts]) for cuts in (self.outer, self.inner))
        return SliceCounts(blocks, slices, self.group)


class ReportedGraph(NamedTuple):
    """The graph behind a compiled call, for its report: what runs once, and a slice of whole chunks."""

    once: Sequence[Node]
    body: Node | None
    origins: dict[Node, Origin]


def compile_slices(
    graph: CallGraph, order: Order, backend: Backend, tune: bool, watch: int
) -> tuple[Sliced, ReportedGraph]:
    stages, output = SliceGraphs(graph, order, watch), graph.einsum.attributes.equation.output
    outer = tuple(cut for cut in order.cuts if cut.label in output)
    inner = tuple(cut for cut in order.cuts if cut.label not in output)
    cuts = outer + inner
    ahead = compile_steps(
        graph.parameters, graph.strides, stages.ahead, [None] * len(stages.ahead), backend, tune
    )
    layouts = (*ahead.schedule.parameters, *ahead.schedule.results)
    made = {node: number for number, node in enumerate(stages.ahead, len(graph.parameters))}
    inputs = tuple(made[x.source] if isinstance(x.source, Node) else x.source for x in stages.inputs)

    bodies: dict[Extents, Compiled] = {}
    partials = []
    nesting = None if graph.result_strides is None else _fastest_first(graph.result_strides)
    for extents in product(*[dict.fromkeys([cut.chunk, cut.size % cut.chunk or cut.chunk]) for cut in cuts]):
        parameters, partial = stages.body({cut.label: n for cut, n in zip(cuts, extents, strict=True)})
        wanted = None if nesting is None else dense_strides(partial.shape, nesting)
        strides = [layouts[number].strides for number in inputs]
        body = bodies[extents] = compile_steps(parameters, strides, [partial], [wanted], backend, tune)
        if nesting is None:
            (first,) = body.schedule.results
            nesting = sorted(range(len(output)), key=lambda axis: (first.strides[axis], first.shape[axis]))
        partials.append(partial)
    assert nesting is not None
    shape = graph.einsum.shape
    result = Layout(shape, graph.result_strides or dense_strides(shape, nesting), graph.result_dtype)

    per_block = prod([cut.chunks for cut in inner])
    seconds = sum(route.seconds for route in next(iter(bodies.values())).routes) + 2e-5
    group = max(1, min(int(GROUP_SECONDS / seconds), order.slices // FEWEST_GROUPS, LONGEST_SUM, per_block))
    blocks = {
        extents: _block(stages, partial, result, -(-per_block // group), backend)
        for extents, partial in {e[: len(outer)]: b.schedule.results[0] for e, b in bodies.items()}.items()
    }
    terms = [x.term for x in stages.inputs]
    jumps = tuple(
        tuple(_jump(cut, t, layouts[n]) for t, n in zip(terms, inputs, strict=True)) for cut in cuts
    )
    result_jumps = tuple(_jump(cut, output, result) for cut in outer)
    sliced = Sliced(outer, inner, group, ahead, inputs, jumps, bodies, blocks, result, result_jumps)
    return sliced, ReportedGraph(stages.ahead, partials[0], stages.origins)


def _block(
    stages: SliceGraphs, partial: Layout, result: Layout, groups: int, backend: Backend
) -> BlockPrograms:
    shape, strides, narrow = partial
    wide = dtypes.total_for(narrow) if groups > LONGEST_SUM else narrow

    def summed(*types: dtypes.DType, into: dtypes.DType) -> Compiled:
        terms = tuple(ops.parameter(shape, dtype) for dtype in types)
        total = ops.reduce_sum(terms, Sum(tuple(range(len(shape))), into, semiring=stages.semiring), into)
        return compile_steps(terms, [strides] * len(terms), [total], [strides], backend)

    parameters, block = stages.finish(shape, wide)
    read = [strides, result.strides][: len(parameters)]
    finish = compile_steps(parameters, read, [block], [result.strides], backend)
    return BlockPrograms(
        summed(narrow, narrow, into=narrow),
        summed(narrow, into=wide),
        summed(narrow, wide, into=wide),
        finish,
    )


def _fastest_first(strides: Strides) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: abs(strides[axis]))


def _jump(cut: Cut, term: Axes, layout: Layout) -> int:
    """A diagonal moves along several axes at once, and an axis that broadcasts does not move."""
    axes = zip(term, layout.shape, layout.strides, strict=True)
    stride = sum(stride for label, size, stride in axes if label == cut.label and size > 1)
    return cut.chunk * stride * layout.dtype.itemsize
