"""The activations that an epilogue can apply, and their definitions in NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dotgen.core import dtypes
from dotgen.core.errors import DTypeError


class Activation(NamedTuple):
    name: str
    alpha: float = 1.0
    beta: float = 0.0


def _logistic(x: Any) -> Any:
    decay = np.exp(-np.abs(x))  # never overflows
    return np.where(x < 0, decay, 1) / (1 + decay)


# Each is a function of (x, alpha, beta) that keeps a nan. Position + 1 is the code in the kernels.
DEFINITIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "relu": lambda x, a, b: np.where(x < 0, a * x if a else 0, x),
    "tanh": lambda x, a, b: np.tanh(x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(np.minimum(x, 0)), x),
    "square": lambda x, a, b: x * x,
    "abs": lambda x, a, b: np.abs(x),
    "linear": lambda x, a, b: a * x + b,
    "bounded_relu": lambda x, a, b: np.minimum(np.maximum(x, 0), a),
    "soft_relu": lambda x, a, b: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "logistic": lambda x, a, b: _logistic(x),
    "exp": lambda x, a, b: np.exp(x),
    "swish": lambda x, a, b: x * _logistic(a * x),
}
# Users cannot name these. They are the two ends of a log product: see `passes/semirings.py`.
_ALL = DEFINITIONS | {
    "decay": lambda x, a, b: np.exp(np.fmin(x, 0)),  # 1 for the nan of inf - inf
    "trusted_log": lambda x, a, b: np.where(x < a, np.nan, np.log(x)),
}
CODES = {name: code for code, name in enumerate(_ALL, 1)}

# The values of `relu` and `bounded_relu` ignore beta. Where one is fused from `maximum` and `minimum`, whose
# operands share the gradient at a tie, beta is the sum of these for the kinks that do so.
SHARES_ZERO, SHARES_TOP = 1, 2
SHARED_KINKS = (SHARES_ZERO, SHARES_TOP, SHARES_ZERO + SHARES_TOP)

# These take integers to integers, given whole parameters.
EXACT = frozenset({"relu", "square", "abs", "linear", "bounded_relu"})


def activate(activation: Activation, x: Any) -> Any:
    """Return the activation of a NumPy array, computed in the array's own dtype."""
    alpha, beta = np.array(activation[1:]).astype(x.dtype)
    return _ALL[activation.name](x, alpha, beta)


def check_activation(function: Activation, dtype: dtypes.DType) -> None:
    if dtype in dtypes.FLOATS:
        return
    if dtype not in dtypes.INTEGERS or function.name not in EXACT:
        kinds = "floats or integers" if function.name in EXACT else "floats"
        raise DTypeError(f"the activation {function.name} takes {kinds}, not {dtype}")
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype.kind == "i" else 0
    if not all(number.is_integer() and least <= number < least + (1 << bits) for number in function[1:]):
        raise DTypeError(
            f"on {dtype}, the parameters of {function.name} must fit {dtype}, not {function[1:]}"
        )
