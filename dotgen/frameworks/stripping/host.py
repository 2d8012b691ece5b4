"""The arithmetic of scales on NumPy arrays. It scales only what needs it, and notices what underflows."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import inf, ldexp, log10
from typing import Any, TypeAlias

import numpy as np

from dotgen import dispatch
from dotgen.backends.cpu.watching import magnitudes
from dotgen.core import dtypes
from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import RangeError
from dotgen.frameworks.described import PairCall, describe
from dotgen.frameworks.stripping.scaling import NOT_FINITE, ZEROS, Level, top_bits, type_to_scale_in
from dotgen.frameworks.stripping.steps import Steps, evaluate, numbered
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.options import DEFAULTS
from dotgen.passes.order import expand
from dotgen.runtime.extended import evaluate_scaled

Scaled: TypeAlias = tuple[Array, int]  # stands for `array * 2**bits`

_FEW = 4096  # elements, whose norm BLAS takes on one thread


@cache
def _window(dtype: DType) -> tuple[int, int, float, float]:
    """Return the least and the most bits of a peak that is left alone, and the squares of those peaks."""
    top = min(top_bits(dtype), top_bits(dtypes.FLOAT64))
    return -top // 4, top, 2.0 ** (-top // 2), 2.0 ** (2 * top)


def excess_bits(x: Array, work: DType) -> int:
    """Return the bits to take from an array so that it is in range for `work`, which are mostly none."""
    low, top, least, most = _window(work)
    if x.size <= _FEW and least <= float(np.vdot(x, x).real) < most:
        return 0
    peak = max([_peak(part) for part in _parts(x)])
    bits = int(np.frexp(peak)[1])
    return 0 if low <= bits <= top else bits - top * 3 // 4


def _parts(x: Array) -> Sequence[Array]:
    """Return real views of all of an array."""
    if x.dtype.kind != "c":
        return [x]
    ordered = x.transpose(np.argsort(x.strides)[::-1]) if x.ndim > 1 else x
    return [ordered.reshape(-1).view(x.real.dtype)] if ordered.flags.c_contiguous else [x.real, x.imag]


def _peak(x: Array) -> Any:
    """Return the largest finite magnitude."""
    if x.dtype.kind != "c" and x.size and (peak := max(x.max(), -x.min())) < inf:
        return peak
    return max([np.where(block < inf, block, 0).max() for block in magnitudes(x)], default=0.0)


def _shift(x: Array, bits: float) -> None:
    """Multiply by `2**bits` in place. No factor is 0 or infinite, and three cross the whole range."""
    limits = np.finfo(x.dtype)
    most = int(limits.maxexp) - 2
    rest = int(max(-3 * most, min(bits, 3 * most)))
    while part := max(-most, min(rest, most)):
        for view in _parts(x):
            view *= np.ldexp(limits.dtype.type(1), part)
        rest -= part


def in_range(x: Array, bits: int, work: DType) -> Array:
    """Take bits from an array in place; return it as `work`. Raises `RangeError` if an element is lost."""
    try:
        with np.errstate(under="raise"):
            _shift(x, -bits)
            return (x if work.kind == "c" else x.real).astype(work, copy=False)
    except FloatingPointError:
        raise RangeError("the elements of an array lie too far apart for one exponent") from None


class OnHost:
    """An `Arithmetic` on the ordinary kernels. It is to be used with NumPy's warnings off."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._calls = steps, numbered(steps)
        self._ahead: dict[int, PairCall] = {}  # the calls that no cut reaches
        if cut := {cut.label for cut in steps.order.cuts}:
            varies = [not cut.isdisjoint(term) for term in steps.equation.terms]
            for number, call in list(self._calls.items()):
                varies.append(any(varies[n] for n in call.inputs) or len(self._calls) == 1)
                if not varies[-1]:
                    self._ahead[number] = self._calls.pop(number)

    def whole(self, arrays: Sequence[Array]) -> tuple[Any, Any]:
        x, level = self.slice(arrays, {})
        return self.mantissa(x, level.bits, level), self.exponent(level)

    def ahead(self, arrays: Sequence[Array]) -> Mapping[int, Scaled]:
        return self._evaluate(self._ahead, arrays, {})

    def slice(self, pieces: Sequence[Array], ahead: Mapping[int, Scaled]) -> tuple[Array, Level]:
        ((x, bits),) = self._evaluate(self._calls, pieces, ahead).values()
        return _measured(x, bits + self._steps.bits)

    def added(self, a: tuple[Array, Level], b: tuple[Array, Level]) -> tuple[Array, Level]:
        bits, wide = max(a[1].bits, b[1].bits), dtypes.total_for(self._steps.work)
        total, term = a[0].astype(wide, copy=False), b[0].astype(wide)
        _shift(total, a[1].bits - bits)
        _shift(term, b[1].bits - bits)
        total += term
        return _measured(total, bits)

    def higher(self, a: Level, b: Level) -> Level:
        return max(a, b)

    def mantissa(self, x: Array, bits: float, level: Level) -> Array:
        if x.dtype in dtypes.NARROW:
            x = x.astype(self._steps.work)
        for view in _parts(x) if level.peak else ():
            view /= x.real.dtype.type(level.peak)
        _shift(x, bits - level.bits)
        return x.astype(self._steps.dtype, copy=False)

    def exponent(self, level: Level) -> np.float64:
        bits, peak = level.bits, float(level.peak)
        if not peak:
            return np.float64(-inf if bits == ZEROS else 0)
        return np.float64(log10(ldexp(peak, bits)) if abs(bits) < 1000 else bits * log10(2) + log10(peak))

    def _evaluate(
        self, calls: Mapping[int, PairCall], arrays: Sequence[Array], known: Mapping[int, Scaled]
    ) -> dict[int, Scaled]:
        work, last = self._steps.work, len(arrays) + len(self._steps.calls) - 1

        def operand(number: int) -> Scaled:
            if number in known:
                return known[number]
            x = given = arrays[number]
            if x.dtype != work:
                x = x.astype(type_to_scale_in(x.dtype, work), copy=False)
            bits = excess_bits(x, work)
            if bits or x.dtype != work:
                x = in_range(x.copy("K") if x is given else x, bits, work)
            return x, bits

        def normalised(x: Array) -> Scaled:
            bits = excess_bits(x, work)
            return in_range(x, bits, work) if bits else x, bits

        return evaluate(calls, operand, _contract, normalised, last)


