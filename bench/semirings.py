"""The suite `semirings`, and the broadcasts that a library without them needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bench.cases import Case

_MOST_TERMS = 2**26  # in memory at once


def by_dotgen(xp: Any, case: Case, lhs: Any, rhs: Any) -> Callable[[], Any]:
    from dotgen import einsum

    return partial(einsum, case.spec, lhs, rhs, semiring=case.semiring)


def by_terms(xp: Any, semiring: str, lhs: Any, rhs: Any) -> Any:
    lhs, rhs = lhs[..., None], rhs[:, None]
    terms = lhs * rhs if semiring == "max-times" else lhs + rhs
    if semiring == "log" and hasattr(xp, "logsumexp"):
        return xp.logsumexp(terms, 2)
    best = xp.amin(terms, 2) if semiring == "min-plus" else xp.amax(terms, 2)
    return best + xp.log(xp.exp(terms - best[:, :, None]).sum(2)) if semiring == "log" else best


def by_loop(xp: Any, case: Case, lhs: Any, rhs: Any) -> Callable[[], Any]:
    rows = max(1, _MOST_TERMS // (case.extents["b"] * case.extents["k"] * case.extents["n"]))
    pieces = [lhs[:, start : start + rows] for start in range(0, case.extents["m"], rows)]
    return lambda: xp.concatenate([by_terms(xp, case.semiring, x, rhs) for x in pieces], 1)
