"""Elementwise work on the CPU, through NumPy's ufuncs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dotgen.backends.cpu.host_memory import array_at
from dotgen.backends.interface import Launch
from dotgen.core import dtypes
from dotgen.core.dtypes import Array
from dotgen.core.errors import OperandError
from dotgen.lowering.contraction import Map


def bind(work: Map, is_strict: bool = False) -> Launch:
    """A negative power of an integer is truncated, as on a GPU, or if `is_strict` refused, as in NumPy."""
    # NumPy's loops put the fastest axis last.
    layouts = [
        (work.extents[::-1], s[::-1], dtype) for s, dtype in zip(work.strides, work.dtypes, strict=True)
    ]
    compute = _function_of(work)
    if is_strict and compute is _integer_power:
        compute = _strict_power

    def launch(*addresses: int) -> None:
        if work.op == "shifted":
            offset = int(array_at(addresses[1], (), (), dtypes.INT64))
            addresses = (addresses[0] + offset * work.dtypes[0].itemsize, *addresses[1:])
        *operands, out = [array_at(at, *layout) for at, layout in zip(addresses, layouts, strict=True)]
        with np.errstate(all="ignore"):
            compute(*operands, out=out)

    return launch


def _function_of(work: Map) -> Callable[..., object]:
    """Return a function of the operands and `out`."""
    if work.op == "advance":
        return partial(_advance, work.parameters[0], work.parameters[1])
    if work.op == "power" and work.dtypes[0].kind == "i":
        return _integer_power
    if work.op == "reciprocal" and work.dtypes[0].kind in "iu":  # NumPy's depends on the machine at 0
        return lambda x, out: np.multiply(x, np.abs(x) == 1, out=out)
    if work.op in _OTHERS:
        return _OTHERS[work.op]
    ufunc: Callable[..., object] = getattr(np, work.op)
    if work.dtypes[0] not in dtypes.NARROW:
        return ufunc
    return partial(ufunc, signature=(*[dtypes.FLOAT32] * (len(work.dtypes) - 1), None), casting="unsafe")


def _astype(source: Array, out: Array) -> None:
    drops_imaginary = source.dtype.kind == "c" and out.dtype.kind not in "cb"
    np.copyto(out, source.real if drops_imaginary else source, casting="unsafe")


def _advance(limit: int, stride: int, offset: Array, start: Array, out: Array) -> None:
    clamped = np.minimum(np.maximum(start, 0), min(limit, np.iinfo(start.dtype).max))
    out[...] = offset + clamped.astype(np.int64) * stride


def _strict_power(base: Array, exponent: Array, out: Array) -> None:
    try:
        np.power(base, exponent, out)
    except ValueError:
        raise OperandError(
            "an integer cannot be raised to a negative power; convert the base to a float"
        ) from None


def _integer_power(base: Array, exponent: Array, out: Array) -> None:
    negative = exponent < 0
    np.power(base, np.where(negative, exponent & 1, exponent), out)
    np.copyto(out, 0, where=negative & (base != 1) & (base != -1))


def _where(condition: Array, x: Array, y: Array, out: Array) -> None:
    """Select by arithmetic on the bits. NumPy's `where` branches, which is slow on a mask like relu's."""
    if out.itemsize > 8:
        np.copyto(out, np.where(condition, x, y))
        return
    x, y, out = (array.view(f"u{out.itemsize}") for array in (x, y, out))
    if not any(y.strides) and not y.flat[0]:
        np.multiply(x, condition, out=out)
    else:
        np.bitwise_xor(np.multiply(np.bitwise_xor(x, y, out=out), condition, out=out), y, out=out)


_OTHERS: dict[str, Callable[..., object]] = {
    "astype": _astype,
    "imag": lambda z, out: np.copyto(out, z.imag),
    "where": _where,
    "shifted": lambda source, offset, out: np.copyto(out, source),
}
