"""Evaluate an ordered einsum in floats whose exponents have no limit.

A value is a set of bands: band b is an array that stands for itself times 2^(b * width). Each element lies
in one band, where it is within 2^(width / 2) of 1, so no product of two bands overflows or underflows.
Ordinary numbers are all in band 0.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from dotgen.core.dtypes import Array, DType
from dotgen.ir.node import Node, execution_order
from dotgen.runtime.generic import held, value_of

Bands: TypeAlias = dict[int, Array]


def evaluate_extended(output: Node, parameters: Mapping[Node, Array], alpha: complex) -> Array:
    """Return `alpha` times the output. All nodes have one dtype, of at least double precision."""
    return _total(_evaluated(output, parameters, alpha), 0, output)


def evaluate_scaled(output: Node, parameters: Mapping[Node, Array], alpha: complex) -> tuple[Array, int]:
    """The same, as an array and the power of two that it lacks, so that its largest elements are in range."""
    bands = _evaluated(output, parameters, alpha)
    top = max([band for band, x in bands.items() if x[np.isfinite(x)].any()], default=0)
    return _total(bands, top, output), top * _width(output.dtype)


def _total(bands: Bands, unit: int, output: Node) -> Array:
    with np.errstate(all="ignore"):
        return reduce(np.add, [_shifted(x, band - unit) for band, x in bands.items()]).reshape(output.shape)


def _evaluated(output: Node, parameters: Mapping[Node, Array], alpha: complex) -> Bands:
    nodes = execution_order([output])
    readers = Counter(x for node in nodes for x in node.inputs)
    values: dict[Node, Bands] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node in parameters:
                parts: Iterable[tuple[int, Array]] = [(0, parameters[node])]
            elif node.op == "dot_general":
                parts = _product(node, *[values[x] for x in node.inputs])
            else:
                parts = [(band, value_of(node, [x])) for band, x in values[node.inputs[0]].items()]
            values[node] = _banded((band, x.reshape(held(node.shape))) for band, x in parts)
            readers.subtract(node.inputs)
            for x in node.inputs:
                if not readers[x]:
                    values.pop(x, None)
        result = values[output]
        if alpha != 1:
            ((own, factor),) = _banded([(0, np.array([alpha], output.dtype))]).items()
            result = _banded([(band + own, x * factor) for band, x in result.items()])
        return result


def _product(node: Node, lhs: Bands, rhs: Bands) -> Iterable[tuple[int, Array]]:
    if not all(np.isfinite(x).all() for x in (*lhs.values(), *rhs.values())):
        # An infinity must meet the other operand's own zeros, and not the gaps in one of its bands.
        signs = [sum([np.where(np.isfinite(x), _signs(x), x) for x in side.values()]) for side in (lhs, rhs)]
        special = value_of(node, list(map(np.asarray, signs)))
        yield 0, np.where(np.isfinite(special), 0, special)
        lhs, rhs = ({b: np.where(np.isfinite(x), x, 0) for b, x in side.items()} for side in (lhs, rhs))
    for left, a in lhs.items():
        for right, b in rhs.items():
            yield left + right, value_of(node, [a, b])


def _signs(x: Array) -> Array:
    signs: Array = np.sign(x.real) + 1j * np.sign(x.imag) if x.dtype.kind == "c" else np.sign(x)
    return signs


def _banded(parts: Iterable[tuple[int, Array]]) -> Bands:
    """Return the sum of arrays whose elements are at most one band from their own."""
    bands: Bands = {}

    def add(band: int, x: Array) -> None:
        bands[band] = bands[band] + x if band in bands else x

    for band, x in parts:
        size, edge = np.abs(x), np.sqrt(_base(x.dtype))
        above, below = size > edge, (size < 1 / edge) & (size > 0)
        del size
        for step, moving in ((1, above), (-1, below)):
            if moving.any():
                add(band + step, _shifted(np.where(moving, x, 0), -step))
                x = np.where(moving, 0, x)
        add(band, x)
    return bands if len(bands) == 1 else _merged(bands)


def _merged(bands: Bands) -> Bands:
    """Move each element into the highest band that has it, and drop the bands that are left empty."""
    merged: Bands = {}
    taken: Any = False
    for band in sorted(bands, reverse=True):
        x = bands.pop(band)
        if band + 1 in merged:
            upper = merged[band + 1]
            merged[band + 1] = np.where(upper != 0, upper + _shifted(x, -1), 0)
        x = np.where(taken & np.isfinite(x), 0, x)
        if (own := x != 0).any():
            merged[band], taken = x, taken | own
    return merged or {0: x}


def _width(dtype: DType) -> int:
    """The eighth of the exponents that is left is room for sums and cancellation."""
    return int(np.finfo(dtype).maxexp) * 7 // 8


def _base(dtype: DType) -> Any:
    return np.ldexp(np.finfo(dtype).dtype.type(1), _width(dtype))


def _shifted(x: Array, bands: int) -> Array:
    """Three bands away, every number is infinite or 0. A complex one is scaled part by part."""
    factor = _base(x.dtype) if bands > 0 else 1 / _base(x.dtype)
    for _ in range(min(abs(bands), 3)):
        x = (np.ascontiguousarray(x).view(factor.dtype) * factor).view(x.dtype)
    return x
