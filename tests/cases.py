"""Random einsum calls. A seed and a number always give the same one."""

from math import prod
from typing import NamedTuple

import numpy as np

from tests import reference, semirings
from tests.arrays import random_strides, scatter, values
from tests.reference import COMPLEXES, DTYPES, FLOAT8S, FLOATS, INTEGERS, promote

_LABELS = "abcdefghijkl"
_MOST_TERMS = 4 * 10**6  # of a call in a semiring, whose reference holds them all
_KINDS = ((DTYPES[0],), INTEGERS, FLOAT8S + FLOATS, COMPLEXES)


class Case(NamedTuple):
    spec: str
    operands: list
    options: dict
    stores: list  # all the memory of the operands and of `out`, gaps included

    def check(self, *engines):
        """Fail unless each einsum function is right and writes nowhere else."""
        list(self.results(engines))

    def results(self, engines):
        """Check as `check` does, and yield each result while it is still there."""
        expected = semirings.expected if "semiring" in self.options else reference.expected
        wanted = expected(self.spec, *self.operands, **self.options)
        out = self.options.get("out")
        before, old = [store.tobytes() for store in self.stores], None if out is None else out.copy()
        for einsum in engines:
            got = einsum(self.spec, *self.operands, **self.options)
            wanted.check(got)
            yield got
            if out is not None:
                assert got is out, "the result is not out"
                out[...] = old
                continue
            if (order := self.options.get("order", "K")) in "CF":
                assert np.asarray(got).flags[f"{order}_CONTIGUOUS"], f"the result is not in {order} order"
            if np.ndim(got) and got.flags.writeable and not np.may_share_memory(got, self.stores[0]):
                got[...] = 77  # the next result may get this memory, and must not find its values there
        assert [store.tobytes() for store in self.stores] == before, "memory outside the result was written"

    def __str__(self):
        def show(x):
            return f"{x.dtype}{list(x.shape)} strides {x.strides}" if isinstance(x, np.ndarray) else repr(x)

        options = [f"{name}={show(value)}" for name, value in self.options.items()]
        return "\n    ".join([self.spec, *map(show, self.operands), *options])


def random_case(seed, number, work=20_000, elements=None, dtypes=DTYPES):
    """Return a call of up to about `work` multiply-adds, on arrays of up to `elements` elements each."""
    rng = np.random.default_rng([seed, number])
    count = _pick(rng, [1] * 4 + [2] * 12 + [3, 3, 4, 5])
    elements = elements or work
    terms, output, sizes = _network(rng, count, work if count < 3 else min(work, 4 * elements), elements)
    types = [_pick(rng, dtypes)] * count
    if rng.random() < 0.25:
        types = [_pick(rng, dtypes) for _ in types]
    options, result = _options(rng, types, dtypes)
    # Whole floats are checked exactly, and need no slow reference in long double.
    whole = result.kind not in "biu" and (rng.random() < 0.6 or work > 10**6)
    operands, stores, plain = [], [], rng.random() < 0.15
    for term, dtype in zip(terms, types, strict=True):
        stretched = _pick(rng, term) if term and rng.random() < 0.05 else None
        shape = [1 if label == stretched else sizes[label] for label in term]
        # The integers that become floats stay small, so that nothing overflows on the way.
        small = whole or (dtype.kind in "iu" and result.kind not in "biu")
        operand = store = values(rng, shape, dtype, small)
        if not plain:
            operand, store = scatter(rng, operand, aliased=True, irregular=True)
        twins = [x for x in operands if (x.shape, x.dtype) == (operand.shape, operand.dtype)]
        operands.append(twins[0] if twins and rng.random() < 0.3 else operand)
        stores.append(store)
    if rng.random() < 0.35:
        sizes = reference.label_sizes(terms, operands)
        _add_out(rng, [sizes[label] for label in output], result, whole, options, operands, stores)
    return Case(",".join(terms) + "->" + output, operands, options, stores)


def random_semiring_case(seed, number, work=20_000, elements=None, dtypes=semirings.DTYPES):
    """Return a call in a semiring, with the network and the layouts of an ordinary one."""
    rng = np.random.default_rng([seed, number, 1])
    count, work = rng.choice([1, 2, 2, 2, 2, 3, 4, 5]), min(work, _MOST_TERMS)
    terms, output, sizes = _network(rng, count, work, elements or work)
    semiring, has_infinities = str(rng.choice([*semirings.SEMIRINGS, "log"])), rng.random() < 0.5
    types = [dtypes[n] for n in rng.integers(len(dtypes), size=1 if rng.random() < 0.8 else count)]
    operands, stores, options = [], [], {"semiring": semiring}
    for n, term in enumerate(terms):
        stretched = rng.choice(list(term)) if term and rng.random() < 0.05 else None
        shape = [1 if label == stretched else sizes[label] for label in term]
        operand = store = semirings.values(rng, shape, types[n % len(types)], semiring, has_infinities)
        if rng.random() < 0.7:
            operand, store = scatter(rng, operand, aliased=True, irregular=True)
        operands.append(operand), stores.append(store)
    spec = ",".join(terms) + "->" + output
    if rng.random() < 0.25:
        options["out"], store = scatter(rng, np.ones_like(semirings.expected(spec, *operands, **options).low))
        stores.append(store)
    elif rng.random() < 0.3:
        options["order"] = str(rng.choice(["C", "F"]))
    return Case(spec, operands, options, stores)


