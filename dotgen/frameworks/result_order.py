"""Give a result that had to be made in C order the layout that was asked for."""

from collections.abc import Sequence
from typing import Any

from dotgen.frameworks.entry import call
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import Options

_TO_FORTRAN = Computation("einsum", "...", Options(order="F"))


def in_order(result: Any, order: str, operands: Sequence[Any]) -> Any:
    if order == "F" or (order == "A" and all(map(_is_fortran, operands))):
        return call(_TO_FORTRAN, [result], None)
    return result


def _is_fortran(array: Any) -> bool:
    if hasattr(array, "is_contiguous"):
        return bool(array.permute(tuple(reversed(range(array.ndim)))).is_contiguous())
    return bool(getattr(getattr(array, "flags", None), "f_contiguous", not getattr(array, "shape", ())))
