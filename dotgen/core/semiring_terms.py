"""The semirings, term by term, in the functions of `xp`: NumPy or `jax.numpy`."""

from math import inf, nan
from typing import Any

from dotgen.core import dtypes, semirings
from dotgen.core.semirings import LOGS, MAX_TIMES, MIN_PLUS, TAGGED


def times(xp: Any, semiring: str, x: Any, y: Any = None) -> Any:
    """Both have the type of the sums. With no `y`, the terms are the elements of `x`."""
    y = xp.asarray(semiring == MAX_TIMES, x.dtype) if y is None else y
    terms = x * y if semiring == MAX_TIMES else x + y
    if x.dtype.kind == "i":
        low, high = semirings.limits(x.dtype)
        if semiring == MAX_TIMES:
            return xp.where((x | y) < 0, -1, xp.where(x > high // xp.maximum(y, 1), high, terms))
        return xp.where((x ^ terms) & (y ^ terms) < 0, xp.where(x < 0, low, high), terms)
    terms = xp.where(xp.isnan(terms), semirings.zero(semiring, x.dtype), terms)
    least = 0 if semiring == MAX_TIMES else -inf
    return terms if semiring == TAGGED else xp.where((x >= least) & (y >= least), terms, nan)


def total(xp: Any, semiring: str, terms: Any, axes: tuple[int, ...] = (-1,)) -> Any:
    if semiring == MIN_PLUS:
        return terms.min(axes)
    if semiring == MAX_TIMES and terms.dtype.kind == "i":
        return terms.astype(dtypes.UINT64).max(axes).astype(terms.dtype)  # where -1 is the greatest
    top = terms.max(axes)
    if semiring not in LOGS:
        return top
    is_finite = xp.isfinite(top)
    scaled = xp.exp(terms - xp.expand_dims(xp.where(is_finite, top, 0), axes)).sum(axes)
    return top + xp.log(xp.where(is_finite, scaled, 1))


def plus(xp: Any, semiring: str, x: Any, y: Any) -> Any:
    if semiring == MAX_TIMES and x.dtype.kind == "i":
        return xp.where((x | y) < 0, -1, xp.maximum(x, y))
    return (xp.logaddexp if semiring in LOGS else xp.minimum if semiring == MIN_PLUS else xp.maximum)(x, y)
