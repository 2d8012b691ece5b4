"""The estimate of time that every search minimises."""

from typing import NamedTuple

from dotgen.core.rates import Rates
from dotgen.planner.forest import Forest
from dotgen.planner.network import Network, Pairs


class Prices(NamedTuple):
    """Time, counted in multiply-adds.

    A step costs `repeats * (multiply-adds + element * elements read and written + step)`, where
    `repeats` is the largest among the operands that it depends on. Repeats make work on constants
    cheap, and work inside the loop over slices dear.
    """

    element: int
    step: int
    repeats: tuple[int, ...]
    seconds: float  # that one unit of cost stands for


def prices_for(rates: Rates, itemsize: int, count: int) -> Prices:
    """Return the prices on a device, for `count` operands that all change with every call."""
    element = round(itemsize * rates.multiply_adds / rates.bytes)
    step = round(rates.step_seconds * rates.multiply_adds)
    return Prices(element, step, (1,) * count, 1 / rates.multiply_adds)


def cost_of(network: Network, prices: Prices, pairs: Pairs) -> int:
    forest = Forest(network)
    elements, repeats = forest.elements, list(prices.repeats)
    total = 0
    for first, second in pairs:
        multiply_adds, written = forest.measure(first, second)
        forest.join(first, second)
        repeats.append(max(repeats[first], repeats[second]))
        moved = elements[first] + elements[second] + written
        total += repeats[-1] * (multiply_adds + prices.element * moved + prices.step)
    return total
