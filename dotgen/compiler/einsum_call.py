"""Order one einsum, fit it in memory and bind it, whether it stands alone or inside a graph."""

from functools import partial
from math import inf

from dotgen.arrays.host import HOST
from dotgen.arrays.space import Space
from dotgen.compiler.call_graph import CallGraph, is_generic
from dotgen.compiler.fit import Fitted, fit
from dotgen.compiler.generic_call import GenericCall
from dotgen.compiler.kernel_call import KernelCall
from dotgen.compiler.not_negative import NotNegative
from dotgen.compiler.refitting import Refitting, is_cramped
from dotgen.compiler.working_memory import check_result, default_limit
from dotgen.core.errors import DTypeError
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.semirings import MAX_TIMES
from dotgen.frontend.computation import Planned
from dotgen.passes.choose import order_of
from dotgen.planner.budget import reordering_budget


def compile_einsum(
    graph: CallGraph, space: Space, planned: Planned | None = None, fitted: Fitted | None = None
) -> GenericCall | KernelCall | Refitting | NotNegative:
    """The einsum's node has its order and its limit. `fitted` is used if there is still memory for it."""
    backend, asked = space.backend, graph.einsum.attributes
    check_result(graph, backend)
    order, working_limit = (
        order_of(graph.einsum, backend),
        inf if asked.working_limit is None else asked.working_limit,
    )
    if is_generic(graph):
        if space is not HOST:
            raise DTypeError(f"{graph.einsum.dtype} is not supported on {space.name}")
        return GenericCall(graph, order, working_limit)
    budget = reordering_budget(asked.search) if asked.pairs is None and len(order.pairs) > 1 else None
    fit_in = partial(fit, graph, order, backend, budget=budget)
    if planned:
        fit_in = partial(fit_in, most_seconds=planned.most_seconds, tune=planned.tune)
    if fitted is None or ALWAYS_FREE < fitted.working_bytes > default_limit(graph, backend):
        fitted = fit_in(working_limit)
    bind = partial(KernelCall, graph, space=space)
    largest = fitted.working_bytes + graph.new_bytes * (space is HOST)
    call: KernelCall | Refitting
    if is_cramped(fitted, working_limit) or largest > ALWAYS_FREE:
        call = Refitting(graph, backend, working_limit, fit_in, bind, fitted)
    else:
        call = bind(fitted)
    return NotNegative(call) if asked.semiring == MAX_TIMES and space is HOST else call
