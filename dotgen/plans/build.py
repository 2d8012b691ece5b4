"""Make a plan: search, set the constants apart, and compile what is left."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

from dotgen import dispatch
from dotgen.backends.cpu.watching import gain_bits, is_harmless
from dotgen.backends.interface import Backend, forced_route
from dotgen.compiler.call_graph import CallGraph, call_graph, is_generic
from dotgen.compiler.fit import fit
from dotgen.compiler.generic_call import commutes, estimated_bytes, fit_generic
from dotgen.compiler.pipeline import Precompiled
from dotgen.compiler.working_memory import check_result, default_limit
from dotgen.core.errors import DTypeError, OutOfMemoryError, RangeError
from dotgen.core.watch import EACH, UNWATCHED, WHOLE
from dotgen.frameworks.stripping.steps import Setting, fitted_order, with_floats
from dotgen.frontend.computation import Computation, Planned
from dotgen.frontend.nodes import asked_limit
from dotgen.frontend.options import Options
from dotgen.ir.ops import Equation
from dotgen.lowering.schedule import Layout
from dotgen.passes.choose import choose_order, rates_for, sequenced
from dotgen.passes.order import has_equal_steps, network_of
from dotgen.planner.budget import reordering_budget
from dotgen.planner.cost import cost_of, prices_for
from dotgen.planner.network import Order
from dotgen.planner.parts import rejoin, split
from dotgen.planner.request import check_seconds
from dotgen.plans.folding import Constants, Split
from dotgen.plans.plan_type import Plan, Shortcut
from dotgen.report.summary import Summary, summarise, work_of, work_without_routes

# A plan is made to be called again, so its search may last as long as this many calls.
EXPECTED_CALLS = 20
# An order that runs for longer is planned for some other machine. What happens to be free on this one
# then gives it cuts, up to this slowdown, but does not change its pairs.
DAY = 86_400
MOST_SLOWDOWN = 1000


class Problem(NamedTuple):
    equation: Equation
    names: Sequence[Any]  # the user's, for each label
    layouts: Sequence[Layout]
    aliases: tuple[int, ...] | None
    options: Options
    backend: Backend
    search_seconds: float | None
    tune: bool
    library: str | None  # of the constants


def build(problem: Problem, constants: Mapping[int, Any]) -> Plan:
    """`constants` has the plan's own arrays by position, or None where only a shape is known."""
    equation, _, layouts, aliases, options, backend, seconds, *_ = problem
    graph = _graph_of(equation, layouts, options, aliases)
    if options.max_bytes is None:
        check_result(graph, backend)
    working_limit = asked_limit(graph.einsum, Computation("einsum", None, options), graph.new_bytes)
    if seconds is not None:
        check_seconds(seconds)
        seconds = seconds if options.max_bytes is None else seconds / 2  # the rest is for the cuts
    problem = problem._replace(search_seconds=seconds)
    foldable = () if options.strip_exponent else constants
    order = choose_order(graph.einsum, options.optimize, backend, seconds, EXPECTED_CALLS, foldable)
    if constants and not all(x is None or commutes(x) for x in constants.values()):
        order = sequenced(graph.einsum, order, backend)
    planned = Planned(equation, tuple([x.shape for x in layouts]), order, working_limit, problem.tune)
    whole = Computation("planned", planned, options._replace(optimize=True))
    if not constants:
        whole, summary, ahead = _compile(problem, whole, [(n,) for n in range(len(layouts))])
        dispatch.offer(whole.arguments, ahead)
        return Plan(whole, summary)

    folded = partial(_with_constants, problem, graph, whole, constants)
    try:
        # A folded zero would make a nan of an infinity.
        return folded(UNWATCHED if 0 in equation.sizes or not foldable else EACH)
    except RangeError:  # the other operands may bring the constants' product back into range
        plan = folded(UNWATCHED)
    with suppress(RangeError):
        gain = gain_bits(list(constants.values()))
        if is_harmless(gain, graph.einsum.attributes.accumulator):
            plan._shortcut = Shortcut(folded(WHOLE), gain, graph.einsum.attributes.accumulator)
    return plan


def _graph_of(
    equation: Equation, layouts: Sequence[Layout], options: Options, aliases: tuple[int, ...] | None
) -> CallGraph:
    graph = call_graph(equation, layouts, None, options, aliases)
    if options.strip_exponent:  # whose steps share no products
        return call_graph(equation, layouts, None, with_floats(options, graph.einsum.dtype))
    return graph


