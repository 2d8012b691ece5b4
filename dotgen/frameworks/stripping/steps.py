"""What a call with `strip_exponent` will do: its types, its order and cuts, and its calls on pairs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import frexp, inf, ldexp
from operator import add
from typing import Any, NamedTuple

from dotgen.backends.interface import Backend
from dotgen.compiler.call_graph import CallGraph
from dotgen.compiler.working_memory import check_result, default_limit, too_large
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.errors import DTypeError
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.watch import UNWATCHED, WHOLE
from dotgen.dispatch import cached
from dotgen.frameworks.described import PairCall, describe, in_pairs
from dotgen.frontend.computation import Computation, Planned
from dotgen.frontend.nodes import as_asked, result_bytes
from dotgen.frontend.options import Options
from dotgen.ir.node import Node
from dotgen.ir.ops import Equation, Shape
from dotgen.passes.choose import SLACK_SECONDS, order_of, rates_for
from dotgen.passes.order import network_of
from dotgen.planner.budget import Budget, reordering_budget
from dotgen.planner.cost import prices_for
from dotgen.planner.footprint import Footprint, Workspace, nodes_of
from dotgen.planner.network import Order
from dotgen.planner.slicing import MemoryModel, cut_to_fit

# What a step borrows for each element that it reads or writes: scaled copies and, on a GPU, magnitudes.
COPIES = {"cpu": 2.0, "cuda": 4.0}
_LEAST_ELEMENTS = 64  # which are never counted against a limit


class Setting(NamedTuple):
    """How the steps will be run."""

    backend: Backend
    here: bool = True  # so that free memory is a limit too
    watch: int = UNWATCHED
    work: DType | None = None  # in place of the call's own accumulator
    copies: float | None = None
    floats: DType = dtypes.FLOAT64  # for operands that are all integers


@dataclass(frozen=True, slots=True, eq=False)
class Steps:
    """The operands number from 0, and then the calls' results. The last call has the fraction of `alpha`."""

    equation: Equation
    order: Order
    calls: tuple[PairCall, ...]
    work: DType
    dtype: DType  # of the mantissa
    alpha: complex  # that fraction
    bits: int  # and the rest, as a power of two


def with_floats(options: Options, result: DType, floats: DType = dtypes.FLOAT64) -> Options:
    """Return options whose types can hold a mantissa, given the type of the ordinary result."""
    if result.kind == "O":
        raise DTypeError("strip_exponent scales floats, and the operands are objects")
    if result.kind in "biu":
        return options._replace(dtype=floats, preferred_element_type=None, casting="unsafe")
    return options


@cached
def steps_of(
    computation: Computation, shapes: tuple[Shape, ...], types: tuple[DType, ...], setting: Setting
) -> Steps:
    backend, precision = setting.backend, computation.options.precision  # of which None is left to a library
    einsum, checked = describe(computation, shapes, types)
    options = with_floats(checked.options, einsum.dtype, setting.floats)
    einsum, checked = describe(checked._replace(options=options), shapes, types)
    einsum = as_asked(einsum, checked, result_bytes(einsum), backend)
    asked, work = einsum.attributes, setting.work or einsum.attributes.accumulator
    order = order_of(einsum, backend, None if setting.watch else SLACK_SECONDS)
    budget = reordering_budget(asked.search) if asked.pairs is None else None
    limit = inf if asked.working_limit is None else asked.working_limit
    order, _ = fitted_order(einsum, order, setting._replace(work=work), limit, budget)

    plain = Computation("planned", Planned(asked.equation, shapes, Order(order.pairs)))
    *calls, last = in_pairs(describe(plain, shapes, (work,) * len(shapes)), backend, SLACK_SECONDS)
    alpha, bits = _parts(checked.options.alpha)
    between = Options(dtype=work, precision=precision, watch=setting.watch)
    final = between._replace(
        order="K" if checked.options.order == "K" else "C",
        alpha=alpha,
        factor_type=type(alpha),
        watch=min(setting.watch, WHOLE),  # the mantissa has no room for what lies far below its largest
    )
    calls = [x._replace(computation=x.computation._replace(options=between)) for x in calls]
    calls.append(last._replace(computation=last.computation._replace(options=final)))
    return Steps(asked.equation, order, tuple(calls), work, einsum.dtype, alpha, bits)


def fitted_order(
    einsum: Node, order: Order, setting: Setting, limit: float, budget: Budget | None
) -> tuple[Order, int]:
    """Return the order with the cuts that it needs, and the most bytes that it holds beside the result."""
    network, backend = network_of(einsum), setting.backend
    itemsize = (setting.work or einsum.attributes.accumulator).itemsize
    workspace = Workspace(setting.copies or COPIES[backend.name], inf)
    graph = CallGraph((), (), einsum, einsum.dtype, None, result_bytes(einsum))

    def peak_of(order: Order) -> int:
        cuts = {cut.label: cut for cut in order.cuts}
        return int(Footprint(network, nodes_of(network, order.pairs, ()), cuts).peak(workspace) * itemsize)

    if setting.here:
        check_result(graph, backend)
    if 0 in network.sizes:
        return Order(order.pairs), 0
    peak = peak_of(order)
    if setting.here and peak > ALWAYS_FREE:
        limit = min(limit, default_limit(graph, backend))
    if peak <= limit:
        return order, peak
    prices = prices_for(*rates_for(einsum, backend), len(network.terms))
    model = MemoryModel(max(_LEAST_ELEMENTS, limit // itemsize), workspace)
    found = cut_to_fit(network, prices, order, model, budget if len(order.pairs) > 1 else None)
    if found is None:
        raise too_large(graph, limit)
    return found, peak_of(found)


def _parts(alpha: complex) -> tuple[complex, int]:
    if alpha == 1:
        return 1, 0
    bits = frexp(max(abs(alpha.real), abs(alpha.imag)))[1]
    real, imaginary = ldexp(alpha.real, -bits), ldexp(alpha.imag, -bits)
    return complex(real, imaginary) if imaginary else real, bits


def evaluate(
    calls: Mapping[int, PairCall],
    operand: Callable[[int], tuple[Any, Any]],
    contract: Callable[[Computation, Sequence[Any]], Any],
    normalised: Callable[[Any], tuple[Any, Any]],
    last: int,
    add: Callable[[Any, Any], Any] = add,
) -> dict[int, tuple[Any, Any]]:
    """Make numbered calls, and return the results that none of them reads. That of `last` is left as it is.

    A value is an array and its bits, and stands for `array * 2**bits`. `operand` gives the others.
    """
    values: dict[int, tuple[Any, Any]] = {}
    for number, (computation, inputs) in calls.items():
        arrays, bits = zip(*[values.pop(n) if n in values else operand(n) for n in inputs], strict=True)
        result = contract(computation, arrays)
        del arrays
        if number != last:
            result, more = normalised(result)
            bits += (more,)
        values[number] = result, reduce(add, bits)
    return values


def numbered(steps: Steps) -> dict[int, PairCall]:
    return dict(enumerate(steps.calls, len(steps.equation.terms)))
