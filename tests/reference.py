"""What an einsum must return, worked out without dotgen.

Integers and bools are exact. A float may differ from the value in wide precision by

    (4 * (operands + 1) + min(terms, 128)) * u * magnitude

before it is rounded to the result's type. Here `u` is the accumulator's unit roundoff, `terms` is the
length of the sum, and `magnitude` is the same einsum of absolute values. Whole numbers whose magnitude the
accumulator holds exactly get no tolerance at all, so one lost term shows in a sum of any length.
"""

from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
HALVES = (np.dtype("float16"), BFLOAT16)
FLOAT8S = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))
NARROW = (*FLOAT8S, *HALVES)
FLOATS = (*HALVES, np.dtype("float32"), np.dtype("float64"))
COMPLEXES = (np.dtype("complex64"), np.dtype("complex128"))
DTYPES = (np.dtype("bool"), *INTEGERS, *FLOATS, *COMPLEXES, *FLOAT8S)

# What `precision` adds to the relative error, for each operand: three TF32 products, and one.
_PRODUCT_ERRORS = {"highest": 0, "high": 2.0**-20, "fast": 2.0**-10}


class Expected(NamedTuple):
    """A right result lies between `low` and `high`, which have its dtype; complex parts do so separately."""

    low: np.ndarray
    high: np.ndarray

    def check(self, got):
        got = np.asarray(got)
        assert native(got.dtype) == self.low.dtype, f"got {got.dtype}, expected {self.low.dtype}"
        assert got.shape == self.low.shape, f"got shape {got.shape}, expected {self.low.shape}"
        if self.low is self.high and got.dtype == self.low.dtype and got.tobytes() == self.low.tobytes():
            return
        wrong = np.zeros(got.shape, bool)
        for part, low, high in zip(*map(_parts, (got, *self)), strict=True):
            inside = (low <= part) & (part <= high)
            may_be_nan = low != low
            if got.dtype == FLOAT8S[0]:  # it overflows to nan, which one end may do alone
                inside |= ((low <= part) & (high != high)) | (may_be_nan & (part <= high))
                may_be_nan |= high != high
            wrong |= ~(inside | ((part != part) & may_be_nan))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{wrong.sum()} of {wrong.size} wrong; at {at} got {got[at]!r}, "
                f"expected from {self.low[at]!r} to {self.high[at]!r}"
            )


def check(einsum, spec, *operands, **options):
    """Call `einsum`, fail unless it agrees with the reference, and return its result."""
    wanted = expected(spec, *operands, **options)
    got = einsum(spec, *operands, **options)
    assert options.get("out") is None or got is options["out"], "the result is not out"
    wanted.check(got)
    return got


def assert_same(got, wanted):
    """Fail unless dtype, shape and values are the same. A nan equals a nan."""
    wanted = np.asarray(wanted)
    Expected(wanted, wanted).check(got)


def expected(
    spec,
    *operands,
    out=None,
    dtype=None,
    preferred_element_type=None,
    alpha=1,
    beta=0,
    precision="highest",
    **_,
):
    """Return what a call must give. Ask before the call, which may overwrite `out` and the operands.

    `alpha` and `beta` are real unless the operands are not. Options that change no value are ignored.
    """
    operands = [np.asarray(x) for x in operands]
    joins_out = out is not None and preferred_element_type is None
    common = np.dtype(dtype or promote(*(x.dtype for x in (*operands, *[out] * joins_out))))
    if common.kind in "biu" and float in (type(alpha), type(beta)):
        common = np.dtype(float)
    result = np.dtype(preferred_element_type or common)
    terms, output = read_spec(spec, [x.ndim for x in operands])
    computes = len(terms) > 1 or alpha != 1 or not set(terms[0]) <= set(output)
    if computes and out is dtype is preferred_element_type is None:
        result = product_type(result)
    with np.errstate(all="ignore"):
        operands = [x.astype(common) for x in operands]
        old = np.array(out) if beta else None
        if result.kind in "biu":
            low = high = _exact(terms, output, operands, alpha, beta, old, result)
        else:
            low, high = _bounds(terms, output, operands, alpha, beta, old, result, precision)
        final = result if out is None else native(out.dtype)
        lowest = np.asarray(low).astype(final, "C")
        return Expected(lowest, lowest if high is low else np.asarray(high).astype(final))


def product_type(dtype):
    """Return the type of a product or a sum of such operands, where the call asks for none."""
    return np.dtype("float32") if dtype in FLOAT8S else dtype


def promote(*dtypes):
    """NumPy's promotion. bfloat16 behaves as float16 does, and the two together give float32.

    Beside another type a float8 counts as float32, unless there is a half type, which holds it.
    """
    dtypes = [native(dtype) for dtype in dtypes]
    if len(set(dtypes)) > 1:
        wider = next((half for half in HALVES if half in dtypes), np.dtype("float32"))
        dtypes = [wider if dtype in FLOAT8S else dtype for dtype in dtypes]
    if all(half in dtypes for half in HALVES):
        dtypes.append(np.dtype("float32"))
    common = np.result_type(*(np.float16 if dtype == BFLOAT16 else dtype for dtype in dtypes))
    return BFLOAT16 if common == np.float16 and BFLOAT16 in dtypes else common


