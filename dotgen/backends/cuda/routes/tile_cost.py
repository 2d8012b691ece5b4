"""What a tiled kernel takes: registers, and time. These are counts from its source, not measurements."""

from collections.abc import Sequence

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import LHS, OUT, RHS, ceil_div, count, itemsizes_of, leading, run_length
from dotgen.backends.cuda.recipes import Setting
from dotgen.backends.cuda.routes.tiles import Math, Side, Tiled, Walk, item_bytes
from dotgen.lowering.contraction import Contraction

# Cycles of a processor: for a block's tables, and for each warp's barrier and loop in a round.
_SET_UP_CYCLES = 200
_ROUND_CYCLES = 8
# Warps on a processor that keep its units busy.
_ENOUGH_WARPS = 8


def _plain_counts(m: Side, n: Side) -> tuple[int, int]:
    """Return the rows and columns of a thread's sums, as `Simt` shares them out."""
    lanes_n = 2 if n.rows < 32 else 4
    return m.rows // m.warps // (32 // lanes_n), n.rows // n.warps // lanes_n


def registers(work: Contraction, math: Math, sides: Sequence[Side], depth: int, threads: int) -> int:
    """Return a thread's registers. The constants are the least that leave NVRTC 13.0 with no spills."""
    m, n = sides
    sums = m.rows * n.rows * math.sum_bytes // 4 // threads
    if math.products:
        words = [side.rows // side.warps // 4 * ceil_div(item_bytes(side.item), 4) for side in sides]
        operands = sum(words) * (2 if math.products == 3 else 1) + 8
    else:
        operands = 4 * _plain_counts(m, n)[0]
    held = sum(
        ceil_div(side.rows * depth, side.width * threads) * (1 + ceil_div(side.width * size, 4))
        for side, size in zip(sides, itemsizes_of(work), strict=False)
        if not side.asynchronous
    )
    scalar = sum(side.rows * depth // (side.width * threads) for side in sides)
    return max(64, sums + operands + held + 32 + (24 if scalar > 8 else 0))


def tiled_seconds(
    work: Contraction, kernel: Tiled, walk: Walk, length: int, math: Math, setting: Setting
) -> float:
    properties, sizes = setting.properties, itemsizes_of(work)
    m, n, depth = kernel.m, kernel.n, kernel.depth
    batch, rows, columns, k = work.sizes
    down, across, splits = (
        ceil_div(count(walk.m), m.rows),
        ceil_div(count(walk.n), n.rows),
        ceil_div(k, length),
    )
    boxes = leading(walk.m, m.rows), leading(walk.n, n.rows)
    ks = leading(walk.k, depth)
    traffic = [
        roofline.traffic(boxes[LHS] + ks, LHS, sizes[LHS], batch * rows * k, across),
        roofline.traffic(boxes[RHS] + ks, RHS, sizes[RHS], batch * columns * k, down),
        roofline.traffic(boxes[LHS] + boxes[RHS], OUT, sizes[OUT], batch * rows * columns * splits),
    ]

    warps = kernel.threads // 32
    multiplying = m.rows * n.rows * depth / math.rate
    if math.products:
        reading = (
            sum([warps * side.rows // side.warps * depth * item_bytes(side.item) for side in (m, n)]) / 128
        )
        issuing = reading / 8 * (1 if math.item_bytes != 4 else 4 * math.products)
    else:
        reads = warps * sum(_plain_counts(m, n)) * depth * math.item_bytes / 16
        reading, issuing = 2 * reads, reads / 4
    for array, side in enumerate((m, n)):
        loads = side.rows * depth / side.width / 32
        run = min(
            128,
            run_length(ks if side.loads_along_k else boxes[array], array) * sizes[array],
            traffic[array].run_bytes,
        )
        reading += loads + side.rows * depth * max(
            item_bytes(side.item) / 128, sizes[array] / max(run, traffic[array].run_bytes / 2) / 2
        )
        issuing += loads * (1.25 if side.asynchronous else 2 + side.width / 4)
    issuing += warps * _ROUND_CYCLES
    # On the ordinary cores the multiplications take the issue slots that the rest needs too.
    busy = max(multiplying, issuing) if math.products else multiplying + issuing
    round_cycles = 1.1 * max(busy, reading) + 0.2 * min(busy, reading)

    rounds = ceil_div(length, depth)
    stores = (
        m.rows
        * n.rows
        * (math.sum_bytes / 32 + max(0.1 / kernel.out_width, sizes[OUT] / traffic[2].run_bytes))
    )
    blocks = batch * down * across * splits
    turns = ceil_div(blocks, properties.processors)
    resident = roofline.resident_blocks(
        properties, kernel.resident, kernel.threads, kernel.shared_bytes(length)
    )
    idle = max(1, _ENOUGH_WARPS / (warps * min(turns, resident))) ** 0.5 * (1.05 if resident == 1 else 1)
    computing = turns * idle * (rounds * round_cycles + stores + _SET_UP_CYCLES) / properties.clock
    ahead = kernel.stages - 1 if m.asynchronous and n.asynchronous else 1
    waiting = ceil_div(turns, resident) * (3 + rounds / ahead) * roofline.LATENCY_SECONDS
    return roofline.overlapped(computing, roofline.memory_seconds(properties, traffic), waiting)