def _with_constants(
    problem: Problem, graph: CallGraph, whole: Computation, arrays: Mapping[int, Any], watch: int
) -> Plan:
    """The constants are contracted ahead only if that is watched, and their products fit the limit."""
    planned: Planned = whole.arguments
    order, network = planned.order, network_of(graph.einsum)
    most = default_limit(graph, problem.backend) if planned.working_limit == inf else planned.working_limit
    cut = {cut.label for cut in order.cuts}
    fixed = frozenset([n for n in arrays if watch and cut.isdisjoint(network.terms[n])])
    parts, rest = split(network, order.pairs, fixed, most // graph.einsum.attributes.accumulator.itemsize)
    constants = Constants(whole, arrays, Split(tuple(parts), rest, fixed, watch))
    left = constants.remainder(problem.layouts, problem.aliases, None)
    problem = problem._replace(layouts=left.layouts, aliases=left.aliases)
    fitted, summary, ahead = _compile(
        problem, left.computation, [part.members for part in parts], tuple(sorted(arrays))
    )
    own: Planned = fitted.arguments
    pairs = order.pairs if own.order.pairs == rest else rejoin(parts, own.order.pairs)
    planned = replace(
        planned, order=Order(pairs, own.order.cuts), shares=own.shares, most_seconds=own.most_seconds
    )
    whole = whole._replace(arguments=planned)
    left_over = constants.split._replace(rest=own.order.pairs)
    constants = Constants(whole, arrays, left_over, problem.library, constants.products)
    dispatch.offer(constants.planned, ahead)
    return Plan(whole, summary, constants)


def _compile(
    problem: Problem,
    computation: Computation,
    members: Sequence[tuple[int, ...]],
    constants: tuple[int, ...] = (),
) -> tuple[Computation, Callable[[], Summary], Precompiled | None]:
    """Return the computation with the cuts that it needs, what makes its report, and its program."""
    _, names, layouts, aliases, given, backend, seconds, tune, _ = problem
    planned: Planned = computation.arguments
    order, working_limit, most, ahead = planned.order, planned.working_limit, inf, None
    graph = _graph_of(planned.equation, layouts, computation.options, aliases)
    if aliases is not None and not has_equal_steps(graph.einsum, order.pairs):
        graph, aliases = _graph_of(planned.equation, layouts, computation.options, None), None
    try:
        budget = reordering_budget(given.optimize, EXPECTED_CALLS, seconds if working_limit < inf else None)
        if given.strip_exponent:
            setting = Setting(backend, here=working_limit == inf)
            order, working = fitted_order(graph.einsum, order, setting, working_limit, budget)
            work = partial(work_without_routes, graph, order, "scaled")
        elif not is_generic(graph):
            if working_limit == inf and (whole := _seconds_if_long(graph, order, backend)) > DAY:
                budget, most = None, MOST_SLOWDOWN * whole
            fitted = fit(
                graph,
                order,
                backend,
                working_limit,
                budget,
                here=working_limit == inf,
                most_seconds=most,
                tune=tune,
            )
            ahead = Precompiled(fitted, computation.options, tuple(layouts), aliases, backend, forced_route())
            order, working, work = fitted.order, fitted.working_bytes, partial(work_of, fitted)
        elif backend.name == "cpu":
            order, working = fit_generic(graph, order, backend, working_limit)
            work = partial(work_without_routes, graph, order, "numpy")
        else:
            raise DTypeError(f"{graph.einsum.dtype} is not supported on {backend.name}")
    except OutOfMemoryError:
        if working_limit < inf:
            raise
        # No limit was asked for, and the order is worth a look even though it can never run.
        working, work = estimated_bytes(graph, order), partial(work_without_routes, graph, order, "none")
    planned = replace(planned, order=order, shares=aliases is not None, most_seconds=most)
    return (
        computation._replace(arguments=planned),
        lambda: summarise(graph, order, work(), working, backend, names, members, constants),
        ahead,
    )


def _seconds_if_long(graph: CallGraph, order: Order, backend: Backend) -> float:
    """Return the estimated time of a call, or 0 where a glance shows that it is short."""
    network = network_of(graph.einsum)
    if prod(network.sizes) < 2**40:
        return 0
    prices = prices_for(*rates_for(graph.einsum, backend), len(network.terms))
    return min(cost_of(network, prices, order.pairs), 2**900) * prices.seconds
