"""Programs of products, convolutions and elementwise steps, compiled as a whole.

Start from `parameter` and `constant`. dotgen's functions, NumPy's ufuncs and the arithmetic
operators take nodes and return nodes. `Graph` optimises, saves and compiles them.
"""

from dotgen.graph.builders import (
    activation,
    broadcast,
    concat,
    constant,
    dynamic_slice,
    grad,
    iota,
    parameter,
    shape_of,
)
from dotgen.graph.graphs import Graph
from dotgen.graph.tracing import jit

__all__ = [
    "Graph",
    "activation",
    "broadcast",
    "concat",
    "constant",
    "dynamic_slice",
    "grad",
    "iota",
    "jit",
    "parameter",
    "shape_of",
]
