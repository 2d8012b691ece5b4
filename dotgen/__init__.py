"""An einsum and dot-general engine with its own CPU and CUDA kernels.

The names below and the modules `graph` and `torch` are the public surface; the rest is private.
"""

import sys
from functools import partial
from importlib import import_module

from dotgen.api import (
    batch_dot,
    conv,
    dot,
    dot_general,
    einsum,
    einsum_path,
    matmul,
    ragged_dot,
    tensordot,
    transpose,
)
from dotgen.compiling import keep_plans_whole, keep_whole
from dotgen.core.errors import DotgenError
from dotgen.ir.ops import DotDimensionNumbers
from dotgen.patching import patched
from dotgen.plans import Plan, plan

__all__ = [
    "DotDimensionNumbers",
    "DotgenError",
    "Plan",
    "batch_dot",
    "conv",
    "dot",
    "dot_general",
    "einsum",
    "einsum_path",
    "matmul",
    "patched",
    "plan",
    "ragged_dot",
    "tensordot",
    "transpose",
]
__version__ = "0.1.0"

for _function in [x for x in map(vars().get, __all__) if x and x.__module__ == "dotgen.api"]:
    _function.__module__ = __name__  # which a pickle names
    keep_whole(_function)
plan.__module__ = __name__
keep_plans_whole(Plan.__call__)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "graph"]


def __getattr__(name: str) -> object:
    """Lend cotengra the few other functions that it asks of a backend, from the arrays' own library."""
    if name == "graph":  # loaded on first use, to keep `import dotgen` light
        return import_module("dotgen.graph")
    if name in ("abs", "log10", "max", "stack") and "autoray" in sys.modules:
        return partial(sys.modules["autoray"].do, name)
    raise AttributeError(f"module 'dotgen' has no attribute {name!r}")
