"""From a call to a launch: compile its kernel or find it on disk, and check it on first use."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from dotgen.backends.cuda import arguments
from dotgen.backends.cuda.device import Device, Source, UnusableError
from dotgen.backends.cuda.recipes import Call, LibraryCall
from dotgen.backends.cuda.routes import cublas
from dotgen.backends.cuda.sources import source_of
from dotgen.backends.cuda.store import Store, key_of
from dotgen.backends.cuda.trial import Trial
from dotgen.backends.interface import CudaLaunch, KernelLaunch, Launch

# The first byte of a binary's entry on disk.
_UNCHECKED, _CHECKED = b"?", b"+"
# Each compilation takes about 100 MB.
_MOST_COMPILERS = 16


class _Binary(NamedTuple):
    key: str
    data: bytes
    is_checked: bool


class Loader:
    """A kernel stays loaded for good: a launch that is queued, or a captured graph, may still need it."""

    def __init__(self, device: Device, store: Store) -> None:
        self._device = device
        self._store = store
        self._lock = threading.RLock()
        # All three go by a kernel's text.
        self._binaries: dict[str, _Binary] = {}  # that are yet to be loaded
        self._functions: dict[str, object] = {}
        self._faults: dict[str, str] = {}
        self._checked_gemms: set[str] = set()

    def compile_all(self, calls: Sequence[Call | LibraryCall]) -> None:
        """Compile the new kernels among these on all cores. A fault is left for `bind` to meet."""
        sources = {}
        for call in calls:
            if not isinstance(call, LibraryCall):
                with suppress(UnusableError):
                    source = source_of(call.kernel, call.work, arguments.format_of(call))
                    sources[source.text] = source
        with self._lock, suppress(UnusableError):
            known = (self._binaries, self._functions, self._faults)
            new = [source for text, source in sources.items() if not any(text in texts for texts in known)]
            if missing := [source for source in new if not self._find(source)]:
                with ThreadPoolExecutor(min(_MOST_COMPILERS, os.cpu_count() or 1)) as pool:
                    list(pool.map(self._compile, missing))

    def bind(self, call: Call | LibraryCall) -> Launch:
        """Return a launch on the work's addresses, or raise `UnusableError`, warning the first time."""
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
        function = self._functions.get(source.text)
        if function is None:
            if source.text not in self._binaries and not self._find(source):
                self._compile(source)
            key, data, is_checked = self._binaries.pop(source.text)
            with self._device.aside():
                function = self._device.load(data, source.name)
                if not is_checked:
                    probe = call.kernel.probe(call.work)
                    self._check(probe, self._launch(function, probe, form))
                    self._store.write(key, _CHECKED + data)
            self._functions[source.text] = function
        return self._launch(function, call, form)

    def _key(self, source: Source) -> str:
        """A verdict holds for one model of GPU."""
        device = self._device.properties.name, self._device.toolchain()
        return key_of(*device, source.text, *source.headers, *source.headers.values())

    def _find(self, source: Source) -> bool:
        entry = self._store.read(key := self._key(source))
        if entry is not None:
            self._binaries[source.text] = _Binary(key, entry[1:], entry[:1] == _CHECKED)
        return entry is not None

    def _compile(self, source: Source) -> None:
        key, data = self._key(source), self._device.compile(source)
        self._store.write(key, _UNCHECKED + data)
        self._binaries[source.text] = _Binary(key, data, False)

    def _launch(self, function: object, call: Call, form: arguments.Format) -> Launch:
        tail = arguments.pack(call, form)
        pack, size = form.addresses.pack, form.addresses.size + len(tail)
        shared_bytes = call.grid.shared_bytes + call.grid.more_shared_bytes * (form.index_bits == 64)
        sizes = call.grid.blocks, call.kernel.threads, shared_bytes
        run = self._device.launcher(function, *sizes, size)

        def launch(*addresses: int) -> None:
            run(pack(*addresses) + tail)

        if (handles := self._device.handles(function)) is None:
            return launch
        kernel = KernelLaunch(handles[1], *sizes, tuple(range(form.arrays)), tail)
        return CudaLaunch(handles[0], (kernel,), (), launch)

    def _bind_gemm(self, call: LibraryCall, probe: LibraryCall) -> Launch:
        key = repr(probe.gemm)
        if key not in self._checked_gemms:
            with self._device.aside():
                self._check(probe, self._gemm(probe))
            self._checked_gemms.add(key)
        return self._gemm(call)

    def _gemm(self, call: LibraryCall) -> Launch:
        run = self._device.gemm(call.gemm)
        return lambda lhs, rhs, addend, out: run(lhs, rhs, out)

    def _check(self, probe: Call | LibraryCall, launch: Launch) -> None:
        trial = getattr(probe[0], "trial", Trial)  # a kernel may need data of its own
        if not trial(self._device, probe.work).agrees(launch):
            name = self._device.properties.name
            raise UnusableError(f"disagrees with the CPU on this {name}; please report this")
