"""`explain` and `plot`."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

import dotgen


def chain(count):
    return dotgen.plan(
        *(x for n in range(count) for x in ((2 + n % 5, 2 + (n + 1) % 5), [n, n + 1])), shapes=True
    )


def table(planned):
    """Parse the HTML strictly, and return its rows."""
    rows = ElementTree.fromstring(planned.explain()._repr_html_()).iter("tr")
    headings, *cells = ([cell.text for cell in row] for row in rows)
    return [dict(zip(headings, row, strict=True)) for row in cells]


def test_explain_shows_each_steps_numbers_route_and_costs():
    planned = dotgen.plan("bij,bjk->bik", (4, 16, 32), (4, 32, 8), shapes=True, dtype="float32")
    (row,) = table(planned)
    assert row["equation"] == "bij,bjk->bik"
    assert (row["contracting"], row["batch"], row["shape"]) == ("(2) (1)", "(0) (0)", "4x16x8")
    assert (row["flops"], row["bytes"]) == ("32,768", "14 KiB")
    assert row["route"] == planned.steps[0].route
    assert row["time"].endswith("s")
    assert all(cell in planned.explain() for cell in row.values())
    assert repr(planned.explain()) == planned.explain()


def test_explain_tells_of_slices_and_constants():
    x = np.ones((20, 20))
    planned = dotgen.plan(
        "ab,ac,ad,bc,bd,ce,ed->", *[x + n for n in range(7)], constants=[5, 6], max_bytes=20_000
    )
    assert f"{planned.slices} slices" in planned.explain()
    assert "of 20 at a time" in planned.explain()
    assert "c5 is the product of constants 5, 6" in planned.explain()


def test_labels_stay_text():
    # A right-to-left override and a terminal's escape are labels, as any non-ASCII character is.
    planned = dotgen.plan("é\u202e,\u202e\x9b,\x9b漢->é漢", *[(2, 2)] * 3, shapes=True)
    assert "".join(planned.explain().splitlines()).isprintable()
    assert "é" in table(planned)[-1]["equation"]
    assert "->" not in planned._repr_html_()


def test_a_long_table_is_cut_short_in_a_notebook_only():
    planned = chain(700)
    assert len(table(planned)) == 500
    assert len(planned.explain().splitlines()) > 700


@pytest.mark.parametrize(
    "make",
    [
        lambda: chain(5),
        lambda: chain(200),
        lambda: dotgen.plan("漢→", (3,), shapes=True),
        lambda: dotgen.plan("ab,bc,cd", (2, 0), (0, 2), (2, 2), shapes=True),
        lambda: dotgen.plan("ab,bc", (0, 2), (2, 2), shapes=True),
        lambda: dotgen.plan("ab,bc,cd,de", *[np.eye(3)] * 4),
        lambda: dotgen.plan("ab,ac,ad,bc,bd,cd->", *[(9, 9)] * 6, shapes=True, max_bytes=2000),
    ],
)
def test_plot_draws_a_mark_for_each_step_and_operand(make):
    pytest.importorskip("matplotlib")
    planned = make()
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # a glyph that the font lacks, or a layout that collapses
        figure = planned.plot()
        assert figure._repr_png_().startswith(b"\x89PNG")
    *others, operands = (len(marks.get_offsets()) for marks in figure.axes[0].collections)
    assert f": {operands} operand" in repr(planned)
    assert others[1:] == ([len(planned.steps)] if planned.steps else [])
