"""The shapes and types of `ragged_dot` and its gradients, and what can be wrong with a call.

Three arrays meet in it: lhs `mk`, rhs `gkn` and the result `mn`. Each is a ragged product of the other two
or a gradient of one, so the three products are closed under differentiation. A computation names its result.
"""

from collections.abc import Sequence
from typing import Any

from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import DTypeError, ShapeError, brief
from dotgen.frontend.computation import Computation
from dotgen.frontend.einsum import build_einsum
from dotgen.frontend.options import Options, checked
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import DotDimensionNumbers, Equation

# For each result, its two operands. The sizes are the third.
OPERANDS = {"mn": ("mk", "gkn"), "mk": ("mn", "gkn"), "gkn": ("mk", "mn")}

_NAMES = "lhs", "rhs", "group_sizes"
_WORDS = {"m": "rows", "k": "terms in a sum", "n": "columns", "g": "groups"}


def ragged(result: str, precision: Any, preferred: Any) -> Computation:
    options = Options(precision=precision, preferred_element_type=preferred)
    return Computation("ragged", result, options)


def as_dense(computation: Computation) -> Computation:
    """Return the product of each row with each matrix, to which a library can apply its rules for types."""
    return Computation("dot_general", DotDimensionNumbers(((1,), (1,))), computation.options)


def extents_of(computation: Computation, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Return the extent of each label. They may be symbolic."""
    found: dict[str, tuple[Any, str, Sequence[Any]]] = {}
    for name, term, shape in zip(_NAMES, (*OPERANDS[computation.arguments], "g"), shapes, strict=True):
        if len(shape) != len(term):
            axes = ", ".join(term).replace("g", "groups") + "," * (len(term) == 1)
            raise ShapeError(f"{name} must have shape ({axes}), not {brief(tuple(shape))}")
        for label, extent in zip(term, shape, strict=True):
            known, owner, whole = found.setdefault(label, (extent, name, shape))
            if known != extent:
                raise ShapeError(
                    f"{owner}, shape {brief(tuple(whole))}, has {known} {_WORDS[label]}, "
                    f"but {name}, shape {brief(tuple(shape))}, has {extent}"
                )
    return {label: extent for label, (extent, *_) in found.items()}


def shape_of(computation: Computation, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    return tuple(map(extents_of(computation, shapes).__getitem__, computation.arguments))


def typed_product(computation: Computation, types: Sequence[DType]) -> Node:
    """Return an ordinary product with the call's types: its own, its accumulator and its inputs'."""
    check_sizes_dtype(types[2])
    operands = [ops.parameter((1,), dtype) for dtype in types[:2]]
    return build_einsum(Equation(((0,), (0,)), (), (1,)), operands, None, checked(computation.options))


def gradient_of(computation: Computation, position: int, cotangent: Any, other: Any) -> tuple[str, list[Any]]:
    """Return the result and the two operands of the product that gives one operand's gradient."""
    terms = OPERANDS[computation.arguments]
    arrays = {computation.arguments: cotangent, terms[1 - position]: other}
    return terms[position], [arrays[term] for term in OPERANDS[terms[position]]]


def check_sizes_dtype(dtype: DType) -> None:
    if dtype.kind not in "iu":
        raise DTypeError(f"group_sizes must be integers, not {dtype}")


def check_sizes(sizes: Array, rows: int) -> None:
    """For sizes on the host. Those on a device cannot be read without a wait."""
    values = sizes.reshape(-1).tolist()  # whose sum cannot wrap
    if values and (least := min(values)) < 0:
        raise ShapeError(f"group_sizes[{values.index(least)}] is {least}, and a size cannot be negative")
    if (total := sum(values)) > rows:
        raise ShapeError(f"group_sizes add up to {total}, but lhs has only {rows} rows")
