"""The structure of an einsum apart from its extents, from which the extension compiles small calls by itself.

kernels/python/templates.cpp reads these records by position.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

from dotgen.backends.cpu import native
from dotgen.backends.cpu.backend import CPU, LEAST_FOR_BLAS
from dotgen.compiler.call_graph import SHARING_ELEMENTS, CallGraph, call_graph, is_generic
from dotgen.compiler.fit import watch_of
from dotgen.core.dtypes import DType
from dotgen.core.errors import DotgenError
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.strides import c_strides, f_strides
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import supported
from dotgen.frontend.result_layout import view_of
from dotgen.ir.node import Node, execution_order
from dotgen.ir.ops import Axes, Shape
from dotgen.ir.place import Place
from dotgen.lowering import advice, chains, lower
from dotgen.lowering.describe import contraction_of
from dotgen.lowering.schedule import Layout
from dotgen.passes.choose import choose_order, rates_for
from dotgen.passes.order import Origin, expand, network_of
from dotgen.planner.cost import prices_for
from dotgen.planner.engine import ENGINE
from dotgen.planner.network import Network, Order, Pairs
from dotgen.planner.request import read_request
from dotgen.planner.search import is_searched_exactly

_MOST_OPERANDS = 32


class Limits(NamedTuple):
    """A call is left to `compile_call` from where that starts to weigh more than the steps one by one."""

    most_bytes: float = ALWAYS_FREE  # of the result, the intermediates and the scratch: is it free?
    large_bytes: float = lower.LARGE_BYTES  # of an intermediate, which is laid out for its reader too
    most_seconds: float = advice.LEAST_SECONDS  # if the steps take this long
    chain_bytes: float = chains.CACHES * CPU.cache.bytes  # of an intermediate, which may go block by block
    blas_side: float = LEAST_FOR_BLAS.side
    shared_elements: float = SHARING_ELEMENTS  # of a repeated operand, whose products may be equal


class TemplateStep(NamedTuple):
    work: tuple[Any, ...]  # an encoded contraction with no modes
    sources: tuple[int, ...]  # the operands number from 0, and then the steps; a sum has -1 for its rhs
    terms: tuple[Axes, ...]
    kept: Axes


class Template(NamedTuple):
    axes: list[list[int]]  # each operand's labels, with -1 for an axis that broadcasts
    network: Network
    dtype: DType
    nesting: Sequence[int] | None = None  # of the result's axes, fastest first, unless that is open
    pairs: Pairs | None = None  # unless they depend on the extents
    prices: tuple[int, int] = (0, 0)  # of an element and of a step
    steps_for: Callable[[Pairs], list[TemplateStep]] | None = None  # None for a view
    limits: Limits = Limits()


def template_of(
    computation: Computation, arrays: Sequence[tuple[Shape, DType, int, int]], has_out: bool
) -> Template | None:
    """An array is a shape with 2 for any extent above 1, a dtype, and whether it is in C and in F order."""
    if computation.is_graph or computation.planned or len(arrays) > _MOST_OPERANDS:
        return None
    try:
        layouts = [_layout(*array) for array in arrays]
        out = layouts.pop() if has_out else None
        return _template(computation.checked(), layouts, out)
    except DotgenError:  # which `compile_call` raises again if the real arrays deserve it
        return None


def _layout(shape: Shape, dtype: DType, in_c_order: int, in_f_order: int) -> Layout:
    strides = c_strides(shape) if in_c_order else f_strides(shape) if in_f_order else (0,) * len(shape)
    return Layout(shape, strides, supported(dtype, "an operand"))


def _template(computation: Computation, operands: Sequence[Layout], out: Layout | None) -> Template | None:
    options, request = computation.options, read_request(computation.options.optimize)
    if options.max_bytes is not None or request.optimiser or request.sliced or request.limit < inf:
        return None
    if options.semiring:
        return None
    terms, _, sizes = equation = computation.equation([x.shape for x in operands])
    graph = call_graph(equation, operands, out, options)
    einsum, network, wanted = graph.einsum, network_of(graph.einsum), graph.result_strides
    if is_generic(graph) or any(x.op not in ("parameter", "conjugate") for x in einsum.inputs):
        return None
    if graph.reads_out or graph.result_dtype != einsum.dtype:
        return None
    axes = [
        [label if extent == sizes[label] else -1 for label, extent in zip(term, x.shape, strict=True)]
        for term, x in zip(terms, operands, strict=True)
    ]
    if len(operands) == 1 and out is None and view_of(computation.with_options(order="K"), *operands[0]):
        return Template(axes, network, einsum.dtype) if wanted is None else None

    pairs = None
    if request.path is not None or len(terms) < 3:
        pairs = choose_order(einsum, options.optimize, CPU).pairs
        if len(terms) > 2 and any(len(step) > 2 for step in request.path or ()):
            return None
    elif not is_searched_exactly(ENGINE, network):
        return None
    rank = len(einsum.shape)
    nesting = wanted and (range(rank)[::-1] if wanted == c_strides(einsum.shape) else range(rank))
    prices = prices_for(*rates_for(einsum, CPU), len(terms))
    return Template(axes, network, einsum.dtype, nesting, pairs, prices[:2], partial(_steps, graph))


def _steps(graph: CallGraph, pairs: Pairs) -> list[TemplateStep]:
    origins: dict[Node, Origin] = {}
    output = expand(graph.einsum, pairs, origins, watch_of(graph, Order(pairs), CPU), graph.is_part)
    nodes = [node for node in execution_order([output]) if node in origins]
    numbers = {node: number for number, node in enumerate(nodes, len(graph.parameters))}
    steps = []
    for node in nodes:
        sources, terms, kept = origins[node]
        conjugated = [isinstance(x, int) and graph.einsum.inputs[x].op == "conjugate" for x in sources]
        work = contraction_of(node, [Place(0, (), 0, flag) for flag in conjugated], (), (), ())
        numbered = [x if isinstance(x, int) else numbers[x] for x in sources]
        steps.append(TemplateStep(native.encode(work), (*numbered, -1)[:2], (*terms, ())[:2], kept))
    return steps
