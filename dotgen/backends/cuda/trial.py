"""Run a step on made-up data, and compare the device's result with NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotgen.backends.cpu import fallback, host_memory
from dotgen.backends.cuda.apart import apart, bind_apart
from dotgen.backends.cuda.device import Device
from dotgen.backends.cuda.loops import (
    ADDEND,
    OUT,
    Loop,
    Loops,
    count,
    dtypes_of,
    kept_loops,
    modes_of,
    round_up,
    summed_loops,
)
from dotgen.backends.interface import Launch
from dotgen.core import dtypes
from dotgen.core.activations import Activation
from dotgen.core.dtypes import Array, DType
from dotgen.core.epilogue import Epilogue
from dotgen.core.semirings import MAX_TIMES, MENDED_LOG, MIN_PLUS
from dotgen.core.strides import reach
from dotgen.lowering.contraction import Contraction, Map, Work
from dotgen.lowering.fused import AnyWork, Chain

# Of a larger step only a lattice of results is compared, which takes about this many terms.
_MOST_TERMS = 2**25
# A chain is compared whole, and the CPU takes it in pieces with so much between the steps.
_INTERMEDIATE_BYTES = 2**26
# The data repeat with a prime period, so that no wrong stride is likely to find the same values.
_PERIOD = 1_000_003
_UNWRITTEN = 0x55


def with_loops(work: Work, kept: Sequence[Loop], summed: Sequence[Loop] = ()) -> Work:
    """Return the work with other loops, for a kernel that does not tell batch, m and n apart."""
    if isinstance(work, Contraction):
        return work._replace(batch=modes_of(kept), m=(), n=(), k=modes_of(summed))
    arrays = (*range(len(work.dtypes) - 1), OUT)
    strides = tuple(tuple(loop.strides[array] for loop in kept) for array in arrays)
    return work._replace(extents=tuple(loop.extent for loop in kept), strides=strides)


def with_whole_factors(chain: Chain) -> Chain:
    """Return the chain with epilogues that keep its intermediates exact. Kernels read them at run time."""
    earlier = [
        step._replace(
            epilogue=Epilogue(1 + (alpha != 1), 1 + (beta != 1), given and Activation(given.name, 2, 1))
        )
        for step in chain.steps[:-1]
        for alpha, beta, given in [step.epilogue]
    ]
    return chain._replace(steps=(*earlier, chain.steps[-1]))


def laid_out(extents: dict[str, int], orders: Sequence[str]) -> dict[str, Loop]:
    """Return a loop for each label, given each array's labels, fastest first.

    An array's lines are padded to a whole number of vectors. A "-" first makes its fastest stride 2.
    """
    strides = {label: [0] * len(orders) for label in extents}
    for array, order in enumerate(orders):
        step = 2 if order.startswith("-") else 1
        for label in order.lstrip("-"):
            strides[label][array] = step
            step = round_up(step * extents[label], 16)
    return {label: Loop(extent, tuple(strides[label])) for label, extent in extents.items()}


class Trial:
    """The data are small whole numbers, so every route's sum is exact, in any order and precision."""

    def __init__(self, device: Device, work: AnyWork) -> None:
        self._device = device
        self._work = work
        self._kept, self._summed = kept_loops(work), summed_loops(work)
        random = np.random.default_rng(0)
        self._buffers: dict[int, Array] = {}
        types = dtypes_of(work)
        self._firsts = [0] * len(types)  # the byte of each array's first element, aligned as a whole is
        loops = self._kept + self._summed
        factors = 2
        if isinstance(work, Chain):
            factors = 1 + sum([x.rhs_dtype is not None for x in work.steps])
        true_share = (0.5 / count(self._summed)) ** (1 / factors)  # about half of the sums are true
        for array, dtype in enumerate(types):
            if dtype is not None:
                low, high = reach([loop.extent for loop in loops], [loop.strides[array] for loop in loops])
                first = round_up(-low, 16)
                self._firsts[array] = first * dtype.itemsize
                self._buffers[array] = _values(random, dtype, first + high + 1, true_share)
        if isinstance(work, Contraction) and work.semiring:
            self._buffers = {n: _ring_values(random, work, x, n) for n, x in self._buffers.items()}
        if isinstance(work, Map) and work.op == "shifted":  # by one element, for which there must be room
            self._buffers[0] = np.resize(self._buffers[0], len(self._buffers[0]) + 1)
            self._buffers[1][:] = 1
        self._buffers[OUT].view(np.uint8)[:] = _UNWRITTEN
        self._memories = {array: self._upload(array) for array in self._buffers}
        self._expected = self._reference()

    def run(self, launch: Launch) -> None:
        memories = self._memories
        launch(*[memories[n].address + first if n in memories else 0 for n, first in enumerate(self._firsts)])

    def agrees(self, launch: Launch) -> bool:
        self._memories[OUT] = self._upload(OUT)
        self.run(launch)
        buffer = self._buffers[OUT]
        data = self._device.download(self._memories[OUT].address, buffer.nbytes)
        result = self._view(np.frombuffer(data, buffer.dtype), OUT, self._sampled())
        if result.dtype.kind in "biu":
            return bool(np.array_equal(result, self._expected))
        tolerance = max(1e-5, 2 * dtypes.TRAITS[result.dtype].epsilon)
        got, expected = result.astype(np.complex128), self._expected.astype(np.complex128)
        with np.errstate(all="ignore"):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            return bool(np.allclose(got, expected, tolerance, 1e-6 * scale, equal_nan=True))

    def _upload(self, array: int) -> Any:
        return self._device.upload(self._buffers[array].view(np.uint8).data)

    def _sampled(self) -> Loops:
        """Return the kept loops, with longer steps that still come near each one's end."""
        if isinstance(self._work, Chain):
            return self._kept
        loops = list(self._kept)
        while count(loops) * count(self._summed) > _MOST_TERMS and count(loops) > 1:
            n = max(range(len(loops)), key=lambda n: loops[n].extent)
            extent, strides = self._kept[n][:2]
            fewer = loops[n].extent // 2
            step = (extent - 1) // max(1, fewer - 1)
            loops[n] = Loop(fewer, tuple(stride * step for stride in strides))
        return tuple(loops)

    def _view(self, buffer: Array, array: int, loops: Loops) -> Array:
        shape = [loop.extent for loop in loops]
        strides = [loop.strides[array] * buffer.itemsize for loop in loops]
        return np.ndarray(shape, buffer.dtype, buffer, self._firsts[array], strides)

    def _reference(self) -> Array:
        """The CPU's own fallback runs the step on the sampled results."""
        sampled = self._sampled()
        result = self._buffers[OUT].copy()
        buffers = self._buffers | {OUT: result}
        addresses = [buffers[n].ctypes.data + at if n in buffers else 0 for n, at in enumerate(self._firsts)]
        if isinstance(self._work, Chain):
            bind_apart(apart(self._work, _INTERMEDIATE_BYTES), fallback.bind, host_memory.allocate)(
                *addresses
            )
        else:
            work = _regrouped(self._work, sampled, self._summed)
            fallback.bind(work)(*(filter(None, addresses) if isinstance(work, Map) else addresses))
        return self._view(result, OUT, sampled)


