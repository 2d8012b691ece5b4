"""`strip_exponent` on JAX arrays. Under a transformation, the scales are JAX's own operations."""

from collections.abc import Sequence
from math import log10
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dotgen import dispatch
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.frameworks import dlpack
from dotgen.frameworks.jax import eager, primitive
from dotgen.frameworks.jax.weak_types import allowing, typed
from dotgen.frameworks.stripping import arrays
from dotgen.frameworks.stripping.scaling import NOT_FINITE, Level, Scaling, real_type
from dotgen.frameworks.stripping.steps import Setting, steps_of
from dotgen.frontend.computation import Computation
from dotgen.runtime.executors import Workers

# Nearly log10(2). Single precision holds its products with a multiple of 4096, and with a number below that.
_COARSE = 1233 / 4096


class _Traced(Scaling):
    def __init__(self, floats: DType) -> None:
        self.bits_dtype = floats

    def apply(self, ufunc: str, *operands: Any) -> Any:
        return getattr(jnp, ufunc)(*operands)

    def largest(self, x: Any) -> Any:
        return jnp.max(x, initial=0)

    def contract(self, computation: Computation, arrays: Sequence[Any]) -> Any:
        return primitive.call(computation, arrays, None, dispatch.run)

    def constant(self, x: Any) -> Any:
        return lax.stop_gradient(x)

    def power_of_two(self, bits: Any) -> Any:
        """XLA's own `exp2` rounds."""
        limits = np.finfo(bits.dtype)
        field = (bits.astype(f"int{limits.bits}") + int(limits.maxexp - 1)) << int(limits.nmant)
        return lax.bitcast_convert_type(field, bits.dtype)

    def finished(self, x: Any, level: Level, dtype: DType) -> tuple[Any, Any]:
        """An exponent in single precision has few places, so the mantissa takes what it rounds off."""
        if self.bits_dtype == dtypes.FLOAT64:
            return super().finished(x, level, dtype)
        bits = jnp.where(level.bits > NOT_FINITE, level.bits, 0)
        many = jnp.round(bits / 4096) * 4096
        whole = many * _COARSE + jnp.round((bits - many) * _COARSE)
        part = (bits - many) * _COARSE - jnp.round((bits - many) * _COARSE)
        part += bits * (log10(2) - _COARSE) + jnp.log10(jnp.where(level.peak > 0, level.peak, 1))
        exponent = whole + part
        lost = lax.stop_gradient(part - (lax.optimization_barrier(lax.stop_gradient(exponent)) - whole))
        mantissa = self.mantissa(x, level, x.dtype) * 10**lost
        return mantissa.astype(dtype), self.special(level, exponent)


def stripped(computation: Computation, operands: Sequence[Any], workers: Workers) -> tuple[Any, Any]:
    computation, operands = typed(computation, operands, None)
    floats = jax.dtypes.canonicalize_dtype(dtypes.FLOAT64)
    if all(map(eager.is_readable, operands)):
        with dlpack.borrow(operands, None, eager.plain_view) as borrowed:
            pair = arrays.stripped(computation.with_options(order="C"), borrowed.arrays, workers, floats)
            with allowing([dtypes.FLOAT64]), jax.ensure_compile_time_eval():
                mantissa, exponent = (eager.adopt(x if x.ndim else x[...], operands) for x in pair)
                return (mantissa, exponent) if floats == exponent.dtype else _narrowed(mantissa, exponent)
    given = {id(x): jnp.asarray(x) for x in operands}
    values = [given[id(x)] for x in operands]
    setting = Setting(primitive.planning_backend(), here=False, floats=floats)
    steps = steps_of(computation, primitive.shapes_of(values), tuple([x.dtype for x in values]), setting)
    if steps.order.cuts:
        raise primitive.needs_slices()
    with jax.numpy_dtype_promotion("standard"):
        return _Traced(floats).stripped(steps, values)


@jax.jit  # type: ignore[untyped-decorator]
def _narrowed(mantissa: Any, exponent: Any) -> tuple[Any, Any]:
    narrow = lax.optimization_barrier(exponent.astype(dtypes.FLOAT32))
    factor = 10 ** jnp.where(jnp.isfinite(exponent), exponent - narrow, 0)
    work = dtypes.accumulator_for(mantissa.dtype)
    return (mantissa * factor.astype(real_type(work))).astype(mantissa.dtype), narrow
