from collections.abc import Callable, Sequence
from typing import Any, TypeVar, final

import numpy as np

ISA: str  # the instruction set in use, by the name that DOTGEN_ISA takes
VECTOR_BYTES: int
THREADS: int
CORES: int  # what steps are planned for, so that their bits do not depend on THREADS
L2_BYTES: int

# A `contraction` is what `dotgen.backends.cpu.native.encode` returns. A `route` is a position in
# that module's ROUTES, or -1 for the fastest, which also stands in for one that refuses the step.

@final
class Step:
    def __new__(cls, contraction: tuple[Any, ...], choice: int, /) -> Step: ...
    def __call__(self, lhs: int, rhs: int, addend: int, out: int, /) -> None: ...

def ragged_step(contraction: tuple[Any, ...], is_sum_ragged: bool, sizes_dtype: int, /) -> Step:
    """Return the step of a `dotgen.lowering.ragged.Ragged`."""

def estimate(contraction: tuple[Any, ...], route: int, /) -> tuple[int, float, int, int]:
    """Return the route, its seconds, its scratch bytes and the choice that `Step` takes."""

def count_work(contraction: tuple[Any, ...], choice: int, /) -> tuple[int, float, tuple[float, ...]]:
    """Return the choice that stands in for this one, its busy threads, and a count for each weight."""

def faster_layout(contraction: tuple[Any, ...], /) -> tuple[int, ...]:
    """A `dotgen.lowering.advice.Advisor.faster_layout`."""

@final
class Program:
    """Runs the stages of `dotgen.runtime.program`, and keeps `owner` alive."""

    def __new__(cls, stages: Sequence[Any], addresses: Sequence[int], owner: object, /) -> Program: ...
    def run(self, addresses: Sequence[int], queue: tuple[Any, ...] | None, /) -> None: ...

_Run = TypeVar("_Run", bound=Callable[[Any, Sequence[Any], Any], Any])

@final
class CallCache:
    """Makes the calls that it remembers or has a template for. `recover` takes over from a `RangeError`."""

    def __new__(cls, template_of: Callable[..., Any], recover: Callable[..., Any], /) -> CallCache: ...
    def before(self, miss: _Run, /) -> _Run:
        """Return a function that passes every other call on to `miss`."""

    def remember(
        self, computation: Any, operands: list[Any], out: Any, gives_tuple: bool, repeatable: Any, /
    ) -> None: ...
    def key_of(self, operands: Sequence[Any], /) -> int | None: ...
    def forget(self, arguments: object, /) -> None: ...

def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], /) -> np.ndarray[Any, Any]:
    """Return a new array with these dense strides, in bytes."""

def array_at(
    address: int, extents: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any], owner: object = ..., /
) -> np.ndarray[Any, Any]: ...
def on_team(team: bytes, function: Callable[..., Any], /, *arguments: Any) -> Any:
    """Call a function whose steps are to run on another library's threads: see `Team` in threads.h."""

def is_on_team() -> bool: ...
def xla_handler() -> object: ...
def publish(key: int, program: Program, /) -> bool:
    """Keep a program for XLA's calls with this key, or return False if it needs Python."""

def drop_kept_buffers() -> None: ...
def address_of(array: np.ndarray[Any, Any], /) -> int: ...
