"""The tiled and skinny routes: one kernel, with square tiles or with narrow ones."""

from collections.abc import Callable, Iterator
from functools import partial

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import (
    ADDEND,
    LHS,
    OUT,
    RHS,
    VECTOR_BYTES,
    Loop,
    Loops,
    ceil_div,
    count,
    itemsizes_of,
    least_pace,
    loops_of,
    ordered,
    round_up,
    vector_width,
)
from dotgen.backends.cuda.recipes import Call, Candidate, Setting, chain, single
from dotgen.backends.cuda.routes.reduction import in_two_passes
from dotgen.backends.cuda.routes.rewrites import swapped
from dotgen.backends.cuda.routes.tile_cost import registers, tiled_seconds
from dotgen.backends.cuda.routes.tile_order import row_order
from dotgen.backends.cuda.routes.tiles import (
    Math,
    Side,
    Tile,
    Tiled,
    Walk,
    item_bytes,
    math_for,
    pitch_and_granule,
    tiles_for,
)
from dotgen.core import dtypes
from dotgen.lowering.contraction import Contraction

# A float32 sum of more terms is split, so that its error does not grow with its length. A run of 512
# equal terms, the worst case, stays under 1e-5. Larger results take longer runs, which keeps the
# scratch memory under a sixteenth of the operands.
_LONGEST_UNSPLIT_SUM = 2**14
_RUN_TERMS = 512
_SCRATCH_SHARE = 16
_LEAST_TILES_IN_A_SPLIT = 8
_MOST_REGISTERS = 255


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    _, m, n, _ = work.sizes
    if work.rhs_dtype is None or not work.k or max(m, n) == 1:
        return []
    if n <= m:
        return list(_candidates(work, setting))
    return [
        Candidate(name, seconds, partial(lambda make: chain([(make(), (RHS, LHS, ADDEND, OUT))]), recipe))
        for name, seconds, recipe in _candidates(*swapped(work, setting))
    ]


def _candidates(work: Contraction, setting: Setting) -> Iterator[Candidate]:
    _, m, n, k = work.sizes
    math = math_for(work, setting.properties)
    tiles = tiles_for(math)
    # Tiles that are much too wide or too narrow never win, and 32 x 32 suits every load and layout.
    wide_enough = min([tile.n for tile in tiles if tile.n >= max(n, 16 * (math.item_bytes == 1))], default=n)
    longest = _longest_sum(work, math)
    for tile in tiles:
        if tile[:2] != (32, 32) and not (
            min(n, 128) <= 2 * tile.n <= 2 * wide_enough and tile.m < max(2 * m, 32)
        ):
            continue
        for depth in _depths(math, tile, k):
            if (arranged := _arranged(work, setting, math, tile, depth)) is not None:
                yield from _splittings(work, setting, math, tile, *arranged, longest)


