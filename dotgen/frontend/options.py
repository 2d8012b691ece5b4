"""Check a call's keyword arguments."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from dotgen.core import dtypes
from dotgen.core.bfloat16 import named
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, DTypeError, OptionError, brief

_CASTINGS = {name: name for name in ("no", "equiv", "safe", "same_kind", "unsafe")}
_ORDERS = {spelling: name for name in "KCFA" for spelling in (name, name.lower())}
_PRECISIONS = {"highest": "highest", "high": "high", "fast": "fast", "default": "fast"}

# NumPy runs these, along the planned order.
GENERIC_DTYPES = tuple(
    d for d in map(np.dtype, (object, np.longdouble, np.clongdouble)) if d not in dtypes.CODES
)


class Options(NamedTuple):
    """The keyword arguments of a call: as given, or as `checked` returns them."""

    dtype: Any = None
    order: Any = "K"
    casting: Any = "safe"
    optimize: Any = True  # the planner checks this one
    alpha: Any = 1
    beta: Any = 0
    precision: Any = "highest"
    preferred_element_type: Any = None
    max_bytes: Any = None
    conjugated: tuple[int, ...] = ()  # the operands that stand for their complex conjugates


DEFAULTS = Options()


def checked(options: Options) -> Options:
    """Return the options in their one spelling each."""
    dtype, preferred = options.dtype, options.preferred_element_type
    return Options(
        None if dtype is None else read_dtype(dtype, "dtype"),
        "K" if options.order is None else _choice("order", options.order, _ORDERS),
        _choice("casting", options.casting, _CASTINGS),
        options.optimize,
        _factor("alpha", options.alpha),
        _factor("beta", options.beta),
        read_precision(options.precision),
        None if preferred is None else read_dtype(preferred, "preferred_element_type"),
        read_byte_limit(options.max_bytes),
        options.conjugated,
    )


def read_dtype(value: Any, what: str) -> DType:
    """Return the supported dtype that `value` names, in native byte order. Takes torch's dtypes too."""
    try:
        name = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
        dtype = named(name) if isinstance(name, str) else np.dtype(name)
    except (TypeError, ValueError, SyntaxError, OverflowError, KeyError, RecursionError):
        raise DTypeError(f"{what} must name a dtype, not {brief(value)}") from None
    return supported(dtype, what)


def supported(dtype: DType, owner: str) -> DType:
    native = dtype if dtype.isnative else dtype.newbyteorder()
    if native in dtypes.NAMES:
        return dtypes.BY_NAME[dtypes.NAMES[native]]
    if native not in GENERIC_DTYPES:
        raise DTypeError(f"{owner} is {brief(dtype)}, which is not a supported numeric dtype")
    return np.dtype(native.type)


def read_precision(value: Any) -> str:
    """Also takes JAX's `Precision` members, and None."""
    name = getattr(value, "name", "highest" if value is None else value)
    return _choice("precision", name.lower() if isinstance(name, str) else value, _PRECISIONS)


def read_byte_limit(value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentError(f"max_bytes must be a number of bytes, not {brief(value)}")
    limit: Any = value
    if not limit > 0:
        raise OptionError(f"max_bytes must be positive, not {brief(value)}")
    return 2**200 if limit == math.inf else min(int(limit), 2**200)


def _choice(what: str, value: Any, choices: dict[str, str]) -> str:
    if isinstance(value, str) and value in choices:
        return choices[value]
    error = OptionError if isinstance(value, str) else ArgumentError
    raise error(
        f"{what} must be one of {', '.join(map(repr, dict.fromkeys(choices.values())))}, not {brief(value)}"
    )


def _factor(what: str, value: Any) -> complex:
    """Return a number as the simplest of int, float and complex that holds it."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise ArgumentError(f"{what} must be a number, not {brief(value)}")
    try:
        number = complex(value)
    except OverflowError:
        raise OptionError(f"{what} is too large") from None
    if isinstance(value, int):
        return int(value)
    if number.imag:
        return number
    return int(number.real) if number.real.is_integer() else number.real
