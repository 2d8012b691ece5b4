"""Choose a route for each instruction of a schedule, bind the routes, and run them."""

from collections.abc import Sequence
from typing import NamedTuple

from dotgen.backends.cpu.backend import HAS_EXTENSION
from dotgen.backends.interface import Backend, Launch, Memory, Route
from dotgen.lowering.contraction import Contraction
from dotgen.lowering.fused import AnyWork
from dotgen.lowering.schedule import Instruction, Schedule
from dotgen.runtime.stages import lifetimes, stage_ranges

if HAS_EXTENSION:
    from dotgen._native import Program as NativeProgram


def select_routes(
    schedule: Schedule, backend: Backend, forced: str | None, tune: bool = False
) -> tuple[Route, ...]:
    """In a chain, a route's work is that of one block, but its estimates are for the whole step."""
    chosen: dict[AnyWork, Route] = {}  # long networks repeat their steps
    routes = []
    for instruction in schedule.instructions:
        blocks = instruction.blocks
        work = blocks.work if blocks else instruction.chain or instruction.work
        route = chosen.get(work)
        if route is None:
            route = chosen[work] = backend.select(work, forced, tune)
        if blocks:
            workers = backend.cache.workers
            in_turn = blocks.number / (workers if isinstance(work, Contraction) and work.is_serial else 1)
            route = route._replace(
                seconds=route.seconds * in_turn, scratch_bytes=route.scratch_bytes * workers
            )
        routes.append(route)
    return tuple(routes)


class BoundStep(NamedTuple):
    launch: Launch
    last_launch: Launch  # for the last block, which may be shorter
    slots: tuple[tuple[int, int, int], ...]  # as in `Blocks`


class Stage(NamedTuple):
    """Steps that run in turn on each block. Outside a chain, that is one step on one block."""

    steps: list[BoundStep]
    blocks: int
    allocate: list[tuple[int, int]]  # buffers and their sizes, before the stage
    local: list[tuple[int, int]]  # the same for a chain's own, of which each worker has a set
    release: list[int]  # buffers, after the stage


class Program:
    """Bound routes, ready to call. It keeps nothing between calls, so threads may share it."""

    def __init__(self, schedule: Schedule, routes: Sequence[Route], backend: Backend) -> None:
        self.backend = backend
        self.constants = {buffer: backend.upload(value) for buffer, value in schedule.constants.items()}
        self._note_read = backend.share(self.constants) if self.constants else None
        backend.prepare(routes)
        self.stages = _bound_stages(schedule, routes, backend)
        first = len(schedule.parameters) + len(schedule.results)
        # The last entry stays 0: it is the address of NO_SLOT.
        self._addresses = [0] * (first + len(schedule.constants) + len(schedule.intermediates) + 1)
        for buffer, memory in self.constants.items():
            self._addresses[buffer] = memory.address
        self.native = NativeProgram(self.stages, self._addresses, self.constants) if HAS_EXTENSION else None

    def run(self, addresses: list[int]) -> None:
        """Run on the addresses of the parameters and then the results."""
        if self.native is None:
            self._interpret(addresses + self._addresses[len(addresses) :])
        else:
            self.native.run(addresses, self.backend.queue())
        if self._note_read:
            self._note_read()

    def _interpret(self, addresses: list[int]) -> None:
        """What kernels/runtime/program.cpp does, for where nothing is built."""
        held: dict[int, Memory] = {}
        for steps, blocks, allocate, local, release in self.stages:
            for buffer, nbytes in allocate + local:
                held[buffer] = self.backend.allocate(nbytes)
                addresses[buffer] = held[buffer].address
            for block in range(blocks):
                for launch, last_launch, slots in steps:
                    at = [addresses[buffer] + offset + block * advance for buffer, offset, advance in slots]
                    (launch if block + 1 < blocks else last_launch)(*at)
            for buffer in [*dict(local), *release]:
                del held[buffer]


def program_of_launch(launch: Launch, arrays: int) -> "NativeProgram":
    """Return the native program that passes its arrays on to one launch."""
    step = BoundStep(launch, launch, tuple([(buffer, 0, 0) for buffer in range(arrays)]))
    return NativeProgram([Stage([step], 1, [], [], [])], [0] * (arrays + 1), None)


def _bound_stages(schedule: Schedule, routes: Sequence[Route], backend: Backend) -> list[Stage]:
    launches: dict[int, Launch] = {}

    def bound(instruction: Instruction, route: Route) -> BoundStep:
        if blocks := instruction.blocks:
            last = backend.select(blocks.last_work, route.name)
            return BoundStep(backend.bind(route), backend.bind(last), blocks.slots)
        launch = launches.get(id(route))
        if launch is None:
            launch = launches[id(route)] = backend.bind(route)
        return BoundStep(launch, launch, tuple([(buffer, offset, 0) for buffer, offset in instruction.slots]))

    born, dead = lifetimes(schedule)
    stages = []
    for positions in stage_ranges(schedule.instructions):
        members = schedule.instructions[positions.start : positions.stop]
        steps = list(map(bound, members, routes[positions.start : positions.stop]))
        local = {step.slots[-1][0]: step.blocks.local_bytes for step in members[:-1] if step.blocks}
        allocate = [(b, schedule.intermediates[b]) for b in born[positions[0]] if b not in local]
        release = [buffer for buffer in dead[positions[-1]] if buffer not in local]
        blocks = members[-1].blocks
        if blocks and blocks.finish:
            launch = backend.bind(backend.select(blocks.finish.work, routes[positions[-1]].name))
            total = BoundStep(launch, launch, tuple((*slot, 0) for slot in blocks.finish.slots))
            stages.append(Stage(steps, blocks.number, allocate, list(local.items()), []))
            stages.append(Stage([total], 1, [], [], release))
        else:
            stages.append(
                Stage(steps, blocks.number if blocks else 1, allocate, list(local.items()), release)
            )
    return stages
