"""The suite `ragged`: its groups' sizes, and the loop that a library without a ragged product needs."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from bench.cases import Case
from dotgen.core.dtypes import Array


def sizes_of(case: Case) -> Array:
    """They take every row. Shares are exponential, so the largest of 96 is about five times the mean."""
    rng = np.random.default_rng(0)
    return rng.multinomial(case.extents["m"], rng.dirichlet([1] * case.extents["g"])).astype(np.int32)


def by_dotgen(xp: Any, case: Case, lhs: Any, rhs: Any) -> Callable[[], Any]:
    from dotgen import ragged_dot

    return partial(ragged_dot, lhs, rhs, xp.asarray(sizes_of(case)))


def by_loop(xp: Any, case: Case, lhs: Any, rhs: Any) -> Callable[[], Any]:
    """At its best: the sizes are on the host already, and each product goes straight to its rows."""
    ends = pairwise(accumulate(sizes_of(case).tolist(), initial=0))
    groups = [(rhs[group], begin, end) for group, (begin, end) in enumerate(ends) if begin < end]
    empty = getattr(lhs, "new_empty", None) or partial(xp.empty, dtype=lhs.dtype)

    def run() -> Any:
        result = empty(case.result_shape)
        for matrix, begin, end in groups:
            xp.matmul(lhs[begin:end], matrix, out=result[begin:end])
        return result

    return run
