"""Operands for the semirings, and what a call must give, by brute force and with none of dotgen."""

import numpy as np

from tests import reference

ZEROS = {"max-plus": -np.inf, "min-plus": np.inf, "max-times": 0, "log": -np.inf}
SEMIRINGS = tuple(ZEROS)
DTYPES = [x for x in reference.DTYPES if x.kind != "c" and x != np.uint64] + [*reference.FLOATS[2:]] * 6


def terms_of(spec, operands, semiring):
    """Return every term in float64, with the result's axes first and then one for the sum."""
    terms, output = reference.read_spec(spec, [np.ndim(x) for x in operands])
    sizes = reference.label_sizes(terms, operands)
    labels = [*output, *[label for label in sizes if label not in output]]
    grids = dict(zip(labels, np.ix_(*[range(sizes[label]) for label in labels]), strict=True))
    shape, zero = [sizes[label] for label in labels], ZEROS[semiring]
    total, absorbed, is_bad = np.full(shape, float(semiring == "max-times")), False, False
    for term, x in zip(terms, operands, strict=True):
        index = tuple([0 if n == 1 else grids[a] for a, n in zip(term, np.shape(x), strict=True)])
        factor = np.asarray(x).astype(np.float64)[index]
        with np.errstate(invalid="ignore"):
            total = total * factor if semiring == "max-times" else total + factor
        absorbed, is_bad = absorbed | (factor == zero), is_bad | np.isnan(factor)
    total = np.where(is_bad, np.nan, np.where(absorbed, zero, total))
    return total.reshape(*shape[: len(output)], int(np.prod(shape[len(output) :])))


def brute_force(spec, *operands, semiring):
    terms = terms_of(spec, operands, semiring)
    best = (np.minimum if semiring == "min-plus" else np.maximum).reduce(terms, -1, initial=ZEROS[semiring])
    if semiring != "log":
        return best
    shift = np.where(np.isfinite(best), best, 0)
    with np.errstate(all="ignore"):
        return (shift + np.log(np.exp(terms - shift[..., None]).sum(-1, np.longdouble))).astype(float)


def expected(spec, *operands, semiring, out=None, **_):
    """A max or a min must be exact, so its operands are to have few bits."""
    exact = brute_force(spec, *operands, semiring=semiring)
    dtype = reference.promote(*[x.dtype for x in (*operands, *[out] * (out is not None))])
    terms, output = reference.read_spec(spec, [x.ndim for x in operands])
    if out is None and (len(terms) > 1 or not set(terms[0]) <= set(output)):
        dtype = reference.product_type(dtype)
    if dtype.kind in "biu" and semiring != "log":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        whole = np.where(np.isinf(exact), 0, exact).clip(low, high).astype(dtype)
        whole = np.where(np.isinf(exact), np.where(exact < 0, dtype.type(low), dtype.type(high)), whole)
        return reference.Expected(whole, whole)
    dtype, error = np.dtype(float) if dtype.kind in "biu" else dtype, 0
    if semiring == "log":
        # An intermediate is rounded at its own size, which the result may not show.
        finite = [np.abs(x[np.isfinite(x)]) for x in (np.asarray(x, float) for x in operands)]
        size = sum([x.max(initial=0) for x in finite]) * (
            len(operands) > 2 or "" in spec.split(",") or _has_own_sum(terms, output)
        )
        limits = np.finfo(dtype if dtype == np.float64 else np.float32)
        # So is a term's distance below its shift, which may be of the order of the exponents' range.
        distance = -np.log(limits.tiny) / 2
        error = limits.eps * (1.5 * distance + 4 * size + 4 * np.abs(np.where(np.isfinite(exact), exact, 0)))
    with np.errstate(all="ignore"):
        return reference.Expected(
            np.asarray(exact - error).astype(dtype), np.asarray(exact + error).astype(dtype)
        )


def _has_own_sum(terms, output):
    return any(sum(label in other for other in (*terms, output)) == 1 for term in terms for label in term)


def check(einsum, spec, *operands, **options):
    wanted = expected(spec, *operands, **options)
    wanted.check(einsum(spec, *operands, **options))


def values(rng, shape, dtype, semiring, has_infinities=False):
    """Return numbers with many ties, near together or far apart, and at times many of the semiring's zero."""
    rng, dtype = np.random.default_rng(rng), np.dtype(dtype)
    is_times, reach = (
        semiring == "max-times",
        1 if dtype.kind == "b" else 6 if dtype.itemsize < 4 else rng.choice([3, 12, 24]),
    )
    x = rng.integers(0 if is_times or dtype.kind in "bu" else -reach, reach, shape, endpoint=True).astype(
        float
    )
    if dtype.kind in "biu":
        return np.asarray(x).astype(dtype)
    if not is_times and dtype.itemsize > 2:
        x = (x + rng.choice([0, 0, -2 * reach, 2 * reach])) * rng.choice([0.25, 0.25, 4, 64])
    if dtype != reference.FLOAT8S[0] and has_infinities:
        x = np.where(rng.random(shape) < rng.choice([0.02, 0.5, 0.95]), ZEROS[semiring], x)
        for rare in (np.nan, -np.inf if semiring == "min-plus" else np.inf):
            x = np.where(rng.random(shape) * np.size(x) < (rng.random() < 0.2), rare, x)
    return np.asarray(x).astype(dtype)
