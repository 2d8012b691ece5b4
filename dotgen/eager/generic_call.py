"""Calls on object and long double arrays, which NumPy evaluates along the planned order."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from dotgen.backends.interface import Backend
from dotgen.core.dtypes import Array
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.strides import c_strides
from dotgen.eager.fit import rates_for
from dotgen.eager.graph import CallGraph
from dotgen.eager.limits import free_room, too_large
from dotgen.eager.slices import locate
from dotgen.eager.stages import Stages
from dotgen.ir.node import Node
from dotgen.ir.ops import Axes
from dotgen.passes.order import expand, network_of
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Footprint, Workspace, nodes_of
from dotgen.planner.network import Order
from dotgen.planner.slicing import Room, cut_to_fit
from dotgen.runtime.executors import RUN
from dotgen.runtime.generic import evaluate

# NumPy may copy each operand of a step, and its result.
WORKSPACE = Workspace(1, 2**64)


def estimated_bytes(graph: CallGraph, order: Order) -> int:
    """Return the peak of an order that is not compiled, without its result."""
    network = network_of(graph.einsum)
    footprint = Footprint(network, nodes_of(network, order.pairs, ()), {cut.label: cut for cut in order.cuts})
    return (
        0
        if 0 in network.sizes
        else int(footprint.peak(WORKSPACE)) * graph.einsum.attributes.accumulator.itemsize
    )


def fit_generic(graph: CallGraph, order: Order, backend: Backend, room: float) -> tuple[Order, int]:
    """Return the order with the cuts that it needs, and its `estimated_bytes`."""
    needed = estimated_bytes(graph, order)
    if needed > ALWAYS_FREE:
        room = min(room, free_room(graph, backend))
    if needed <= room:
        return order, needed
    network = network_of(graph.einsum)
    rates, itemsize = rates_for(graph.einsum, backend)
    prices = prices_for(rates, itemsize, len(network.terms))
    found = cut_to_fit(network, prices, order, Room(max(1, int(room) // itemsize), WORKSPACE), None)
    if found is None:
        raise too_large(graph, room)
    return found, estimated_bytes(graph, found)


class GenericCall:
    def __init__(self, graph: CallGraph, order: Order) -> None:
        self._graph, self._order = graph, order
        self._whole = expand(graph.einsum, order.pairs)
        self._memory_order: Any = "C" if graph.result_strides in (None, c_strides(self._whole.shape)) else "F"

    def __call__(self, arrays: Sequence[Any], out: Any) -> Any:
        values = dict(zip(self._graph.parameters, [*arrays, out], strict=False))
        value = self._in_slices(values, out) if self._order.cuts else evaluate(self._whole, values)
        if out is None:
            return np.array(value, order=self._memory_order, copy=not self._order.cuts or None)
        out[...] = value.astype(out.dtype, copy=False)  # a cast of objects can fail half-way
        return out

    def _in_slices(self, values: Mapping[Node, Array], out: Any) -> Array:
        graph, stages = self._graph, Stages(self._graph, self._order)
        output = graph.einsum.attributes.equation.output
        cuts = sorted(self._order.cuts, key=lambda cut: cut.label not in output)
        per_block = prod([cut.chunks for cut in cuts if cut.label not in output])
        inputs = [
            evaluate(x.source, values) if isinstance(x.source, Node) else values[graph.parameters[x.source]]
            for x in stages.inputs
        ]
        result = np.empty(graph.einsum.shape, graph.result_dtype, self._memory_order)
        for index in range(self._order.slices):
            chunks, extents = locate(index, cuts)
            spans = {
                cut.label: slice(n * cut.chunk, (n + 1) * cut.chunk)
                for cut, n in zip(cuts, chunks, strict=True)
            }
            parameters, partial = stages.body({cut.label: n for cut, n in zip(cuts, extents, strict=True)})
            pieces = [_piece(array, x.term, spans) for array, x in zip(inputs, stages.inputs, strict=True)]
            value = evaluate(partial, dict(zip(parameters, pieces, strict=True)))
            if index % per_block == 0:
                total = value.copy()
            else:
                total += value
            if (index + 1) % per_block == 0:
                parameters, block = stages.finish(total.shape, total.dtype)
                given = [total] if len(parameters) == 1 else [total, _piece(out, output, spans)]
                _piece(result, output, spans)[...] = evaluate(
                    block, dict(zip(parameters, given, strict=True))
                )
            RUN.get().on_slices(1, self._order.slices)
        return result


def _piece(array: Array, term: Axes, spans: Mapping[int, slice]) -> Array:
    axes = zip(term, array.shape, strict=True)
    index: Any = (*(spans[a] if a in spans and size > 1 else slice(None) for a, size in axes), ...)
    piece: Array = array[index]
    return piece
