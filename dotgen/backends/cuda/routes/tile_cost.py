"""What a tiled kernel takes: registers, and time. These are counts from its source, not measurements."""

from collections.abc import Sequence
from math import prod

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.estimates import Counts
from dotgen.backends.cuda.loops import (
    LHS,
    OUT,
    RHS,
    VECTOR_BYTES,
    ceil_div,
    count,
    itemsizes_of,
    leading,
)
from dotgen.backends.cuda.recipes import Setting
from dotgen.backends.cuda.routes.tile_kernel import Side, Tiled, TileWalk
from dotgen.backends.cuda.routes.tile_math import Math, item_bytes
from dotgen.core import dtypes
from dotgen.lowering.contraction import Contraction

# Cycles of a processor: for a block's tables, and for each warp's barrier and loop in a round.
_SET_UP_CYCLES = 200
_ROUND_CYCLES = 8
_STORE_INSTRUCTIONS = 18
# The cycles of an FFMA with an operand that `tile_fit._is_turned` left along k, from the SASS.
_BANK_WAITS = 1.2
# To load a word of TF32 and round it for one product, or split it for three.
_TF32_INSTRUCTIONS = {1: 2.5, 3: 3.5}
# Warps on a processor that keep its units busy.
_ENOUGH_WARPS = 8


def plain_counts(m: Side, n: Side) -> tuple[int, int]:
    """Return the rows and columns of a thread's sums, as `Simt` shares them out."""
    lanes_n = 2 if n.rows < 32 else 4
    return m.rows // m.warps // (32 // lanes_n), n.rows // n.warps // lanes_n


