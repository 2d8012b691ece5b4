"""Many tiny products, and permutations and outer products of short or odd modes, through shared memory."""

from dataclasses import dataclass
from math import lcm
from typing import ClassVar

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.estimates import Counts
from dotgen.backends.cuda.loops import (
    ADDEND,
    LHS,
    NO_LOOP,
    OUT,
    RHS,
    VECTOR_BYTES,
    Loop,
    Loops,
    ceil_div,
    count,
    cut,
    footprint,
    itemsizes_of,
    kept_loops,
    ordered,
    round_up,
    sum_bytes_of,
    summed_loops,
    vector_width,
)
from dotgen.backends.cuda.recipes import Call, Candidate, Grid, Setting, offer, single, with_operands_swapped
from dotgen.backends.cuda.routes.boxes import box_of, shared_strides
from dotgen.backends.cuda.routes.rewrites import swapped
from dotgen.backends.cuda.trial import with_loops
from dotgen.lowering.contraction import Contraction, Work

_THREADS = 256
_STAGES = 3
# Two blocks then have about 100 KB in flight, several times what an H100's latency asks of one processor.
_BOX_BYTES = 24 * 2**10
_SLOTS = (1, 2, 3, 4, 6, 8)
_MOST_LOAD_SLOTS = 12
_UNUSED_SLOT = 1 << 30  # kUnusedSlot


