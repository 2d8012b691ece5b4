"""Cut the steps of a chain into blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from dotgen.core.epilogue import PLAIN
from dotgen.core.rates import Cache
from dotgen.core.strides import dense_strides
from dotgen.lowering.contraction import Contraction, Mode, Work, merged
from dotgen.lowering.schedule import NO_SLOT, Blocks, Instruction
from dotgen.lowering.slot_loops import SlotLoop, elements_in, slot_dtypes, with_loops


class BlockCut(NamedTuple):
    """The loop along which one step of a chain is cut."""

    position: int  # of the instruction
    loops: list[SlotLoop]
    loop_index: int
    local_slot: int | None  # through which it reads the step before it

    @property
    def loop(self) -> SlotLoop:
        return self.loops[self.loop_index]


def shares_blocks(works: Sequence[Work], cache: Cache) -> bool:
    """Return whether each worker takes whole blocks. If not, all of them work on each block in turn."""
    return cache.chains_products and all(isinstance(work, Contraction) for work in works)


def in_blocks(
    members: Sequence[Instruction],
    cuts: Sequence[BlockCut],
    units: int,
    units_per_block: int,
    intermediates: dict[int, int],
    spare_buffer: int,
    cache: Cache,
) -> list[Instruction]:
    """Return a chain's instructions with their blocks, and correct the sizes in `intermediates`."""
    count = -(-units // units_per_block)
    is_shared = shares_blocks([instruction.work for instruction in members], cache)
    chain = []
    for instruction, cut in zip(members, cuts, strict=True):
        work, slots, result = instruction.work, list(instruction.slots), len(instruction.slots) - 1
        local = {cut.local_slot, None if cut is cuts[-1] else result}
        loops = [_compacted(loop, cut.loop, local, units, units_per_block) for loop in cut.loops]
        extent = cut.loop.extent // units * units_per_block
        advances = [
            0 if dtype is None or slot in local else extent * cut.loop.strides[slot] * dtype.itemsize
            for slot, dtype in enumerate(slot_dtypes(work))
        ]
        local_bytes, finish = 0, None
        if result in local:
            local_bytes = intermediates[slots[-1][0]] // units * units_per_block
            intermediates[slots[-1][0]] = local_bytes * cache.workers
        elif cut.loop.group == "k":
            assert isinstance(work, Contraction)
            work, loops, total = _in_partial_sums(work, loops, count)
            advances[-1] = elements_in(loops, result) * work.accumulator.itemsize
            intermediates[spare_buffer] = count * advances[-1]
            finish = instruction._replace(work=total, slots=((spare_buffer, 0), NO_SLOT, *slots[2:]))
            slots[2:] = NO_SLOT, (spare_buffer, 0)
        if is_shared and isinstance(work, Contraction):
            work = work._replace(is_serial=True)
        full, last = (
            _resized(work, loops, cut.loop_index, n) for n in (extent, cut.loop.extent - (count - 1) * extent)
        )
        moving = tuple((*slot, advance) for slot, advance in zip(slots, advances, strict=True))
        chain.append(instruction._replace(blocks=Blocks(count, full, last, moving, local_bytes, finish)))
    return chain


def _compacted(loop: SlotLoop, cut: SlotLoop, local: set[int | None], units: int, per_block: int) -> SlotLoop:
    """In an intermediate that holds one block, the loops outside the cut one close up."""
    strides = (
        stride // units * per_block if slot in local and stride > cut.strides[slot] else stride
        for slot, stride in enumerate(loop.strides)
    )
    return loop._replace(strides=tuple(strides))


def _resized(work: Work, loops: Sequence[SlotLoop], index: int, extent: int) -> Work:
    return with_loops(work, [*loops[:index], loops[index]._replace(extent=extent), *loops[index + 1 :]])


def _in_partial_sums(
    work: Contraction, loops: Sequence[SlotLoop], count: int
) -> tuple[Contraction, list[SlotLoop], Contraction]:
    """Return the work and loops that write one block's dense sum, and the work that adds `count` of them."""
    kept = [index for index, loop in enumerate(loops) if loop.group != "k"]
    kept.sort(key=lambda index: abs(loops[index].strides[-1]))
    dense = dense_strides([loop.extent for loop in loops], kept)
    partial_loops = [
        loop._replace(strides=(*loop.strides[:2], 0, stride))
        for loop, stride in zip(loops, dense, strict=True)
    ]
    m = merged(Mode(loops[i].extent, dense[i], 0, loops[i].strides[3], loops[i].strides[2]) for i in kept)
    k = (Mode(count, elements_in(partial_loops, -1), 0, 0),)
    accumulator = work.accumulator
    total = Contraction(
        (), m, (), k, accumulator, None, accumulator, work.out_dtype, work.addend_dtype, work.epilogue
    )
    partial = work._replace(out_dtype=accumulator, addend_dtype=None, epilogue=PLAIN)
    return partial, partial_loops, total._replace(semiring=work.semiring)