def _regrouped(work: Work, kept: Loops, summed: Loops) -> Work:
    kept = tuple(loop for loop in kept if loop.extent > 1)
    if isinstance(work, Map):
        return with_loops(work, kept)
    modes = modes_of(kept)
    return work._replace(
        batch=tuple(mode for mode in modes if mode.lhs and mode.rhs),
        m=tuple(mode for mode in modes if not mode.rhs),
        n=tuple(mode for mode in modes if mode.rhs and not mode.lhs),
        k=modes_of(summed),
    )


def _ring_values(random: np.random.Generator, work: Contraction, like: Array, array: int) -> Array:
    """The range is wide enough for the best term to be rare, and a stray term of 0 would beat them all."""
    low = 1 if work.semiring in (MIN_PLUS, MAX_TIMES) or like.dtype.kind in "bu" else -100
    values: Array = random.integers(low, low + 100, min(len(like), _PERIOD)).astype(np.float64)
    if like.dtype.kind == "c":
        values = values + 1j * random.integers(0, 100, len(values))
    if work.semiring == MENDED_LOG and array == ADDEND:
        values[: len(values) // 4 : 3] = np.nan
    return np.resize(values.astype(like.dtype), len(like))


def _values(random: np.random.Generator, dtype: DType, length: int, true_share: float) -> Array:
    period = min(length, _PERIOD)
    values: Array
    if dtype.kind == "b":
        values = random.random(period) < true_share
    else:
        values = random.integers(0 if dtype.kind == "u" else -2, 3, period)
    if dtype.kind == "c":
        values = values + 1j * random.integers(-2, 3, period)
    return np.resize(values.astype(dtype), length)