def native(dtype):
    dtype = np.dtype(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder()


def read_spec(spec, ranks):
    """Return each operand's labels and the output's. Axes under an ellipsis get negative numbers."""
    inputs, arrow, output = spec.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        once = sorted(c for c in inputs if c not in ".," and inputs.count(c) == 1)
        output = "." + "".join(once)

    def expanded(term, count):
        return [label for c in term for label in (range(-count, 0) if c == "." else [c])]

    counts = [rank - len(term.replace(".", "")) for term, rank in zip(inputs.split(","), ranks, strict=True)]
    return list(map(expanded, inputs.split(","), counts)), expanded(output, max(counts))


def _exact(terms, output, operands, alpha, beta, old, result):
    if result == np.bool_:
        counts = _contract(terms, output, [(x != 0).astype(np.float64) for x in operands])
        return (counts > 0) | old if beta else counts > 0
    # Unsigned arithmetic wraps by definition, and the low bits of a sum of products need only low bits.
    total = _contract(terms, output, [x.astype(np.uint64) for x in operands]) * np.uint64(alpha % 2**64)
    return (total + old.astype(np.uint64) * np.uint64(beta % 2**64) if beta else total).astype(result)


def _bounds(terms, output, operands, alpha, beta, old, result, precision):
    accumulator = np.dtype("float32") if result in NARROW else result
    limits = np.finfo(accumulator)
    double, extended = (np.complex128, np.clongdouble) if result.kind == "c" else (np.float64, np.longdouble)
    inputs = [x.astype(double) for x in operands]
    old = old.astype(double) if beta else np.zeros((), double)
    magnitude = _size(alpha) * _contract(terms, output, list(map(_size, inputs))) + _size(beta) * _size(old)
    whole = all(np.array_equal(x, np.round(x)) for x in (*inputs, old, alpha, beta))
    if whole and precision == "highest" and magnitude.max(initial=0) <= 2.0**limits.nmant:
        error = 0.0
    else:
        sizes = label_sizes(terms, operands)
        length = prod(size for label, size in sizes.items() if label not in output)
        roundings = 4 * (len(operands) + 1) + min(length, 128)
        relative = roundings * float(limits.eps) / 2 + len(operands) * _PRODUCT_ERRORS[precision]
        underflow = float(limits.smallest_subnormal) * roundings
        if precision == "fast" and result in HALVES:  # the intermediates are rounded too
            relative += len(operands) * float(ml_dtypes.finfo(result).eps)
            underflow = float(ml_dtypes.finfo(result).smallest_normal)
        error = np.where(np.isfinite(magnitude), relative * magnitude + underflow, 0)
        if limits.bits == 64:
            inputs, old = [x.astype(extended) for x in inputs], old.astype(extended)
    value = _contract(terms, output, inputs)
    value = value if alpha == 1 else alpha * value
    value = value + beta * old if beta else value
    if not np.any(error):
        return [np.asarray(value).astype(accumulator).astype(result)] * 2
    error = error * (1 + 1j) if result.kind == "c" else error
    return [np.asarray(end).astype(accumulator).astype(result) for end in (value - error, value + error)]


def _size(x):
    return np.abs(np.real(x)) + np.abs(np.imag(x)) if np.iscomplexobj(x) else np.abs(x)


def label_sizes(terms, operands):
    sizes = {}
    for term, x in zip(terms, operands, strict=True):
        sizes.update({label: n for label, n in zip(term, x.shape, strict=True) if sizes.get(label, 1) == 1})
    return sizes


def _contract(terms, output, operands):
    """Multiply the operands in from left to right, summing each label once nothing later has it."""
    sizes = label_sizes(terms, operands)
    if 0 in sizes.values():
        return np.zeros([sizes[label] for label in output], operands[0].dtype)
    labels, total = [], None
    for position, (term, x) in enumerate(zip(terms, operands, strict=True)):
        later = set(output).union(*terms[position + 1 :])
        own = [label for label in dict.fromkeys(term) if label in later or label in labels]
        x = _select(np.broadcast_to(x, [sizes[label] for label in term]), term, own)
        labels, total = (own, x) if total is None else _product(total, labels, x, own, later, sizes)
    return _select(total, labels, output)


def _select(x, labels, kept):
    return np.asarray(np.einsum(x, [labels.index(a) for a in labels], [labels.index(a) for a in kept]))


def _product(x, x_labels, y, y_labels, later, sizes):
    shared = [label for label in x_labels if label in y_labels]
    batch, summed = [a for a in shared if a in later], [a for a in shared if a not in later]
    rows, columns = ([a for a in labels if a not in shared] for labels in (x_labels, y_labels))

    def stack(array, labels, *groups):
        ordered = array.transpose([labels.index(label) for group in groups for label in group])
        return np.ascontiguousarray(ordered).reshape([prod(sizes[a] for a in group) for group in groups])

    x, y = stack(x, x_labels, batch, rows, summed), stack(y, y_labels, batch, columns, summed)
    # BLAS is quick, but it may skip a zero that stands beside an infinity.
    use_blas = x.dtype in (np.float64, np.complex128) and np.isfinite(x).all() and np.isfinite(y).all()
    total = x @ y.swapaxes(1, 2) if use_blas else np.einsum("bmk,bnk->bmn", x, y)
    labels = batch + rows + columns
    return labels, total.reshape([sizes[label] for label in labels])


def _parts(x):
    return (x.real, x.imag) if x.dtype.kind == "c" else (x.astype(np.float32) if x.dtype in NARROW else x,)
