"""Fit a tile to a step's strides: how each operand is loaded, and how the result is stored."""

from typing import NamedTuple

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import (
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
    vector_width,
)
from dotgen.backends.cuda.recipes import Setting
from dotgen.backends.cuda.routes.tile_cost import registers
from dotgen.backends.cuda.routes.tile_kernel import Side, Tiled, TileWalk
from dotgen.backends.cuda.routes.tile_math import Math, Tile, item_bytes
from dotgen.backends.cuda.routes.tile_order import row_order
from dotgen.core import dtypes
from dotgen.lowering.contraction import Contraction

MOST_REGISTERS = 255
# Tensor cores finish a small stage before the next but one arrives, so they get one more.
_SMALL_STAGE_BYTES = 24 * 2**10


class Product(NamedTuple):
    """A step, with what every tile needs to know of it. Pairs are for lhs and rhs."""

    work: Contraction
    setting: Setting
    math: Math
    sizes: tuple[int, ...]
    batch: Loops
    free: tuple[Loops, Loops]
    k: Loops
    along_k: tuple[bool, bool]
    stored: int  # the operand whose free modes hold the result's fastest


def product_of(work: Contraction, setting: Setting, math: Math) -> Product:
    free, k = (loops_of(work.m), loops_of(work.n)), loops_of(work.k)
    lhs, rhs = (least_pace(k, array) <= least_pace(free[array], array) for array in (LHS, RHS))
    stored = LHS if least_pace(free[LHS], OUT) <= least_pace(free[RHS], OUT) else RHS
    k = ordered(k, RHS if rhs and not lhs else LHS)
    return Product(work, setting, math, itemsizes_of(work), loops_of(work.batch), free, k, (lhs, rhs), stored)


def fitted(product: Product, tile: Tile, depth: int) -> tuple[Tiled, TileWalk] | None:
    """Return the kernel and its walk, unless the GPU cannot run the step with this tile."""
    work, _, math, sizes = product[:4]
    rows, columns = (_rows(product, array, tile) for array in (LHS, RHS))
    m, n = side_of(product, LHS, *rows, tile, depth), side_of(product, RHS, *columns, tile, depth)
    walk = TileWalk(product.batch, rows[0], columns[0], product.k)
    early = sizes[OUT] < math.sum_bytes and work.addend_dtype is None and work.epilogue.activation is None
    stores = _stores(product, walk, (m, n)[product.stored], sizes[OUT] if early else math.sum_bytes)
    kernel = kernel_of(product, m, n, depth, product.stored == LHS, early, *stores)
    return (kernel, walk) if kernel else None


