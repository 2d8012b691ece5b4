"""The arithmetic of scales, for arrays whose values cannot be looked at: lazy, traced, or on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from math import inf, log10
from typing import Any, NamedTuple

import numpy as np

from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.frameworks.stripping.steps import Steps, evaluate, numbered
from dotgen.frontend.computation import Computation

# The bits of an array of zeros, and of one whose other elements are all infinite or nan. Any other is higher.
ZEROS, NOT_FINITE = -(2.0**61), -(2.0**60)


class Level(NamedTuple):
    """The largest finite magnitude of a value is `peak * 2**bits`."""

    bits: Any
    peak: Any


def top_bits(dtype: DType) -> int:
    """Values stay below 2 to this power. That leaves room for products, their sums and their cotangents."""
    return int(np.finfo(dtype).maxexp) // 4


def real_type(dtype: DType) -> DType:
    real: DType = np.finfo(dtype).dtype
    return real


def type_to_scale_in(own: DType, work: DType) -> DType:
    """An operand is narrowed only once it is in range."""
    return dtypes.promote([own, work]) if own.kind in "fc" and own.itemsize > 2 else work


class Scaling(ABC):
    """Scales are powers of two, which round nothing, and they are constants to a gradient."""

    bits_dtype: DType = dtypes.FLOAT64

    @abstractmethod
    def apply(self, ufunc: str, *operands: Any) -> Any:
        """Takes NumPy's names, and Python scalars after the first operand."""

    @abstractmethod
    def largest(self, x: Any) -> Any:
        """Return the largest of magnitudes, or 0 if there are none."""

    @abstractmethod
    def contract(self, computation: Computation, arrays: Sequence[Any]) -> Any: ...

    def astype(self, x: Any, dtype: DType) -> Any:
        """Takes the real part, if the type has no other."""
        return (x.real if x.dtype.kind == "c" and dtype.kind != "c" else x).astype(dtype)

    def dtype_of(self, x: Any) -> DType:
        dtype: DType = x.dtype
        return dtype

    def bound(self, x: Any) -> Any:
        """Return a number between the largest of magnitudes and their sum."""
        return self.largest(x)

    def constant(self, x: Any) -> Any:
        return x

    def power_of_two(self, bits: Any) -> Any:
        return self.apply("exp2", bits)

    def stripped(self, steps: Steps, operands: Sequence[Any]) -> tuple[Any, Any]:
        """Return the mantissa and the exponent of a call without cuts."""
        return self.finished(*self.measured(*self.product(steps, operands)), steps.dtype)

    def finished(self, x: Any, level: Level, dtype: DType) -> tuple[Any, Any]:
        return self.mantissa(x, level, dtype), self.exponent(level)

    def product(self, steps: Steps, operands: Sequence[Any]) -> tuple[Any, Any]:
        top, calls = top_bits(steps.work), numbered(steps)
        loaded: dict[int, tuple[Any, Any]] = {}

        def operand(position: int) -> tuple[Any, Any]:
            x = operands[position]
            if id(x) not in loaded:
                wide = self.astype(x, type_to_scale_in(self.dtype_of(x), steps.work))
                scaled, bits = self.normalised(wide, top)
                loaded[id(x)] = self.astype(scaled, steps.work), bits
            return loaded[id(x)]

        last, add = max(calls), partial(self.apply, "add")
        x, bits = evaluate(calls, operand, self.contract, lambda x: self.normalised(x, top), last, add)[last]
        return x, add(bits, steps.bits) if steps.bits else bits

    def normalised(self, x: Any, top: int) -> tuple[Any, Any]:
        """Return the array with its finite magnitudes just below `2**top`, and the bits taken from it."""
        apply, dtype, fixed = self.apply, self.dtype_of(x), self.constant(x)
        size = apply("absolute", self.astype(fixed, real_type(dtype)))
        if dtype.kind == "c":  # whose magnitude could overflow
            size = apply("maximum", size, apply("absolute", apply("imag", fixed)))
        bound = self._or_one(self.bound(self._finite(size)))
        bits = self._clipped(apply("subtract", apply("floor", apply("log2", bound)), top - 1), dtype)
        scaled = apply("multiply", x, self.power_of_two(apply("negative", bits)))
        return scaled, self.astype(bits, self.bits_dtype)

    def measured(self, x: Any, bits: Any) -> tuple[Any, Level]:
        apply, (x, more) = self.apply, self.normalised(x, 0)
        size = apply("absolute", x)
        peak = self.largest(self._finite(size))
        is_zero = self.astype(apply("equal", self.bound(self.constant(size)), 0), self.bits_dtype)
        otherwise = apply("add", apply("multiply", is_zero, ZEROS - NOT_FINITE), NOT_FINITE)
        return x, Level(apply("where", apply("greater", peak, 0), apply("add", more, bits), otherwise), peak)

    def mantissa(self, x: Any, level: Level, dtype: DType) -> Any:
        return self.astype(self.apply("divide", x, self._or_one(level.peak)), dtype)

    def exponent(self, level: Level) -> Any:
        apply = self.apply
        fraction = apply("log10", self.astype(self._or_one(level.peak), self.bits_dtype))
        return self.special(level, apply("add", apply("multiply", level.bits, log10(2)), fraction))

    def special(self, level: Level, exponent: Any) -> Any:
        """Zeros have an exponent of -inf. With infinities among them, that would make nans."""
        apply = self.apply
        exponent = apply("where", apply("greater", level.bits, NOT_FINITE), exponent, 0)
        return apply("where", apply("greater", level.bits, ZEROS), exponent, -inf)

    def lowered(self, x: Any, own: Any, bits: Any) -> Any:
        """Return a measured array with more `bits` than its `own`. No factor is 0, to spare infinities."""
        apply, dtype = self.apply, self.dtype_of(x)
        rest = apply("subtract", own, bits)
        for _ in range(2):
            part = self._clipped(rest, dtype)
            x = apply("multiply", x, self.power_of_two(self.astype(part, real_type(dtype))))
            rest = apply("subtract", rest, part)
        return x

    def _finite(self, size: Any) -> Any:
        return self.apply("where", self.apply("isfinite", size), size, 0)

    def _or_one(self, size: Any) -> Any:
        return self.apply("where", self.apply("greater", size, 0), size, 1)

    def _clipped(self, bits: Any, dtype: DType) -> Any:
        apply, most = self.apply, int(np.finfo(dtype).maxexp) - 2
        bits = apply("where", apply("greater", bits, -most), bits, -most)
        return apply("where", apply("less", bits, most), bits, most)
