"""What the runtime asks of a backend."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from dotgen.core.dtypes import DType
from dotgen.core.rates import Cache, Rates
from dotgen.lowering.advice import Advisor
from dotgen.lowering.fused import AnyWork, Chain
from dotgen.lowering.ragged import Ragged

# Takes the address of each array's first element: lhs, rhs, addend and out for a contraction, with
# 0 for an array that it lacks; the operands and then the result for a map; a chain's `arrays`.
# Safe in many threads.
Launch: TypeAlias = Callable[..., None]


class Route(NamedTuple):
    """How one step runs on one backend. Plain data: it pickles, and choosing it compiles nothing."""

    name: str
    work: AnyWork
    seconds: float  # an estimate
    scratch_bytes: int = 0  # memory that a launch takes beyond its result
    config: Hashable = None  # the backend's own choices, such as a tile shape


class Memory(NamedTuple):
    """An allocation, which lasts as long as `owner` does."""

    address: int
    owner: object


class KernelLaunch(NamedTuple):
    """Its one argument is the addresses at these `places`, as a recipe counts them, and then the `tail`."""

    function: int
    blocks: int
    threads: int
    shared_bytes: int
    places: tuple[int, ...]
    tail: bytes


@dataclass(frozen=True, slots=True)
class CudaLaunch:
    """A launch that the native runner makes by itself where all arrays are aligned. `call` takes any."""

    launch_kernel: int  # the address of the driver's cuLaunchKernel
    kernels: tuple[KernelLaunch, ...]
    scratch: tuple[int, ...]  # the bytes of each piece
    call: Launch

    def __call__(self, *addresses: int) -> None:
        self.call(*addresses)


class Queue(NamedTuple):
    """Where the native runner puts one call's work on a device."""

    allocate: Callable[[int], Memory]
    stream: int = 0
    pool: Callable[[int], Any] | None = None  # is tried before `allocate`, and gives an object with a `ptr`


class Fuser(NamedTuple):
    """What a backend says of running steps together, as a `Chain`."""

    least_bytes: int  # of an intermediate that is worth it
    most_steps: int
    seconds: Callable[[Chain], float]  # that the steps apart must take for it to pay; inf if it cannot run


class Backend(Hashable, Protocol):
    @property
    def name(self) -> str:
        """`"cpu"` or `"cuda"`."""

    @property
    def route_names(self) -> tuple[str, ...]: ...

    @property
    def cache(self) -> Cache: ...

    @property
    def layout_advisor(self) -> Advisor | None: ...

    def frugal(self) -> "Backend":
        """Return the backend to select routes with when memory is short."""

    def fuser(self, forced: str | None) -> Fuser | None:
        """Return None if `select` is to get no `Chain`."""

    def select(self, work: AnyWork, forced: str | None = None, tune: bool = False) -> Route:
        """Return the route named `forced` if it accepts the work, and otherwise the fastest."""

    def prepare(self, routes: Sequence[Route]) -> None:
        """Hear of routes that are about to be bound, whose kernels can then be compiled side by side."""

    def bind(self, route: Route) -> Launch: ...

    def bind_ragged(self, work: Ragged) -> Launch: ...

    def queue(self) -> Queue | None:
        """Return where work goes just now, or None on the host."""

    def allocate(self, nbytes: int) -> Memory:
        """Return uninitialised memory that suits any dtype, or raise `OutOfMemoryError`."""

    def upload(self, array: np.ndarray[Any, Any]) -> Memory:
        """Return memory on the device with the contents of a C-contiguous host array."""

    def share(self, owner: object) -> Callable[[], None] | None:
        """Hold memory that launches on any stream may read. The call that is returned must follow each read.

        The memory lasts as long as that call does, and then until the reads have run.
        """

    def refuse_capture(self, what: str) -> None:
        """Raise `DeviceError` if launches are being recorded for replay, which `what` would not survive."""

    def free_bytes(self) -> int: ...

    def has_room(self, nbytes: int) -> bool:
        """Return False where taking this much could end the process, and would not just fail."""

    def rates(self, dtype: DType) -> Rates: ...


def forced_route() -> str | None:
    """Return the route that the user asks for in the environment."""
    return os.environ.get("DOTGEN_ROUTE") or None