@dataclass(frozen=True)
class Boxed:
    family: ClassVar[str] = "boxed"
    lhs_width: int
    rhs_width: int
    lhs_slots: int
    rhs_slots: int
    out_slots: int
    has_k: bool
    slots_share_rhs: bool
    resident: int
    stages: int = _STAGES
    threads: int = _THREADS

    def call(self, work: Work, box: Loops, boxes: Loops, most_blocks: int) -> Call:
        sizes, summed = itemsizes_of(work), summed_loops(work)
        loops = box + summed
        (lhs, lhs_bytes), (rhs, rhs_bytes) = (
            shared_strides(loops, len(box), array, sizes[array], width)
            for array, width in ((LHS, self.lhs_width), (RHS, self.rhs_width))
        )
        walks = [
            ordered(
                [
                    x._replace(strides=(*x.strides[:OUT], at))
                    for x, at in zip(loops, shared, strict=True)
                    if at
                ],
                array,
            )
            for array, shared in ((LHS, lhs), (RHS, rhs))
        ]
        staged = [
            x._replace(strides=(*at, *x.strides[ADDEND:])) for x, *at in zip(loops, lhs, rhs, strict=True)
        ]
        rhs_start = round_up(lhs_bytes, VECTOR_BYTES)
        stage_bytes = round_up(rhs_start + rhs_bytes, 128)
        first, *rest = boxes or (NO_LOOP,)
        guarded = (first._replace(guard=first.guard | _UNUSED_SLOT), *rest)
        groups = (*walks, tuple(staged[: len(box)]), tuple(staged[len(box) :]), guarded)
        values = (stage_bytes, _sharing_threads(box) if self.slots_share_rhs else self.threads, rhs_start)
        shared_bytes = 8 * self.threads + self.stages * stage_bytes
        return Call(self, work, Grid(min(count(boxes), most_blocks), shared_bytes, groups, values))

    def probe(self, work: Work) -> Call:
        """Products of (m x k) by (k x n), in a batch, or all with one rhs if the slots share it."""
        has_rhs = bool(itemsizes_of(work)[RHS])
        k = 3 if self.has_k else 1
        m, n = self.lhs_width, self.rhs_width
        batched = has_rhs and not self.slots_share_rhs
        room = (self.out_slots * self.threads // (m * n), self.lhs_slots * self.threads // k)
        length = min(*room, self.rhs_slots * self.threads // k if batched else 512, 4096 // (m * k), 100)
        long = Loop(7 * length + 1, (m * k, n * k * batched, m * n, m * n))
        short = [loop for loop in (Loop(n, (0, 1, 1, 1)), Loop(m, (1, 0, n, n))) if loop.extent > 1]
        summed = [Loop(k, (m, n * has_rhs, 0, 0))] if self.has_k else []
        fine, coarse = cut(long, length, ())
        return self.call(with_loops(work, [*short, long], summed), (*short, fine), (coarse,), 2)


def _sharing_threads(box: Loops) -> int:
    """Return the most threads with which all of a thread's results take the same rhs, or 0."""
    last = max([n + 1 for n, loop in enumerate(box) if loop.strides[RHS]], default=0)
    period = count(box[:last])
    whole_sectors = lcm(period, 8)
    step = whole_sectors if _THREADS % whole_sectors <= _THREADS // 8 else period
    return _THREADS // step * step


def _slots(items: int, threads: int = _THREADS) -> int:
    return next((slots for slots in _SLOTS if slots * threads >= items), _MOST_LOAD_SLOTS + 1)


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    _, m, n, k = work.sizes
    if k > _THREADS:
        return []
    if n > m:
        return list(map(with_operands_swapped, candidates(*swapped(work, setting))))
    sizes, kept, summed = itemsizes_of(work), kept_loops(work), summed_loops(work)
    # With padding, every stage must fit in shared memory.
    nbytes = min(_BOX_BYTES, setting.properties.shared_bytes // (2 * _STAGES))
    while nbytes >= k * (sizes[LHS] + sizes[RHS]):
        box, boxes = box_of(kept, summed, sizes, _THREADS * _most_results(work), nbytes)
        kernel = _kernel(work, box, boxes, setting)
        if kernel.lhs_slots + kernel.rhs_slots <= _MOST_LOAD_SLOTS:
            break
        nbytes //= 2
    else:
        return []
    name = "tiny" if summed else "outer" if sizes[RHS] else "permute"
    box_bytes = sum([footprint(box + summed, array) * sizes[array] for array in (LHS, RHS)])
    resident = roofline.resident_blocks(setting.properties, kernel.resident, _THREADS, _STAGES * box_bytes)

    def call() -> Call:
        # The blocks take turns at the boxes, so all of them must be resident at once.
        shared_bytes = kernel.call(work, box, boxes, 1).grid.shared_bytes
        blocks = roofline.resident_blocks(setting.properties, kernel.resident, _THREADS, shared_bytes)
        return kernel.call(work, box, boxes, blocks * setting.properties.processors)

    counts = _counts(work, kernel, box, boxes, resident, setting)
    return [offer(name, counts, setting, lambda: single(call()))]


def _most_results(work: Contraction) -> int:
    """Return the results of a box that one thread's registers hold."""
    return 4 if max(itemsizes_of(work)) > 8 or work.epilogue.activation else 8


def _kernel(work: Contraction, box: Loops, boxes: Loops, setting: Setting) -> Boxed:
    sizes, loops = itemsizes_of(work), box + summed_loops(work)
    widths, slots = [1, 1], [1, 0]
    for array in (LHS, RHS):
        if sizes[array]:
            walk = ordered([loop for loop in loops if loop.strides[array]], array)
            widths[array] = vector_width(walk, boxes, array, setting.widest(array, sizes[array]))
            slots[array] = _slots(count(walk) // widths[array])
    sharing = _sharing_threads(box)
    shares = bool(sizes[RHS]) and sharing >= 192 and _THREADS < count(box) <= sharing * _most_results(work)
    out_slots = _slots(count(box), sharing if shares else _THREADS)
    words = sum_bytes_of(work) // 4
    registers = 48 + 4 * sum(slots) + out_slots * (4 + 3 * words + 3 * bool(sizes[ADDEND]))
    resident = roofline.blocks_by_registers(setting.properties, _THREADS, registers)
    lhs_width, rhs_width = widths
    lhs_slots, rhs_slots = slots
    return Boxed(
        lhs_width, rhs_width, lhs_slots, rhs_slots, out_slots, bool(work.k), shares, min(4, max(2, resident))
    )


def _counts(
    work: Contraction, kernel: Boxed, box: Loops, boxes: Loops, resident: int, setting: Setting
) -> Counts:
    properties, sizes = setting.properties, itemsizes_of(work)
    summed = summed_loops(work)
    whole = kept_loops(work) + summed
    traffic = []
    for array in (LHS, RHS, OUT):
        elements = footprint(whole, array)
        repeats = count(boxes) * footprint(box + summed, array) / elements
        traffic.append(roofline.traffic(box + summed, array, sizes[array], elements, repeats))
    k = count(summed)
    warps = min(_THREADS // 32, ceil_div(count(box), 32))
    reads = [kernel.out_slots, 1 if kernel.slots_share_rhs else kernel.out_slots * bool(sizes[RHS])]
    # Padding leaves a conflict here and there, and more of them the narrower the elements.
    passes = sum([1.5 * reads[array] * max(1, sizes[array] / 4) for array in (LHS, RHS)])
    staged = sum([footprint(box + summed, array) * sizes[array] for array in (LHS, RHS)])
    shared_cycles = warps * (k * (1 + passes) + 2 * kernel.out_slots) + 2 * staged / roofline.L1_BYTES
    multiply = roofline.INSTRUCTIONS / roofline.plain_rate(properties, work.accumulator)
    computing = k * (6 + 2 * sum(reads) + kernel.out_slots * multiply) + 8 * kernel.out_slots
    loading = 30 + 12 * len(boxes) + 8 * (kernel.lhs_slots + kernel.rhs_slots)
    issue_cycles = (warps * 32 * computing + _THREADS * loading) / roofline.INSTRUCTIONS
    rounds = ceil_div(count(boxes), resident * properties.processors)
    return Counts(
        "boxed",
        roofline.memory_seconds(properties, traffic),
        roofline.cycles_to_seconds(properties, count(boxes) * max(shared_cycles, issue_cycles)),
        4 * roofline.LATENCY_SECONDS + rounds * (roofline.LATENCY_SECONDS / 2 + 25 * k / properties.clock),
    )