class Extended(OnHost):
    """For values whose elements lie too far apart to share an exponent. It is many times slower."""

    def ahead(self, arrays: Sequence[Array]) -> Mapping[int, Scaled]:
        return {}

    def slice(self, pieces: Sequence[Array], ahead: Mapping[int, Scaled]) -> tuple[Array, Level]:
        steps = self._steps
        (terms, output, _), work = steps.equation, steps.work
        shapes = tuple([x.shape for x in pieces])
        einsum = describe(einsum_of(terms, output, DEFAULTS), shapes, (work,) * len(pieces)).einsum
        values = [(x if work.kind == "c" else x.real).astype(work, copy=False) for x in pieces]
        parameters = dict(zip(einsum.inputs, values, strict=True))
        x, bits = evaluate_scaled(expand(einsum, steps.order.pairs), parameters, steps.alpha)
        return _measured(np.array(x, order="C"), bits + steps.bits)


def _contract(computation: Computation, arrays: Sequence[Array]) -> Array:
    """Return an array that may be written to."""
    result = np.asarray(dispatch.run(computation, arrays, None))
    return result.copy("K") if len(arrays) == 1 and np.may_share_memory(result, arrays[0]) else result


def _measured(x: Array, bits: float) -> tuple[Array, Level]:
    """The peak is then from 0.5 up to 1, so levels compare as tuples do. `x` is scaled in place."""
    peak, more = np.frexp(_peak(x))
    if not peak:
        return x, Level(NOT_FINITE if x.any() else ZEROS, peak)
    _shift(x, -int(more))
    return x, Level(int(bits) + int(more), peak)
