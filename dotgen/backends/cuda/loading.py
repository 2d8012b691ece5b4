"""From a call to a launch: compile its kernel or find it on disk, and check it on first use."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from dotgen.backends.cuda import arguments
from dotgen.backends.cuda.device import Device, Source, UnusableError
from dotgen.backends.cuda.recipes import Call, LibraryCall
from dotgen.backends.cuda.routes import cublas
from dotgen.backends.cuda.sources import source_of
from dotgen.backends.cuda.store import Store, key_of
from dotgen.backends.cuda.trial import Trial
from dotgen.backends.interface import Launch

# The first byte of a binary's entry on disk.
_UNCHECKED, _CHECKED = b"?", b"+"


@dataclass(slots=True)
class _Loaded:
    function: object
    key: str
    unchecked: bytes | None  # the binary, until it has passed


class Loader:
    """A kernel stays loaded for good: a launch that is queued, or a captured graph, may still need it."""

    def __init__(self, device: Device, store: Store) -> None:
        self._device = device
        self._store = store
        self._lock = threading.RLock()
        self._loaded: dict[str, _Loaded] = {}
        self._checked_gemms: set[str] = set()
        self._faults: dict[str, str] = {}

    def bind(self, call: Call | LibraryCall) -> Launch:
        """Return a launch that takes four addresses, or raise `UnusableError`, warning the first time."""
        if isinstance(call, LibraryCall):
            probe = cublas.probe(call)
            return self._unless_faulty(repr(probe.gemm), "cuBLAS", lambda: self._bind_gemm(call, probe))
        form = arguments.format_of(call)
        source = source_of(call.kernel, call.work, form)
        what = f"the {call.kernel.family} kernel"
        return self._unless_faulty(source.text, what, lambda: self._bind_kernel(call, source, form))

    def _unless_faulty(self, key: str, what: str, bind: Callable[[], Launch]) -> Launch:
        with self._lock:
            if key not in self._faults:
                try:
                    return bind()
                except UnusableError as error:
                    self._faults[key] = fault = f"{what} {error}"
                    warnings.warn(f"dotgen takes another route, since {fault}", RuntimeWarning, stacklevel=2)
            raise UnusableError(self._faults[key])

    def _bind_kernel(self, call: Call, source: Source, form: arguments.Format) -> Launch:
        loaded = self._loaded.get(source.text)
        if loaded is None:
            loaded = self._loaded[source.text] = self._load(source)
        # A check waits for the device, which is not allowed during a capture.
        if loaded.unchecked is not None and not self._device.is_capturing():
            probe = call.kernel.probe(call.work)
            self._check(probe, self._launch(loaded.function, probe, form))
            self._store.write(loaded.key, _CHECKED + loaded.unchecked)
            loaded.unchecked = None
        return self._launch(loaded.function, call, form)

    def _load(self, source: Source) -> _Loaded:
        key = key_of(self._device.toolchain(), source.text, *source.headers, *source.headers.values())
        entry = self._store.read(key)
        if entry is None:
            entry = _UNCHECKED + self._device.compile(source)
            self._store.write(key, entry)
        binary = entry[1:]
        return _Loaded(self._device.load(binary, source.name), key, None if entry[:1] == _CHECKED else binary)

    def _launch(self, function: object, call: Call, form: arguments.Format) -> Launch:
        tail = arguments.pack(call, form)
        pack = arguments.ADDRESSES.pack
        size = arguments.ADDRESSES.size + len(tail)
        shared_bytes = call.grid.shared_bytes + call.grid.more_shared_bytes * (form.index_bits == 64)
        run = self._device.launcher(function, call.grid.blocks, call.kernel.threads, shared_bytes, size)
        return lambda lhs, rhs, addend, out: run(pack(lhs, rhs, addend, out) + tail)

    def _bind_gemm(self, call: LibraryCall, probe: LibraryCall) -> Launch:
        key = repr(probe.gemm)
        if key not in self._checked_gemms and not self._device.is_capturing():
            self._check(probe, self._gemm(probe))
            self._checked_gemms.add(key)
        return self._gemm(call)

    def _gemm(self, call: LibraryCall) -> Launch:
        run = self._device.gemm(call.gemm)
        return lambda lhs, rhs, addend, out: run(lhs, rhs, out)

    def _check(self, probe: Call | LibraryCall, launch: Launch) -> None:
        if not Trial(self._device, probe.work).agrees(launch):
            name = self._device.properties.name
            raise UnusableError(f"disagrees with the CPU on this {name}; please report this")
