"""Random test arrays, and the awkward ways in which they can lie in memory."""

import ctypes
import mmap

import numpy as np

from tests.reference import BFLOAT16, FLOAT8S

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def values(rng, shape, dtype, whole=False):
    """Return a C-ordered array. Integers span their type. Whole floats are from 1 to 3 in size."""
    rng, dtype = np.random.default_rng(rng), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.1, 0.02]))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low, high = (max(-3, limits.min), 3) if whole else (limits.min, limits.max)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    if dtype.kind == "c":
        return values(rng, (*shape, 2), np.finfo(dtype).dtype, whole).view(dtype)[..., 0]
    if whole:
        return np.asarray(np.array([-3, -2, -1, 1, 2, 3], dtype)[rng.integers(0, 6, shape, np.uint8)])
    return np.asarray(rng.random(shape) * 2 - 1).astype(dtype)


def around_float8(dtype, wide):
    """Return each value of a float8, each tie between two, and their neighbours in the `wide` type."""
    with np.errstate(all="ignore"):
        own = np.arange(128, dtype="uint8").view(dtype).astype(wide)
    own = own[np.isfinite(own)]
    own = np.append(own, 2 * own[-1] - own[-2])  # the first that overflows
    limits = np.finfo(wide)
    x = np.concatenate([own, (own[1:] + own[:-1]) / 2])
    extremes = np.array([limits.smallest_subnormal, 1e-20, 1e20, limits.max, np.inf, np.nan], wide)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf), extremes])
    return np.concatenate([x, -x])


def fenced(nbytes, at_end=True):
    """Return bytes that end, or start, next to a page whose use kills the process."""
    page = mmap.PAGESIZE
    room = -(-nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    for fence in (0, page + room):
        assert _mprotect(pages.ctypes.data + fence, page, 0) == 0
    return pages[page + (room - nbytes) * at_end :][:nbytes]


def random_strides(rng, shape, aliased=False):
    """Return strides in elements: permuted, with gaps, reversed, and if `aliased` zero or overlapping."""
    style = rng.random()
    axes = range(len(shape) - 1, -1, -1) if style < 0.35 else rng.permutation(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in axes:
        extent, quirk = max(1, shape[axis]), rng.random() if style > 0.55 or style < 0.1 else 1
        if quirk < 0.15:
            step *= 2
        elif quirk < 0.35:
            step += int(rng.integers(1, 4))
        strides[axis] = -step if 0.3 < quirk < 0.5 else step
        if aliased and 0.5 < quirk < 0.56:
            strides[axis] = 0
        elif not (aliased and 0.56 < quirk < 0.6):
            step *= extent
    return strides


def place(array, strides, allocate=None, misaligned=False, swapped=False):
    """Return `array`'s values with these strides, and the bytes that hold them, with none to spare.

    Gaps are all ones, which is a nan in every float type. Elements that share memory get one value.
    """
    dtype = array.dtype.newbyteorder() if swapped and array.dtype not in (BFLOAT16, *FLOAT8S) else array.dtype
    spans = [max(0, n - 1) * stride * dtype.itemsize for n, stride in zip(array.shape, strides, strict=True)]
    first = misaligned - sum(span for span in spans if span < 0)
    nbytes = first + sum(span for span in spans if span > 0) + dtype.itemsize
    store = allocate(nbytes) if allocate else np.empty(nbytes, np.uint8)
    store[...] = 0xFF
    view = np.ndarray(array.shape, dtype, store, first, [stride * dtype.itemsize for stride in strides])
    view[...] = array
    return view, store


def scatter(rng, array, aliased=False, irregular=False):
    """Return `place` with random strides, at the edge of its memory. `irregular` allows any byte layout."""
    rng = np.random.default_rng(rng)
    where, quirk = rng.random(), rng.random() if irregular else 1
    # A fence catches the masked vector loads that AddressSanitizer cannot see; it sees the heap's edges.
    allocate = None if where < 0.5 else lambda nbytes: fenced(nbytes, at_end=where < 0.9)
    strides = random_strides(rng, array.shape, aliased)
    return place(array, strides, allocate, misaligned=quirk < 0.02, swapped=0.015 < quirk < 0.035)
