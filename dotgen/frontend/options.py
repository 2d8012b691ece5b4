"""Check a call's keyword arguments."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from dotgen.core import dtypes, semirings
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, DTypeError, OptionError, brief
from dotgen.core.semirings import ORDINARY
from dotgen.core.watch import UNWATCHED

_CASTINGS = {name: name for name in ("no", "equiv", "safe", "same_kind", "unsafe")}
_ORDERS = {spelling: name for name in "KCFA" for spelling in (name, name.lower())}
_PRECISIONS = {"highest": "highest", "high": "high", "fast": "fast"}
_PRECISIONS |= {"float32": "highest", "tensorfloat32": "high"}  # JAX's other names
_PRECISIONS |= dict.fromkeys(["default", "bfloat16", "fastest"], "fast")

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
    precision: Any = None
    preferred_element_type: Any = None
    max_bytes: Any = None
    conjugated: tuple[int, ...] = ()  # the operands that stand for their complex conjugates
    # The widest of alpha and beta: int, float or complex. Unchecked, it only keeps 2 and 2.0 apart in a key.
    factor_type: Any = int
    # If set, the result is a factor of a longer product: every step is watched, and a `RangeError` passed on.
    watch: int = UNWATCHED
    # Stored pickles hold the fields by position, so a new one goes last.
    strip_exponent: Any = False
    semiring: str = ORDINARY


DEFAULTS = Options()
_CHECKED_DEFAULTS = Options(precision="highest")


def checked(options: Options) -> Options:
    """Return the options in their one spelling each."""
    if options is DEFAULTS:
        return _CHECKED_DEFAULTS
    dtype, order, preferred = options.dtype, options.order, options.preferred_element_type
    (alpha, alpha_type), (beta, beta_type) = _factor("alpha", options.alpha), _factor("beta", options.beta)
    types = alpha_type, beta_type, options.factor_type
    if options.semiring and (alpha != 1 or beta or float in types or complex in types):
        raise OptionError(
            f"semiring={options.semiring!r} has no ordinary product or sum, so it takes no alpha or beta"
        )
    return options._replace(
        dtype=None if dtype is None else read_dtype(dtype, "dtype"),
        order="K" if order is None else _choice("order", order, _ORDERS),
        casting=_choice("casting", options.casting, _CASTINGS),
        alpha=alpha,
        beta=beta,
        precision=read_precision(options.precision),
        preferred_element_type=None if preferred is None else read_dtype(preferred, "preferred_element_type"),
        max_bytes=read_byte_limit(options.max_bytes),
        factor_type=complex if complex in types else float if float in types else int,
        strip_exponent=read_switch(options.strip_exponent, "strip_exponent"),
    )


def read_dtype(value: Any, what: str) -> DType:
    """Return the supported dtype that `value` names, in native byte order. Takes torch's dtypes too."""
    try:
        name = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
        dtype = dtypes.BY_NAME[name] if isinstance(name, str) and name in dtypes.BY_NAME else np.dtype(name)
    except (TypeError, ValueError, SyntaxError, OverflowError, KeyError, RecursionError):
        raise DTypeError(f"{what} must name a dtype, not {brief(value)}") from None
    return supported(dtype, what)


def read_type(dtype: Any, owner: str) -> DType:
    """`read_dtype`, for the `dtype` of any library's array."""
    known = dtype if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]  # as in torch.float32
    return read_dtype(known, f"the dtype of {owner}")


def supported(dtype: DType, owner: str) -> DType:
    native = dtype if dtype.isnative else dtype.newbyteorder()
    if native in dtypes.NAMES:
        return dtypes.BY_NAME[dtypes.NAMES[native]]
    if native not in GENERIC_DTYPES:
        raise DTypeError(f"{owner} is {brief(dtype)}, which is not a supported numeric dtype")
    return np.dtype(native.type)


def read_signature(value: Any, dtype: Any) -> Any:
    """Return the working type that the `signature` of a matmul names, if it names one."""
    if dtype is not None:
        raise ArgumentError("matmul takes a dtype or a signature, not both")
    types = value.decode("latin-1") if isinstance(value, bytes) else value
    if isinstance(types, str):
        if len(types) != 5 or types[2:4] != "->":
            raise OptionError(f"a signature in text has the form 'dd->d', unlike {brief(value)}")
        types = (*types[:2], types[4])
    if not isinstance(types, tuple):
        raise ArgumentError(f"signature must be a string or a tuple, not {brief(value)}")
    if len(types) != 3:
        raise OptionError(f"a signature has a dtype or None for x1, x2 and out, unlike {brief(value)}")
    classes = [t.type if isinstance(t, type) and issubclass(t, np.dtype) else t for t in types]
    found = {read_dtype(t, "signature") for t in classes if t is not None}
    if len(found) > 1:
        raise DTypeError(f"matmul works in one dtype, unlike the signature {brief(value)}")
    return next(iter(found), None)


def read_flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{what} must be True or False, not {brief(value)}")
    return value


def read_switch(value: Any, what: str) -> bool:
    """`read_flag`, which also takes NumPy's booleans."""
    return bool(value) if isinstance(value, np.bool_) else read_flag(value, what)


def read_precision(value: Any) -> str:
    """Also takes JAX's `Precision` members, and None."""
    name = getattr(value, "name", "highest" if value is None else value)
    return _choice("precision", name.lower() if isinstance(name, str) else value, _PRECISIONS)


def read_semiring(value: Any) -> str:
    return (
        ORDINARY if value is None else _choice("semiring", value, {name: name for name in semirings.PUBLIC})
    )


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


def _factor(what: str, value: Any) -> tuple[complex, type]:
    """Return a number as the simplest of int, float and complex that holds it, and the one it came as."""
    if type(value) is int and -2 < value < 2:
        return value, int
    if (isinstance(value, np.generic) or type(value) is np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise ArgumentError(f"{what} must be a number, not {brief(value)}")
    try:
        number = complex(value)
    except OverflowError:
        raise OptionError(f"{what} is too large") from None
    if isinstance(value, numbers.Integral):
        return int(value), int
    kind = float if isinstance(value, numbers.Real) else complex
    if number.imag:
        return number, kind
    return int(number.real) if number.real.is_integer() else number.real, kind
