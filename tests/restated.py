"""The soak's random calls, restated with a pattern of names, or scaled and with a stripped exponent."""

from decimal import Decimal
from math import prod

import ml_dtypes
import numpy as np

from tests import reference


def with_names(einsum, seed):
    """Return a function of a spec, which calls `einsum` with a pattern that has random brackets."""

    def grouped(rng, term, may_join):
        groups = []
        for label in term:
            if groups and may_join(label) and all(map(may_join, groups[-1])) and rng.random() < 0.5:
                groups[-1] += label
            else:
                groups.append(label)
            if rng.random() < 0.05:
                groups.append("")
        return groups

    def spelt(groups):
        return " ".join(
            f"({' '.join(a + '_axis' for a in x)})" if len(x) != 1 else x + "_axis" for x in groups
        )

    def shape_of(groups, extents):
        return [prod(extents[label] for label in group) for group in groups]

    def call(spec, *operands, **options):
        rng, (inputs, output) = np.random.default_rng(seed), spec.split("->")
        terms, pieces, arrays, given = inputs.split(","), [], [], {}
        sizes = reference.label_sizes(terms, operands)
        for term, x in zip(terms, operands, strict=True):
            extents = dict(zip(term, x.shape, strict=True))
            groups = grouped(rng, term, lambda label, extents=extents: extents[label] == sizes[label])
            for group in groups:
                is_open = len(set(group)) == len(group) and all(sizes[label] for label in group)
                given |= {a + "_axis": sizes[a] for a in group[is_open:] if len(group) > 1}
            pieces.append(spelt(groups))
            arrays.append(x.reshape(shape_of(groups, extents)))
        groups, out = grouped(rng, output, lambda label: True), options.get("out")
        if out is not None:
            options["out"] = out.reshape(shape_of(groups, sizes))
            if not np.shares_memory(options["out"], out):
                groups, options["out"] = list(output), out
        result = einsum(*arrays, f"{', '.join(pieces)} -> {spelt(groups)}", sizes=given, **options)
        assert list(result.shape) == shape_of(groups, sizes)
        if out is not None:
            assert result is options["out"]
            return out
        order = options.get("order", "K")
        assert order not in "CF" or np.asarray(result).flags[f"{order}_CONTIGUOUS"]
        return np.asarray(result.reshape([sizes[a] for a in output]), order=order if order in "CF" else None)

    return call


def scaled(rng, operands):
    """Return floats times powers of two from all over their range, and the sum of those powers."""
    arrays, bits = [], 0
    for x in operands:
        if x.dtype.kind in "biu" or x.dtype == np.float16:
            arrays.append(x)
            continue
        most = ml_dtypes.finfo(x.dtype.newbyteorder("=")).maxexp * 3 // 4
        own = int(rng.integers(-most, most))
        arrays.append(x.copy("K"))
        for part in (arrays[-1].real, arrays[-1].imag) if x.dtype.kind == "c" else (arrays[-1],):
            part[...] = part.astype(np.float64) * 2.0**own
        bits += own
    return arrays, bits


def value_of(pair, bits=0):
    """Return `mantissa * 10**exponent / 2**bits` in long double."""
    mantissa, exponent = np.asarray(pair[0]), Decimal(float(pair[1]))
    wide = mantissa.astype(np.clongdouble if mantissa.dtype.kind == "c" else np.float64)
    return wide * np.longdouble(str(10**exponent / Decimal(2) ** bits))


def check_stripped(pair, spec, operands, bits=0, alpha=1):
    """Fail unless a pair stands for `2**bits` times the einsum of finite operands, summed term by term.

    Beside the bound of `reference.py`, the mantissa is rounded twice, and the exponent a few times.
    """
    mantissa, exponent = np.asarray(pair[0]), float(pair[1])
    wide = [x.astype(np.clongdouble if x.dtype.kind == "c" else np.float64) for x in operands]
    wanted = alpha * np.einsum(spec, *wide, dtype=np.result_type(np.longdouble, *wide))
    magnitude = abs(alpha) * np.einsum(spec, *[abs(x.real) + abs(x.imag) for x in wide], dtype=np.longdouble)
    assert mantissa.shape == wanted.shape
    own = float(ml_dtypes.finfo(mantissa.dtype).eps)
    sums = min(own, float(np.finfo("float32").eps)) / 2
    terms = prod(reference.label_sizes(spec.split("->")[0].split(","), operands).values()) // (
        wanted.size or 1
    )
    got = value_of(pair, bits)
    peak = abs(got).max(initial=0)
    bound = (4 * (len(operands) + 1) + min(terms, 128)) * sums * magnitude
    bound += (2 * own + 8 * 2.0**-53 * (abs(exponent) if peak else 0)) * abs(wanted)
    bound += float(ml_dtypes.finfo(mantissa.dtype).smallest_subnormal) * peak
    assert (abs(got - wanted) <= bound).all(), f"wrong by up to {abs(got - wanted).max()!s} of {peak!s}"
    if peak:  # an exponent in single precision leaves what it rounds off to the mantissa
        spare = 4 * own + 3 * float(np.spacing(abs(np.asarray(pair[1]))))
        assert abs(abs(value_of((mantissa, 0))).max() - 1) <= spare
    else:
        assert exponent == -np.inf
