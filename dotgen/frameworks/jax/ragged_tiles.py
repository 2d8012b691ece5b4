"""A ragged product in XLA's own operations, for where our kernels cannot be called.

`lax.ragged_dot` may become a masked dense product, which takes as many times the work as there are groups,
and in which an infinity in one group's matrix reaches every row. Here the rows are gathered into tiles of
one group each, about twice as many as the groups, and one batched product takes them all.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from dotgen.core import dtypes
from dotgen.frontend.computation import Computation


def by_tiles(computation: Computation, operands: Sequence[Any], precision: str | None) -> Any:
    lhs, rhs, sizes = operands
    result, dtype = computation.arguments, computation.options.preferred_element_type
    rows, groups, accumulator = lhs.shape[0], sizes.shape[0], dtypes.accumulator_for(dtype)
    if not (lhs.dtype in dtypes.HALVES and accumulator == dtypes.FLOAT32):
        lhs, rhs = lhs.astype(accumulator), rhs.astype(accumulator)
    tile = -(-rows // groups)
    sizes, ends = _clamped(sizes, rows)
    begins = ends - sizes
    # A group has the slots from this one on, as in kernels/cuda/ragged.cuh.
    firsts = begins // tile + jnp.arange(groups, dtype=ends.dtype)
    slots = jnp.arange(rows // tile + groups, dtype=ends.dtype)
    owners = jnp.searchsorted(firsts, slots, side="right") - 1
    at = (begins[owners] + (slots - firsts[owners]) * tile)[:, None] + jnp.arange(tile, dtype=ends.dtype)
    at = jnp.where(at < ends[owners][:, None], at, rows)

    def in_tiles(x: Any) -> Any:
        return x.at[at].get(mode="fill", fill_value=0)

    def product(x: Any, y: Any, *summed: int) -> Any:
        return lax.dot_general(x, y, (tuple(zip(summed)), ((0,), (0,))), precision, accumulator)

    if result == "gkn":
        parts = product(in_tiles(lhs), in_tiles(rhs), 1, 1)
        totals = jnp.zeros((groups, *parts.shape[1:]), accumulator).at[owners]
        return (totals.max(parts) if dtype.kind == "b" else totals.add(parts)).astype(dtype)
    parts = product(in_tiles(lhs), rhs[owners], 2, 1 if result == "mn" else 2).astype(dtype)
    return jnp.zeros((rows, parts.shape[2]), dtype).at[at].set(parts, mode="drop")


def _clamped(sizes: Any, rows: int) -> tuple[Any, Any]:
    """Return the sizes and the ends. No sum can wrap."""
    wide = sizes.astype(jnp.int32) if sizes.dtype.itemsize < 4 else sizes
    sizes = jnp.clip(wide, 0, rows).astype(int)
    ends = lax.associative_scan(lambda a, b: a + jnp.minimum(b, rows - a), sizes)
    return jnp.diff(ends, prepend=0), ends
