"""A progress bar that needs no optional library, and keeps moving during one long kernel."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from dotgen.report.units import duration

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.25
_BAR_WIDTH = 24


@dataclass
class Bar:
    """Until the share of the work that is done is known, the bar follows the estimated time."""

    estimate: float = 0
    share: float = 0

    def line(self, elapsed: float) -> str:
        share = self.share or min(0.99, elapsed / (self.estimate or 1))
        filled = "#" * int(share * _BAR_WIDTH)
        if self.share:
            note = f"{share:.0%}, about {duration(elapsed / share - elapsed)} left"
        else:
            note = f"estimated at {duration(self.estimate)}"
        return f"[{filled:{_BAR_WIDTH}}] {duration(elapsed)}, {note}"


@contextmanager
def progress_bar(estimate: float = 0) -> Iterator[Bar]:
    """Draw the bar on a terminal once the work has lasted a second, and erase it at the end."""
    bar, finished, start = Bar(estimate), threading.Event(), monotonic()
    if sys.stderr is None or not sys.stderr.isatty():
        yield bar
        return

    def draw() -> None:
        width = 0
        while not finished.wait(_REDRAW_SECONDS if width else _QUIET_SECONDS):
            line = bar.line(monotonic() - start)
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield bar
    finally:
        finished.set()
        drawer.join()
