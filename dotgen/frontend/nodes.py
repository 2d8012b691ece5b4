"""The nodes of a computation. An einsum's node carries what was asked of its order and its memory."""

from collections.abc import Sequence
from math import inf, prod

from dotgen.backends.cpu.backend import CPU
from dotgen.backends.interface import Backend
from dotgen.core.errors import OptionError
from dotgen.core.memory import out_of_memory
from dotgen.frontend.computation import Computation
from dotgen.frontend.conv_arguments import build_conv
from dotgen.frontend.einsum import build_einsum
from dotgen.frontend.result_layout import view_targets
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Equation
from dotgen.passes.choose import LEAST_LIMIT, choose_order
from dotgen.planner.request import read_request


def outputs_of(computation: Computation, operands: Sequence[Node]) -> Sequence[Node]:
    """Return the results as nodes of a graph, whose device is not known yet."""
    if computation.kind == "graph":
        outputs: Sequence[Node] = computation.arguments(operands)
        return outputs
    computation = computation.checked()
    if computation.options.semiring:
        raise OptionError("a graph takes no semiring; call this einsum on arrays, outside the graph")
    if computation.kind == "conv":
        return [build_conv(computation.arguments, operands, computation.options)]
    einsum = build_einsum(
        computation.equation([x.shape for x in operands]), operands, None, computation.options
    )
    targets = view_targets(einsum, operands, computation.options)
    if targets is not None and len(targets) == len(einsum.shape):
        return [ops.transpose(operands[0], tuple(map(targets.index, range(len(targets)))))]
    return [_without_unused_labels(as_asked(einsum, computation, result_bytes(einsum)))]


def result_bytes(node: Node) -> int:
    return prod(node.shape) * node.dtype.itemsize


def asked_limit(einsum: Node, computation: Computation, new_bytes: int) -> float:
    """Return the bytes that a checked computation may use beyond the `new_bytes` of its result."""
    options = computation.options
    if options.max_bytes is not None and new_bytes > options.max_bytes:
        raise out_of_memory("the result", new_bytes, options.max_bytes)
    working_limit = inf if options.max_bytes is None else options.max_bytes - new_bytes
    if planned := computation.planned:
        working_limit = min(working_limit, planned.working_limit)
    elif isinstance(options.optimize, tuple | list):
        named = read_request(options.optimize).limit * einsum.attributes.accumulator.itemsize
        working_limit = min(working_limit, max(named, LEAST_LIMIT))
    return working_limit


def as_asked(einsum: Node, computation: Computation, new_bytes: int, backend: Backend = CPU) -> Node:
    """Return the einsum with its limit, and its order if that was given. A search is left for later."""
    working_limit = asked_limit(einsum, computation, new_bytes)
    attributes = einsum.attributes._replace(
        working_limit=int(working_limit) if working_limit < 2**62 else None
    )
    if planned := computation.planned:
        order = planned.order
    elif (request := read_request(computation.options.optimize)).path is None and request.optimiser is None:
        search = "auto" if request.effort == "default" else request.effort
        return ops.einsum(einsum.inputs, attributes._replace(search=search), einsum.dtype)
    else:
        order = choose_order(einsum, computation.options.optimize, backend)
    cuts = tuple([(label, chunk) for label, size, chunk in order.cuts if chunk < size])
    return ops.einsum(einsum.inputs, attributes._replace(pairs=order.pairs, cuts=cuts), einsum.dtype)


def _without_unused_labels(einsum: Node) -> Node:
    """A plan's constants may have used up some labels, and the node of a graph has none to spare."""
    attributes = einsum.attributes
    terms, output, _ = attributes.equation
    sizes: dict[int, int] = {}
    for term, x in zip(terms, einsum.inputs, strict=True):
        for label, extent in zip(term, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = extent
    numbers = {label: number for number, label in enumerate(sorted(sizes))}
    *own, last = (tuple([numbers[label] for label in term]) for term in (*terms, output))
    attributes = attributes._replace(
        equation=Equation(tuple(own), last, tuple([sizes[label] for label in numbers])),
        cuts=tuple([(numbers[label], chunk) for label, chunk in attributes.cuts if label in numbers]),
    )
    return ops.einsum(einsum.inputs, attributes, einsum.dtype)
