"""The weighted route: a tiled product whose result is at once summed along a free mode, with weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd, prod
from typing import ClassVar

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.estimates import Counts
from dotgen.backends.cuda.loops import (
    ADDEND,
    LHS,
    OUT,
    RHS,
    VECTOR_BYTES,
    Loop,
    Loops,
    ceil_div,
    ceil_power_of_two,
    count,
    cut,
    footprint,
    leading,
    least_pace,
    modes_of,
    ordered,
    vector_width,
)
from dotgen.backends.cuda.recipes import Call, Candidate, Setting, offer, single, with_operands_swapped
from dotgen.backends.cuda.routes.reduction import in_two_passes
from dotgen.backends.cuda.routes.rewrites import split_chain, swapped_chain, with_alignment
from dotgen.backends.cuda.routes.tile_cost import plain_counts, product_counts
from dotgen.backends.cuda.routes.tile_fit import Product, kernel_of, product_of, side_of
from dotgen.backends.cuda.routes.tile_kernel import Tiled, TileWalk
from dotgen.backends.cuda.routes.tile_math import Tile, item_bytes, math_for, wide_tiles_for
from dotgen.backends.cuda.routes.tiled import depths_for, longest_sum, tiles_to_try
from dotgen.backends.cuda.trial import laid_out, with_whole_factors
from dotgen.lowering.fused import AnyWork, Chain, ChainLoop

# A thread's columns come in strips of up to this many, which a segment must not cut.
_LEAST_SEGMENT = 16
# With more sums in a thread, beside widened float8 and the weights, NVRTC 13.0 spills.
_MOST_WIDENED_SUMS = 96


@dataclass(frozen=True)
class Weighted(Tiled):
    """Its arrays are the product's operands, the weights and the result."""

    family: ClassVar[str] = "weighted"
    segment: int  # the columns of a tile that are added up into one result
    weight_width: int

    def probe(self, work: AnyWork) -> Call:
        """A little more than a tile of m, and of segments that are not full."""
        assert isinstance(work, Chain)
        vector = max(self.weight_width, 1 if self.n.loads_along_k else self.n.width)
        extents = {"b": 2, "m": self.m.rows + self.m.width, "j": max(vector, self.segment - vector)}
        extents |= {"o": self.n.rows // self.segment + 1, **self.probe_terms()}
        lhs = "kKmb" if self.m.loads_along_k else "mkKb"
        rhs = "kKjob" if self.n.loads_along_k else "jkKob"
        loops = laid_out(extents, [lhs, rhs, "jmb" * (work.steps[1].rhs_dtype is not None), "omb"])
        groups = {"b": ("batch", "batch"), "m": ("m", "batch"), "j": ("n", "k"), "o": ("n", "m")}
        small = [
            ChainLoop(extent, groups.get(label, ("k", "")), ((lhs, rhs, 0, 1), (1, weights, 0, out)))
            for label, (extent, (lhs, rhs, weights, out), *_) in loops.items()
        ]
        b, m, j, o, *k = loops.values()
        walk = TileWalk((b,), (m,), (*cut(j, self.segment, ()), o), tuple([x for x in k if x.extent > 1]))
        return self.call(with_whole_factors(work.over(small)), walk, count(walk.k))


def candidates(chain: Chain, setting: Setting) -> list[Candidate]:
    first = chain.steps[0]
    if len(chain.steps) != 2 or first.rhs_dtype is None or first.addend_dtype or first.epilogue.activation:
        return []
    if not all(loop.groups[0] for loop in chain.loops) or not any(x.groups[0] == "k" for x in chain.loops):
        return []
    others = _candidates(*swapped_chain(chain, setting))
    arrays = len(chain.arrays)
    return [*_candidates(chain, setting), *[with_operands_swapped(one, arrays) for one in others]]


def _candidates(chain: Chain, setting: Setting) -> Iterator[Candidate]:
    """The tiles sum along the longest mode of n that the second step sums. Any other takes a second pass."""
    summed = [n for n, loop in enumerate(chain.loops) if loop.groups[1] == "k"]
    along = [n for n in summed if chain.loops[n].groups[0] == "n"]
    work = chain.work(0)
    math, (_, m, n, k) = math_for(work, setting.properties), work.sizes
    if not along or k > longest_sum(work, math):
        return
    index = max(along, key=lambda n: chain.loops[n].extent)
    extent = chain.loops[index].extent
    for tile in tiles_to_try(math, m, n) + [x for x in wide_tiles_for(math) if x.n < 2 * extent]:
        if math.widening and tile.m * tile.n > _MOST_WIDENED_SUMS * 32 * tile.warps_m * tile.warps_n:
            continue
        whole = tile.n & (tile.n - 1) or tile.n < _LEAST_SEGMENT
        segment = tile.n if whole else min(tile.n, max(_LEAST_SEGMENT, ceil_power_of_two(extent)))
        in_one = len(summed) == 1 and extent <= segment and chain.steps[1].addend_dtype is None
        parts, split = (chain, None) if in_one else split_chain(chain)
        if split and (results := prod(split.work.sizes[:3])) < split.stride // 2:
            split = split._replace(stride=results)  # there may be a split for each row, so none is padded
        own = setting if in_one else with_alignment(setting, OUT)
        walk, splits = _walk(parts, index, segment, split.stride if split else 0)
        batch, rows, columns, terms = map(modes_of, walk)
        padded = work._replace(batch=batch, m=rows, n=columns, k=terms, addend_dtype=parts.steps[1].rhs_dtype)
        product = product_of(padded, own, math)
        for depth in depths_for(math, tile, k):
            for found in _fitted(parts, product, walk._replace(k=product.k), tile, depth, segment):
                yield in_two_passes(found, split, splits, setting, chain) if split else found


def _walk(chain: Chain, index: int, segment: int, split_stride: int) -> tuple[TileWalk, int]:
    """Return the loops, with the weights as the addend, and the results that there are of each sum."""
    groups: dict[str, list[Loop]] = {"batch": [], "m": [], "n": [], "k": []}
    segments: Loops = ()
    splits = 1
    for n, (extent, (group, second), (product, weighing)) in enumerate(chain.loops):
        loop = Loop(extent, (*product[:ADDEND], weighing[RHS], weighing[OUT]))
        if n == index:
            fine, loop = cut(loop, segment, ())
        if second == "k":
            loop = loop._replace(strides=(*loop.strides[:OUT], splits * split_stride))
            splits *= loop.extent
        if n == index:
            segments = fine, loop
        else:
            groups[group].append(loop)
    batch, rows, columns, k = map(tuple, groups.values())
    rows = ordered(rows, LHS if least_pace(rows, LHS) < least_pace(k, LHS) else OUT)
    return TileWalk(batch, rows, segments + ordered(columns, RHS), k), splits


def _fitted(
    chain: Chain, product: Product, walk: TileWalk, tile: Tile, depth: int, segment: int
) -> Iterator[Candidate]:
    m, n = (side_of(product, array, loops, 1, tile, depth) for array, loops in ((LHS, walk.m), (RHS, walk.n)))
    math, weight_size = product.math, product.sizes[ADDEND]
    # The threads that share a row of a warp's sums, and how many neighbouring columns each has.
    columns = tile.n // tile.warps_n
    if math.products:
        lanes, run = 4, 1 if math.item_bytes == 1 and not n.k_major else 2
    else:
        own = plain_counts(m, n)[1]
        lanes, run = columns // own, 1 if n.k_major else gcd(own, VECTOR_BYTES // item_bytes(n.item))
    widest = min(run, product.setting.widest(ADDEND, weight_size or VECTOR_BYTES))
    width = vector_width(walk.n, walk.m + walk.batch, ADDEND, widest)
    slots = tile.n // min(segment, columns) * lanes
    pitch = (slots | 1) * max(4, chain.steps[1].accumulator.itemsize)
    if tiled := kernel_of(product, m, n, depth, along_m=False, early=False, out_width=1, out_pitch=pitch):
        kernel = Weighted(**vars(tiled), segment=segment, weight_width=width)
        counts = _counts(chain, product, kernel, walk, slots)
        yield offer(
            "weighted", counts, product.setting, lambda: single(kernel.call(chain, walk, count(walk.k)))
        )


def _counts(chain: Chain, product: Product, kernel: Weighted, walk: TileWalk, slots: int) -> Counts:
    (m, n), properties = (kernel.m.rows, kernel.n.rows), product.setting.properties
    weight_size, out_size = product.sizes[ADDEND], chain.steps[1].out_dtype.itemsize
    tile, every = leading(walk.m, m) + leading(walk.n, n), walk.batch + walk.m + walk.n
    tiles = count(walk.batch) * ceil_div(count(walk.m), m) * ceil_div(count(walk.n), n)
    elements = footprint(every, ADDEND)
    repeats = tiles * footprint(tile, ADDEND) / elements
    weights = roofline.traffic(tile, ADDEND, weight_size, elements, repeats)
    out = roofline.traffic(tile, OUT, out_size, footprint(every, OUT))
    # Each sum is weighed, and a request for weights touches up to eight lines of L1.
    requests = m * n / 32 / kernel.weight_width * bool(weight_size)
    rate = roofline.plain_rate(properties, chain.steps[1].accumulator)
    cycles = m * n / rate + requests * (1 + min(8, ceil_div(footprint(tile, ADDEND), n))) + m * slots / 8
    return product_counts(
        product.work, kernel, walk, count(walk.k), product.math, product.setting, cycles, (weights, out)
    )
