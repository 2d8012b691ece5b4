"""A plan as a picture: operands along the bottom, and each step above what it reads."""

from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO
from math import log10, prod
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from dotgen.report import units
from dotgen.report.explain import name_of
from dotgen.report.summary import Summary

# Beyond this many operands captions would collide, and only the dearest steps get one.
MOST_CAPTIONED = 12
DEAREST = 3
COLOURS = "YlOrRd"
INK = "#52514e"

Point = tuple[float, float]


class Picture(Figure):
    """A figure that a notebook shows even when pyplot has not been set up."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(summary: Summary, ax: Any = None) -> Figure:
    few = len(summary.operands) <= MOST_CAPTIONED
    if ax is None:
        size = (
            (max(7.0, 2 + 1.15 * len(summary.operands)), 3.2 + 0.35 * len(summary.operands))
            if few
            else (12, 6.5)
        )
        ax = Picture(figsize=size, layout="constrained").subplots()
    points = _places(summary)
    ax.set_axis_off()
    ax.set_title(summary.headline.replace(": ", "\n"), fontsize=10, loc="left", parse_math=False)
    if summary.steps:
        _draw_edges(ax, summary, points, few)
        _draw_steps(ax, summary, points, few)
    leaves = [points[~number] for number in range(len(summary.operands))]
    ax.scatter(*zip(*leaves, strict=True), s=45 if few else 5, marker="s", color=INK, zorder=3)
    for number, operand in enumerate(summary.operands if few else ()):
        caption = f"{name_of(summary, ~number)}: {_clipped(operand.term)}\n{units.size(operand.bytes)}"
        _caption(ax, caption, points[~number], (0, -8), ha="center", va="top")
    ax.margins(*((0.12, 0.18) if few else (0.02, 0.06)))
    figure: Figure = ax.figure
    return figure


def _places(summary: Summary) -> dict[int, Point]:
    """Lay the operands out in the order of a walk from the result, so that no edge of a tree crosses.

    The taller input goes first, which makes a staircase that leaves the top left corner free.
    """
    heights: dict[int, int] = defaultdict(int)
    for number, step in enumerate(summary.steps):
        heights[number] = 1 + max(heights[source] for source in step.inputs)
    points: dict[int, Point] = {}
    seen, pending = set(), [*range(-len(summary.operands), 0), len(summary.steps) - 1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node < 0:
                points[node] = len(points), 0
            else:
                pending += sorted(summary.steps[node].inputs, key=lambda source: (heights[source], source))
    for number, step in enumerate(summary.steps):
        xs, ys = zip(*(points[source] for source in step.inputs), strict=True)
        points[number] = sum(xs) / len(xs), max(ys) + 1
    return points


def _draw_edges(ax: Any, summary: Summary, points: dict[int, Point], few: bool) -> None:
    """An edge is as thick as the logarithm of the tensor that it carries."""
    edges, weights = [], []
    for number, step in enumerate(summary.steps):
        for source in step.inputs:
            (x, y), (step_x, step_y) = points[source], points[number]
            edges.append([(x, y), (x, step_y), (step_x, step_y)])
            shape = summary.steps[source].shape if source >= 0 else summary.operands[~source].shape
            weights.append(log10(prod(shape) or 1))
    weights = [weight - min(weights) for weight in weights] if few else weights
    heaviest = max(1, *weights)
    widths = [(1 if few else 0.4) + (3.5 if few else 1.6) * weight / heaviest for weight in weights]
    ax.add_collection(LineCollection(edges, linewidths=widths, colors="#b4b2ab", joinstyle="round", zorder=1))


def _draw_steps(ax: Any, summary: Summary, points: dict[int, Point], few: bool) -> None:
    steps = summary.steps
    costs = [log10(max(1, step.flops)) for step in steps]
    scale: Any = ScalarMappable(Normalize(min(min(costs), max(costs) - 1), max(costs)), COLOURS)
    by_cost = sorted(range(len(steps)), key=costs.__getitem__)
    ax.scatter(
        *zip(*(points[number] for number in by_cost), strict=True),
        s=[150 if few else 8 + 50 * scale.norm(costs[number]) ** 2 for number in by_cost],
        c=scale.to_rgba([costs[number] for number in by_cost]),
        edgecolors=INK,
        linewidths=0.4,
        zorder=2,
    )
    ax.figure.colorbar(scale, ax=ax, label="flops of a step (log10)", shrink=0.6, aspect=30)
    if few:
        for number, step in enumerate(steps):
            cost = f"{units.number(step.flops)} flops\n{units.duration(step.seconds)}, {step.route}"
            caption = f"{_clipped(step.equation)}\n{cost}"
            _caption(ax, caption, points[number], (7, 7), ha="left", va="bottom")
    else:
        _list_dearest(ax, summary, [(number, points[number]) for number in by_cost[: -DEAREST - 1 : -1]])


def _list_dearest(ax: Any, summary: Summary, dearest: Sequence[tuple[int, Point]]) -> None:
    """Dear steps are often neighbours, so their captions stand in a column, each with a leader."""
    for row, (number, point) in enumerate(sorted(dearest, key=lambda entry: -entry[1][1])):
        step = summary.steps[number]
        ax.annotate(
            f"s{number}: {units.number(step.flops)} flops, {units.duration(step.seconds)}",
            point,
            (0.01, 0.97 - 0.05 * row),
            textcoords="axes fraction",
            fontsize=8,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            arrowprops={
                "arrowstyle": "-",
                "color": INK,
                "linewidth": 0.5,
                "linestyle": ":",
                "relpos": (1, 0.5),
            },
        )


def _caption(ax: Any, text: str, point: Point, offset: Point, **alignment: str) -> None:
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1}
    ax.annotate(
        text,
        point,
        offset,
        textcoords="offset points",
        fontsize=8,
        parse_math=False,
        bbox=backing,
        **alignment,
    )


def _clipped(text: str, width: int = 20) -> str:
    """Labels beyond the alphabets of matplotlib's own font are drawn as a dot."""
    text = "".join(c if ord(c) < 0x460 else "·" for c in text)
    return text if len(text) <= width else text[: width - 3] + "..."
