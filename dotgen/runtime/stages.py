"""Group a schedule's instructions into stages, and find when each intermediate lives."""

from collections.abc import Sequence
from typing import NamedTuple

from dotgen.backends.interface import Route
from dotgen.lowering.schedule import Instruction, Schedule


class Lifetimes(NamedTuple):
    """For each instruction, the intermediates to allocate before it, and to free after it."""

    born: list[list[int]]
    dead: list[list[int]]


def stage_ranges(instructions: Sequence[Instruction]) -> list[range]:
    """Return the positions in each stage, which is one instruction or a whole chain."""
    ends = [n for n, step in enumerate(instructions, 1) if not (step.blocks and step.blocks.local_bytes)]
    return list(map(range, [0, *ends], ends))


def lifetimes(schedule: Schedule) -> Lifetimes:
    born: list[list[int]] = [[] for _ in schedule.instructions]
    dead: list[list[int]] = [[] for _ in schedule.instructions]
    last: dict[int, int] = {}
    for stage in stage_ranges(schedule.instructions) if schedule.intermediates else ():
        for position in stage:
            instruction = schedule.instructions[position]
            finish = instruction.blocks and instruction.blocks.finish
            for buffer, _ in instruction.slots + finish.slots if finish else instruction.slots:
                if buffer in schedule.intermediates:
                    if buffer not in last:
                        born[stage[0]].append(buffer)
                    last[buffer] = stage[-1]
    for buffer, position in last.items():
        dead[position].append(buffer)
    return Lifetimes(born, dead)


def peak_bytes(schedule: Schedule, routes: Sequence[Route]) -> int:
    """Return the most memory that the results, the live intermediates and a route's scratch take."""
    live = peak = sum([result.nbytes for result in schedule.results])
    for route, born, dead in zip(routes, *lifetimes(schedule), strict=True):
        for buffer in born:
            live += schedule.intermediates[buffer]
        peak = max(peak, live + route.scratch_bytes)
        for buffer in dead:
            live -= schedule.intermediates[buffer]
    return peak
