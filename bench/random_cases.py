"""Seeded random pairwise contractions: the shapes that nobody tuned for.

python -m bench.random_cases --count 100 --seed 7 > random.jsonl
"""

import argparse
import random
from math import prod
from string import ascii_lowercase

from bench.cases import Case, from_extents, to_jsonl
from dotgen.core.dtypes import BY_NAME

LABELS = (2, 16)
EXTENTS = (2, 500)
PRODUCTS = (10**5, 10**9)
_MOST_ELEMENTS = 2**24  # in an operand or the result
# The terms that hold a label (0 and 1 are the operands, 2 the output): batch, free twice, and summed.
_ROLES = {(0, 1, 2): 1, (0, 2): 2, (1, 2): 2, (0, 1): 2}


def random_cases(count: int, seed: int, dtype: str | None = None) -> list[Case]:
    """Return cases whose products are spread evenly by magnitude. A longer list starts with a shorter one."""
    rng = random.Random(seed)
    cases = []
    for number in range(count):
        low, high = PRODUCTS
        products = low * (high / low) ** rng.random()
        while (drawn := _draw(rng, products)) is None:
            pass
        spec, extents = drawn
        own_dtype = rng.choice(["float32", "float64"])
        cases.append(from_extents("random", f"seed{seed}-{number}", spec, extents, dtype or own_dtype))
    return cases


def _draw(rng: random.Random, products: float) -> tuple[str, dict[str, int]] | None:
    labels = ascii_lowercase[: rng.randint(*LABELS)]
    # Each label starts at the least extent, and takes a random share of the remaining magnitude.
    least, most = EXTENTS
    weights = [rng.expovariate(1) for _ in labels]
    room = products / least ** len(labels)
    extents = {x: round(least * room ** (w / sum(weights))) for x, w in zip(labels, weights, strict=True)}
    terms: list[list[str]] = [[], [], []]
    for label, role in zip(
        labels, rng.choices(list(_ROLES), list(_ROLES.values()), k=len(labels)), strict=True
    ):
        for position in role:
            terms[position].append(label)
    if (
        not (terms[0] and terms[1])
        or max(extents.values()) > most
        or not PRODUCTS[0] <= prod(extents.values()) <= PRODUCTS[1]
        or any(prod(extents[label] for label in term) > _MOST_ELEMENTS for term in terms)
    ):
        return None
    lhs, rhs, output = ("".join(rng.sample(term, len(term))) for term in terms)
    return f"{lhs},{rhs}->{output}", extents


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print random pairwise contractions as JSON lines.")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=BY_NAME, help="(default: float32 or float64, at random)")
    options = parser.parse_args()
    print(to_jsonl(random_cases(options.count, options.seed, options.dtype)), end="")
