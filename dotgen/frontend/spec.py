"""Read a spec, as a string or as sublists, into terms of labels. No shape is seen here."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from dotgen.core.errors import ArgumentError, LimitError, SpecError, brief
from dotgen.core.limits import MAX_OPERANDS, MAX_RANK, MAX_SPEC_LENGTH

Label: TypeAlias = str | int | EllipsisType
Term: TypeAlias = tuple[Label, ...]

LOOK_ALIKES = {"\N{HORIZONTAL ELLIPSIS}": "...", "\N{RIGHTWARDS ARROW}": "->", "\N{FULLWIDTH COMMA}": ","}
_ASCII_SPACES = str.maketrans("", "", " \t\n\r\f\v")
# The ASCII that is not a letter. A class that named the rest of Unicode would take 8 ms to compile.
_NOT_A_LABEL = re.compile(r"[\x00-@\[-`{-\x7f]")
_NOT_A_GENERATED_LABEL = re.compile(r"[\x00-/:-@\[-`{-\x7f]")
# With more labels than the letters, the spec is a generated one, and generators use every character.
_MOST_TYPED_LABELS = 52
_EXCERPT_WIDTH = 64


class Span(NamedTuple):
    """The columns of a word or a bracket in a pattern."""

    label: Label | None
    start: int
    stop: int


class Spec(NamedTuple):
    terms: tuple[Term, ...]
    output: Term
    text: str | None = None  # without spaces or look-alikes; None for sublists
    spans: tuple[tuple[Span, ...], ...] = ()  # of each term of a pattern, whose text keeps its spaces


def parse_text(text: str) -> Spec:
    """Return the terms of a spec such as `"...ij,jk->...ik"`."""
    if len(text) > MAX_SPEC_LENGTH:
        raise LimitError(f"the spec has {len(text):,} characters, and the limit is {MAX_SPEC_LENGTH:,}")
    text = _normalised(text)
    inputs, arrow, output = text.partition("->")
    pieces = inputs.split(",")
    check_operand_count(len(pieces))
    is_generated = len(text) > _MOST_TYPED_LABELS and len(set(text) - set(".,->")) > _MOST_TYPED_LABELS
    strays = _NOT_A_GENERATED_LABEL if is_generated else _NOT_A_LABEL
    terms, start = [], 0
    for piece in pieces:
        terms.append(_term(piece, start, text, strays))
        start += len(piece) + 1
    return completed(tuple(terms), _term(output, start + 1, text, strays) if arrow else None, text)


def parse_sublists(sublists: tuple[Term, ...], output: Term | None) -> Spec:
    """Return the spec of terms that `read_sublist` gave."""
    return completed(sublists, output, None)


def read_sublist(sublist: Any, owner: str) -> Term:
    """Return a sublist as a tuple of ints and at most one Ellipsis."""
    if (
        isinstance(sublist, str | bytes | set | frozenset | dict)
        or not hasattr(sublist, "__len__")
        or getattr(sublist, "ndim", 1) != 1
    ):
        raise ArgumentError(
            f"the labels of {owner} must be a list of integers, not {brief(sublist)}; "
            "a spec in text goes first, as in einsum('ij,jk', a, b), and a pattern of names goes last"
        )
    if len(sublist) > MAX_RANK + 1:
        raise LimitError(f"{owner} has {len(sublist):,} labels, and the limit is {MAX_RANK}")
    labels: list[Label] = []
    for label in sublist:
        if label is not Ellipsis:
            try:
                label = operator.index(label)
            except TypeError:
                raise ArgumentError(f"label {brief(label)} of {owner} is not an integer or ...") from None
            if label < 0:
                raise SpecError(f"label {brief(label)} of {owner} is negative")
        elif Ellipsis in labels:
            raise SpecError(f"{owner} has more than one ellipsis")
        labels.append(label)
    return tuple(labels)


def check_operand_count(count: int) -> None:
    if count > MAX_OPERANDS:
        raise LimitError(f"there are {count:,} operands, and the limit is {MAX_OPERANDS:,}")


def _normalised(text: str) -> str:
    text = text.translate(_ASCII_SPACES)
    if text.isascii():
        return text
    characters = set(text)
    readings = {c: LOOK_ALIKES.get(c, "") for c in characters if c in LOOK_ALIKES or c.isspace()}
    if len(characters - readings.keys() - set(".,->")) > _MOST_TYPED_LABELS:
        return text
    return text.translate(str.maketrans(readings))


def _term(piece: str, start: int, text: str, strays: re.Pattern[str]) -> Term:
    before, dots, after = piece.partition("...")
    if stray := strays.search(before) or strays.search(piece, len(before) + len(dots)):
        complaints = {
            ".": "a term may have one ellipsis, written '...', and no other '.'",
            "-": "a spec may have one '->', and no other '-'",
            ">": "a spec may have one '->', and no other '>'",
            ",": "the output is one term, with no ','",
        }
        complaint = complaints.get(stray[0], f"{stray[0]!r} is not a label; labels are letters")
        raise SpecError(complaint + excerpt(text, [start + stray.start()]))
    if len(before) + len(after) > MAX_RANK:
        complaint = f"a term has {len(before) + len(after):,} labels, and the limit is {MAX_RANK}"
        raise LimitError(complaint + excerpt(text, [start]))
    return (*before, Ellipsis, *after) if dots else tuple(piece)


def completed(
    terms: tuple[Term, ...], output: Term | None, text: str | None, spans: tuple[tuple[Span, ...], ...] = ()
) -> Spec:
    """Check an explicit output, or supply NumPy's: the ellipsis, then each label met once, sorted."""
    if output is None:
        counts: Counter[Any] = Counter(label for term in terms for label in term)
        dots = (Ellipsis,) if counts.pop(Ellipsis, 0) else ()
        return Spec(terms, (*dots, *sorted(label for label, n in counts.items() if n == 1)), text)
    spec = Spec(terms, output, text, spans)
    unused: set[Label] = {Ellipsis}.union(*terms)
    for label in output:
        if label not in unused:
            repeated = any(label in term for term in terms)
            fault = "appears twice in the output" if repeated else "of the output is in no operand"
            raise SpecError(f"label {brief(label)} {fault}" + point_at(spec, [len(terms)], label))
        unused.remove(label)
    return spec


