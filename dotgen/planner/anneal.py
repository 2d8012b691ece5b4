"""One run of simulated annealing on an order."""

from math import ceil, inf
from random import Random

from dotgen.planner.budget import Budget
from dotgen.planner.cost import Prices
from dotgen.planner.engine import Engine
from dotgen.planner.network import Network, Pairs
from dotgen.planner.rotations import Cooling, Tree

# The longest call of the inner loop, and so the longest that Ctrl-C or a deadline waits.
SEGMENT_SECONDS = 0.05


def cool(
    engine: Engine,
    network: Network,
    prices: Prices,
    start: Pairs,
    temperature: float,
    seconds: float,
    budget: Budget,
    random: Random,
    last: bool = False,
) -> Tree:
    """Return the best tree of one run from `temperature` down to zero, or else its `last`."""
    best: Tree = (inf, start)
    sweep, call = engine.sweep_seconds(network), engine.call_seconds(network)
    segments = ceil(seconds / max(SEGMENT_SECONDS, 3 * call))
    sweeps = ceil(seconds / segments / sweep)
    for segment in range(segments, 0, -1):
        budget.spent += sweeps * sweep + call
        hot, cold = (temperature * point / segments for point in (segment, segment - 1))
        latest, found = engine.anneal(
            network, prices, start, Cooling(hot, cold, sweeps, random.getrandbits(48))
        )
        start, best = latest[1], latest if last else min(best, found, key=lambda tree: tree[0])
        if budget.is_overdue():
            break
    return best
