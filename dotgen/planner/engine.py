"""The inner loops of the searches, compiled or in Python, and what they cost to run.

Searches budget by these nominal times and never read a clock, so they are repeatable.
"""

from collections.abc import Callable
from typing import NamedTuple

from dotgen.planner.cost import Prices
from dotgen.planner.exact import exact_pairs
from dotgen.planner.network import Network, Pairs
from dotgen.planner.rotations import Cooling, Tree, rotate
from dotgen.planner.starts import Start, front, greedy, least_weight


class Engine(NamedTuple):
    exact: Callable[[Network, Prices], Pairs]
    anneal: Callable[[Network, Prices, Pairs, Cooling], tuple[Tree, Tree]]
    starts: tuple[Start, ...]  # in the sequence in which they are first tried
    first_sweeps: int  # of annealing, for each start
    split_seconds: float  # to weigh one way to split a subset
    move_seconds: float  # of a sweep, for each term
    passing_seconds: float  # to set up a run and read its trees back, for each term

    def exact_seconds(self, network: Network) -> float:
        count = min(len(network.terms), 64)
        return self.split_seconds * (3.0**count + 2.0**count * len(network.sizes)) / 2

    def sweep_seconds(self, network: Network) -> float:
        return len(network.terms) * self.move_seconds

    def call_seconds(self, network: Network) -> float:
        return (len(network.terms) + 10) * self.passing_seconds


# Timed on one core of a Zen 4 or 5, over lattices, circuits, formulas and chains.
PYTHON = Engine(exact_pairs, rotate, (greedy, least_weight, front), 25, 2e-7, 4e-6, 1e-5)
try:
    from dotgen._search import anneal, exact
except ImportError:
    ENGINE = PYTHON
else:
    from dotgen.planner import partitions as p

    _STARTS = p.least_fill, p.peeled, p.growing, p.along_a_peel, p.dissected, p.least_degree, front, greedy
    ENGINE = Engine(exact, anneal, _STARTS, 100, 3e-9, 4.2e-8, 1.2e-6)