def registers(
    work: Contraction, math: Math, sides: Sequence[Side], depth: int, run: int, threads: int
) -> int:
    """Return a thread's registers. With fewer, NVRTC 13.0 spills in more than one kernel in a hundred."""
    m, n = sides
    sums = m.rows * n.rows * math.sum_bytes // 4 // threads
    words = [side.rows // side.warps // 4 * ceil_div(item_bytes(side.item), 4) for side in sides]
    if math.widening:
        words = [2 * own for own in words]
    if run:  # all of rhs and a strip of lhs for each step, and the strip's own sums
        operands = (words[RHS] + 4) * run * min(2, math.products) + 2 * words[RHS]
    elif math.products:
        operands = sum(words) + 8
    else:
        operands = 4 * plain_counts(m, n)[0] + (16 if work.accumulator.itemsize == 8 else 0)
    held = sum(
        ceil_div(side.rows * depth, side.width * threads) * (1 + ceil_div(side.width * size, 4))
        for side, size in zip(sides, itemsizes_of(work), strict=False)
        if not side.asynchronous
    )
    scalar = sum(side.rows * depth // (side.width * threads) for side in sides)
    return max(96, sums + operands + held + 32 + (24 if scalar > 8 else 0))


def tiled_counts(
    work: Contraction, kernel: Tiled, walk: TileWalk, length: int, math: Math, setting: Setting
) -> Counts:
    """Each split takes `length` of k."""
    m, n, size = kernel.m.rows, kernel.n.rows, work.out_dtype.itemsize
    results = prod(work.sizes[:3]) * ceil_div(work.sizes[3], length)
    out = roofline.traffic(leading(walk.m, m) + leading(walk.n, n), OUT, size, results)
    staged = size if kernel.finishes_early else math.sum_bytes
    storing = max(_STORE_INSTRUCTIONS / roofline.INSTRUCTIONS / kernel.out_width, size / out.run_bytes)
    store_cycles = m * n * (1 / 32 + 2 * staged / roofline.L1_BYTES + storing)
    return product_counts(work, kernel, walk, length, math, setting, store_cycles, [out])


def product_counts(
    work: Contraction,
    kernel: Tiled,
    walk: TileWalk,
    length: int,
    math: Math,
    setting: Setting,
    store_cycles: float,
    stores: Sequence[roofline.Traffic],
) -> Counts:
    """Count the products, given what a block does with its sums and all the blocks' traffic."""
    properties, sizes = setting.properties, itemsizes_of(work)
    m, n = kernel.m, kernel.n
    batch, rows, columns, k = work.sizes
    down, across, splits = (
        ceil_div(count(walk.m), m.rows),
        ceil_div(count(walk.n), n.rows),
        ceil_div(k, length),
    )
    ms, ns, ks = leading(walk.m, m.rows), leading(walk.n, n.rows), leading(walk.k, kernel.depth)
    lhs = roofline.traffic(ms + ks, LHS, sizes[LHS], batch * rows * k, across)
    rhs = roofline.traffic(ns + ks, RHS, sizes[RHS], batch * columns * k, down)

    rounds = ceil_div(length, kernel.depth)
    round_cycles = _round_cycles(kernel, math, [lhs.run_bytes / sizes[LHS], rhs.run_bytes / sizes[RHS]])

    turns = ceil_div(batch * down * across * splits, properties.processors)
    resident = roofline.resident_blocks(
        properties, kernel.resident, kernel.threads, kernel.shared_bytes(length)
    )
    idle = max(1, _ENOUGH_WARPS * 32 / (kernel.threads * min(turns, resident))) ** 0.5
    block_seconds = (rounds * round_cycles + store_cycles + _SET_UP_CYCLES) / properties.clock
    # A block starts, fills its tables and waits for its first tile, and only other blocks can hide that.
    ahead = kernel.stages - 1 if m.asynchronous and n.asynchronous else 1
    lifetime = 3 * roofline.LATENCY_SECONDS + max(block_seconds, rounds / ahead * roofline.LATENCY_SECONDS)
    cores = "widened" if math.widening else "tensor" if math.products else "plain"
    kind = f"{kernel.family} {math.item_bytes}-byte {cores}"
    memory = roofline.memory_seconds(properties, (lhs, rhs, *stores))
    return Counts(kind, memory, max(turns * idle * block_seconds, ceil_div(turns, resident) * lifetime))


def _round_cycles(kernel: Tiled, math: Math, runs: Sequence[float]) -> float:
    """Return a processor's cycles for one stage, given the elements in a run of each operand."""
    m, n, depth, warps = kernel.m, kernel.n, kernel.depth, kernel.threads // 32
    multiplying = m.rows * n.rows * depth / math.rate
    if math.products:
        fragments = sum([side.rows // side.warps * item_bytes(side.item) for side in (m, n)])
        passes = warps * fragments * depth / roofline.L1_BYTES
        issuing = passes / 4 * (_TF32_INSTRUCTIONS[math.products] if math.item_bytes == 4 else 0.5)
        issuing += passes / 4 * math.widening
        if kernel.run:  # an mma.sync for 128 sums and a step, and an addition or two for each sum and run
            steps = depth * math.item_bytes // 32
            each = math.products / (2 if math.widening else 4) + min(2, math.products) / kernel.run
            issuing += m.rows * n.rows * steps * each / roofline.INSTRUCTIONS
    else:
        reads = warps * sum(plain_counts(m, n)) * depth * math.item_bytes / VECTOR_BYTES
        passes, issuing = 2 * reads, reads / 4
        if m.k_major and m.item == dtypes.FLOAT32:
            multiplying *= _BANK_WAITS
    for side, run in zip((m, n), runs, strict=True):
        elements = side.rows * depth
        loads = elements / side.width / 32
        passes += loads + elements * max(item_bytes(side.item) / roofline.L1_BYTES, 1 / run)
        issuing += loads * (1.25 if side.asynchronous else 2 + side.width / 4)
    issuing += warps * _ROUND_CYCLES
    # On the ordinary cores the multiplications take the issue slots that the rest needs too.
    busy = max(multiplying, issuing) if math.products else multiplying + issuing
    return 1.1 * max(busy, passes) + 0.2 * min(busy, passes)