def _depths(math: Math, tile: Tile, k: int) -> list[int]:
    """Lines of 64 bytes keep a stage small. Longer ones need fewer barriers, and shorter ones pad k less."""
    least = 8 if math.products and math.item_bytes >= 8 else 32 // math.item_bytes
    usual = max(least, 64 // math.item_bytes)
    depths = [usual]
    if least < usual and round_up(k, least) < 0.9 * round_up(k, usual):
        depths.append(least)
    if (math.products or tile.n <= 16) and usual * math.item_bytes < 128 and k >= 4 * usual:
        depths.append(2 * usual)
    return depths


def _longest_sum(work: Contraction, math: Math) -> int:
    _, m, n, k = work.sizes
    if work.accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64) and k > _LONGEST_UNSPLIT_SUM:
        return max(_RUN_TERMS, _SCRATCH_SHARE * m * n // (m + n))
    return math.longest_sum or k


def _splittings(
    work: Contraction, setting: Setting, math: Math, tile: Tile, kernel: Tiled, walk: Walk, longest: int
) -> Iterator[Candidate]:
    name = "skinny" if tile.m >= 4 * tile.n else "tiled"
    k, depth = count(walk.k), kernel.depth
    if k <= longest:
        yield Candidate(
            name,
            tiled_seconds(work, kernel, walk, k, math, setting),
            lambda: single(kernel.call(work, walk, k)),
        )
    # With few tiles, split the sum until the blocks fill the GPU once.
    properties = setting.properties
    blocks = count(walk.batch) * ceil_div(count(walk.m), tile.m) * ceil_div(count(walk.n), tile.n)
    resident = roofline.resident_blocks(properties, kernel.resident, kernel.threads, kernel.shared_bytes(k))
    filling = ceil_div(k, max(1, resident * properties.processors // blocks))
    length = round_up(max(filling, _LEAST_TILES_IN_A_SPLIT * depth), depth)
    if k > longest:
        length = min(length, longest // depth * depth)
    if length >= k:
        return

    def first_pass(step: Contraction, setting: Setting, stride: int) -> tuple[float, Callable[[], Call]]:
        arranged = _arranged(step, setting, math, tile, depth)
        assert arranged is not None  # only the result differs, which decides nothing that can refuse
        kernel, walk = arranged
        return tiled_seconds(step, kernel, walk, length, math, setting), lambda: kernel.call(
            step, walk, length, stride
        )

    yield in_two_passes(name, work, setting, ceil_div(k, length), first_pass)


def _arranged(
    work: Contraction, setting: Setting, math: Math, tile: Tile, depth: int
) -> tuple[Tiled, Walk] | None:
    """Return the kernel that suits the work's strides, unless the GPU cannot run it with this tile."""
    sizes = itemsizes_of(work)
    batch, k = loops_of(work.batch), loops_of(work.k)
    free = [loops_of(work.m), loops_of(work.n)]
    k_major = [least_pace(k, array) <= least_pace(free[array], array) for array in (LHS, RHS)]
    k = ordered(k, RHS if k_major[RHS] and not k_major[LHS] else LHS)
    along = LHS if least_pace(free[LHS], OUT) <= least_pace(free[RHS], OUT) else RHS
    short_runs = count(free[along]) * sizes[OUT] < roofline.SECTOR_BYTES

    sides = []
    for array, rows, warps in ((LHS, tile.m, tile.warps_m), (RHS, tile.n, tile.warps_n)):
        if math.item_bytes == 1 and not k_major[array] and rows // warps % 16:
            return None  # bytes are transposed 16 rows at a time
        stored_along = array == along or short_runs
        other_rows = tile.m + tile.n - rows
        free[array], lead = row_order(
            free[array], array, k_major[array], stored_along, rows, other_rows, count(k), sizes
        )
        width, asynchronous, ragged = _loads(
            work, setting, math, array, k_major[array], free[array], k, rows, lead
        )
        turned = k_major[array] and _is_turned(work, math, tile, array)
        if turned:
            width, asynchronous, ragged = 1, asynchronous, False
        item, keeps_k = math.items[array], k_major[array] and not turned
        layout = pitch_and_granule(math, item, rows, depth, keeps_k)
        sides.append(
            Side(item, rows, warps, k_major[array], keeps_k, width, lead, asynchronous, ragged, *layout)
        )

    stored = sides[along]
    head, rest = _split_at(free[along], stored.lead)
    most = min(setting.widest(OUT, sizes[OUT]), VECTOR_BYTES // math.sum_bytes)
    run = stored.rows // stored.lead
    out_width = vector_width(rest, (*head, *free[1 - along], *batch), OUT, min(most, run & -run))
    # Padding sends the lines that one store from registers reaches to different banks.
    out_pitch = round_up(stored.rows * math.sum_bytes, 32) + (
        32 if math.products and along == RHS and math.sum_bytes == 4 else 16
    )

    stage_bytes = sum([side.nbytes(depth) for side in sides])
    asynchronous = any(side.asynchronous for side in sides)
    stages = (
        2 if not asynchronous else 4 if math.products and stage_bytes <= 24 * 2**10 and tile.n >= 64 else 3
    )
    threads = 32 * tile.warps_m * tile.warps_n
    needed = registers(work, math, sides, depth, threads)
    resident = roofline.blocks_by_registers(setting.properties, threads, needed)
    window = max(128, 4 * depth)
    m, n = sides
    kernel = Tiled(
        m, n, depth, stages, window, math.products, along == LHS, out_width, out_pitch, threads, resident
    )
    largest = max(m.rows * (n.rows * math.sum_bytes + 64) + 2**14, kernel.shared_bytes(count(k), 8))
    if needed > _MOST_REGISTERS or largest > setting.properties.shared_bytes:
        return None
    return kernel, Walk(batch, free[LHS], free[RHS], k)


def _is_turned(work: Contraction, math: Math, tile: Tile, array: int) -> bool:
    """Return whether an operand that runs along k is transposed on its way to shared memory.

    With four k of a row in neighbouring registers, a quarter of the FFMAs in NVRTC 13.0's code wait
    for a register bank, against a twentieth. That is worth 4-byte copies unless the tile is narrow.
    """
    single = not math.products and work.accumulator == dtypes.FLOAT32
    whole_words = itemsizes_of(work)[array] == 4
    return single and whole_words and tile.n >= (64 if array == LHS else 16)


def _split_at(loops: Loops, length: int) -> tuple[Loops, Loops]:
    """Return the first loops, which have `length` steps in all, and the rest."""
    first = next(n for n in range(len(loops) + 1) if count(loops[:n]) == length)
    return loops[:first], loops[first:]


def _loads(
    work: Contraction,
    setting: Setting,
    math: Math,
    array: int,
    k_major: bool,
    free: Loops,
    k: Loops,
    rows: int,
    lead: int,
) -> tuple[int, bool, bool]:
    """Return the `width`, `asynchronous` and `ragged` of a Side."""
    stored, item = (work.lhs_dtype, work.rhs_dtype)[array], math.items[array]
    assert stored is not None
    size = stored.itemsize
    # Integers of one size differ in no bit, and any byte but 0 serves as true in a sum of bools.
    same = stored == item or (
        item.kind == "u" and item.itemsize == size and (stored.kind != "b" or work.accumulator.kind == "b")
    )
    as_it_is = same and item.kind != "b" and setting.properties.architecture >= 80
    most = min(setting.widest(array, size), VECTOR_BYTES // item_bytes(item))
    batch = loops_of(work.batch)
    if not k_major:
        run = lead if lead > 1 else rows & -rows
        width = vector_width(free, k + batch, array, min(most, run))
        return width, as_it_is and width * size >= 4, False
    width = vector_width(k, free + batch, array, most)
    if as_it_is and len(k) == 1:
        padded = vector_width([Loop(VECTOR_BYTES, k[0].strides)], free + batch, array, most)
        if padded > width and padded * size >= 4:
            return padded, True, True
    return width, as_it_is and width * size >= 4, False
