"""Choose a route for each instruction of a schedule, bind the routes, and run them."""

from collections.abc import Sequence
from typing import NamedTuple

from dotgen.backends.interface import Backend, Launch, Memory, Route
from dotgen.lowering.contraction import Work
from dotgen.lowering.schedule import Schedule, Slot


def select_routes(
    schedule: Schedule, backend: Backend, forced: str | None, tune: bool = False
) -> tuple[Route, ...]:
    chosen: dict[Work, Route] = {}  # long networks repeat their steps
    routes = []
    for instruction in schedule.instructions:
        route = chosen.get(instruction.work)
        if route is None:
            route = chosen[instruction.work] = backend.select(instruction.work, forced, tune)
        routes.append(route)
    return tuple(routes)


class Lifetimes(NamedTuple):
    """For each instruction, the intermediates that it is the first, and the last, to touch."""

    born: list[list[int]]
    dead: list[list[int]]


def lifetimes(schedule: Schedule) -> Lifetimes:
    born: list[list[int]] = [[] for _ in schedule.instructions]
    dead: list[list[int]] = [[] for _ in schedule.instructions]
    last: dict[int, int] = {}
    for position, instruction in enumerate(schedule.instructions):
        for buffer, _ in instruction.slots:
            if buffer in schedule.intermediates:
                if buffer not in last:
                    born[position].append(buffer)
                last[buffer] = position
    for buffer, position in last.items():
        dead[position].append(buffer)
    return Lifetimes(born, dead)


def peak_bytes(schedule: Schedule, routes: Sequence[Route]) -> int:
    """Return the most memory that the results, the live intermediates and a route's scratch take."""
    live = peak = sum([result.nbytes for result in schedule.results])
    for route, born, dead in zip(routes, *lifetimes(schedule), strict=True):
        live += sum([schedule.intermediates[buffer] for buffer in born])
        peak = max(peak, live + route.scratch_bytes)
        live -= sum([schedule.intermediates[buffer] for buffer in dead])
    return peak


class BoundStep(NamedTuple):
    launch: Launch
    slots: tuple[Slot, ...]
    allocate: tuple[tuple[int, int], ...]  # buffers and their sizes, before the launch
    release: tuple[int, ...]  # buffers, after it


class Program:
    """Bound routes, ready to call. It keeps nothing between calls, so threads may share it."""

    def __init__(self, schedule: Schedule, routes: Sequence[Route], backend: Backend) -> None:
        self.backend = backend
        self.constants = {buffer: backend.upload(value) for buffer, value in schedule.constants.items()}
        launches: dict[int, Launch] = {}
        self.steps: list[BoundStep] = []
        for instruction, route, born, dead in zip(
            schedule.instructions, routes, *lifetimes(schedule), strict=True
        ):
            if id(route) not in launches:
                launches[id(route)] = backend.bind(route)
            sizes = tuple([(buffer, schedule.intermediates[buffer]) for buffer in born])
            self.steps.append(BoundStep(launches[id(route)], instruction.slots, sizes, tuple(dead)))
        first = len(schedule.parameters) + len(schedule.results)
        own = range(first, first + len(schedule.constants) + len(schedule.intermediates))
        # The last entry stays 0: it is the address of NO_SLOT.
        self._own_addresses = [self.constants[b].address if b in self.constants else 0 for b in own] + [0]

    def run(self, addresses: list[int]) -> None:
        """Run on the addresses of the parameters and then the results."""
        addresses = addresses + self._own_addresses
        held: dict[int, Memory] = {}
        for launch, slots, allocate, release in self.steps:
            for buffer, nbytes in allocate:
                held[buffer] = self.backend.allocate(nbytes)
                addresses[buffer] = held[buffer].address
            launch(*[addresses[buffer] + offset for buffer, offset in slots])
            for buffer in release:
                del held[buffer]
