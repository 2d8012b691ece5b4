"""A case's operands, and the check of a result against NumPy in wide precision."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from math import prod, sqrt
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import opt_einsum

from bench import ragged, semirings
from bench.cases import Case
from dotgen.cli.samples import random_array
from dotgen.core.dtypes import BY_NAME, FLOAT8S, Array
from dotgen.core.files import write_atomically

# An operand repeats a block of random values, since drawing gigabytes for each engine would take
# longer than the timing does. The lengths are prime, so that no axis lines up with a repeat.
_PERIODS = (262_139, 262_133, 262_127, 262_121, 262_111, 262_109, 262_103)
_SLAB_ELEMENTS = 4096
# Of the largest expected value. TF32 products are off by about 3e-4, so they do not pass as float32.
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "complex64": 1e-4}
# Another engine may round its result to the operands' float8.
_TOLERANCES |= {"float8_e4m3fn": 0.125, "float8_e5m2": 0.25}
_DOUBLE_TOLERANCE = 1e-11


def operands(case: Case) -> list[Array]:
    arrays = []
    for position, shape in enumerate(case.shapes):
        values, flat = block(case, position), np.empty(prod(shape), BY_NAME[case.dtype])
        for start in range(0, flat.size, values.size):
            flat[start : start + values.size] = values[: flat.size - start]
        arrays.append(flat.reshape(shape))
    return arrays


def block(case: Case, position: int) -> Array:
    """Return the values that an operand repeats, in C order."""
    # About half of a bool result is then true, so that stopping at the first true product gains little.
    true_share = (0.7 / _terms_in_a_sum(case)) ** (1 / len(case.shapes)) if case.dtype == "bool" else 0
    values = _random_block(case.dtype, position, true_share)
    return np.abs(values) if case.semiring == "max-times" else values


@lru_cache(maxsize=16)
def _random_block(dtype: str, position: int, true_share: float) -> Array:
    period = _PERIODS[position % len(_PERIODS)]
    return random_array([period], BY_NAME[dtype], np.random.default_rng(position), true_share)


def _terms_in_a_sum(case: Case) -> int:
    kept = case.output + "g" * case.is_ragged
    return prod(n for label, n in case.extents.items() if label not in kept)


def _slab(case: Case) -> dict[str, Array]:
    """Return the indices to check along each label: the first, the last and some between them."""
    rng = np.random.default_rng(0)
    picks = {label: np.arange(n) for label, n in case.extents.items()}
    for most in (8, 3, 2):
        for label in sorted(case.output, key=lambda label: -case.extents[label]):
            if prod(picks[x].size for x in case.output) > _SLAB_ELEMENTS and picks[label].size > most:
                last = case.extents[label] - 1
                picks[label] = np.array([0, *(1 + rng.choice(last - 1, most - 2, replace=False)), last])
    return picks


def expected(case: Case, folder: Path | None = None) -> Array:
    """Return the right values of a slab of the result. With a folder, they are computed once."""
    if folder is not None:
        path = folder / f"{hashlib.sha256(repr(case).encode()).hexdigest()}.npy"
        if not path.exists():
            want = expected(case)
            write_atomically(path, lambda file: np.save(file, want))
        return np.asarray(np.load(path))
    picks = _slab(case)
    arrays = operands(case)
    for position, term in enumerate(case.terms):
        for axis, label in enumerate(term):
            if picks[label].size < case.extents[label]:
                arrays[position] = arrays[position].take(picks[label], axis)
    if case.is_ragged:
        arrays[1] = arrays[1][np.searchsorted(ragged.sizes_of(case).cumsum(), picks["m"], "right")]
        case = case._replace(spec="mk,mkn->mn")
    if case.semiring:
        return np.asarray(semirings.by_terms(np, case.semiring, *(x.astype(float) for x in arrays)))
    kind = BY_NAME[case.dtype].kind
    if kind in "biu":
        return np.asarray(np.einsum(case.spec, *arrays, optimize=len(arrays) > 2))
    wide = np.complex128 if kind == "c" else np.float64
    return np.asarray(opt_einsum.contract(case.spec, *(x.astype(wide, copy=False) for x in arrays)))


def fault(case: Case, result: Any, want: Array, pick: Callable[[Any, Any], Array] = getitem) -> str | None:
    """Return what is wrong with a result, given what `expected` returned. `pick` indexes the result."""
    if tuple(result.shape) != case.result_shape:
        return f"the result has shape {result.shape}, not {case.result_shape}"
    picks = _slab(case)
    got = pick(result, np.ix_(*(picks[label] for label in case.output)))
    if want.dtype.kind in "biu":
        wrong = np.count_nonzero(got != want)
        return f"{wrong} of {want.size} checked values differ" if wrong else None
    # A sum can cancel by chance, so the scale is at least a typical sum. A value's variance is 1/3.
    typical = 0 if case.semiring else sqrt(_terms_in_a_sum(case) / 3 ** len(case.shapes))
    scale = max(float(np.abs(want).max()), typical)
    error = float(np.abs(got.astype(want.dtype) - want).max()) / scale
    name = got.dtype.name if BY_NAME[case.dtype] in FLOAT8S else case.dtype
    tolerance = _TOLERANCES.get(name, _DOUBLE_TOLERANCE)
    return (
        None if error <= tolerance else f"the relative error is {error:.1e}, and {tolerance:.0e} is allowed"
    )
