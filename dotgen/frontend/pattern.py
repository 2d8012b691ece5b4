"""Read a pattern in einops' form, such as `"b (head d), d -> b head"`. No shape is seen here."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from types import EllipsisType
from typing import TypeAlias

from dotgen.core.errors import LimitError, MisplacedSpecError, SpecError, brief
from dotgen.core.limits import MAX_RANK, MAX_SPEC_LENGTH
from dotgen.frontend.spec import (
    LOOK_ALIKES,
    Label,
    Span,
    Spec,
    Term,
    check_operand_count,
    completed,
    excerpt,
)

# The labels of one axis of an array, slowest first. A bare ellipsis stands for any number of axes.
Group: TypeAlias = Term | EllipsisType

_READINGS = str.maketrans(
    LOOK_ALIKES | {"\N{FULLWIDTH LEFT PARENTHESIS}": "(", "\N{FULLWIDTH RIGHT PARENTHESIS}": ")"}
)
# A word has no space, and of ASCII only letters, digits, the underscore and the prime.
_TOKEN = re.compile(r"(?P<word>[^\x00-&(-/:-@\[-^`{-\x7f]+)|\.\.\.|->|\S")
_STRAYS = {
    ".": "an ellipsis is written '...'",
    "-": "a pattern has one '->', and no other '-'",
    ">": "a pattern has one '->', and no other '>'",
}


@dataclass(frozen=True, slots=True, eq=False)
class Pattern:
    """It hashes by identity, which is quick."""

    spec: Spec  # for arrays whose groups have been split
    groups: tuple[tuple[Group, ...], ...]  # of each operand, and then of the output
    is_grouped: bool


def read_pattern(text: str) -> Pattern:
    return _read_short(text) if len(text) < 100_000 else _read(text)


def _read(given: str) -> Pattern:
    if len(given) > MAX_SPEC_LENGTH:
        raise LimitError(f"the pattern has {len(given):,} characters, and the limit is {MAX_SPEC_LENGTH:,}")
    text = " ".join(unicodedata.normalize("NFC", given).translate(_READINGS).split())
    pieces: list[list[re.Match[str]]] = [[]]
    starts, has_arrow = [0], False
    for token in _TOKEN.finditer(text):
        if token[0] not in (",", "->"):
            pieces[-1].append(token)
        elif has_arrow:
            raise _fault("the output is one term, with no ','" if token[0] == "," else _STRAYS["-"], token)
        else:
            has_arrow = token[0] == "->"
            pieces.append([])
            starts.append(token.end())
    groups = [_groups(piece, has_arrow and piece is pieces[-1]) for piece in pieces]
    if not has_arrow:
        raise MisplacedSpecError(
            "a pattern needs '->' and the output's names; a spec in text goes first, as in einsum('ij', a)"
            + excerpt(text, [len(text)])
        )
    check_operand_count(len(pieces) - 1)
    spans = tuple([_spans(piece, start) for piece, start in zip(pieces, starts, strict=True)])
    *terms, output = (tuple([x.label for x in own if x.label is not None]) for own in spans)
    try:
        spec = completed(tuple(terms), output, text, spans)
    except SpecError as error:
        if any(len(term) > 1 for term in (*terms, output)):
            raise
        hint = "Names are words apart by spaces. A spec in single letters goes before the arrays."
        raise SpecError(f"{error}\n{hint}") from None
    is_grouped = any(g is not ... and (len(g) != 1 or g[0] is ...) for own in groups for g in own)
    return Pattern(spec, tuple(groups), is_grouped)


_read_short = lru_cache(maxsize=1024)(_read)


def _groups(tokens: list[re.Match[str]], is_output: bool) -> tuple[Group, ...]:
    groups: list[Group] = []
    inside: list[Label] = []
    opened, has_dots, count = None, False, 0
    for token in tokens:
        if token[0] == "(":
            if opened:
                raise _fault("brackets cannot be nested", token)
            opened, inside = token, []
        elif token[0] == ")":
            if not opened:
                raise _fault("this bracket closes nothing", token)
            opened = None
            groups.append(tuple(inside))
        elif token[0] == "...":
            if has_dots:
                raise _fault("a term may have one ellipsis", token)
            if opened and not is_output:
                raise _fault("an ellipsis may be in brackets only in the output", token)
            has_dots = True
            (inside if opened else groups).append(...)
        elif opened:
            inside += _names(token)
        else:
            groups.append(_names(token))
        count += bool(token["word"])
        if max(count, len(groups) - 1) > MAX_RANK:
            raise LimitError(f"a term may have {MAX_RANK} names" + excerpt(token.string, [token.start()]))
    if opened:
        raise _fault("this bracket is not closed", opened)
    return tuple(groups)


def _names(token: re.Match[str]) -> Term:
    """Return the one name that a token is, or none for `1`."""
    word = token[0]
    if word == "1":
        return ()
    if not token["word"] or not word.isprintable():
        raise _fault(_STRAYS.get(word, f"{brief(word)} is not a name, '...' or a round bracket"), token)
    if word.isdigit():
        raise _fault(
            f"the only number that a pattern takes is 1; name this axis, with {word} in sizes", token
        )
    if word[0].isdigit() or word[0] == "'":
        raise _fault(f"{brief(word)} is not a name, which starts with a letter or '_'", token)
    return (word,)


def _spans(tokens: list[re.Match[str]], start: int) -> tuple[Span, ...]:
    """An empty term is pointed at where it would start."""
    labels = [... if x[0] == "..." else None if x[0] in ("(", ")", "1") else x[0] for x in tokens]
    spans = tuple([Span(label, *x.span()) for label, x in zip(labels, tokens, strict=True)])
    return spans or (Span(None, start, start + 1),)


def _fault(complaint: str, token: re.Match[str]) -> SpecError:
    return SpecError(complaint + excerpt(token.string, range(*token.span())))