def kernel_of(
    product: Product, m: Side, n: Side, depth: int, along_m: bool, early: bool, out_width: int, out_pitch: int
) -> Tiled | None:
    work, setting, math = product[:3]
    if math.item_bytes == 1 and any(not side.k_major and side.rows // side.warps % 16 for side in (m, n)):
        return None  # bytes are transposed 16 rows at a time
    small = math.products and n.rows >= 64 and m.nbytes(depth) + n.nbytes(depth) <= _SMALL_STAGE_BYTES
    stages = 2 if not (m.asynchronous or n.asynchronous) else 4 if small else 3
    threads, run = 32 * m.warps * n.warps, _run(math, n, depth)
    needed = registers(work, math, (m, n), depth, run, threads)
    kernel = Tiled(
        m,
        n,
        depth,
        stages,
        window=max(128, 4 * depth),
        products=math.products,
        run=run,
        along_m=along_m,
        finishes_early=early,
        out_width=out_width,
        out_pitch=out_pitch,
        threads=threads,
        resident=roofline.blocks_by_registers(setting.properties, threads, needed),
    )
    fits = kernel.shared_bytes(count(product.k), index_bytes=8) <= setting.properties.shared_bytes
    return kernel if fits and needed <= MOST_REGISTERS else None


def _run(math: Math, n: Side, depth: int) -> int:
    """Return the steps of a run. A longer one needs fewer additions, and more registers for rhs."""
    if not math.in_runs:
        return 0
    roomy = n.rows // n.warps <= 32 and math.products == 1
    return min(depth * math.item_bytes // 32, (4 if roomy else 2) // (2 if math.widening else 1))


def _rows(product: Product, array: int, tile: Tile) -> tuple[Loops, int]:
    """Return an operand's free loops in the order in which the tile takes them, and the lead."""
    sizes, along_k = product.sizes, product.along_k[array]
    rows, other_rows = (tile.m, tile.n) if array == LHS else (tile.n, tile.m)
    # If the result's fastest modes are short, its runs go on into the other side's.
    in_runs = (
        array == product.stored or count(product.free[product.stored]) * sizes[OUT] < roofline.SECTOR_BYTES
    )
    loops, lead = ordered(product.free[array], OUT), 1
    if not along_k and in_runs:
        loops, lead = row_order(loops, array, rows, other_rows, count(product.k), sizes)
    elif not along_k:
        loops = ordered(loops, array)
    return loops, lead


def side_of(product: Product, array: int, loops: Loops, lead: int, tile: Tile, depth: int) -> Side:
    sizes, along_k, item = product.sizes, product.along_k[array], product.math.items[array]
    rows, warps = (tile.m, tile.warps_m) if array == LHS else (tile.n, tile.warps_n)
    copyable = _is_copyable(product, array)
    most = min(product.setting.widest(array, sizes[array]), VECTOR_BYTES // item_bytes(item))
    turned = along_k and _is_turned(product, tile, array)
    ragged = False
    if turned:
        width = 1
    elif not along_k:
        width = vector_width(
            loops, product.k + product.batch, array, min(most, lead if lead > 1 else rows & -rows)
        )
    else:
        width = vector_width(product.k, loops + product.batch, array, most)
        # cp.async can stop short within a vector, so padded rows need no whole number of them.
        padded = vector_width([Loop(VECTOR_BYTES, product.k[0].strides)], loops + product.batch, array, most)
        ragged = copyable and len(product.k) == 1 and padded > width and padded * sizes[array] >= 4
        width = padded if ragged else width

    k_major, size = along_k and not turned, item_bytes(item)
    tensor = bool(product.math.products)
    # ldmatrix reads 16 bytes of 8 lines in a pass, and a turning loader writes as many. The tensor
    # cores' other loads read 4 elements of a row, or 32 bytes of 4 lines.
    pitch = depth * size if k_major else _padded(rows * size, 32 if tensor and size > 2 else 16)
    granule = 4 * size if tensor and size >= 8 else 16
    asynchronous = copyable and width * sizes[array] >= 4
    return Side(item, rows, warps, along_k, k_major, width, lead, asynchronous, ragged, pitch, granule)


def _padded(nbytes: int, piece: int) -> int:
    """Return a pitch with which the same piece of neighbouring lines falls in different banks."""
    return (ceil_div(nbytes, piece) | 1) * piece


def _is_copyable(product: Product, array: int) -> bool:
    """Return whether cp.async can move the operand's bits as they are."""
    work, item = product.work, product.math.items[array]
    stored = (work.lhs_dtype, work.rhs_dtype)[array]
    if stored is None or item.kind == "b" or product.setting.properties.architecture < 80:
        return False
    if stored.kind == "b":  # any byte but 0 serves as true in a sum of bools
        return work.accumulator.kind == "b"
    return stored == item or (item.kind == "u" and item.itemsize == stored.itemsize)


def _is_turned(product: Product, tile: Tile, array: int) -> bool:
    """Return whether an operand that runs along k is transposed on its way to shared memory.

    With four k of a row in neighbouring registers, a quarter of the FFMAs in NVRTC 13.0's code wait
    for a register bank, against a twentieth. That is worth 4-byte copies unless the tile is narrow.
    """
    single = not product.math.products and product.work.accumulator == dtypes.FLOAT32
    return single and product.sizes[array] == 4 and tile.n >= (64 if array == LHS else 16)


def _stores(product: Product, walk: TileWalk, side: Side, staged_bytes: int) -> tuple[int, int]:
    """Return the elements of one store, and the pitch of the result's tile in shared memory."""
    loops, others = (walk.m, walk.n) if product.stored == LHS else (walk.n, walk.m)
    led = next(n for n in range(len(loops) + 1) if count(loops[:n]) == side.lead)
    run = side.rows // side.lead
    most = min(product.setting.widest(OUT, product.sizes[OUT]), VECTOR_BYTES // staged_bytes, run & -run)
    width = vector_width(loops[led:], loops[:led] + others + walk.batch, OUT, most)
    # Four lanes of mma.sync hold 8 neighbouring sums along n.
    in_eights = product.math.products and product.stored == RHS and staged_bytes in (4, 8)
    return width, _padded(side.rows * staged_bytes, 8 * staged_bytes if in_eights else 16)
