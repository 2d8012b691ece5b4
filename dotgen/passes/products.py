"""Turn einsums into DotGenerals before the device is known, along the order that suits the CPU."""

from collections.abc import Sequence

from dotgen.backends.cpu.backend import CPU
from dotgen.ir import ops
from dotgen.ir.node import Node, execution_order
from dotgen.passes.order import order_einsums
from dotgen.passes.rules import apply_rule


def expand_einsums(outputs: Sequence[Node]) -> list[Node]:
    return apply_rule(outputs, lambda node, _: steps_of(node)[-1] if node.op == "einsum" else None)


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
