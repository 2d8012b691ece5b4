"""Refuse a negative operand of max-times, where it can be read with no wait. Elsewhere it gives nan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dotgen.core.errors import OperandError
from dotgen.runtime.executors import Workers


@dataclass(frozen=True)
class NotNegative:
    call: Callable[[Sequence[Any], Any, Workers], Any]
    repeatable = None

    def __call__(self, arrays: Sequence[Any], out: Any, workers: Workers) -> Any:
        for x in arrays:
            with np.errstate(invalid="ignore"):
                least = np.fmin.reduce(x, None) if x.size else 0
            if least < 0:
                raise OperandError(
                    f"semiring='max-times' takes no negative numbers, but an operand holds {least}"
                )
        return self.call(arrays, out, workers)
