"""What a computation will do, worked out from shapes and dtypes alone, and an einsum as calls on pairs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from operator import eq
from typing import Any, NamedTuple

from dotgen.backends.interface import Backend
from dotgen.core.dtypes import DType
from dotgen.core.errors import DotgenError
from dotgen.core.watch import EACH, UNWATCHED
from dotgen.dispatch import Run, cached
from dotgen.frontend import ragged
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.einsum import build_einsum
from dotgen.frontend.nodes import as_asked, asked_limit, outputs_of, result_bytes
from dotgen.frontend.options import Options, supported
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Equation, Shape
from dotgen.passes.choose import limit_of, order_of, sequenced, watch_for
from dotgen.passes.order import Origin, expand


class TypedEinsum(NamedTuple):
    """A valid einsum without `out`. Its node has the result's shape and dtype."""

    einsum: Node
    computation: Computation  # checked

    @property
    def equation(self) -> Equation:
        equation: Equation = self.einsum.attributes.equation
        return equation

    @property
    def options(self) -> Options:
        return self.computation.options

    @property
    def is_elementwise(self) -> bool:
        """Whether nothing is summed, and the result has the first operand's labels in their order."""
        terms, output, sizes = self.equation
        return terms[0] == output and len(output) == len(sizes)


class PairCall(NamedTuple):
    """One call on earlier values: the operands number from 0, and then the calls' results."""

    computation: Computation
    inputs: tuple[int, ...]


@cached
def describe(computation: Computation, shapes: tuple[Shape, ...], types: tuple[DType, ...]) -> TypedEinsum:
    computation = computation.checked()
    einsum = build_einsum(computation.equation(shapes), _parameters(shapes, types), None, computation.options)
    return TypedEinsum(einsum, computation)


def ignores_extents(computation: Computation) -> bool:
    """Return whether one structure serves all extents from 2 up."""
    options = computation.options
    return not computation.planned and options.max_bytes is None and type(options.optimize) in (bool, str)


def structure_of(
    computation: Computation, shapes: Sequence[Sequence[Any]], types: tuple[DType, ...]
) -> TypedEinsum:
    """`describe`, with 2 for any larger extent if the options allow that. An extent may then be symbolic."""
    if ignores_extents(computation):
        small = tuple([tuple([n if type(n) is int and n < 2 else 2 for n in shape]) for shape in shapes])
        with suppress(DotgenError):  # which is raised again with the real shapes
            return describe(computation, small, types)
    return describe(computation, tuple([tuple(map(int, shape)) for shape in shapes]), types)


def result_shape(
    structure: TypedEinsum, shapes: Sequence[Sequence[Any]], are_equal: Callable[[Any, Any], bool] = eq
) -> tuple[Any, ...]:
    """Return the result's shape for the real `shapes`, or raise if they do not fit each other."""
    (terms, output, sizes), inputs = structure.equation, structure.einsum.inputs
    extents: dict[int, Any] = {}
    for term, x, shape in zip(terms, inputs, shapes, strict=True):
        for label, small, extent in zip(term, x.shape, shape, strict=True):
            if small == sizes[label] and not are_equal(extents.setdefault(label, extent), extent):
                structure.computation.equation([tuple(map(int, shape)) for shape in shapes])
    return tuple([extents[label] for label in output])


def describe_arrays(computation: Computation, arrays: Sequence[Any]) -> TypedEinsum:
    return describe(computation, tuple([x.shape for x in arrays]), tuple([x.dtype for x in arrays]))


def _parameters(shapes: Sequence[Shape], types: Sequence[DType]) -> list[Node]:
    return [
        ops.parameter(shape, supported(dtype, f"the dtype of operand {position}"))
        for position, (shape, dtype) in enumerate(zip(shapes, types, strict=True))
    ]


def bound_of(described: TypedEinsum) -> int | None:
    """Return the bytes beyond its result that a limit or given slices allow a call, if there are any."""
    einsum = _as_asked(described.computation, described.einsum)
    return limit_of(einsum) if einsum.attributes.is_bounded else None


@cached
def _as_asked(computation: Computation, einsum: Node) -> Node:
    return as_asked(einsum, computation, result_bytes(einsum))


