"""A constructor for each op, which infers its shape. The arguments are taken to be valid."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dotgen.core.activations import Activation
from dotgen.core.dtypes import DType, accumulator_for
from dotgen.core.epilogue import PLAIN, Epilogue
from dotgen.core.semirings import ORDINARY
from dotgen.core.watch import UNWATCHED
from dotgen.ir.node import Node

Axes: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]

DROPPED = -1


class DotDimensionNumbers(NamedTuple):
    """`((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`, each a tuple of axes."""

    contracting: tuple[Axes, Axes]
    batch: tuple[Axes, Axes] = ((), ())


class Equation(NamedTuple):
    """A label for each axis of each operand and of the result. Labels number from 0.

    A label may repeat within a term, and an axis of size 1 may carry a label of any size.
    """

    terms: tuple[Axes, ...]
    output: Axes
    sizes: Shape

    @property
    def shape(self) -> Shape:
        return tuple([self.sizes[label] for label in self.output])


class Einsum(NamedTuple):
    """The fields after the epilogue hold what the caller of a graph's einsum asked of its order."""

    equation: Equation
    accumulator: DType
    precision: str = "highest"
    epilogue: Epilogue = PLAIN
    pairs: tuple[tuple[int, int], ...] | None = None
    cuts: tuple[tuple[int, int], ...] = ()  # a label and its chunk
    working_limit: int | None = None  # the bytes that may be used beyond the result
    search: str = "auto"  # or "greedy" or "optimal", where there are no pairs
    semiring: str = ORDINARY

    @property
    def is_bounded(self) -> bool:
        return self.working_limit is not None or bool(self.cuts)


class Dot(NamedTuple):
    """Result axis i is axis `permutation[i]` of (batch, free lhs, free rhs)."""

    dimension_numbers: DotDimensionNumbers
    permutation: Axes
    accumulator: DType
    precision: str = "highest"
    epilogue: Epilogue = PLAIN
    watch: int = UNWATCHED
    semiring: str = ORDINARY


class Sum(NamedTuple):
    """Result axis i is axis `kept[i]` of the operand, and the other axes are summed."""

    kept: Axes
    accumulator: DType
    epilogue: Epilogue = PLAIN
    watch: int = UNWATCHED
    semiring: str = ORDINARY


def parameter(shape: Shape, dtype: DType, name: str | None = None) -> Node:
    return Node("parameter", (), shape, dtype, None, name)


def constant(value: np.ndarray[Any, Any], name: str | None = None) -> Node:
    """The value is C-contiguous, in native byte order, and never written again."""
    return Node("constant", (), value.shape, value.dtype, value, name)


def transpose(x: Node, permutation: Axes) -> Node:
    return Node("transpose", (x,), tuple([x.shape[axis] for axis in permutation]), x.dtype, permutation)


def broadcast(x: Node, shape: Shape) -> Node:
    """Broadcast as NumPy does, with the last axes lined up."""
    return x if x.shape == shape else Node("broadcast", (x,), shape, x.dtype)


def diagonal(x: Node, targets: Axes) -> Node:
    """Axis i of `x` follows result axis `targets[i]`, or has size 1 and is `DROPPED`."""
    extents = dict(zip(targets, x.shape, strict=True))
    extents.pop(DROPPED, None)
    return Node("diagonal", (x,), tuple([extents[axis] for axis in range(len(extents))]), x.dtype, targets)


def conjugate(x: Node) -> Node:
    return Node("conjugate", (x,), x.shape, x.dtype) if x.dtype.kind == "c" else x


def astype(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Node("astype", (x,), x.shape, dtype)


# In the three ops below, an input after the operands is the epilogue's addend, which broadcasts.


def einsum(inputs: tuple[Node, ...], attributes: Einsum, dtype: DType) -> Node:
    return Node("einsum", inputs, attributes.equation.shape, dtype, attributes)


def dot_general(inputs: tuple[Node, ...], attributes: Dot, dtype: DType) -> Node:
    lhs, rhs = inputs[0].shape, inputs[1].shape
    axes = result_axes(attributes, len(lhs), len(rhs))
    shape = tuple([rhs[right] if left is None else lhs[left] for left, right in axes])  # type: ignore[index]
    return Node("dot_general", inputs, shape, dtype, attributes)


def reduce_sum(inputs: tuple[Node, ...], attributes: Sum, dtype: DType) -> Node:
    return Node("sum", inputs, tuple([inputs[0].shape[axis] for axis in attributes.kept]), dtype, attributes)


def result_axes(dot: Dot, lhs_rank: int, rhs_rank: int) -> list[tuple[int | None, int | None]]:
    """Return, for each axis of a product, the axis of lhs and of rhs that it follows, if any."""
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dot.dimension_numbers
    axes: list[tuple[int | None, int | None]] = list(zip(lhs_batch, rhs_batch, strict=True))
    axes += [(axis, None) for axis in range(lhs_rank) if axis not in lhs_summed and axis not in lhs_batch]
    axes += [(None, axis) for axis in range(rhs_rank) if axis not in rhs_summed and axis not in rhs_batch]
    return [axes[axis] for axis in dot.permutation]


def activation(x: Node, function: Activation) -> Node:
    return Node("activation", (x,), x.shape, x.dtype, function)


def summed(x: Node, kept: Axes) -> Node:
    """Return the sum over the axes that are not kept, in the dtype of `x`."""
    return reduce_sum((x,), Sum(kept, accumulator_for(x.dtype)), x.dtype)
