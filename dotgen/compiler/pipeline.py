"""`compile_call`, the one way from a computation to something that runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from dotgen.arrays.space import Space
from dotgen.backends.interface import Backend, forced_route
from dotgen.compiler.call_graph import call_graph
from dotgen.compiler.einsum_call import compile_einsum
from dotgen.compiler.executable import Repeatable
from dotgen.compiler.fit import Fitted
from dotgen.compiler.ragged_call import RaggedCall
from dotgen.frontend.computation import Computation
from dotgen.frontend.nodes import as_asked, outputs_of
from dotgen.frontend.options import Options
from dotgen.ir import ops
from dotgen.lowering.schedule import Layout
from dotgen.runtime.executors import Workers


class CompiledCall(Protocol):
    """It keeps nothing between calls, so threads may share it."""

    @property
    def repeatable(self) -> Repeatable | None:
        """What the extension needs to make the call by itself, if it can."""

    def __call__(self, arrays: Sequence[Any], out: Any, workers: Workers, /) -> Any:
        """Take regular arrays with the layouts that it was made for, and an `out` that overlaps none."""


class Precompiled(NamedTuple):
    """A plan's program, and everything beside the plan that it was compiled for."""

    fitted: Fitted
    options: Options
    operands: tuple[Layout, ...]
    aliases: tuple[int, ...] | None
    backend: Backend
    route: str | None


def compile_call(
    computation: Computation,
    operands: Sequence[Layout],
    out: Layout | None,
    aliases: tuple[int, ...] | None,
    space: Space,
    ahead: Precompiled | None = None,
) -> CompiledCall:
    """Return the call, having raised whatever is wrong with it. Operand i is the array `aliases[i]`."""
    if computation.kind == "ragged":
        return RaggedCall(computation, operands, space)
    if computation.is_graph:
        from dotgen.compiler.graph_call import GraphCall  # its passes would slow `import dotgen`

        parameters = [ops.parameter(shape, dtype) for shape, _, dtype in operands]
        outputs, strides = outputs_of(computation, parameters), [x.strides for x in operands]
        return GraphCall(parameters, strides, outputs, computation.options.optimize, space)
    computation = computation.checked()
    options, backend = computation.options, space.backend
    graph = call_graph(computation.equation([x.shape for x in operands]), operands, out, options, aliases)
    graph = graph._replace(einsum=as_asked(graph.einsum, computation, graph.new_bytes, backend))
    setting = options._replace(order="K"), tuple(operands), aliases, backend, forced_route()
    fitted = ahead.fitted if ahead and graph.result_strides is None and ahead[1:] == setting else None
    return compile_einsum(graph, space, computation.planned, fitted)
