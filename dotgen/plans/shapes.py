"""The shapes that a plan takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from dotgen.core.errors import ShapeError, brief
from dotgen.ir.ops import Equation, Shape


@dataclass(frozen=True, slots=True, eq=False)
class Shapes:
    """A request's arguments. It hashes by identity, however many the operands."""

    equation: Equation
    shapes: tuple[Shape, ...]
    positions: tuple[int, ...] | None = None  # in the spec, where that is not 0, 1, 2 and so on


def planned_equation(planned: Shapes, shapes: Sequence[Shape]) -> Equation:
    """The form of a plan's requests."""
    check_count(len(planned.shapes), len(shapes))
    for number, (shape, expected) in enumerate(zip(shapes, planned.shapes, strict=True)):
        if shape != expected:
            position = planned.positions[number] if planned.positions else number
            raise ShapeError(
                f"operand {position} has shape {brief(shape)}, but the plan is for {brief(expected)}"
            )
    return planned.equation


def check_count(expected: int, given: int, note: str = "") -> None:
    if given != expected:
        raise ShapeError(f"the plan takes {expected} operand{'s' * (expected != 1)}{note}, not {given}")
