"""The results as one picture: dotgen against the best peer on each case, and against each peer alone."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench.scores import Race, ratios

_AHEAD, _BEHIND, _INK = "#2a7ab9", "#d9772b", "#222222"
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "dotgen", "text.parse_math": False}


def draw(race: Race, title: str, path: Path) -> None:
    by_suite = {suite: list(ratios(rows).values()) for suite, rows in race.suites().items()}
    by_peer = {peer: list(ratios(race.rows, peer).values()) for peer in race.peers()}
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 3.1), layout="constrained")
        left, right = figure.subplots(1, 2)
        _panel(left, by_suite, "Against the fastest peer on each case")
        _panel(right, by_peer, "Against one peer, on all the cases that it runs")
        figure.suptitle(f"dotgen's speed-up on {title}", fontweight="bold")
        figure.supxlabel("A dot is a case. A bar and its figure are the geometric mean.", fontsize=8)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _panel(axes: Any, groups: dict[str, list[float]], title: str) -> None:
    groups = {name: values for name, values in groups.items() if values}
    for line, values in enumerate(groups.values()):
        # Steps of the golden ratio spread the dots evenly across their line.
        heights = [line + 0.5 * ((0.5 + 0.618 * n) % 1 - 0.5) for n in range(len(values))]
        for ahead, colour in ((True, _AHEAD), (False, _BEHIND)):
            dots = [(x, y) for x, y in zip(values, heights, strict=True) if (x >= 1) == ahead]
            if dots:
                axes.plot(*zip(*dots, strict=True), "o", ms=3.5, mew=0, alpha=0.7, color=colour)
        mean = geometric_mean(values)
        axes.plot([mean, mean], [line - 0.35, line + 0.35], color=_INK, lw=2)
        place = axes.get_yaxis_transform()
        axes.text(
            1.02,
            line,
            f"{mean:.{2 if mean < 2 else 1}f}\N{MULTIPLICATION SIGN}",
            transform=place,
            va="center",
            fontweight="bold",
        )
    spread = [x for values in groups.values() for x in values]
    low, high = min([0.5, *spread]) / 1.2, max([2, *spread]) * 1.2
    axes.set(xscale="log", xlim=(low, high), ylim=(max(1, len(groups)) - 0.4, -0.6))
    axes.set_title(title, fontsize=9)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}\N{MULTIPLICATION SIGN}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color=_INK, lw=0.8)
    axes.grid(axis="x", color="#e6e6e6")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
