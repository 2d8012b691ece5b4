"""What a plan tells of each of its steps."""

from dataclasses import dataclass

from dotgen.ir.ops import DotDimensionNumbers


@dataclass(frozen=True, slots=True)
class Step:
    """`shape` is that of one run's result. `flops`, `bytes` and `seconds` add up all runs in a call."""

    equation: str  # in the user's labels
    inputs: tuple[int, ...]  # earlier steps by their number, and operand n of the call as ~n
    dimension_numbers: DotDimensionNumbers | None  # None for a sum or a copy of one operand
    route: str
    shape: tuple[int, ...]
    runs: int  # the number of slices, or 1 if no slice changes it
    flops: int
    bytes: int
    seconds: float  # an estimate
