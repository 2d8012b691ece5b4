"""Ragged products: the tiled kernel's tiles, in one launch whose grid does not depend on the sizes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from dotgen.backends.cpu import ragged as on_cpu
from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.device import Device
from dotgen.backends.cuda.loops import (
    ADDEND,
    LHS,
    OUT,
    RHS,
    Loop,
    ceil_div,
    count,
    itemsizes_of,
    loops_of,
    modes_of,
)
from dotgen.backends.cuda.recipes import Call, Candidate, Grid, Setting, offer, single, with_operands_swapped
from dotgen.backends.cuda.routes.rewrites import swapped
from dotgen.backends.cuda.routes.tile_cost import registers, tiled_counts
from dotgen.backends.cuda.routes.tile_fit import MOST_REGISTERS, Product, fitted, product_of
from dotgen.backends.cuda.routes.tile_kernel import Tiled, TileWalk
from dotgen.backends.cuda.routes.tile_math import Tile, math_for
from dotgen.backends.cuda.routes.tiled import RUN_TERMS, depths_for, tiles_to_try
from dotgen.backends.cuda.trial import Trial, laid_out
from dotgen.core import dtypes
from dotgen.core.dtypes import Array, DType
from dotgen.lowering.contraction import Contraction
from dotgen.lowering.fused import AnyWork
from dotgen.lowering.ragged import Ragged

# As `RaggedAxis` in ragged.cuh. Each is also a position in a `TileWalk` and in a contraction.
_M, _N, _K = 1, 2, 3
# A longer float32 sum goes in stretches. A narrow result allows more: a tensor core adds 16 at once.
_LONGEST_PLAIN_SUM = 2**14
# Blocks go down this many slots before they move along the other side, as in the tiled kernel.
_SLOTS_IN_A_BAND = 8


@dataclass(frozen=True)
class RaggedTiles(Tiled):
    family: ClassVar[str] = "ragged"
    axis: int
    size: DType
    stretch: int  # the rounds of a long sum that are added up by themselves, or 0 for all

    def launching(self, work: Contraction) -> Call:
        walk = TileWalk(*map(loops_of, work[:4]))
        groups, m, n, k = work.sizes
        down = Loop(ceil_div(m, self.m.rows), (self.m.rows, 0, 0, 0))
        across = Loop(ceil_div(n, self.n.rows), (0, self.n.rows, 0, 0))
        if self.axis == _K:
            blocks = down, across, Loop(groups, (0, 0, 1, 0))
        else:
            slots = groups + 1 + (m // self.m.rows if self.axis == _M else n // self.n.rows)
            band = ceil_div(slots, ceil_div(slots, _SLOTS_IN_A_BAND))
            other = across if self.axis == _M else down
            blocks = Loop(band, (0, 0, 1, 0)), other, Loop(ceil_div(slots, band), (0, 0, band, 0))
        narrow, wide = (self.shared_bytes(k, index_bytes) for index_bytes in (4, 8))
        return Call(self, work, Grid(count(blocks), narrow, (*walk, blocks), (), wide - narrow))

    def probe(self, work: AnyWork) -> Call:
        """A group of more than a tile, an empty one, a short one, and a little beyond them."""
        assert isinstance(work, Contraction)
        extents, orders = {"b": 3, "k": self.stretch * self.depth + prod(self.probe_terms().values())}, []
        for side, label, is_stored in ((self.m, "m", self.along_m), (self.n, "n", not self.along_m)):
            vector = max(1 if side.loads_along_k else side.width, self.out_width if is_stored else 1)
            extents[label] = max(side.rows - vector, vector)
            orders.append(f"k{label}" if side.loads_along_k else f"{label}k")
        orders += ["b", "mn" if self.along_m else "nm"]
        extents["bmnk"[self.axis]] += 8
        orders[{_M: RHS, _N: LHS, _K: OUT}[self.axis]] += "b"
        loops = laid_out(extents, orders)
        batch, m, n, k = (modes_of([loops[label]]) for label in "bmnk")
        return self.launching(work._replace(batch=batch, m=m, n=n, k=k))

    def trial(self, device: Device, work: Contraction) -> Trial:
        return _RaggedTrial(device, work, self)


class _RaggedTrial(Trial):
    def __init__(self, device: Device, work: Contraction, kernel: RaggedTiles) -> None:
        self._ragged = Ragged(work, "bmnk"[kernel.axis], kernel.size)
        longest = min(self._ragged.extent - 5, np.iinfo(kernel.size).max)
        self._sizes = np.array([longest, 0, 3], kernel.size)
        super().__init__(device, work)
        self._memories[ADDEND] = device.upload(self._sizes.view(np.uint8).data)

    def _reference(self) -> Array:
        result = self._buffers[OUT].copy()
        arrays = self._buffers[LHS], self._buffers[RHS], self._sizes, result
        on_cpu.bind(self._ragged)(*[x.ctypes.data + at for x, at in zip(arrays, self._firsts, strict=True)])
        return self._view(result, OUT, self._sampled())


def candidates(ragged: Ragged, setting: Setting) -> list[Candidate]:
    """Return them by speed. Either side of a tile may take the rows, so small groups get narrow ones."""
    work, axis = ragged.work, "bmnk".index(ragged.axis)
    # A group may begin anywhere, so no vector runs along the ragged mode.
    (along,), alignment = getattr(work, ragged.axis), list(setting.alignment)
    for array, stride, size in zip((LHS, RHS), along[1:], itemsizes_of(work), strict=False):
        alignment[array] = size if stride == 1 else alignment[array]
    setting = setting._replace(alignment=tuple(alignment))
    straight = _candidates(work, setting, axis, RHS, ragged.sizes_dtype)
    turned = _candidates(*swapped(work, setting), _N if axis == _M else axis, LHS, ragged.sizes_dtype)
    return sorted([*straight, *map(with_operands_swapped, turned)], key=lambda candidate: candidate.seconds)


def _candidates(
    work: Contraction, setting: Setting, axis: int, stored: int, size: DType
) -> Iterator[Candidate]:
    """The estimates are those of equal groups."""
    properties, k = setting.properties, work.sizes[_K]
    math = math_for(work, properties)
    if k > (math.longest_sum or k):  # bytes whose sum could overflow the tensor cores' int32
        math = math_for(work, properties._replace(architecture=75))
    longest = _LONGEST_PLAIN_SUM * (16 if math.products and work.out_dtype in dtypes.NARROW else 1)
    is_long = k > longest and work.accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64)
    product = product_of(work, setting, math)._replace(stored=stored)
    mean = _with_equal_groups(work, axis)
    _, m, n, terms = mean.sizes
    for tile in tiles_to_try(math, m, n):
        # The least depth holds the fewest loads in registers, which a sum in stretches may need.
        for depth in dict.fromkeys([*depths_for(math, tile, terms), *depths_for(math, tile, 1)]):
            if kernel := _kernel(product, tile, depth, axis, size, RUN_TERMS // depth * is_long):
                counts = tiled_counts(mean, kernel, TileWalk(*map(loops_of, mean[:4])), terms, math, setting)
                yield offer("ragged", counts, setting, partial(single, kernel.launching(work)))


def _with_equal_groups(work: Contraction, axis: int) -> Contraction:
    label, groups, extent = "bmnk"[axis], work.sizes[0], work.sizes[axis]
    batch = work.batch[0]._replace(extent=groups if axis == _K else min(groups, extent))
    mean: Any = {label: (getattr(work, label)[0]._replace(extent=ceil_div(extent, groups)),)}
    return work._replace(batch=(batch,), **mean)


def _kernel(
    product: Product, tile: Tile, depth: int, axis: int, size: DType, stretch: int
) -> RaggedTiles | None:
    if not (found := fitted(product, tile, depth)):
        return None
    kernel, (work, setting, math) = found[0], product[:3]
    needed = registers(work, math, (kernel.m, kernel.n), depth, kernel.run, kernel.threads)
    needed += tile.m * tile.n * math.sum_bytes // 4 // kernel.threads if stretch else 0
    if needed > MOST_REGISTERS:
        return None
    resident = roofline.blocks_by_registers(setting.properties, kernel.threads, needed)
    return RaggedTiles(**vars(replace(kernel, resident=resident)), axis=axis, size=size, stretch=stretch)
