"""Replace steps in a row by one `Chain`, where a backend has a faster kernel for all of them together."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from math import inf

from dotgen.backends.interface import Backend
from dotgen.lowering.chains import Link, sole_readers
from dotgen.lowering.contraction import Contraction, swapped
from dotgen.lowering.fused import ADDEND, LHS, RHS, Chain, chain_of, extended
from dotgen.lowering.schedule import Instruction, Schedule


def fuse_chains(schedule: Schedule, backend: Backend, forced: str | None, tune: bool) -> Schedule:
    """Return the schedule with each chain as one instruction, in the place of its last step."""
    fuser = backend.fuser(forced)
    if fuser is None or max(schedule.intermediates.values(), default=-1) < fuser.least_bytes:
        return schedule
    instructions, links = dict(enumerate(schedule.instructions)), sole_readers(schedule, fuser.least_bytes)
    intermediates = dict(schedule.intermediates)
    # The contractions that are in no chain yet, of either kind.
    free = {
        n: x.work
        for n, x in instructions.items()
        if isinstance(x.work, Contraction) and not x.blocks and not x.work.semiring
    }
    seconds = cache(lambda work: backend.select(work).seconds)

    for first in sorted(links):
        best, most = None, 0.0
        for positions, chain in islice(_chains_from(first, free, links), fuser.most_steps - 1):
            if (together := fuser.seconds(chain)) < inf:
                saving = sum([seconds(free[position]) for position in positions]) - together
                if saving > most:
                    best, most = (positions, chain), saving
        if best is None:
            continue
        positions, chain = best
        if tune and not forced and not _is_faster_when_timed(chain, [free[n] for n in positions], backend):
            continue
        members = [instructions.pop(position) for position in positions]
        instructions[positions[-1]] = _fused(chain, members, [LHS, *[links[n].slot for n in positions[:-1]]])
        # Buffers keep their numbers.
        intermediates.update((member.slots[-1][0], 0) for member in members[:-1])
        for position in positions:
            del free[position]
    ordered = tuple([instructions[position] for position in sorted(instructions)])
    return schedule._replace(instructions=ordered, intermediates=intermediates)


def _chains_from(
    first: int, free: dict[int, Contraction], links: dict[int, Link]
) -> Iterator[tuple[list[int], Chain]]:
    """Yield ever longer chains that start at one instruction, each after the positions of its steps."""
    positions, chain = [first], chain_of(free[first]) if first in free else None
    while chain and positions[-1] in links:
        reader, slot = links[positions[-1]]
        if reader not in free or slot == ADDEND:
            return
        positions = [*positions, reader]
        if chain := extended(chain, free[reader] if slot == LHS else swapped(free[reader])):
            yield positions, chain


def _fused(chain: Chain, members: Sequence[Instruction], read_through: Sequence[int]) -> Instruction:
    """A step that read the one before it as its rhs has its operands swapped in the chain."""
    slots = [
        (x.slots[n], x.slots[RHS - n], *x.slots[ADDEND:]) for x, n in zip(members, read_through, strict=True)
    ]
    taken = tuple([slots[number][slot] for number, slot in chain.arrays])
    return members[-1]._replace(slots=taken, chain=chain, members=tuple(members))


def _is_faster_when_timed(chain: Chain, steps: Sequence[Contraction], backend: Backend) -> bool:
    apart = sum([backend.select(work, tune=True).seconds for work in steps])
    return backend.select(chain, tune=True).seconds < apart
