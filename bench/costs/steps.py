"""Random steps of the kinds that programs have, each timed in many forms and styles of blocking."""

import random
from collections.abc import Iterator
from math import prod
from time import perf_counter
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

from bench.costs.model import cycles, read_weights
from dotgen import _native
from dotgen.backends.cpu import native
from dotgen.core.dtypes import BY_NAME, accumulator_for
from dotgen.lowering.contraction import Contraction, Mode, merged

_DTYPES = {
    "float32": 12,
    "float64": 9,
    "complex64": 1,
    "complex128": 2,
    "bfloat16": 2,
    "int32": 0.5,
    "int8": 0.5,
}
_GROUPS_OF = ("bmk", "bnk", "bmn")
_MOST_BYTES = 2**26
# A choice has a candidate in its low three bits, and above them a bit for each setting.
_CANDIDATES, _SETTINGS = 7, 25
_MOST_CHOICES, _ROUNDS = 20, 4


class Timing(NamedTuple):
    seed: int  # of the step
    choices: list[int]
    seconds: list[float]


def random_step(seed: int) -> Contraction:
    rng = random.Random(seed)
    dtype = BY_NAME[rng.choices(list(_DTYPES), list(_DTYPES.values()))[0]]
    has_rhs = rng.random() < 0.88
    while True:
        extents = _extents(rng, has_rhs)
        terms = [[x for x in extents if x[0] in groups] for groups in _GROUPS_OF]
        largest = max(prod(extents[x] for x in term) for term in terms) * dtype.itemsize
        if 1e4 < prod(extents.values()) * dtype.itemsize / 4 < 4e8 and largest <= _MOST_BYTES:
            break
    # Labels of a group mostly keep one order, and the batch mostly comes first.
    shuffles = rng.random() < 0.5
    strides = []
    for term in terms:
        ranks = {group: rng.random() + (group == "b" and rng.random() < 0.7) for group in "bmnk"}
        term.sort(key=lambda x: rng.random() if shuffles else ranks[x[0]])
        strides.append({x: prod(extents[y] for y in term[:n]) for n, x in enumerate(term)})
    if not has_rhs:
        strides[1] = {}
    groups = [
        merged(
            sorted(
                (Mode(n, *(own.get(x, 0) for own in strides)) for x, n in extents.items() if x[0] == group),
                key=lambda mode: (mode.out, mode.lhs),
            )
        )
        for group in "bmnk"
    ]
    batch, m, n, k = groups
    return Contraction(batch, m, n, k, dtype, dtype if has_rhs else None, accumulator_for(dtype), dtype, None)


def _extents(rng: random.Random, has_rhs: bool) -> dict[str, int]:
    """A label is its group's letter and a number."""
    shares = {"b": 0.4, "m": 0.85, "n": 0.8, "k": 0.88} if has_rhs else {"m": 0.9, "k": 0.7}
    extents = {}
    for group, share in shares.items():
        count = rng.choice([1, 1, 1, 2, 2, 3]) if rng.random() < share else 0
        for number in range(count):
            extent = 2 * (rng.choice([64, 2048, 2048, 2**18]) ** (1 / count)) ** rng.random()
            extents[f"{group}{number}"] = 2 ** round(np.log2(extent)) if rng.random() < 0.4 else round(extent)
    return extents


def timed(seed: int) -> Timing:
    """The choices take turns, so that a busy spell slows them alike."""
    work = random_step(seed)
    arrays = list(_arrays(work))
    addresses = [0 if x is None else x.ctypes.data for x in arrays]
    choices = _choices(work, random.Random(seed))
    steps = [native.bind(work, choice) for choice in choices]
    best = [np.inf] * len(steps)
    Timer(lambda: steps[0](*addresses)).timeit(min(200, 2 + int(3e-3 / native.select(work, None).seconds)))
    for turn in range(_ROUNDS):
        for n, step in enumerate(steps):
            if turn < 2 or best[n] < 1.5 * min(best):
                start = perf_counter()
                step(*addresses)
                number = 1 + int(1e-4 / (perf_counter() - start))
                timer = Timer(lambda: step(*addresses))  # noqa: B023
                best[n] = min(best[n], min(timer.repeat(1 + (number > 1), number)) / number)
    return Timing(seed, choices, best)


def _arrays(work: Contraction) -> Iterator[Any]:
    """Results start on a cache line, as dotgen's do. Operands are NumPy's, which seldom do."""
    batch, m, n, k = work.sizes
    yield np.ones(batch * m * k, work.lhs_dtype)
    yield None if work.rhs_dtype is None else np.ones(batch * n * k, work.rhs_dtype)
    yield None
    yield _native.empty((batch * m * n,), (work.out_dtype.itemsize,), work.out_dtype)


def _choices(work: Contraction, rng: random.Random) -> list[int]:
    """Return the planner's choice, then others that differ from it and are not hopeless."""
    encoded = native.encode(work)
    own = native.select(work, None).config
    tried = [own, *range(_CANDIDATES), *(own ^ 8 << bit for bit in rng.sample(range(_SETTINGS), _SETTINGS))]
    for _ in range(60):
        settings = sum(8 << bit for bit in range(_SETTINGS) if rng.random() < 0.15)
        tried.insert(rng.randrange(8, len(tried)), settings + rng.randrange(_CANDIDATES))
    distinct: dict[tuple[float, ...], int] = {}
    for choice in tried:
        taken, _, counts = _native.count_work(encoded, choice)
        distinct.setdefault(counts, taken)
    estimates = cycles(np.array(list(distinct)), read_weights())
    return [x for x, own in zip(distinct.values(), estimates, strict=True) if own < 3 * estimates[0]][
        :_MOST_CHOICES
    ]
