"""A call without its arrays. Every einsum, convolution, plan and graph is one of these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dotgen.core.errors import ArgumentError, ShapeError, brief
from dotgen.frontend import products
from dotgen.frontend.equation import einsum_equation
from dotgen.frontend.options import DEFAULTS, Options, checked
from dotgen.ir.ops import Axes, Equation, Shape
from dotgen.planner.network import Order


@dataclass(frozen=True, slots=True, eq=False)
class Planned:
    """An einsum whose shapes, order and slices are fixed. It hashes by identity, however long it is."""

    equation: Equation
    shapes: tuple[Shape, ...]
    order: Order
    working_limit: float = inf  # the bytes that may be used beyond the result, for any layout
    tune: bool = False
    shares: bool = False  # some operands were the same array, so each call looks whether they still are
    most_seconds: float = inf  # more cuts may not make a call slower than this
    positions: tuple[int, ...] | None = None  # of the operands in the spec, where that is not 0, 1, 2...


class Computation(NamedTuple):
    """Plain, hashable data, which keys the call cache. `kind` says what the `arguments` are:

    a key of `EQUATIONS`   what that function takes, such as an einsum's spec
    "ragged"               the labels of the result: see `frontend/ragged.py`
    "conv"                 a `ConvArguments`
    "graph"                a `Build`, whose option `optimize` may be a `Folding`

    The last three count as graphs, and give a tuple of results in C order. The others are einsums, with one.
    """

    kind: str
    arguments: Any
    options: Options = DEFAULTS

    @property
    def is_graph(self) -> bool:
        return self.kind not in EQUATIONS

    @property
    def planned(self) -> Planned | None:
        return self.arguments if self.kind == "planned" else None

    def equation(self, shapes: Sequence[Shape]) -> Equation:
        return EQUATIONS[self.kind](self.arguments, shapes)

    def with_options(self, **changes: Any) -> "Computation":
        return self._replace(options=self.options._replace(**changes))

    def checked(self) -> "Computation":
        """Return it with each option in its one spelling, or raise what is wrong with one."""
        return self._replace(options=checked(self.options))

    def hashable(self) -> "Computation":
        """The same, and with tuples for the lists of a path."""
        return self.checked().with_options(optimize=_frozen(self.options.optimize))


def einsum_of(terms: Sequence[Axes], output: Axes, options: Options) -> Computation:
    return Computation("einsum", (tuple(terms), output), options)


def copy_of(rank: int) -> Computation:
    """Return the computation that copies its operand to `out`."""
    return Computation("transpose", tuple(range(rank)))


def check_count(expected: int, given: int, note: str = "") -> None:
    if given != expected:
        raise ShapeError(f"the plan takes {expected} operand{'s' * (expected != 1)}{note}, not {given}")


def check_shape(position: int, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        raise ShapeError(
            f"operand {position} has shape {brief(shape)}, but the plan is for {brief(expected)}"
        )


def _planned_equation(planned: Planned, shapes: Sequence[Shape]) -> Equation:
    check_count(len(planned.shapes), len(shapes))
    for number, (shape, expected) in enumerate(zip(shapes, planned.shapes, strict=True)):
        check_shape(planned.positions[number] if planned.positions else number, shape, expected)
    return planned.equation


def _frozen(value: Any, depth: int = 2) -> Any:
    if isinstance(value, list | tuple | set | np.ndarray) and depth and np.iterable(value):
        return tuple(_frozen(item, depth - 1) for item in value)
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"optimize must be a name, a path or a hashable optimiser, not {brief(value)}"
        ) from None
    return value


EQUATIONS: dict[str, Callable[[Any, Sequence[Shape]], Equation]] = {
    "einsum": einsum_equation,
    "dot_general": products.dot_general_equation,
    "batch_dot": products.batch_dot_equation,
    "matmul": products.matmul_equation,
    "dot": products.dot_equation,
    "transpose": products.transpose_equation,
    "planned": _planned_equation,
}
