"""How fast a device works, for estimates of time."""

from typing import NamedTuple


class Rates(NamedTuple):
    """A roofline for one device and dtype. It depends on the kind of machine, never on a timing."""

    multiply_adds: float  # per second
    bytes: float  # per second, read or written
    step_seconds: float  # the fixed cost of one step


class Cache(NamedTuple):
    """The cache in which the intermediates of one block of a chain should stay."""

    bytes: int
    workers: int = 1  # blocks that run at once, each in a cache of its own
    chains_products: bool = False  # if not, only elementwise producers run in blocks
