"""Turn einsums into DotGenerals before the device is known, along the order that suits the CPU."""

from collections.abc import Sequence

from dotgen.backends.cpu.backend import CPU
from dotgen.core.epilogue import PLAIN
from dotgen.ir import ops
from dotgen.ir.node import Node, execution_order
from dotgen.ir.ops import Einsum, Equation
from dotgen.passes.order import order_einsums
from dotgen.passes.rules import Sole, apply_rule


def expand_einsums(outputs: Sequence[Node]) -> list[Node]:
    return apply_rule(outputs, _expanded)


def _expanded(node: Node, sole: Sole) -> Node | None:
    if node.op == "sum" and len(node.inputs) == 1 and node.attributes.epilogue == PLAIN:
        (x,) = node.inputs
        if x.op == "multiply" and x.dtype == node.dtype and len(node.shape) < len(x.shape) and sole(x):
            return _sum_of_products(node)
    return steps_of(node)[-1] if node.op == "einsum" else None


def _sum_of_products(total: Node) -> Node | None:
    """`(a * b).sum(axes)` is a product, if both factors run along every summed axis."""
    (products,), (kept, accumulator, _) = total.inputs, total.attributes
    rank, shape = len(products.shape), products.shape
    terms = tuple([tuple(range(rank - len(x.shape), rank)) for x in products.inputs])
    for x in products.inputs:
        extents = (1,) * (rank - len(x.shape)) + x.shape
        if any(extents[axis] != shape[axis] for axis in range(rank) if axis not in kept):
            return None
    return steps_of(
        ops.einsum(products.inputs, Einsum(Equation(terms, kept, shape), accumulator), total.dtype)
    )[-1]


def steps_of(einsum: Node) -> list[Node]:
    """Return the new nodes that compute an einsum from its inputs, in execution order."""
    # Stand-ins keep the walks from running on into the rest of the graph.
    new = {ops.parameter(x.shape, x.dtype): x for x in einsum.inputs}
    steps = []
    for node in execution_order(order_einsums([einsum.with_inputs(tuple(new))], CPU)):
        if node.op != "parameter":
            new[node] = node.with_inputs(tuple([new[source] for source in node.inputs]))
            steps.append(new[node])
    return steps