def point_at(spec: Spec, positions: Iterable[int], *labels: Label) -> str:
    """Return the spec with carets under some labels, or under all, of some terms. The output comes last."""
    if spec.text is None:
        return ""
    if spec.spans:
        spans = [x for n in positions for x in spec.spans[n] if not labels or x.label in labels]
        return excerpt(spec.text, [column for x in spans for column in range(x.start, x.stop)])
    pieces = re.split(",|(?<=-)>", spec.text)
    marked: Callable[[str], bool] = lambda c: c != "-" and (not labels or (... if c == "." else c) in labels)  # noqa: E731
    columns: list[int] = []
    for position in positions:
        start = sum(map(len, pieces[:position])) + position
        columns += [start + n for n, c in enumerate(pieces[position]) if marked(c)] or [start]
    return excerpt(spec.text, columns)


def excerpt(text: str, columns: Sequence[int]) -> str:
    """Return two indented lines: the text around the last column, and a caret under each column."""
    start = max(0, min(max(columns) - _EXCERPT_WIDTH * 3 // 4, len(text) - _EXCERPT_WIDTH))
    shown = "".join(c if c.isprintable() else "?" for c in text[start : start + _EXCERPT_WIDTH])
    carets = "".join(
        ("^" if column in columns else " ").ljust(2 if unicodedata.east_asian_width(c) in "WF" else 1)
        for column, c in enumerate(shown + " ", start)
    )
    head, tail = "~" * (start > 0), "~" * (start + _EXCERPT_WIDTH < len(text))
    return f"\n    {head}{shown}{tail}\n    {' ' * len(head)}{carets.rstrip()}"
