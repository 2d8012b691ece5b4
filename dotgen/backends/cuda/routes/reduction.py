"""Sums, dots and matrix-vector products, and the second pass of any sum that is split between blocks."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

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
    footprint,
    interleaved,
    itemsizes_of,
    kept_loops,
    leading,
    least_pace,
    ordered,
    round_up,
    scaled,
    sum_bytes_of,
    summed_loops,
    vector_width,
)
from dotgen.backends.cuda.recipes import (
    ALIGNED,
    NOTHING,
    SCRATCH,
    Call,
    Candidate,
    Grid,
    Recipe,
    Setting,
    fastest,
    in_turn,
    joined,
    offer,
    single,
)
from dotgen.backends.cuda.routes.rewrites import SplitSum, split_of, with_alignment
from dotgen.backends.cuda.routes.stream import BROADCAST, CONTIGUOUS, GATHERED, access_of
from dotgen.backends.cuda.trial import laid_out, with_loops
from dotgen.lowering.contraction import Contraction, Work
from dotgen.lowering.fused import Chain

_THREADS = 256
# Enough blocks for each processor that the last ones leave little of the GPU idle.
_BLOCKS_PER_PROCESSOR = 16
_LEAST_ROUNDS = 2


class ReductionWalk(NamedTuple):
    """The loops in the order and the units of the kernel."""

    kept: Loops
    summed: Loops
    along: Loop  # the loop that vectors run along, in elements
    lanes: int  # the threads of a block that count along that loop's group


@dataclass(frozen=True)
class Reduction:
    family: ClassVar[str] = "reduction"
    along_k: bool
    width: int
    out_width: int
    lhs_access: int
    rhs_access: int
    loads: int  # that a thread has in flight, for each operand
    one_mode: bool  # of k
    threads: int = _THREADS
    resident: int = 2

    def k_threads(self, walk: ReductionWalk) -> int:
        return walk.lanes if self.along_k else self.threads // walk.lanes

    def call(self, work: Work, walk: ReductionWalk, length: int, split_stride: int = 0) -> Call:
        """Each split takes `length` steps of the summed loops."""
        rows = self.threads // self.k_threads(walk)
        blocks = (
            Loop(ceil_div(count(walk.kept), rows), (rows, 0, 0, 0)),
            Loop(ceil_div(count(walk.summed), length), (0, length, 0, split_stride)),
        )
        sum_bytes = sum_bytes_of(work) if isinstance(work, Contraction) else 0
        shared_bytes = self.threads * sum_bytes * (1 if self.along_k else self.width)
        values = (*walk.along.strides, walk.lanes.bit_length() - 1, length)
        return Call(self, work, Grid(count(blocks), shared_bytes, (walk.kept, walk.summed, blocks), values))

    def probe(self, work: Work) -> Call:
        orders = {GATHERED: "-xmk", CONTIGUOUS: "xkm", BROADCAST: "km"}
        rhs = orders[self.rhs_access] if itemsizes_of(work)[RHS] else ""
        out = "m" if self.along_k else "xm"
        alone = self.along_k and self.one_mode
        extents = {"x": (975 if alone else 13) * self.width, "m": 5, "k": 1 if alone else 75}
        x, m, k = laid_out(extents, [orders[self.lhs_access], rhs, out, out]).values()
        vectors = scaled(x, self.width)
        if self.along_k:
            more = () if alone else (k,)
            return self.call(
                with_loops(work, [m], [x, *more]), ReductionWalk((m,), (vectors, *more), x, 64), 975
            )
        return self.call(with_loops(work, [x, m], [k]), ReductionWalk((vectors, m), (k,), x, 16), 75)


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    if not work.k:
        return []
    kernel, walk = _arranged(work, setting)
    steps = count(walk.summed)
    found = [
        offer(
            "reduction",
            _counts(work, kernel, walk, 1, setting),
            setting,
            lambda: single(kernel.call(work, walk, steps)),
        )
    ]
    round_steps = kernel.loads * kernel.k_threads(walk)
    blocks = ceil_div(count(walk.kept) * kernel.k_threads(walk), kernel.threads)
    wanted = _BLOCKS_PER_PROCESSOR * setting.properties.processors // blocks
    length = max(_LEAST_ROUNDS * round_steps, round_up(ceil_div(steps, max(1, wanted)), round_steps))
    splits = ceil_div(steps, length)
    if splits > 1:
        split, scratch = split_of(work), with_alignment(setting, OUT)
        first, parts = _arranged(split.partial, scratch)
        counts = _counts(split.partial, first, parts, splits, scratch)
        call = partial(first.call, split.partial, parts, length, split.stride)
        found.append(
            in_two_passes(offer("reduction", counts, setting, lambda: single(call())), split, splits, setting)
        )
    return found


def in_two_passes(
    first: Candidate, split: SplitSum, splits: int, setting: Setting, chain: Chain | None = None
) -> Candidate:
    """Return a candidate that writes the splits, followed by the reduction that adds them up.

    `chain` is the whole work, if the sum is the last step of one.
    """
    arrays, addend = list(range(OUT + 1)), ADDEND
    if chain:  # the addend is its last input, so the others keep their places without it
        arrays, key = list(range(len(chain.arrays))), (len(chain.steps) - 1, ADDEND)
        addend = chain.arrays.index(key) if key in chain.arrays else NOTHING
    taken = tuple([SCRATCH if n == OUT else NOTHING if n == addend else n for n in arrays])
    old = VECTOR_BYTES if addend == NOTHING else (setting.alignment + ALIGNED)[addend]
    alignment = VECTOR_BYTES, VECTOR_BYTES, old, setting.alignment[OUT]
    second = fastest(candidates(split.final(splits), setting._replace(alignment=alignment)))

    def recipe() -> Recipe:
        parts = [
            (first.recipe(), taken),
            (second.recipe(), (SCRATCH, NOTHING, addend, OUT)),
        ]
        return in_turn(parts, [splits * split.stride * split.work.accumulator.itemsize])

    return joined(first.name, [first, second], recipe)


def _arranged(work: Contraction, setting: Setting) -> tuple[Reduction, ReductionWalk]:
    """Return the kernel and its walk. The summed loops do not depend on the result's layout."""
    sizes = itemsizes_of(work)
    kept, summed = kept_loops(work), summed_loops(work)
    nbytes = [footprint(kept + summed, array) * sizes[array] for array in (LHS, RHS)]
    main, other = (LHS, RHS) if nbytes[LHS] >= nbytes[RHS] else (RHS, LHS)
    along_k = least_pace(summed, main) <= least_pace(kept, main)
    summed = ordered(summed, main)
    if not along_k:
        kept = ordered(kept, main)
    along, *rest = summed if along_k else kept
    others = (*rest, *(kept if along_k else summed))
    # Across the result a thread has a sum and a total for each element of its vector.
    limit = min(VECTOR_BYTES // max(sizes[:ADDEND]), 16 if along_k else 32 // sum_bytes_of(work))
    widest = [min(limit, setting.widest(array, size or 1)) for array, size in enumerate(sizes)]
    width = vector_width([along], others, main, widest[main])
    accesses = [access_of(along, others, array, width, widest[array]) for array in (LHS, RHS)]
    out_width = 1 if along_k else vector_width([along], rest, OUT, min(width, widest[OUT]))
    loads = 4 if width * sizes[main] > 4 else 8
    lhs_access, rhs_access = accesses
    kernel = Reduction(along_k, width, out_width, lhs_access, rhs_access, loads, len(summed) == 1)

    vectors = (scaled(along, width), *rest)
    line = max(1, 64 // (width * sizes[main]))  # the lanes that fill two sectors
    enough = 4 * setting.properties.processors * _THREADS
    if not along_k:
        lanes = min(_THREADS, ceil_power_of_two(count(vectors)))
        while (
            lanes > 2 * line
            and count(vectors) * _THREADS // lanes < enough
            and count(summed) > loads * _THREADS // lanes
        ):
            lanes //= 2
        return kernel, ReductionWalk(vectors, summed, along, lanes)
    crossed = 4 * nbytes[other] > nbytes[main] and least_pace(rest, other) < abs(along.strides[other])
    if crossed:
        # Both operands are large and run along different modes, so a block takes a patch of the two.
        lanes = max(roofline.SECTOR_BYTES // (width * sizes[main]), 32 * sizes[other] // 64)
        vectors = interleaved(vectors, (main, lanes), (other, _THREADS // lanes))
    steps = count(vectors)
    lanes = min(32, max(ceil_power_of_two(ceil_div(steps, loads)), min(line, ceil_power_of_two(steps))))
    while lanes < _THREADS and loads * lanes < steps and (crossed or count(kept) * lanes < enough):
        lanes *= 2
    return kernel, ReductionWalk(kept, vectors, along, lanes)


def _counts(
    work: Contraction, kernel: Reduction, walk: ReductionWalk, splits: int, setting: Setting
) -> Counts:
    properties, sizes = setting.properties, itemsizes_of(work)
    k_threads = kernel.k_threads(walk)
    rows = kernel.threads // k_threads
    vector = Loop(kernel.width, walk.along.strides)
    loops = (vector, *walk.kept, *walk.summed)
    box = (vector, *leading(walk.kept, rows), *leading(walk.summed, kernel.loads * k_threads))
    operands = [array for array in (LHS, RHS) if sizes[array]]
    traffic = [roofline.traffic(box, OUT, sizes[OUT], footprint(loops, OUT) * splits)]
    for array in operands:
        # What the threads of one block share comes from L1.
        repeats = count(loops) / footprint(loops, array) / (count(box) / footprint(box, array))
        traffic.append(roofline.traffic(box, array, sizes[array], footprint(loops, array), repeats))
    blocks = ceil_div(count(walk.kept), rows) * splits
    rounds = ceil_div(count(walk.summed), splits * kernel.loads * k_threads)
    multiply = roofline.INSTRUCTIONS / roofline.plain_rate(properties, work.accumulator)
    gathers = [kernel.lhs_access, kernel.rhs_access][: len(operands)].count(GATHERED)
    load = (6 if kernel.one_mode else 8 + 8 * len(walk.summed)) + kernel.width * (
        multiply + 8 * gathers + (sizes[LHS] < 4)
    )
    instructions = blocks * kernel.threads * (120 + rounds * kernel.loads * load)
    waves = max(1, blocks / (4 * properties.processors))
    return Counts(
        "reduction",
        roofline.memory_seconds(properties, traffic),
        roofline.cycles_to_seconds(properties, instructions / roofline.INSTRUCTIONS),
        waves * (rounds + 1) * roofline.LATENCY_SECONDS,
    )
