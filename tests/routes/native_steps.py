"""Random `Contraction`s with their arrays and right answers, for the native routes to run directly.

`python -m tests.routes.native_steps SEED COUNT` checks that many, under the instruction set and the
number of threads that its environment asks for.
"""

import sys
from math import prod
from typing import NamedTuple

import numpy as np

from dotgen.backends.cpu import native
from dotgen.core.activations import Activation
from dotgen.core.epilogue import Epilogue
from dotgen.lowering.contraction import Contraction, Mode, merged
from tests.arrays import scatter, values
from tests.reference import DTYPES, NARROW, assert_same

ACCUMULATORS = [dtype for dtype in DTYPES if dtype not in NARROW]


def rank(dtype):
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(dtype.kind, 2)


class Arrays(NamedTuple):
    """Axes are (batch, m, k) in lhs, (batch, n, k) in rhs, and (batch, m, n) in addend and out."""

    lhs: np.ndarray
    rhs: np.ndarray | None
    addend: np.ndarray | None
    out: np.ndarray


def describe(arrays, ranks, accumulator, **options):
    """Return the contraction of arrays that have so many batch, m, n and k axes."""
    labels = {group: [(group, i) for i in range(count)] for group, count in zip("bmnk", ranks, strict=True)}
    extents, strides = {}, []
    for array, groups in zip(arrays, ("bmk", "bnk", "bmn", "bmn"), strict=True):
        own = [label for group in groups for label in labels[group]] if array is not None else []
        extents.update((label, array.shape[axis]) for axis, label in enumerate(own))
        strides.append({label: array.strides[axis] // array.itemsize for axis, label in enumerate(own)})

    def modes(group):
        found = [
            Mode(extents[label], *(strides[array].get(label, 0) for array in (0, 1, 3, 2)))
            for label in labels[group]
            if extents[label] > 1
        ]
        return merged(sorted(found, key=lambda mode: (abs(mode.out), abs(mode.lhs))))

    lhs, rhs, addend, out = (None if array is None else array.dtype for array in arrays)
    return Contraction(*map(modes, "bmnk"), lhs, rhs, np.dtype(accumulator), out, addend, **options)


def run(work, arrays, route=None):
    """Run the step, on `route` if that accepts it, and return the route that it took."""
    selected = native.select(work, route)
    native.bind(work, selected.config)(*(0 if array is None else array.ctypes.data for array in arrays))
    return selected.name


def random_extents(rng, products):
    """Return the extents of each group. Most steps lack a group or two, and are long in the others."""
    weights = rng.random(4) * (rng.random(4) < [0.5, 0.85, 0.75, 0.85])
    groups = []
    for weight in weights / max(weights.sum(), 1e-9):
        size, shares = min(products**weight, 3e5), rng.random(rng.integers(1, 4)) + 0.1
        extents = [max(1, round(size**share)) for share in shares / shares.sum()]
        groups.append([2 ** round(np.log2(n)) if rng.random() < 0.25 else n for n in extents])
    return groups


def random_dtypes(rng):
    """Return the types of lhs, rhs, addend, out and the accumulator."""
    accumulator = np.dtype(rng.choice([*ACCUMULATORS, *["f4"] * 6, *["f8", "i4"] * 2]))
    lesser = [dtype for dtype in DTYPES if rank(dtype) <= rank(accumulator)]
    narrow = [dtype for dtype in lesser if dtype.itemsize <= 2 and rank(dtype) == rank(accumulator)]
    style = rng.random()
    operands = [accumulator] * 3 if style < 0.55 or not narrow else [narrow[rng.integers(len(narrow))]] * 3
    if style > 0.75:
        operands = [lesser[i] for i in rng.integers(len(lesser), size=3)]
    is_narrow = accumulator == np.float32 and rng.random() < 0.25
    return (*operands, NARROW[rng.integers(len(NARROW))] if is_narrow else accumulator, accumulator)


def random_epilogue(rng, accumulator):
    if accumulator.kind == "b" or rng.random() < 0.7:
        return Epilogue()
    factors = [1, -1, 2, *{"c": [1j, 1 - 1j], "f": [0.5]}.get(accumulator.kind, [2**62 + 3])]
    activation = None
    if accumulator in (np.int32, np.float32, np.float64):
        choices = [None, ("relu", 0), ("relu", 2), ("abs",), ("linear", -1, 5), ("bounded_relu", 7)]
        activation = choices[rng.integers(len(choices))]
    alpha, beta = (factors[i] for i in rng.integers(len(factors), size=2))
    return Epilogue(alpha, beta, activation and Activation(*activation))


def right_answer(work, arrays):
    """Floats hold whole numbers small enough for every sum to be exact, so the answer is too."""
    batch, m, n, k = work.sizes
    kind = work.accumulator.kind
    wide = {"c": np.complex128, "f": np.float64, "b": np.float32}.get(kind, np.int64)
    lhs = arrays.lhs.astype(wide).reshape(batch, m, k)
    rhs = np.ones((batch, 1, k), wide) if arrays.rhs is None else arrays.rhs.astype(wide).reshape(batch, n, k)
    lhs, rhs = lhs.conj() if work.conjugate_lhs else lhs, rhs.conj() if work.conjugate_rhs else rhs
    alpha, beta, activation = work.epilogue
    total = alpha * (lhs @ rhs.transpose(0, 2, 1)).reshape(arrays.out.shape)
    if arrays.addend is not None:
        total = total + beta * arrays.addend.astype(wide)
    x = np.asarray(total).astype(work.accumulator)
    if activation:
        name, a, b = activation
        x = {
            "relu": lambda: np.where(x < 0, x * int(a), x),
            "abs": lambda: np.abs(x),
            "linear": lambda: x * int(a) + int(b),
            "bounded_relu": lambda: np.clip(x, 0, int(a)),
        }[name]()
    with np.errstate(over="ignore"):
        return np.asarray(x).astype(work.out_dtype)


def check_random_step(seed, number):
    """Check one step on every route that accepts it, and return those routes."""
    rng = np.random.default_rng([seed, number])
    *types, accumulator = random_dtypes(rng)
    largest = 7.4 if rank(accumulator) >= 2 else 6.6  # the reference multiplies integers slowly
    while True:
        batch, m, n, k = random_extents(rng, 10 ** rng.uniform(rng.choice([0, 4.5]), largest))
        has_rhs = rng.random() < 0.85
        n = n if has_rhs else []
        shapes = [batch + m + k, batch + n + k, batch + m + n, batch + m + n]
        if max(map(prod, shapes)) <= 4e5:
            break

    whole = rank(accumulator) >= 2
    lhs, rhs, addend = (
        scatter(rng, values(rng, shape, dtype, whole), aliased=True)[0]
        for shape, dtype in zip(shapes[:3], types, strict=False)
    )
    out, store = scatter(rng, values(rng, shapes[3], types[3], whole))
    addend = addend if rng.random() < 0.15 else out if rng.random() < 0.1 else None
    arrays = Arrays(lhs, rhs if has_rhs else None, addend, out)
    conjugates = rng.random(2) < 0.4 * (accumulator.kind == "c")
    work = describe(
        arrays,
        list(map(len, (batch, m, n, k))),
        accumulator,
        epilogue=random_epilogue(rng, accumulator),
        conjugate_lhs=bool(conjugates[0]),
        conjugate_rhs=bool(conjugates[1]) and has_rhs,
    )

    before, wanted = store.copy(), right_answer(work, arrays)
    routes = {native.select(work, route).name for route in native.ROUTES}
    for route in routes:
        store[...] = before
        run(work, arrays, route)
        try:
            assert_same(out, wanted)
            first = out.ctypes.data - store.ctypes.data
            out[...] = np.ndarray(out.shape, out.dtype, before, first, out.strides)
            assert np.array_equal(store, before), "it wrote outside the result"
        except AssertionError as error:
            raise AssertionError(f"step {number} of seed {seed} on {route}: {error}\n{work}") from None
    return routes


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:])
    taken = set().union(*(check_random_step(seed, number) for number in range(count)))
    assert taken == set(native.ROUTES), f"only {taken} ran"
