"""The routes of the compiled extension, which together take every contraction."""

from contextlib import suppress
from functools import cache
from typing import Any

from dotgen import _native
from dotgen.backends.interface import Launch, Route
from dotgen.core import activations, dtypes, semirings
from dotgen.core.epilogue import PLAIN
from dotgen.core.rates import Cache, Rates
from dotgen.lowering.advice import Advisor
from dotgen.lowering.contraction import Contraction
from dotgen.lowering.ragged import Ragged

with suppress(ImportError):
    import dotgen.backends.cpu.thread_limits  # noqa: F401

ISA, VECTOR_BYTES, drop_kept_buffers = _native.ISA, _native.VECTOR_BYTES, _native.drop_kept_buffers

# A route's position is its code in the extension.
ROUTES = ("stream", "small", "packed")
_ROUTE_CODES: dict[str | None, int] = {name: code for code, name in enumerate(ROUTES)}

# The other half of L2 is for the operands that stream through it.
CACHE = Cache(_native.L2_BYTES // 2, _native.CORES, chains_products=True)
ADVISOR = Advisor(lambda work: _native.faster_layout(encode(work)), lambda work: select(work, None).seconds)


def select(work: Contraction, forced: str | None) -> Route:
    code, seconds, scratch_bytes, choice = _native.estimate(encode(work), _ROUTE_CODES.get(forced, -1))
    return Route(ROUTES[code], work, seconds, scratch_bytes, choice)


def rates(dtype: dtypes.DType) -> Rates:
    # A core at 2.8 GHz multiplies 64 bytes of floats a cycle with AVX2 or AVX-512, and 16 without.
    lanes = (64 if _native.VECTOR_BYTES > 16 else 16) / dtypes.accumulator_for(dtype).itemsize
    per_cycle = lanes / 2 if dtype.kind == "c" else lanes
    return Rates(2.8e9 * per_cycle * _native.CORES, 1.2e10 * min(_native.CORES, 8), 2e-7)


def bind(work: Contraction, choice: Any) -> Launch:
    """`choice` is the `config` of the work's route."""
    return _native.Step(encode(work), choice)


def bind_ragged(ragged: Ragged) -> Launch:
    return _native.ragged_step(encode(ragged.work), ragged.axis == "k", dtypes.CODES[ragged.sizes_dtype])


def unless_on_team(launch: Launch, work: Contraction) -> Launch:
    """BLAS has threads of its own, so a call that is to run on another library's takes our kernels."""
    own = cache(lambda: bind(work, -1))
    return lambda *addresses: (own() if _native.is_on_team() else launch)(*addresses)


def encode(work: Contraction) -> tuple[Any, ...]:
    """Return the contraction as kernels/python/step_type.cpp reads it."""
    codes = dtypes.CODES
    encoded: tuple[Any, ...] = (
        *work[:4],
        codes[work.lhs_dtype],
        -1 if work.rhs_dtype is None else codes[work.rhs_dtype],
        codes[work.accumulator],
        codes[work.out_dtype],
        -1 if work.addend_dtype is None else codes[work.addend_dtype],
        work.conjugate_lhs,
        work.conjugate_rhs,
        work.is_serial,
    )
    if work.epilogue == PLAIN and not work.watch and not work.semiring:
        return encoded
    number = _whole if work.accumulator.kind in "biu" else complex
    alpha, beta, activation = work.epilogue
    code, *parameters = (
        (0, 1, 1) if activation is None else (activations.CODES[activation.name], *activation[1:])
    )
    return (
        *encoded,
        number(alpha),
        number(beta),
        code,
        *map(number, parameters),
        work.watch,
        semirings.CODES[work.semiring],
    )


def _whole(number: complex) -> int:
    return int(number.real)
