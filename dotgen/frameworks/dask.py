"""Dask arrays stay lazy: each step of the order becomes a task for each block, and a sum over blocks."""

from collections.abc import Sequence
from functools import partial
from math import isnan, prod
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

from dotgen import dispatch
from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST
from dotgen.arrays.space import Space
from dotgen.core import dtypes, semirings
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, ShapeError
from dotgen.dispatch import Run
from dotgen.frameworks.described import bound_of, describe_arrays, in_pairs, run_pairs
from dotgen.frameworks.stripping.scaling import Scaling
from dotgen.frameworks.stripping.steps import Setting, steps_of
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.options import Options
from dotgen.ir.ops import Axes, Shape
from dotgen.runtime.executors import Workers

# Lazy steps cannot be watched, so the order written stays unless another gains about what one task costs.
_SLACK_SECONDS = 1e-3


def plain_view(array: Any, owner: str) -> NoReturn:
    raise ArgumentError(f"{owner} is a Dask array, which cannot stay lazy here; pass its .compute()")


def placeholder(array: Any, owner: str) -> Any:
    _require_sizes(array, owner)
    return np.broadcast_to(np.zeros_like(array._meta, shape=()), array.shape, subok=True)


def _require_sizes(array: Any, owner: str) -> None:
    if any(isnan(size) for size in array.shape):
        raise ShapeError(f"{owner} has chunks of unknown size; call its .compute_chunk_sizes()")


def gathered(operands: Sequence[Any]) -> tuple[Space, list[Any]]:
    """What stands for a Dask array's blocks is checked as they will be: no masks, and one device."""
    space, found = gather([x._meta if isinstance(x, da.Array) else x for x in operands])
    arrays = [x if isinstance(x, da.Array) else y for x, y in zip(operands, found, strict=True)]
    for position, x in enumerate(arrays):
        _require_sizes(x, f"operand {position}")
    return space, arrays


def stripped(computation: Computation, operands: Sequence[Any], workers: Workers) -> tuple[Any, Any]:
    """Each step waits for the peak of the one before. Blocks take the place of slices, as in `call`."""
    space, arrays = gathered(operands)
    shapes, types = tuple([x.shape for x in arrays]), tuple([x.dtype for x in arrays])
    setting, limit = Setting(space.backend, here=False), computation.checked().options.max_bytes
    steps = steps_of(computation.with_options(max_bytes=None), shapes, types, setting)
    lazy = {id(x): da.asarray(x) for x in arrays}
    with np.errstate(all="ignore"):
        return _Lazy(limit).stripped(steps, [lazy[id(x)] for x in arrays])


class _Lazy(Scaling):
    def __init__(self, max_bytes: int | None) -> None:
        self._max_bytes = max_bytes

    def apply(self, ufunc: str, *operands: Any) -> Any:
        return getattr(da, ufunc)(*operands)

    def largest(self, x: Any) -> Any:
        return x.max() if x.size else x.sum()

    def contract(self, computation: Computation, arrays: Sequence[Any]) -> Any:
        return call(computation.with_options(max_bytes=self._max_bytes), arrays, None, dispatch.run)


