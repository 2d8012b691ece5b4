"""How long a search may go on."""

from time import monotonic

from dotgen.planner.request import read_request

# What a search may spend on each term, however quick the contraction: less than compiling its step.
SECONDS_PER_TERM = 4e-5
# The most that a search spends unasked.
MAX_SECONDS = 1.0
MAX_REORDERING_SECONDS = 0.75
# Networks of 20 to 100 terms showed no gain beyond this, times the square of their terms.
SETTLING_SECONDS = 2e-4


class Budget:
    """Counts the nominal seconds of the work done. Only a budget with a deadline reads the clock.

    Without one, a search stops once it has spent as long as `calls` runs of its best order take.
    """

    def __init__(self, calls: float, seconds: float | None = None, most: float = MAX_SECONDS) -> None:
        self.calls = calls
        self.spent = 0.0
        self._most = most
        self._start = monotonic()
        self._seconds = seconds

    def left(self, terms: int, run_seconds: float) -> float:
        """Return the nominal seconds still to be spent on an order that takes this long to run."""
        if self._seconds is not None:
            elapsed = monotonic() - self._start
            return (self._seconds - elapsed) * min(1.0, (self.spent + 0.01) / (elapsed + 0.01))
        earned = min(self.calls * min(run_seconds, 1e9), SETTLING_SECONDS * terms**2)
        return min(self._most, SECONDS_PER_TERM * terms + earned) - self.spent

    @property
    def seed(self) -> int:
        """A number that is new after any work."""
        return round(self.spent * 1e9)

    def share(self, fraction: float) -> "Budget":
        """Return a new budget, which starts now, for a fraction of this one's time."""
        seconds = None if self._seconds is None else fraction * self._seconds
        return Budget(self.calls, seconds, fraction * self._most)

    def is_overdue(self) -> bool:
        return self._seconds is not None and monotonic() - self._start > self._seconds


def reordering_budget(optimize: object, calls: int = 1, seconds: float | None = None) -> Budget | None:
    """Return the budget for improving an order around its cuts, or None if the user chose the order."""
    request = read_request(optimize)
    if request.path is not None or request.optimiser is not None:
        return None
    return Budget(request.calls(calls), seconds, MAX_REORDERING_SECONDS)
