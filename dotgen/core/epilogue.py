"""What happens to a sum on its way out."""

from typing import NamedTuple

from dotgen.core import dtypes
from dotgen.core.activations import EXACT, Activation


class Epilogue(NamedTuple):
    """`activation(alpha * sum + beta * addend)`, computed in the accumulator's type.

    A factor of exactly 1 is not multiplied by, which keeps complex infinities whole. The factors are
    ints that fit int64 for an integer accumulator, and 1 for bool. An activation needs an accumulator
    of float32 or float64, or of int32 if it is one of `activations.EXACT`.
    """

    alpha: complex = 1
    beta: complex = 1
    activation: Activation | None = None


PLAIN = Epilogue()


def can_activate(accumulator: dtypes.DType, activation: Activation) -> bool:
    if accumulator == dtypes.INT32:
        return activation.name in EXACT
    return accumulator in (dtypes.FLOAT32, dtypes.FLOAT64)
