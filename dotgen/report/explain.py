"""A plan as a table, in text and in HTML."""

import unicodedata
from collections.abc import Sequence

from dotgen.backends.cpu.backend import HAS_EXTENSION
from dotgen.planner.engine import ENGINE, PYTHON
from dotgen.report import units
from dotgen.report.steps import Step
from dotgen.report.summary import Summary

HEADINGS = (
    "step",
    "inputs",
    "equation",
    "contracting",
    "batch",
    "shape",
    "route",
    "runs",
    "flops",
    "bytes",
    "time",
)
_NUMERIC = {"step", "runs", "flops", "bytes", "time"}
# One long cell pushes its own row out, rather than widening every row.
_WIDEST = 36
# A notebook slows down under a longer table, so it shows the dearest steps only.
_MOST_HTML_ROWS = 500


class Explanation(str):
    """Text that prints as it is at a prompt, and as a table in a notebook."""

    _html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def explain(summary: Summary) -> Explanation:
    headings = [heading for heading in HEADINGS if heading != "runs" or summary.slices > 1]
    cells = [_cells(summary, number, step) for number, step in enumerate(summary.steps)]
    rows = [[row[heading] for heading in headings] for row in cells]
    notes = _notes(summary)
    text = Explanation("\n".join([summary.headline, *_lines(headings, rows), *notes]))
    if len(rows) > _MOST_HTML_ROWS:
        dearest = sorted(range(len(rows)), key=lambda n: -summary.steps[n].seconds)[:_MOST_HTML_ROWS]
        notes.append(f"These are the {_MOST_HTML_ROWS} dearest of {len(rows):,} steps; print() shows all.")
        rows = [rows[number] for number in sorted(dearest)]
    text._html = _html(summary.headline, headings, rows, notes)
    return text


def name_of(summary: Summary, source: int) -> str:
    """Return `s3` for step 3, `x3` for operand 3, and `c3` for the constant that starts with operand 3."""
    if source >= 0:
        return f"s{source}"
    first = summary.operands[~source].members[0]
    return f"{'c' if first in summary.constants else 'x'}{first}"


def _cells(summary: Summary, number: int, step: Step) -> dict[str, str]:
    def axes(group: int) -> str:
        sides = step.dimension_numbers[group] if step.dimension_numbers else [()]
        return " ".join(f"({','.join(map(str, side))})" for side in sides) if sides[0] else "-"

    values = (
        f"s{number}",
        " ".join(name_of(summary, source) for source in step.inputs),
        step.equation,
        axes(0),
        axes(1),
        "x".join(map(str, step.shape)) or "scalar",
        step.route,
        units.number(step.runs),
        units.number(step.flops),
        units.size(step.bytes),
        units.duration(step.seconds),
    )
    return dict(zip(HEADINGS, values, strict=True))


def _notes(summary: Summary) -> list[str]:
    notes = []
    if summary.cuts:
        cuts = ", ".join(f"{label} ({chunk} of {size} at a time)" for label, size, chunk in summary.cuts)
        notes.append(f"Sliced along {cuts}. Shapes are those of one slice; costs are for all.")
    for number, operand in enumerate(summary.operands):
        if len(operand.members) > 1:
            members = ", ".join(map(str, operand.members))
            notes.append(f"{name_of(summary, ~number)} is the product of constants {members}, made once.")
    if any(step.route == "none" for step in summary.steps):
        notes.append(
            "No slicing of this order that could ever finish fits in memory, so it cannot be called."
        )
        notes.append("With max_bytes, the search looks for an order that suits slicing.")
    if summary.device == "cpu" and not HAS_EXTENSION:
        notes.append(
            "The compiled extension is missing, so NumPy runs every step. Reinstall with a C++17 compiler."
        )
    if ENGINE is PYTHON and len(summary.operands) > 8:
        notes.append("The planner's extension is missing, so the search for this order was a short one.")
    return notes


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _lines(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(_WIDEST, max(map(_width, column))) for column in zip(headings, *rows, strict=True)]

    def padded(cell: str, heading: str, width: int) -> str:
        padding = " " * (width - _width(cell))
        return padding + cell if heading in _NUMERIC else cell + padding

    return ["  ".join(map(padded, row, headings, widths)) for row in (headings, *rows) if rows]


def _html(headline: str, headings: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    from html import escape

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"right" if heading in _NUMERIC else "left"}">{escape(cell)}</{tag}>'
            for heading, cell in zip(headings, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<div><p><b>{escape(headline)}</b></p><div style="max-height:32em;overflow:auto">'
        f'<table style="font-family:monospace"><thead>{line("th", headings)}</thead>'
        f"<tbody>{body}</tbody></table></div>{''.join(f'<p>{escape(note)}</p>' for note in notes)}</div>"
    )
