"""What may stand in for the sum and the product of a contraction.

In each, a nan among the operands gives a nan, and so does a negative one in max-times (-1, for integers).
The semiring's zero absorbs an infinity of the other sign. Integers are summed in int64, and saturate.
"""

from math import inf

import numpy as np

from dotgen.core import dtypes
from dotgen.core.dtypes import DType

ORDINARY = ""
MAX_PLUS, MIN_PLUS, MAX_TIMES, LOG = PUBLIC = ("max-plus", "min-plus", "max-times", "log")
# Max-plus on complex numbers. The real part decides, and then the imaginary part, which is not negative. So
# that part can number the terms, and the result tells which one won. A term whose real part is nan loses.
TAGGED = "tagged"
# The addend is the result where it is a number. Where it is nan, the result is the sum in `LOG`.
MENDED_LOG = "mended-log"
LOGS = (LOG, MENDED_LOG)

# As `Semiring` in the kernels of both devices.
CODES = {name: code for code, name in enumerate((ORDINARY, *PUBLIC, TAGGED, MENDED_LOG))}


def accumulator_for(semiring: str, dtype: DType) -> DType:
    return dtypes.INT64 if semiring and dtype.kind in "biu" else dtypes.accumulator_for(dtype)


def zero(semiring: str, dtype: DType) -> float:
    """Return the sum of no terms."""
    if semiring in (ORDINARY, MAX_TIMES):
        return 0
    low, high = limits(dtype) if dtype.kind in "biu" else (-inf, inf)
    return high if semiring == MIN_PLUS else low


def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
