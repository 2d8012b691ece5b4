"""What a plan tells of each of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from dotgen.backends.interface import Route
from dotgen.ir.ops import DotDimensionNumbers
from dotgen.lowering.contraction import Contraction
from dotgen.lowering.schedule import Schedule


@dataclass(frozen=True, slots=True)
class Step:
    dimension_numbers: DotDimensionNumbers | None  # None for a sum or a conversion of one operand
    route: str
    shape: tuple[int, ...]  # of the result
    flops: int
    bytes: int
    seconds: float  # an estimate


def steps_of(schedule: Schedule, routes: Sequence[Route]) -> tuple[Step, ...]:
    steps = []
    for (work, _, shape, numbers, _), route in zip(schedule.instructions, routes, strict=True):
        flops = work.multiply_adds * (2 if numbers else 1) if isinstance(work, Contraction) else 0
        steps.append(Step(numbers, route.name, shape, flops, work.bytes_moved, route.seconds))
    return tuple(steps)