def in_pairs(
    described: TypedEinsum, backend: Backend, slack: float | None = None, closest: int = EACH
) -> tuple[PairCall, ...]:
    """Return calls of one or two operands that follow the planned order, and keep the call's precision.

    With a `slack` none is watched: see `choose_order`. Otherwise they may raise `RangeError`.
    """
    return _in_pairs(described.computation, described.einsum, backend, slack, closest)


@cached
def _in_pairs(
    computation: Computation, einsum: Node, backend: Backend, slack: float | None, closest: int
) -> tuple[PairCall, ...]:
    options, attributes = computation.options, einsum.attributes
    given, accumulator = attributes.equation.terms, attributes.accumulator
    asked = _as_asked(computation.with_options(max_bytes=None) if slack else computation, einsum)
    order = order_of(asked, backend, slack)
    pairs = sequenced(einsum, order, backend).pairs if accumulator.kind == "O" else order.pairs
    between = Options(
        dtype=accumulator, casting="unsafe", precision=options.precision, semiring=options.semiring
    )
    last = between._replace(
        order=options.order,
        alpha=options.alpha,
        preferred_element_type=einsum.dtype,
        factor_type=options.factor_type,
    )
    between = between._replace(watch=UNWATCHED if slack else min(closest, watch_for(einsum, pairs, backend)))
    calls: list[PairCall] = []
    numbers: dict[Node | int, int] = {position: position for position in range(len(given))}
    for position, node in enumerate(einsum.inputs):
        if node.op == "astype":
            axes, numbers[position] = tuple(range(len(node.shape))), len(given) + len(calls)
            cast = einsum_of([axes], axes, Options(dtype=node.dtype, casting="unsafe"))
            calls.append(PairCall(cast, (position,)))
    origins: dict[Node, Origin] = {}
    result = expand(einsum, pairs, origins)
    for node, (sources, terms, output) in origins.items():
        # An operand still has its diagonals and its axes that broadcast.
        own = [given[x] if isinstance(x, int) else term for x, term in zip(sources, terms, strict=True)]
        numbers[node] = len(given) + len(calls)
        # With labels of its own, a step shares its place in the cache with every like one.
        labels = {label: n for n, label in enumerate(dict.fromkeys(chain(*own)))}
        *own, kept = (tuple([labels[label] for label in term]) for term in (*own, output))
        step = einsum_of(own, kept, last if node is result else between)
        calls.append(PairCall(step, tuple([numbers[x] for x in sources])))
    return tuple(calls)


def run_pairs(
    calls: Sequence[PairCall], operands: Sequence[Any], run: Callable[[Computation, list[Any]], Any]
) -> Any:
    values = dict(enumerate(operands))
    for number, (computation, inputs) in enumerate(calls, len(operands)):
        values[number] = run(computation, [values.pop(n) for n in inputs])
    return values[number]


def run_into_new(
    computation: Computation, arrays: Sequence[Any], empty: Callable[[Shape, DType], Any], run: Run
) -> Any:
    """Run with results that `empty` allocates, for a library that must own or align its memory."""
    if computation.is_graph:
        outputs = _outputs(computation, tuple([x.shape for x in arrays]), tuple([x.dtype for x in arrays]))
        return run(computation, arrays, tuple([empty(*output) for output in outputs]))
    einsum, checked = describe_arrays(computation, arrays)
    return run(beside_result(checked, einsum), arrays, empty(einsum.shape, einsum.dtype))


def beside_result(checked: Computation, einsum: Node) -> Computation:
    """Return the computation for an `out` that stands for a new result, which `max_bytes` includes."""
    if checked.options.max_bytes is None:
        return checked
    return checked.with_options(max_bytes=max(1, int(asked_limit(einsum, checked, result_bytes(einsum)))))


@cached
def _outputs(
    computation: Computation, shapes: tuple[Shape, ...], types: tuple[DType, ...]
) -> list[tuple[Shape, DType]]:
    if computation.kind == "ragged":
        return [(ragged.shape_of(computation, shapes), ragged.typed_product(computation, types).dtype)]
    return [(x.shape, x.dtype) for x in outputs_of(computation, _parameters(shapes, types))]