def with_numpys_types(operands, options):
    """Return options that name the working type, so that no other library's rule for it applies."""
    joined = [options["out"]] if "out" in options and "preferred_element_type" not in options else []
    common = promote(*[x.dtype for x in (*operands, *joined)])
    is_scaled = common.kind in "biu" and float in map(type, (options.get("alpha"), options.get("beta")))
    return {"dtype": np.dtype(float) if is_scaled else common, **options}


def _pick(rng, choices):
    return choices[int(rng.integers(len(choices)))]


def _network(rng, count, work, elements):
    """Return terms, an output and sizes. Most have the batch, m, n and k groups of a real product."""
    everyone = list(range(count))
    roles = [([0], True), ([1], True), ([0, 1], False)] if count == 2 and rng.random() < 0.6 else []
    for _ in range(
        _pick(rng, [0, 0, 1, 1, 2, 3, 5]) if roles else _pick(rng, [1, 1, 2, 2, 3, 3, 4, 5, 6, 8])
    ):
        owners = [n for n in everyone if rng.random() < (0.6 if count < 3 else 0.4)] or [_pick(rng, everyone)]
        roles.append((owners, rng.random() < (0.9 if len(owners) == 1 < count else 0.5)))
    labels = _LABELS[: len(roles)]
    terms = [[a for a, (owners, _) in zip(labels, roles, strict=True) if n in owners] for n in everyone]
    terms.append([a for a, (_, kept) in zip(labels, roles, strict=True) if kept])
    for term in terms[:-1]:
        if term and rng.random() < 0.06:
            term.append(_pick(rng, term))
    shares = rng.dirichlet([_pick(rng, [0.7, 3, 30])] * len(labels)) * max(
        0, np.log(work) - rng.uniform(0, 3)
    )
    sizes = {label: _extent(rng, np.exp(share)) for label, share in zip(labels, shares, strict=True)}
    for term in terms:
        while prod(sizes[label] for label in term) > elements:
            label = max(term, key=sizes.get)
            sizes[label] = sizes[label] * 2 // 3
    if rng.random() < 0.02:
        sizes[_pick(rng, labels)] = 0
    *terms, output = (
        "".join(rng.permutation(term)) if rng.random() < 0.7 else "".join(term) for term in terms
    )
    return terms, output, sizes


def _extent(rng, about):
    """Kernels go wrong beside the multiples of their vectors and blocks, so favour those."""
    if about > 6 and rng.random() < 0.5:
        unit = 2 ** int(np.log2(about) - rng.integers(0, 2))
        return round(about / unit) * unit + _pick(rng, [-1, 0, 0, 1])
    return int(about + rng.random())


def _options(rng, types, dtypes):
    """Return keyword arguments that go with these operand types, and the result's type."""
    options, result = {}, promote(*types)
    rank = next(n for n, kind in enumerate(_KINDS) if result in kind)
    no_lesser = [dtype for kind in _KINDS[rank : max(rank, 1) + 2] for dtype in kind if dtype in dtypes]
    if no_lesser and rng.random() < 0.15:
        result = options[_pick(rng, ["dtype", "preferred_element_type"])] = _pick(rng, no_lesser)
        options["casting"] = "unsafe"
    if rng.random() < 0.15 and result != np.bool_:
        options["alpha"] = _factor(rng, result)
    if rng.random() < 0.25:
        options["order"] = _pick(rng, "CFA")
    if rng.random() < 0.06 and (len(types) < 3 or result != np.float16):  # its intermediates may overflow
        options["precision"] = _pick(rng, ["high", "fast"])
    if len(types) > 2 and rng.random() < 0.5:
        path = [tuple(rng.choice(n, 2, replace=False).tolist()) for n in range(len(types), 1, -1)]
        options["optimize"] = _pick(rng, [False, "greedy", "optimal", path, path])
    return options, result


def _factor(rng, dtype):
    whole = [-1, 2, 0, -3]
    return _pick(
        rng, whole + {"i": [2**40 + 7], "u": [2**63 + 5], "c": [1j, 2 - 0.5j]}.get(dtype.kind, [0.5])
    )


def _add_out(rng, shape, result, whole, options, operands, stores):
    """Give the call an `out`: with any layout, at times of a wider type, at times on top of an operand."""
    dtype = result
    if rng.random() < 0.1 and result in (*FLOAT8S, *FLOATS, *COMPLEXES):
        dtype = promote(result, _pick(rng, FLOATS[2:] + COMPLEXES))
    if rng.random() < 0.5 and (dtype == result or "casting" not in options):
        options["beta"] = 1 if result == np.bool_ or rng.random() < 0.5 else _factor(rng, result)
    old = values(rng, shape, dtype, whole)
    if not options.get("beta") and dtype.kind not in "biu":
        old[...] = np.nan
    out, store = scatter(rng, old, irregular=True)
    position = int(rng.integers(len(operands)))
    victim = operands[position]
    if rng.random() < 0.3 and victim.dtype == dtype and victim.size and old.size:
        layouts = [(x.shape, np.array(random_strides(rng, x.shape), int)) for x in (victim, old)]
        reach = [(np.array(extents, int) - 1) * strides for extents, strides in layouts]
        starts = [int(rng.integers(3) - spans[spans < 0].sum()) for spans in reach]
        length = max(start + spans[spans > 0].sum() + 1 for start, spans in zip(starts, reach, strict=True))
        store = values(rng, (length,), dtype, whole).view(np.uint8)
        operands[position], out = (
            np.ndarray(extents, dtype, store, start * dtype.itemsize, (strides * dtype.itemsize).tolist())
            for start, (extents, strides) in zip(starts, layouts, strict=True)
        )
    options["out"] = out
    stores.append(store)
