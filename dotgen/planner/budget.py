"""How long a search may go on."""

from time import monotonic

# What a search may spend on each term, however quick the contraction: less than compiling its step.
SECONDS_PER_TERM = 4e-5
# The most that a search spends unasked.
MAX_SECONDS = 1.5
# Networks of 20 to 100 terms showed no gain beyond this, times the square of their terms.
SETTLING_SECONDS = 2e-4


class Budget:
    """Counts the nominal seconds of the work done. Only a budget with a deadline reads the clock.

    Without one, a search stops once it has spent as long as `calls` runs of its best order take.
    """

    def __init__(self, calls: float, seconds: float | None = None) -> None:
        self.calls = calls
        self.spent = 0.0
        self.most = MAX_SECONDS
        self._start = monotonic()
        self._seconds = seconds

    def left(self, terms: int, run_seconds: float) -> float:
        """Return the nominal seconds still to be spent on an order that takes this long to run."""
        if self._seconds is not None:
            elapsed = monotonic() - self._start
            return (self._seconds - elapsed) * min(1.0, (self.spent + 0.01) / (elapsed + 0.01))
        earned = min(self.calls * min(run_seconds, 1e9), SETTLING_SECONDS * terms**2)
        return min(self.most, SECONDS_PER_TERM * terms + earned) - self.spent

    def is_overdue(self) -> bool:
        return self._seconds is not None and monotonic() - self._start > self._seconds
