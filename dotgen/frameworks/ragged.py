"""Where `ragged_dot` enters: sizes on the host may go with operands of any library, on any device."""

from typing import Any

import numpy as np

from dotgen.arrays.gather import gather
from dotgen.arrays.libraries import library_of
from dotgen.core.errors import ArgumentError
from dotgen.frameworks import entry
from dotgen.frontend.computation import Computation
from dotgen.frontend.ragged import check_sizes, check_sizes_dtype, extents_of


def call(computation: Computation, lhs: Any, rhs: Any, sizes: Any) -> Any:
    if not type(lhs) is type(rhs) is type(sizes) is np.ndarray:
        _refuse_lazy(lhs, rhs, sizes)
        lhs, rhs = (
            x if hasattr(x, "shape") else gather([*[0] * n, x])[1][n] for n, x in enumerate((lhs, rhs))
        )
        if isinstance(sizes, np.ndarray) or not (hasattr(sizes, "shape") or library_of(type(sizes))):
            sizes = _checked(computation, lhs, rhs, gather([0, 0, sizes])[1][2])
    return entry.call(computation, (lhs, rhs, sizes), None)[0]


def _refuse_lazy(*operands: Any) -> None:
    for kind in map(type, operands):
        if hasattr(kind, "__dotgen_call__"):
            raise ArgumentError("ragged_dot cannot be part of a graph or of graph.jit; call it outside")
        if (library := library_of(kind)) and library.name == "dask":
            raise ArgumentError("ragged_dot does not keep a Dask array lazy; pass its .compute()")


def _checked(computation: Computation, lhs: Any, rhs: Any, sizes: Any) -> Any:
    """Return the sizes in a form that lives nowhere yet, so that it follows the operands to their device."""
    if sizes.size:
        check_sizes_dtype(sizes.dtype)
    check_sizes(sizes, extents_of(computation, [lhs.shape, rhs.shape, sizes.shape])["m"])
    return memoryview(sizes.astype(np.int64))
