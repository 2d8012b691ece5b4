"""The CPU backend: which route takes a step."""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dotgen.backends.cpu import blas, fallback, host_memory, maps, ragged
from dotgen.backends.cpu.watching import watched
from dotgen.backends.interface import Launch, Memory, Route, forced_route
from dotgen.core.dtypes import DType
from dotgen.core.memory import free_host_bytes, has_host_room
from dotgen.core.rates import Cache, Rates
from dotgen.lowering.advice import Advisor
from dotgen.lowering.contraction import Contraction, Work
from dotgen.lowering.fused import AnyWork, Chain
from dotgen.lowering.ragged import Ragged

try:
    from dotgen.backends.cpu import native, permute_blas
except ImportError:
    HAS_EXTENSION = False
else:
    HAS_EXTENSION = True


class _Least(NamedTuple):
    """What a step needs to go to BLAS."""

    side: int  # rows, columns and terms
    side_with_copies: float
    seconds: float  # at the peak rate, of which the extension reaches about 80%


# With AVX2 the packed route comes close to OpenBLAS on Zen, and with AVX-512 it ties, so that no copy
# pays. BLAS is tuned for every processor, but its threads then spin for 100 ms, so it gets only steps that
# take as long.
_LEAST_BY_VECTOR_BYTES = {16: _Least(128, 256, 0), 32: _Least(512, 1024, 0.08), 64: _Least(512, inf, 0.08)}
LEAST_FOR_BLAS = _LEAST_BY_VECTOR_BYTES[native.VECTOR_BYTES if HAS_EXTENSION else 16]
# Beside the copies, OpenBLAS needs buffers of its own, and ends the process if it cannot get them.
_FREE_FOR_COPIES = 2**30


class CpuBackend:
    name = "cpu"
    route_names: tuple[str, ...] = ("numpy", "blas", "permute-blas", "packed", "small", "stream")
    cache = native.CACHE if HAS_EXTENSION else Cache(2**20)

    def __init__(self, may_copy: bool = True) -> None:
        self._may_copy = may_copy

    def frugal(self) -> "CpuBackend":
        return CpuBackend(may_copy=False)

    @property
    def layout_advisor(self) -> Advisor | None:
        return native.ADVISOR if HAS_EXTENSION and forced_route() not in ("numpy", "blas") else None

    def fuser(self, forced: str | None) -> None:
        return None

    def select(self, work: AnyWork, forced: str | None = None, tune: bool = False) -> Route:
        assert not isinstance(work, Chain)
        if forced == "numpy" or not isinstance(work, Contraction):
            return self._on_numpy(work)
        if not HAS_EXTENSION:
            return self._on_blas(work) or self._on_numpy(work)
        if forced == "blas" and (route := self._on_blas(work)):
            return route
        if forced == "permute-blas" and (route := permute_blas.select(work)):
            return route
        if forced is None and (route := self._if_blas_is_better(work)):
            return route
        return native.select(work, forced)

    def _if_blas_is_better(self, work: Contraction) -> Route | None:
        least = LEAST_FOR_BLAS
        # A chain's threads can take whole blocks only if all its steps are in the extension.
        if work.is_serial or (side := min(work.sizes[1:])) < least.side:
            return None
        if work.multiply_adds < least.seconds * native.rates(work.accumulator).multiply_adds:
            return None
        if route := self._on_blas(work):
            return route
        may_copy = self._may_copy and side >= least.side_with_copies
        return permute_blas.select(work) if may_copy and self.free_bytes() >= _FREE_FOR_COPIES else None

    def _on_blas(self, work: Contraction) -> Route | None:
        if not blas.accepts(work):
            return None
        return Route("blas", work, blas.seconds(work, self.rates(work.accumulator)))

    def _on_numpy(self, work: Work) -> Route:
        rates = self.rates(work.accumulator if isinstance(work, Contraction) else work.dtypes[-1])
        return Route("numpy", work, 2 * blas.seconds(work, rates), fallback.scratch_bytes(work))

    def prepare(self, routes: Sequence[Route]) -> None:
        pass

    def bind(self, route: Route) -> Launch:
        work = route.work
        assert not isinstance(work, Chain)
        if not isinstance(work, Contraction):
            return maps.bind(work, is_strict=True)
        if route.name == "permute-blas":
            launch = permute_blas.bind(route)
        elif route.name in ("blas", "numpy"):
            launch = (blas if route.name == "blas" else fallback).bind(work)
        else:
            return native.bind(work, route.config)
        launch = watched(launch, work) if work.watch else launch
        return native.unless_on_team(launch, work) if HAS_EXTENSION and route.name != "numpy" else launch

    def bind_ragged(self, work: Ragged) -> Launch:
        return native.bind_ragged(work) if HAS_EXTENSION and forced_route() != "numpy" else ragged.bind(work)

    def queue(self) -> None:
        return None

    def allocate(self, nbytes: int) -> Memory:
        return host_memory.allocate(nbytes)

    def upload(self, array: np.ndarray[Any, Any]) -> Memory:
        return Memory(host_memory.address_of(array), array)

    def share(self, owner: object) -> None:
        return None

    def refuse_capture(self, what: str) -> None:
        pass

    def free_bytes(self) -> int:
        return free_host_bytes()

    def has_room(self, nbytes: int) -> bool:
        return has_host_room(nbytes, native.drop_kept_buffers if HAS_EXTENSION else lambda: None)

    def rates(self, dtype: DType) -> Rates:
        return native.rates(dtype) if HAS_EXTENSION else Rates(3.2e11 / max(4, dtype.itemsize), 2e10, 2e-7)


CPU = CpuBackend()
