"""Small contractions that suit each route, run on that route alone and compared with `numpy.einsum`."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dotgen.api import einsum
from dotgen.arrays.gather import gather
from dotgen.cli.devices import CommandDevice
from dotgen.cli.samples import random_array
from dotgen.compiler.executable import Executable, compile_graph
from dotgen.core import dtypes
from dotgen.core.dtypes import Array, DType
from dotgen.core.strides import c_strides
from dotgen.frontend.einsum import build_einsum
from dotgen.frontend.equation import einsum_equation
from dotgen.frontend.options import DEFAULTS
from dotgen.ir import ops
from dotgen.ir.elementwise import elementwise


class Probe(NamedTuple):
    spec: str
    shapes: tuple[tuple[int, ...], ...]


class Arithmetic(NamedTuple):
    dtype: DType
    precision: str = "highest"

    def __str__(self) -> str:
        return str(self.dtype) if self.precision == "highest" else f"{self.dtype} {self.precision}"


# Where a GPU has other kernels, which multiply in TF32.
TF32 = (
    Arithmetic(dtypes.FLOAT32, "high"),
    Arithmetic(dtypes.FLOAT32, "fast"),
    Arithmetic(dtypes.COMPLEX64, "fast"),
)

# No extent is a whole number of tiles. Only GEMM's are whole vectors, which the libraries want.
GEMM = Probe("bik,bkj->bij", ((2, 80, 112), (2, 112, 48)))
TENSOR = Probe("aecf,fbe->bca", ((15, 7, 9, 11), (11, 67, 7)))
TINY = Probe("nij,njk->nik", ((1001, 3, 4), (1001, 4, 3)))
SKINNY = Probe("hwc,dc->hwd", ((61, 67, 6), (5, 6)))
DOTS = Probe("ij,ij->i", ((3, 20011), (3, 20011)))
OUTER = Probe("ai,aj->aij", ((7, 45), (7, 52)))
PERMUTATION = Probe("abc->cab", ((20, 37, 44),))
ELEMENTWISE = Probe("ij,j->ij", ((131, 260), (260,)))  # built as a multiplication, not as an einsum
PRODUCTS = Probe("ij,bjkk,kl->lbi", ((9, 11), (3, 11, 7, 7), (7, 10)))
SMALL_STEPS = Probe("nij,njk,nkl->nil", ((301, 3, 4), (301, 4, 2), (301, 2, 5)))
QUADRATIC_FORM = Probe("ni,ij,nj->n", ((150, 56), (56, 28), (150, 28)))

# The column for `dotgen.einsum` itself, with no route forced.
PUBLIC = "einsum"
# A GPU route has one probe, since each costs a compile for every dtype.
SUITED = {
    PUBLIC: (PRODUCTS,),
    "numpy": (TENSOR, DOTS, PERMUTATION, ELEMENTWISE),
    "blas": (GEMM,),
    "permute-blas": (TENSOR,),
    "packed": (GEMM, TENSOR),
    "small": (TINY, SKINNY),
    "stream": (DOTS, OUTER, PERMUTATION),
    "general": (TINY,),
    "tiled": (TENSOR,),
    "skinny": (SKINNY,),
    "tiny": (TINY,),
    "reduction": (DOTS,),
    "outer": (OUTER,),
    "permute": (PERMUTATION,),
    "permute-tiled": (TENSOR,),
    "cublas": (GEMM,),
    "permute-cublas": (TENSOR,),
    "map": (ELEMENTWISE,),
    "chain": (SMALL_STEPS,),
    "weighted": (QUADRATIC_FORM,),
}

_UNWRITTEN = 0x55
# Of the accumulator's epsilon times the sum of the terms' magnitudes. One TF32 product exceeds it.
_ROUNDINGS = 32
# What "fast" adds for each product, whose two factors are cut to 10 bits after the point.
_TF32_ERROR = 2 * 2.0**-10


class Sample(NamedTuple):
    operands: tuple[Array, ...]
    expected: Array
    allowed: Array | None  # the error of each element; None if it must be exact


def _result_dtype(probe: Probe, dtype: DType) -> DType:
    return dtype if probe in (PERMUTATION, ELEMENTWISE) else dtypes.result_for(dtype)


@lru_cache(maxsize=128)
def sample(probe: Probe, arithmetic: Arithmetic) -> Sample:
    dtype, precision = arithmetic
    inputs, output = probe.spec.split("->")
    extents = dict(zip(inputs.replace(",", ""), sum(probe.shapes, ()), strict=True))
    terms = prod(n for label, n in extents.items() if label not in output)
    true_share = (0.7 / terms) ** (1 / len(probe.shapes))  # about half of a bool result is true
    rng = np.random.default_rng(0)
    operands = tuple(random_array(shape, dtype, rng, true_share) for shape in probe.shapes)
    if dtype.kind in "biu":
        return Sample(operands, np.einsum(probe.spec, *operands), None)
    wide = [x.astype(np.complex128 if dtype in dtypes.COMPLEXES else np.float64) for x in operands]
    expected, magnitude = np.einsum(probe.spec, *wide), np.einsum(probe.spec, *map(np.abs, wide))
    import ml_dtypes  # slow to import, and every command loads this module

    own, summing = map(ml_dtypes.finfo, (_result_dtype(probe, dtype), dtypes.accumulator_for(dtype)))
    rounding = float(own.eps) * np.abs(expected) + float(own.smallest_subnormal)
    share = _ROUNDINGS * float(summing.eps) + (precision == "fast") * (len(operands) - 1) * _TF32_ERROR
    return Sample(operands, expected, rounding + share * magnitude)


def prepare(
    probe: Probe, arithmetic: Arithmetic, route: str, device: CommandDevice
) -> Callable[[], Any] | None:
    """Return the call, or None if some other route would take it. `DOTGEN_ROUTE` must already be set."""
    dtype, precision = arithmetic
    _, expected, _ = found = sample(probe, arithmetic)
    arrays = [device.put(x) for x in found.operands]
    if route == PUBLIC:
        return lambda: einsum(probe.spec, *arrays, precision=precision)
    parameters = [ops.parameter(shape, dtype) for shape in probe.shapes]
    if probe is ELEMENTWISE:
        node = elementwise("multiply", *parameters)
    else:
        options = DEFAULTS._replace(precision=precision)
        node = build_einsum(einsum_equation(probe.spec, probe.shapes), parameters, None, options)
    space, _ = gather(arrays)
    strides = [c_strides(shape) for shape in probe.shapes]
    compiled = compile_graph(parameters, strides, [node], [c_strides(node.shape)], space.backend)
    if {chosen.name for chosen in compiled.routes} != {route}:
        return None
    # Fresh memory could still hold the last route's right answer.
    unwritten = np.full(expected.size * node.dtype.itemsize, _UNWRITTEN, np.uint8)
    out = unwritten.view(node.dtype).reshape(expected.shape)
    return lambda: Executable(compiled, space)(arrays, [device.put(out)])[0]


def fault(probe: Probe, arithmetic: Arithmetic, result: Array) -> str | None:
    """Return how a result differs from the reference, if it does."""
    dtype = _result_dtype(probe, arithmetic.dtype)
    _, expected, allowed = sample(probe, arithmetic)
    if result.shape != expected.shape or result.dtype != dtype:
        return f"the result is {result.shape} {result.dtype}, not {expected.shape} {dtype}"
    if dtype.kind == "b":
        result = result.view(np.uint8)  # an unwritten byte would pass for true
    with np.errstate(all="ignore"):
        right = (
            result == expected
            if allowed is None
            else abs(result.astype(expected.dtype) - expected) <= allowed
        )
    if right.all():
        return None
    wrong = np.argwhere(~right)
    first = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {right.size} values differ; {first} is {result[first]}, not {expected[first]}"
