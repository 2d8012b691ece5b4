"""One run of a function under `jit`: the arrays that it reads from outside, and its stand-ins."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dotgen.arrays.gather import gather
from dotgen.arrays.libraries import library_of, package_of
from dotgen.core.dtype_tables import as_bits
from dotgen.core.dtypes import DType
from dotgen.core.errors import GraphError
from dotgen.core.memory import out_of_memory
from dotgen.frameworks.entry import placeholders
from dotgen.frontend.options import read_dtype, supported
from dotgen.graph.replay import Replay
from dotgen.ir.node import Node

_Made = TypeVar("_Made")

ACTIVE: ContextVar["Recording | None"] = ContextVar("recording", default=None)


@dataclass(slots=True)
class Storage:
    """The memory that an array would share with its views."""

    updates: int = 0


class Traced:
    """Stands for an array. An update in place gives it another node, and leaves its views behind."""

    def __init__(self, node: Node, recording: "Recording", kind: type, storage: Storage | None) -> None:
        """`kind` is the array's class. What never changes in place, as a NumPy scalar, has no storage."""
        self.node, self.recording, self.kind, self.storage = node, recording, kind, storage
        self.updates = storage.updates if storage else 0
        recording.made.append(weakref.ref(self))

    def current(self) -> Node:
        if self.recording is not ACTIVE.get() or self.recording.is_over:
            raise GraphError(
                "this value belongs to another call of a function under jit; return it from that function, "
                "and pass it to the next as an argument"
            )
        if self.storage and self.storage.updates != self.updates:
            raise GraphError(
                "this array shares memory with one that was updated in place, which jit cannot follow; "
                "write x = x + y for x += y, or update a .copy()"
            )
        self.recording.reads += 1
        return self.node


class Recording:
    """`declare` makes the named parameter for an array, and `wrap` the stand-in for an operation's result."""

    def __init__(
        self,
        arguments: Sequence[Any],
        kind: type,
        frozen: dict[Hashable, Node],
        replay: Replay,
        declare: Callable[[Any, str], Node],
        wrap: Callable[..., Traced],
    ) -> None:
        self.arguments, self.wrap, self._frozen = arguments, wrap, frozen
        self.replay, self._declare, self.is_over = replay, declare, False
        self.kind = kind  # of the arrays that the function would make
        self.refusal: str | None = None  # of what an array would have done; the function may have caught it
        self.shown: set[str] = set()  # the text that stand-ins gave in place of their values
        self.reads = 0  # of stand-ins and outside arrays
        self.made: list[weakref.ref[Traced]] = []
        self.captured: dict[Node, Any] = {}  # a parameter for each outside array, with its value when read
        self.sources: list[Any] = []  # those arrays themselves
        self.frozen_sources: list[Any] = []
        self._gradient_modes: set[bool] = set()
        self._latest: dict[Hashable, Node] = {}
        self._places: Counter[Hashable] = Counter()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)

    def capture(self, array: Any) -> Node:
        """Return a parameter for an outside array. It is copied, since the function may yet change it."""
        self.reads += 1
        if type(array) is not np.ndarray:
            library = library_of(type(array))
            array = array if library and library.adapter else gather([array])[1][0]
        is_host = type(array) is np.ndarray
        key = (array.ctypes.data, array.shape, array.strides, array.dtype) if is_host else None
        node = self._latest.get(key) if is_host else None
        if node is None or not _has_same_bits(self.captured[node], array):
            node = self._latest[key] = self._declare(array, f"outside{len(self.captured)}")
            self.captured[node] = _snapshot(array, node.dtype)
            self.sources.append(array)
        return node

    def freeze(self, value: Any, make: Callable[[], Node]) -> Any:
        """Return the constant that the first run made at this point of the function."""
        frame: Any = sys._getframe()
        callers = []
        while frame and frame.f_code is not self.call.__code__:
            callers.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        place = (*callers, getattr(value, "shape", None), getattr(value, "dtype", None))
        self._places[place] += 1
        self.frozen_sources.append(value)
        key = place, self._places[place]
        return self._frozen[key] if key in self._frozen else self._frozen.setdefault(key, make())

    def note_gradient_mode(self) -> None:
        if torch := sys.modules.get("torch"):
            self._gradient_modes.add(torch.is_grad_enabled())

    def gradient_mode(self) -> bool | None:
        """Return whether torch recorded the function's steps, if it does not do the same for the caller."""
        modes = self._gradient_modes
        if len(modes) == 1:
            return None if sys.modules["torch"].is_grad_enabled() in modes else next(iter(modes))
        if modes and any(getattr(x, "requires_grad", False) for x in (*self.arguments, *self.sources)):
            raise GraphError(
                "torch records a gradient for only some steps of the function, and a graph is recorded "
                "whole; move the steps under torch.no_grad out of it"
            )
        return None

    def survivors(self) -> list[Traced]:
        return [x for made in self.made if (x := made()) is not None]

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        return function(*arguments, **options)


def recorded(what: str, operands: Sequence[Any], make: Callable[[], Sequence[Node]]) -> Sequence[Any]:
    """Return the nodes that `make` makes, or stand-ins for them if it reads an array under `jit`."""
    recording = ACTIVE.get()
    if recording is None:
        for x in operands:
            if isinstance(x, Traced):  # on a thread that the function has started
                with x.recording.active():
                    return recorded(what, operands, make)
        return make()
    reads = recording.reads
    nodes = make()
    return (
        nodes if recording.reads == reads else [recording.wrap(x, recording, what, operands) for x in nodes]
    )


def replayed(function: Callable[..., _Made], *arguments: Any) -> _Made:
    """Call a function that makes nodes from nodes, unless the last trace has done so at this point."""
    recording = ACTIVE.get()
    return recording.replay(function, arguments) if recording else function(*arguments)


def layout_of(array: Any) -> tuple[tuple[int, ...], DType]:
    """Return the shape and the dtype of any library's array."""
    if isinstance(getattr(array, "dtype", None), np.dtype):
        library = library_of(type(array))
        if library is None or library.adapter:
            return tuple(array.shape), supported(array.dtype, "the dtype of an array")
    elif package_of(type(getattr(array, "dtype", None))) == "torch":
        return tuple(array.shape), read_dtype(array.dtype, "the dtype of a tensor")
    return layout_of(gather(placeholders([array]))[1][0])


def _snapshot(array: Any, dtype: DType) -> Any:
    if type(array) is np.ndarray:
        try:
            return np.array(array, dtype)
        except MemoryError:
            raise out_of_memory("the copy of an array from outside the function", array.nbytes) from None
    if hasattr(array, "clone"):  # a tensor, whose copy passes gradients on
        return array.clone()
    if package_of(type(array)) != "cupy":  # a plan's constant, or another array that never changes
        return array
    with array.device:
        return as_bits(array).copy().view(array.dtype)


def _has_same_bits(snapshot: Any, array: Any) -> bool:
    if snapshot.dtype != array.dtype or array.itemsize > 8:
        return bool(snapshot.tobytes() == array.tobytes())
    bits = f"u{array.itemsize}"
    return bool(np.array_equal(snapshot.view(bits), array.view(bits)))
