"""The NumPy route, which takes every step: matmul on blocks of the operands.

Blocks bound both the copies that matmul needs and the length of a sum in working precision.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from dotgen.backends.cpu import integer_products, maps
from dotgen.backends.cpu.host_memory import array_at
from dotgen.backends.interface import Launch
from dotgen.core import dtypes, semiring_terms
from dotgen.core.activations import activate
from dotgen.core.dtypes import Array, DType
from dotgen.core.semirings import MENDED_LOG
from dotgen.lowering.contraction import Contraction, Map, Mode, Work

Box: TypeAlias = tuple[slice, ...]

_BLOCK_BYTES = 4 * 2**20  # of each of lhs, rhs and the result
_LONGEST_GEMM_SUM = 2048  # GEMM sums in blocks of a few hundred by itself
_LONGEST_PLAIN_SUM = 256  # other loops add term by term: the error stays under 256 * 2**-26
_MOST_TERMS = 2**16  # of a block in a semiring, all of which are in memory at once


def bind(work: Work) -> Launch:
    if isinstance(work, Map):
        return maps.bind(work)

    def launch(*addresses: int) -> None:
        with np.errstate(all="ignore"):
            _contract(work, *addresses)

    return launch


def scratch_bytes(work: Work) -> int:
    """Return a bound on the memory that a launch takes."""
    if isinstance(work, Map):
        return 0
    batch, m, n, k = _block_sizes(work)
    if work.semiring:
        return 12 * max(8, work.accumulator.itemsize) * batch * m * n * k
    inputs = batch * k * (m + n)
    if work.accumulator.kind in "iub":
        return 8 * (5 * inputs + 4 * batch * m * n)
    width = work.accumulator.itemsize
    return width * (2 * inputs + (7 if k < work.sizes[3] else 3) * batch * m * n)


def _contract(work: Contraction, lhs: int, rhs: int, addend: int, out: int) -> None:
    batch, m, n, k = work.batch[::-1], work.m[::-1], work.n[::-1], work.k[::-1]
    left = _array(lhs, (*batch, *m, *k), "lhs", work.lhs_dtype)
    right = None if work.rhs_dtype is None else _array(rhs, (*batch, *k, *n), "rhs", work.rhs_dtype)
    old = None if work.addend_dtype is None else _array(addend, (*batch, *m, *n), "addend", work.addend_dtype)
    result = _array(out, (*batch, *m, *n), "out", work.out_dtype)
    groups = [list(_blocks(*pair)) for pair in zip((batch, m, n, k), _block_sizes(work), strict=True)]
    for (at_b, size_b), (at_m, size_m), (at_n, size_n) in product(*groups[:3]):
        partials = (
            _partial(
                work,
                left[(*at_b, *at_m, *at_k, ...)].reshape(size_b, size_m, size_k),
                None if right is None else right[(*at_b, *at_k, *at_n, ...)].reshape(size_b, size_k, size_n),
            )
            for at_k, size_k in groups[3]
        )
        at = (*at_b, *at_m, *at_n, ...)
        target = result[at]
        if work.semiring == MENDED_LOG and not np.isnan(old[at]).any():  # type: ignore[index]
            target[...] = old[at]  # type: ignore[index]
            continue
        total = next(partials) if len(groups[3]) == 1 else _added(partials, work)
        target[...] = _finished(work, total, None if old is None else old[at]).reshape(target.shape)


def _array(address: int, modes: Sequence[Mode], field: str, dtype: DType) -> Any:
    return array_at(address, [mode.extent for mode in modes], [getattr(mode, field) for mode in modes], dtype)


def _block_sizes(work: Contraction) -> tuple[int, int, int, int]:
    batch, m, n, k = work.sizes
    if work.semiring:
        k = min(k, _MOST_TERMS)
        n = min(n, _MOST_TERMS // k)
        m = min(m, _MOST_TERMS // (k * n))
        return min(batch, _MOST_TERMS // (k * n * m)), m, n, k
    exactly = work.accumulator.kind in "iub"
    elements = _BLOCK_BYTES // (32 if exactly else work.accumulator.itemsize)
    if exactly and work.rhs_dtype is not None and m * n > 1:
        k = min(k, integer_products.LONGEST_SUM)
    else:
        k = min(k, _LONGEST_GEMM_SUM if min(m, n) >= 32 else max(_LONGEST_PLAIN_SUM, elements // (m * n)))
    side = max(elements // k, 1)
    n = min(n, side, max(elements // m, int(elements**0.5)))
    m = min(m, side, elements // n)
    return min(batch, max(1, elements // max(m * k, n * k, m * n))), m, n, k


def _blocks(modes: Sequence[Mode], most: int) -> Iterator[tuple[Box, int]]:
    """Yield blocks that cover some modes, slowest first, each with its size of at most `most`."""
    cuts = []
    for mode in reversed(modes):
        count = -(-mode.extent // max(1, most))
        step = -(-mode.extent // count)
        cuts.append([slice(start, min(start + step, mode.extent)) for start in range(0, mode.extent, step)])
        most //= mode.extent
    for block in product(*reversed(cuts)):
        yield block, prod([cut.stop - cut.start for cut in block])


def _partial(work: Contraction, left: Array, right: Array | None) -> Array:
    """Return the sum over one block of k, as a stack of matrices in the accumulator's type."""
    accumulator = work.accumulator
    if work.semiring:
        # With k fastest, NumPy adds the terms pairwise.
        factors = [left[:, :, None]] if right is None else [left[:, :, None], right.swapaxes(1, 2)[:, None]]
        terms = semiring_terms.times(np, work.semiring, *[x.astype(accumulator, "C") for x in factors])
        return np.asarray(semiring_terms.total(np, work.semiring, terms))
    left = left.conj() if work.conjugate_lhs else left
    if right is None:
        if left.shape[-1] == 1:
            return left.astype(accumulator, copy=False)
        return _summed(left.astype(accumulator, copy=False).swapaxes(1, 2))[..., None]
    right = right.conj() if work.conjugate_rhs else right
    if accumulator.kind in "iub" and left.shape[1] * right.shape[2] > 1:
        return integer_products.product(left, right, accumulator)
    left, right = left.astype(accumulator, copy=False), right.astype(accumulator, copy=False)
    (stack, rows, depth), columns = left.shape, right.shape[2]
    if depth == 1:
        return np.asarray(left * right)  # BLAS may skip a zero factor in a rank-one update
    if depth <= _LONGEST_PLAIN_SUM or min(rows, columns) >= 32:
        return np.asarray(left @ right)
    # Skinny products run on loops that add term by term, so their runs of k become a stack.
    runs, rest = divmod(depth, _LONGEST_PLAIN_SUM)
    parts = left[..., rest:].reshape(stack, rows, runs, -1).swapaxes(1, 2)
    parts = parts @ right[:, rest:].reshape(stack, runs, -1, columns)
    return np.asarray(_summed(parts) + left[..., :rest] @ right[:, :rest])