def call(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    if computation.is_graph:
        raise ArgumentError(
            "conv and graphs do not keep a Dask array lazy; pass its .compute(), "
            "or call them from its map_blocks or map_overlap"
        )
    if out is not None:
        raise ArgumentError("a Dask result is lazy, so it takes no out; use dask.array.store on it")
    space, arrays = gathered(operands)
    like = getattr(arrays[0], "_meta", arrays[0])
    described = describe_arrays(computation, arrays)
    einsum, equation, options = described.einsum, described.equation, described.options
    if 0 in equation.sizes:
        chunks: dict[int, Shape] = {label: (equation.sizes[label],) for label in equation.output}
        _shrink(chunks, equation.output, einsum.dtype, None)
        meta = meta_from_array(like, len(chunks), einsum.dtype)
        return da.full(
            einsum.shape,
            semirings.zero(options.semiring, einsum.dtype),
            dtype=einsum.dtype,
            chunks=tuple(chunks.values()),
            meta=meta,
        )
    # Blocks take the place of slices. The result is lazy, so a limit need not hold all of it.
    bound = bound_of(described) if options.max_bytes is None else options.max_bytes
    step = partial(_step, bound=bound, max_bytes=options.max_bytes, like=like)
    return run_pairs(in_pairs(described, space.backend, _SLACK_SECONDS), arrays, step)


def _step(
    computation: Computation, arrays: list[Any], bound: int | None, max_bytes: int | None, like: Any
) -> Any:
    described = describe_arrays(computation, arrays)
    einsum, (terms, output, sizes), options = described.einsum, described.equation, described.options
    operands = [_without_broadcast_axes(x, term, sizes) for x, term in zip(arrays, terms, strict=True)]
    accumulator = einsum.attributes.accumulator
    chunks = _common_chunks(operands, sizes)
    _shrink(chunks, output, accumulator, bound)
    # A block's partial sum stays in the accumulator's type, so a half type is rounded once.
    split = [label for label, blocks in chunks.items() if label not in output and len(blocks) > 1]
    dtype = dtypes.accumulator_for(einsum.dtype) if split else einsum.dtype
    options = options._replace(preferred_element_type=dtype, max_bytes=max_bytes)
    block = partial(_block, einsum_of([t for _, t in operands], output, options), len(split), dtype)
    pairs: list[Any] = []
    for x, term in operands:
        wanted = tuple([chunks[label] for label in term])
        pairs += x.rechunk(wanted) if isinstance(x, da.Array) else da.from_array(x, wanted), term
    result = da.blockwise(
        block,
        (*output, *split),
        *pairs,
        token="dotgen",
        adjust_chunks=dict.fromkeys(split, 1),
        align_arrays=False,
        concatenate=True,  # of one block only: it unwraps the lists along the other summed labels
        meta=meta_from_array(like, len(output) + len(split), dtype),
    )
    axes = tuple(range(len(output), result.ndim))
    if split and options.semiring:
        added = partial(_added, options.semiring)
        result = da.reduction(
            result, added, added, axes, dtype=dtype, meta=meta_from_array(like, len(output), dtype)
        )
    elif split:
        result = result.sum(axis=axes, dtype=dtype)
    return result.astype(einsum.dtype)


def _block(computation: Computation, extra_axes: int, dtype: DType, *blocks: Any) -> Any:
    result = dispatch.run(computation, blocks, None)
    # Dask's own sums leave a bare element where a block has no axes.
    if not getattr(result, "ndim", 0) and gather(blocks)[0] is HOST:
        result = np.asarray(result, dtype)
    return result.reshape(result.shape + (1,) * extra_axes)


def _added(semiring: str, blocks: Any, axis: Axes, keepdims: bool) -> Any:
    """Return the sum over the last axes."""
    term = tuple(range(blocks.ndim))
    computation = einsum_of([term], term[: -len(axis)], Options(semiring=semiring))
    return _block(computation, len(axis) * keepdims, blocks.dtype, blocks)


def _without_broadcast_axes(x: Any, term: Axes, sizes: Shape) -> tuple[Any, Axes]:
    whole = [size == sizes[label] for label, size in zip(term, x.shape, strict=True)]
    if all(whole):
        return x, term
    kept = tuple([label for label, keep in zip(term, whole, strict=True) if keep])
    return x[(*(slice(None) if keep else 0 for keep in whole), ...)], kept


def _common_chunks(operands: Sequence[tuple[Any, Axes]], sizes: Shape) -> dict[int, Shape]:
    """Give each label the finest chunks that it has anywhere. Cutting at every border would leave slivers."""
    choices: dict[int, list[Shape]] = {label: [(sizes[label],)] for _, term in operands for label in term}
    for x, term in sorted(operands, key=lambda operand: -operand[0].size):
        if isinstance(x, da.Array):
            for label, blocks in zip(term, x.chunks, strict=True):
                choices[label].append(blocks)
    return {label: min(found, key=max) for label, found in choices.items()}


def _shrink(chunks: dict[int, Shape], output: Axes, dtype: DType, bound: int | None) -> None:
    """Halve the result's widest chunks until a block is within Dask's setting, and half of the bound."""
    setting = parse_bytes(dask.config.get("array.chunk-size"))
    limit = (setting if bound is None else min(setting, bound // 2)) // dtype.itemsize
    while prod([max(chunks[label]) for label in output]) > max(1, limit):
        widest = max(output, key=lambda label: max(chunks[label]))
        chunks[widest] = tuple([half for n in chunks[widest] for half in (n - n // 2, n // 2) if half])
