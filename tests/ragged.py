"""Ragged products by brute force, one group at a time, and random calls to compare with them."""

from typing import NamedTuple

import numpy as np

from dotgen.frameworks.ragged import call
from dotgen.frontend.ragged import ragged
from tests.arrays import scatter, values
from tests.reference import DTYPES, INTEGERS, Expected, expected

# By its result, each product's operands. The last two are the gradients of the first.
PRODUCTS = {"mn": ("mk", "gkn"), "mk": ("mn", "gkn"), "gkn": ("mk", "mn")}


def product(result, lhs, rhs, sizes, precision="highest", preferred_element_type=None):
    """`ragged_dot`, or a gradient as torch and JAX ask for it."""
    return call(ragged(result, precision, preferred_element_type), lhs, rhs, sizes)


def expected_product(result, lhs, rhs, sizes, **options):
    """Sizes are clamped."""
    spec = f"{','.join(PRODUCTS[result])}->{result}".replace("g", "")
    parts, begin = [], 0
    for group, size in enumerate(np.asarray(sizes).tolist()):
        rows = slice(begin, begin := min(len(lhs), begin + max(size, 0)))
        parts.append(expected(spec, lhs[rows], rhs[rows if result == "gkn" else group], **options))
    dtype = expected(",->", *[np.zeros((), x.dtype) for x in (lhs, rhs)], **options).low.dtype
    if result == "gkn":
        parts = [[end[None] for end in part] for part in parts]
        rest = np.zeros((0, lhs.shape[1], rhs.shape[1]), dtype)
    else:
        rest = np.zeros((len(lhs) - begin, rhs.shape[2 if result == "mn" else 1]), dtype)
    return Expected(*[np.concatenate([*[part[end] for part in parts], rest]) for end in (0, 1)])


def operands_of(result, dtypes, whole=True, rng=0, **extents):
    rng, dtypes = np.random.default_rng(rng), dtypes if isinstance(dtypes, tuple) else (dtypes, dtypes)
    return [
        values(rng, [extents[label] for label in term], dtype, whole)
        for term, dtype in zip(PRODUCTS[result], dtypes, strict=True)
    ]


class Case(NamedTuple):
    result: str
    arrays: list
    options: dict

    def __str__(self):
        return (
            f"ragged {self.result} of {[(x.shape, x.strides, x.dtype) for x in self.arrays]}, {self.options}"
        )

    def check(self, engine):
        wanted = expected_product(self.result, *self.arrays, **self.options)
        wanted.check(engine.wrap(product)(self.result, *self.arrays, **self.options))


def random_case(seed, work=1e6, dtypes=DTYPES, is_clamped=False):
    """Any layouts, with empty groups, empty axes and infinities. `work` bounds the multiply-adds."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([2, 1.5, 1.5])
    m, k, n = (0 if rng.random() < 0.02 else int(work**share) for share in shares)
    groups = int(min(rng.choice([0, 1, 2, 5, 9, 40, 70]), work // max(1, k * n)))
    weights = rng.random(groups + 1) ** 3 * (rng.random(groups + 1) < 0.7) + 1e-9
    sizes = rng.multinomial(m, weights / weights.sum())[:-1]
    if is_clamped and groups and rng.random() < 0.3:
        sizes[rng.integers(groups)] = rng.choice([-3, m, 2**63 - 1])
    kinds = [x for x in INTEGERS if np.array_equal(sizes.astype(x).astype(object), sizes.astype(object))]
    sizes = sizes.astype(kinds[rng.integers(len(kinds))])
    result = list(PRODUCTS)[rng.integers(3)]
    types = [dtypes[n] for n in rng.integers(len(dtypes), size=2)]
    types = (types[0], types[(rng.random() < 0.3 and 1) or 0])
    pair = operands_of(result, types, rng.random() < 0.5, rng, m=m, k=k, n=n, g=groups)
    # A complex infinity has no one product.
    for x in pair:
        if x.size and not any(dtype.kind in "biuc" for dtype in types) and rng.random() < 0.3:
            x.flat[rng.integers(x.size, size=2)] = rng.choice([np.inf, -np.inf, np.nan], 2)
    options = {"precision": ["highest", "highest", "high", "fast"][rng.integers(4)]}
    if rng.random() < 0.2:
        kind = max("biufc".index(dtype.kind.replace("V", "f")) for dtype in types)
        is_mixed = {dtype.kind for dtype in types} == {"i", "u"}
        wider = ["int32", "int64", "int64", "float32", "complex128"][3 if is_mixed else kind]
        options["preferred_element_type"] = wider if not is_mixed else "float64"
    arrays = [scatter(rng, x, aliased=x is not sizes, irregular=True)[0] for x in (*pair, sizes)]
    return Case(result, arrays, options)
