"""Seeded random arrays of any dtype."""

from collections.abc import Sequence

import numpy as np

from dotgen.core.dtypes import FLOAT32, FLOAT64, INTEGERS, Array, DType

_CHUNK = 2**18  # elements drawn at a time, so that no temporary grows with the array


def random_array(
    shape: Sequence[int], dtype: DType, rng: np.random.Generator, true_share: float = 0.5
) -> Array:
    """Return floats uniform in [-1, 1), integers over their whole range, or bools."""
    array = np.empty(shape, dtype)
    flat = array.reshape(-1)
    if dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if dtype in INTEGERS:
            chunk[:] = np.frombuffer(rng.bytes(chunk.nbytes), dtype)
        else:
            uniform = rng.random(chunk.size, FLOAT64 if flat.dtype == FLOAT64 else FLOAT32)
            chunk[:] = uniform < true_share if dtype.kind == "b" else 2 * uniform - 1
    return array
