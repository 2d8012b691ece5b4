"""Shapes and amounts of memory as people type them, and rates as they read them."""

import re
import unicodedata
from decimal import Decimal

from dotgen.core.errors import LimitError, OptionError, ShapeError, brief
from dotgen.core.limits import MAX_RANK

_SEPARATOR = re.compile(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+")
_EXTENT = re.compile(r"[0-9]+(_[0-9]+)*")
_AMOUNT = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?(?:e\+?[0-9]{1,2})?) *(?:([kmgtp])(i?))?b?")
_MOST_DIGITS = 19  # of a 64-bit integer


def parse_shape(text: str) -> tuple[int, ...] | None:
    """Return the shape in text such as `8x64` or `(8, 64)`, or None if it is not written as a shape."""
    body = unicodedata.normalize("NFKC", text).strip()
    if body[:1] + body[-1:] in ("()", "[]"):
        body = body[1:-1].strip()
        if not body:
            return ()
    extents = _SEPARATOR.split(" ".join(body.removesuffix(",").split()))
    if not all(_EXTENT.fullmatch(extent.removeprefix("-")) for extent in extents):
        return None
    if len(extents) > MAX_RANK:
        raise LimitError(f"shape {brief(text)} has {len(extents):,} axes, and the limit is {MAX_RANK}")
    for extent in extents:
        if extent.startswith("-"):
            raise ShapeError(f"shape {brief(text)} has a negative extent")
        if extent.startswith("0") and extent != "0":
            raise ShapeError(f"shape {brief(text)} has the extent {brief(extent)}; write 1,000 as 1000")
        if len(extent.replace("_", "")) > _MOST_DIGITS:
            raise LimitError(f"shape {brief(text)} has an extent past 64 bits")
    return tuple(map(int, extents))


def parse_bytes(text: str) -> int:
    """Return the bytes in text such as `1e9`, `500MB` or `2GiB`."""
    match = _AMOUNT.fullmatch(text.strip().lower().replace("_", ""))
    if match:
        number, prefix, binary = match.groups()
        count = int(Decimal(number) * (1024 if binary else 1000) ** " kmgtp".index(prefix or " "))
        if count:
            return count
    raise OptionError(f"--max-bytes must be a positive size such as 1e9, 500MB or 2GiB, not {brief(text)}")


def describe_rate(per_second: float, unit: str) -> str:
    scale, prefix = (1e12, "T") if per_second >= 1e12 else (1e9, "G") if per_second >= 1e9 else (1e6, "M")
    value = per_second / scale
    return f"{value:.{'0f' if value >= 100 else '3g'}} {prefix}{unit}/s"
