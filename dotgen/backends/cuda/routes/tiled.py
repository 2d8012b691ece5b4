"""The tiled and skinny routes: one kernel, with square tiles or with narrow ones."""

from collections.abc import Iterator
from functools import partial

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import OUT, ceil_div, count, round_up
from dotgen.backends.cuda.recipes import Candidate, Setting, offer, single, with_operands_swapped
from dotgen.backends.cuda.routes.reduction import in_two_passes
from dotgen.backends.cuda.routes.rewrites import SplitSum, split_of, swapped, with_alignment
from dotgen.backends.cuda.routes.tile_cost import tiled_counts
from dotgen.backends.cuda.routes.tile_fit import Product, fitted, product_of
from dotgen.backends.cuda.routes.tile_math import Math, Tile, math_for, tiles_for
from dotgen.core import dtypes
from dotgen.core.semirings import LOGS, MENDED_LOG, ORDINARY
from dotgen.lowering.contraction import Contraction

# A float32 sum of more terms is split, so that its error does not grow with its length. A run of 512
# equal terms, the worst case, stays under 1e-5. Larger results take longer runs, which keeps the
# scratch memory under a sixteenth of the operands.
_LONGEST_UNSPLIT_SUM = 2**14
RUN_TERMS = 512
_SCRATCH_SHARE = 16
_LEAST_ROUNDS_IN_A_SPLIT = 8
# Sides of this many rows fill every tile, either way round.
_LONG_SIDE = 256
# Splitting a sum cannot pay when there are this many blocks for each processor.
_PLENTY_OF_BLOCKS = 8


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    _, m, n, _ = work.sizes
    if work.rhs_dtype is None or not work.k or max(m, n) == 1:
        return []
    swaps = n > m
    if min(m, n) >= _LONG_SIDE and math_for(work, setting.properties).products:
        swaps = abs(work.m[0].out) < abs(work.n[0].out)  # the tensor cores hold pairs of sums along n
    if swaps:
        return list(map(with_operands_swapped, _candidates(*swapped(work, setting))))
    return list(_candidates(work, setting))


def _candidates(work: Contraction, setting: Setting) -> Iterator[Candidate]:
    batch, m, n, k = work.sizes
    properties = setting.properties
    math = math_for(work, properties)
    whole = product_of(work, setting, math)
    split = split_of(work)
    parts = product_of(split.partial, with_alignment(setting, OUT), math)
    longest = longest_sum(work, math)
    for tile in tiles_to_try(math, m, n):
        blocks = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n)
        for depth in depths_for(math, tile, k):
            if k <= longest:
                yield from _in_one_pass(whole, tile, depth)
            few = blocks < _PLENTY_OF_BLOCKS * properties.processors and k > _LEAST_ROUNDS_IN_A_SPLIT * depth
            if (few or k > longest) and work.semiring != MENDED_LOG:
                yield from _split(parts, split, setting, tile, depth, blocks, longest)


def tiles_to_try(math: Math, m: int, n: int) -> list[Tile]:
    """Tiles that are much too large or too narrow never win. 32 x 32 suits every load and layout."""
    tiles = tiles_for(math)
    least = max(n, 16 if math.item_bytes == 1 else 1)
    widest = min([tile.n for tile in tiles if tile.n >= least], default=n)
    return [
        tile
        for tile in tiles
        if tile[:2] == (32, 32) or (min(n, 128) <= 2 * tile.n <= 2 * widest and tile.m < max(2 * m, 32))
    ]


def depths_for(math: Math, tile: Tile, k: int) -> list[int]:
    """Lines of 64 bytes keep a stage small. Longer ones need fewer barriers, and shorter ones pad k less."""
    least = 8 if math.products and math.item_bytes >= 8 else 32 // math.item_bytes
    usual = max(least, 64 // math.item_bytes)
    depths = [usual]
    if least < usual and round_up(k, least) < 0.9 * round_up(k, usual):
        depths.append(least)
    if (math.products == 1 or tile.n <= 16) and usual * math.item_bytes < 128 and k >= 4 * usual:
        depths.append(2 * usual)
    return depths


def longest_sum(work: Contraction, math: Math) -> int:
    _, m, n, k = work.sizes
    rounds = work.semiring in (ORDINARY, *LOGS)
    if rounds and work.accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64) and k > _LONGEST_UNSPLIT_SUM:
        return max(RUN_TERMS, _SCRATCH_SHARE * m * n // (m + n))
    return math.longest_sum or k


def _name(tile: Tile) -> str:
    return "skinny" if tile.m >= 4 * tile.n else "tiled"


def _in_one_pass(product: Product, tile: Tile, depth: int) -> Iterator[Candidate]:
    if found := fitted(product, tile, depth):
        (kernel, walk), k = found, count(product.k)
        counts = tiled_counts(product.work, kernel, walk, k, product.math, product.setting)
        yield offer(_name(tile), counts, product.setting, lambda: single(kernel.call(product.work, walk, k)))


def _split(
    parts: Product, split: SplitSum, setting: Setting, tile: Tile, depth: int, blocks: int, longest: int
) -> Iterator[Candidate]:
    """Split the sum until the blocks fill the GPU once, or further if it is longer than `longest`."""
    if not (found := fitted(parts, tile, depth)):
        return
    (kernel, walk), k, properties = found, count(parts.k), setting.properties
    resident = roofline.resident_blocks(properties, kernel.resident, kernel.threads, kernel.shared_bytes(k))
    filling = ceil_div(k, max(1, resident * properties.processors // blocks))
    length = round_up(max(filling, _LEAST_ROUNDS_IN_A_SPLIT * depth), depth)
    if k > longest:
        length = min(length, longest // depth * depth)
    if length < k:
        counts = tiled_counts(split.partial, kernel, walk, length, parts.math, parts.setting)
        call = partial(kernel.call, split.partial, walk, length, split.stride)
        yield in_two_passes(
            offer(_name(tile), counts, setting, lambda: single(call())), split, ceil_div(k, length), setting
        )
