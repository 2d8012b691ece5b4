"""Race many starts against each other, and anneal the better ones for ever longer.

Nothing that a race does depends on its budget, which only says where it stops. So a longer race does
all that a shorter one does, and its best order is never worse.
"""

from bisect import insort
from collections import Counter, defaultdict
from math import inf
from operator import itemgetter
from random import Random

from dotgen.planner.anneal import cool
from dotgen.planner.budget import Budget
from dotgen.planner.cost import Prices
from dotgen.planner.engine import Engine
from dotgen.planner.network import Network, Pairs
from dotgen.planner.rotations import Cooling, Tree
from dotgen.planner.starts import Start

# All tuned on lattices, circuits, codes, formulas, random graphs and graphical models.
# Each start is annealed briefly, and so enters the first round.
FIRST_TEMPERATURE = 0.2
# One in this many goes on to the next round, whose run is so many times as long.
FIELD, GROWTH = 4, 5
TEMPERATURES = 0.2, 0.7
# The best order is annealed again for this share of the time, in runs of a smaller share.
REFINING, REFINING_RUN = 0.3, 0.04
REFINING_TEMPERATURES = 0.08, 0.5
# After each kind of start has had a turn, this share of the turns goes to the kinds of the best few.
FAVOURED, FAVOURITES = 0.5, 8
# A start gives up after this long for each label of each term, and a share of the time so far.
PLACE_SECONDS, START_SHARE = 8e-6, 0.02
# The inner loops count in doubles. Beyond this cost they see a network with smaller sizes.
MAX_COST = 2.0**800
SEED = 0

_COST = itemgetter(0)


class Race:
    """`best` is whole from the outset: it is `first`, or else comes from the engine's first starts."""

    def __init__(
        self, engine: Engine, network: Network, prices: Prices, budget: Budget, first: Pairs | None = None
    ) -> None:
        self._engine, self.network, self._prices, self._budget = engine, network, prices, budget
        self._random = Random(SEED)
        self._outset = budget.spent
        self._refining = 0.0
        self._turns = 0
        self._favourites: list[tuple[float, Start]] = []
        # By round: how many orders have reached it, and the best of those that have not gone on.
        self._arrivals: Counter[int] = Counter()
        self._waiting: defaultdict[int, list[Tree]] = defaultdict(list)
        self._due: int | None = None
        self.best = self._first(first)
        budget.spent = self._outset  # any search needs one order, so the budget is for improving it

    def left(self) -> float:
        return self._budget.left(len(self.network.terms), self.best[0] * self._prices.seconds)

    def run(self, until: float = inf) -> bool:
        """Go on until the race has lasted so long, and return whether the budget allowed that."""
        shortest = self._engine.first_sweeps * self._engine.sweep_seconds(self.network)
        while self._spent < until:
            if self._due is not None:
                seconds, act = shortest * GROWTH ** (self._due + 1), self._promote
            elif self._turns > 1 and self._refining < REFINING * self._spent:
                seconds, act = max(shortest, REFINING_RUN * self._spent), self._refine
            else:
                seconds, act = shortest, self._enter
            if self.left() < seconds / 2:
                return False
            act(seconds)
        return True

    @property
    def _spent(self) -> float:
        return self._budget.spent - self._outset

    def _first(self, given: Pairs | None) -> Tree:
        for start in self._engine.starts[: 1 if given else 2]:
            pairs = given or self._started(start)[0]
            if (tree := self._counted(pairs))[0] < MAX_COST:
                break
        while not tree[0] < MAX_COST:
            self.network = self.network._replace(sizes=tuple(size**0.5 for size in self.network.sizes))
            tree = self._counted(pairs)
        return tree

    def _counted(self, pairs: Pairs) -> Tree:
        return self._engine.anneal(self.network, self._prices, pairs, Cooling(0, 0, 0, 0))[1]

    def _started(self, start: Start) -> tuple[Pairs, bool]:
        most = 1e-3 + PLACE_SECONDS * self.network.places() + min(0.1, START_SHARE * self._spent)
        pairs, seconds, is_complete = start(self.network, self._random, most)
        self._budget.spent += seconds
        return pairs, is_complete

    def _enter(self, seconds: float) -> None:
        starts = self._engine.starts
        if self._turns < len(starts):
            start = starts[self._turns]
        elif self._random.random() < FAVOURED:
            start = self._favourites[int(self._random.random() ** 2 * len(self._favourites))][1]
        else:
            start = self._random.choice(starts)
        pairs, is_complete = self._started(start) if self._turns else (self.best[1], True)
        self._turns += 1
        if is_complete:
            tree = self._annealed(pairs, FIRST_TEMPERATURE, seconds)
            insort(self._favourites, (tree[0], start), key=_COST)
            del self._favourites[FAVOURITES:]
            self._arrive(0, tree)

    def _promote(self, seconds: float) -> None:
        assert self._due is not None
        due, self._due = self._due, None
        _, pairs = self._waiting[due].pop(0)
        self._arrive(due + 1, self._annealed(pairs, self._random.uniform(*TEMPERATURES), seconds))

    def _refine(self, seconds: float) -> None:
        self._refining += seconds
        self._annealed(self.best[1], self._random.uniform(*REFINING_TEMPERATURES), seconds)

    def _arrive(self, stage: int, tree: Tree) -> None:
        insort(self._waiting[stage], tree, key=_COST)
        del self._waiting[stage][FIELD:]
        self._arrivals[stage] += 1
        if self._arrivals[stage] % FIELD == 0:
            self._due = stage

    def _annealed(self, pairs: Pairs, temperature: float, seconds: float) -> Tree:
        tree = cool(
            self._engine, self.network, self._prices, pairs, temperature, seconds, self._budget, self._random
        )
        # A gain below rounding would only shuffle orders of equal cost.
        if tree[0] < self.best[0] * (1 - 1e-9):
            self.best = tree
        return tree
