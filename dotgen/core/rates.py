"""How fast a device works, for estimates of time."""

from typing import NamedTuple


class Rates(NamedTuple):
    """A roofline for one device and dtype. It depends on the kind of machine, never on a timing."""

    multiply_adds: float  # per second
    bytes: float  # per second, read or written
    step_seconds: float  # the fixed cost of one step