def _summed(x: Array) -> Array:
    """Return the sum over axis 1, in runs short enough to be accurate whatever the layout."""
    while x.shape[1] > 64:
        runs, rest = divmod(x.shape[1], 64)
        folded = x[:, rest:].reshape(len(x), 64, runs, *x.shape[2:]).sum(1, x.dtype)
        if rest:
            folded[:, 0] += x[:, :rest].sum(1, x.dtype)
        x = folded
    return np.asarray(x.sum(1, x.dtype))


def _added(partials: Iterator[Array], work: Contraction) -> Array:
    """Add the blocks of a sum, in double precision where the accumulator has less."""
    total = next(partials).astype(dtypes.total_for(work.accumulator))
    for partial in partials:
        if work.semiring:
            total = semiring_terms.plus(np, work.semiring, total, partial)
        else:
            total += partial
    return total.astype(work.accumulator, copy=False)


def _finished(work: Contraction, total: Array, addend: Array | None) -> Array:
    alpha, beta, activation = work.epilogue
    if alpha != 1:
        total = total * _scalar(alpha, work.accumulator)
    if addend is not None:
        addend = addend.astype(work.accumulator, copy=False).reshape(total.shape)
        if work.semiring == MENDED_LOG:
            return np.where(np.isnan(addend), total, addend)
        if work.semiring:
            return np.asarray(semiring_terms.plus(np, work.semiring, total, addend))
        total = total + (addend if beta == 1 else addend * _scalar(beta, work.accumulator))
    return total if activation is None else np.asarray(activate(activation, total))


def _scalar(value: complex, dtype: DType) -> Array:
    return np.array(value).astype(dtype) if dtype.kind in "iu" else np.array(value, dtype)
