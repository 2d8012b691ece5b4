"""The CPU backend: which route takes a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotgen.backends.cpu import blas, fallback, memory
from dotgen.backends.interface import Fused, Launch, Memory, Route, forced_route
from dotgen.core.dtypes import DType
from dotgen.core.memory import free_host_bytes
from dotgen.core.rates import Cache, Rates
from dotgen.lowering.advice import Advisor
from dotgen.lowering.contraction import Contraction, Work

try:
    from dotgen.backends.cpu import native
except ImportError:
    HAS_EXTENSION = False
else:
    HAS_EXTENSION = True

# The least rows, columns and terms, and the least seconds, of a GEMM that goes to BLAS. With AVX2 or
# AVX-512 the packed route ties with OpenBLAS on Zen 4, but BLAS is tuned for every processor. Its threads
# then spin for 100 ms on the next step's cores, so it gets only steps that take as long.
_LEAST_FOR_BLAS, _LEAST_FOR_BASELINE_BLAS = (512, 0.1), (128, 0)


class CpuBackend:
    name = "cpu"
    route_names: tuple[str, ...] = ("numpy", "blas", "packed", "small", "stream")
    cache = native.CACHE if HAS_EXTENSION else Cache(2**20)

    @property
    def layout_advisor(self) -> Advisor | None:
        return native.ADVISOR if HAS_EXTENSION and forced_route() not in ("numpy", "blas") else None

    def select(self, work: Work, forced: str | None = None, tune: bool = False) -> Route:
        if HAS_EXTENSION and isinstance(work, Contraction) and not _leaves_the_extension(work, forced):
            return native.select(work, forced)
        rates = self.rates(work.accumulator if isinstance(work, Contraction) else work.dtypes[-1])
        seconds = 2e-5 + work.bytes_moved / rates.bytes
        if isinstance(work, Contraction):
            seconds += work.multiply_adds / rates.multiply_adds
            if forced != "numpy" and blas.accepts(work):
                return Route("blas", work, seconds)
        return Route("numpy", work, 2 * seconds, fallback.scratch_bytes(work))

    def bind(self, route: Route) -> Launch:
        if route.name == "blas" and isinstance(route.work, Contraction):
            return blas.bind(route.work)
        if route.name != "numpy" and isinstance(route.work, Contraction):
            return native.bind(route.work, route.config)
        return fallback.bind(route.work)

    def fuse(self, stages: Sequence[Any], addresses: Sequence[int]) -> Fused | None:
        return native.fuse(stages, addresses) if HAS_EXTENSION else None

    def allocate(self, nbytes: int) -> Memory:
        return memory.allocate(nbytes)

    def upload(self, array: np.ndarray[Any, Any]) -> Memory:
        return Memory(memory.address_of(array), array)

    def refuse_capture(self, what: str) -> None:
        pass

    def free_bytes(self) -> int:
        return free_host_bytes()

    def rates(self, dtype: DType) -> Rates:
        return native.rates(dtype) if HAS_EXTENSION else Rates(3.2e11 / max(4, dtype.itemsize), 2e10, 2e-7)


def _leaves_the_extension(work: Contraction, forced: str | None) -> bool:
    if forced is not None:
        return forced == "numpy" or (forced == "blas" and blas.accepts(work))
    side, seconds = _LEAST_FOR_BASELINE_BLAS if native.ISA == "baseline" else _LEAST_FOR_BLAS
    # A chain's threads can take whole blocks only if all its steps are in the extension.
    if work.is_serial or min(work.sizes[1:]) < side or not blas.accepts(work):
        return False
    return work.multiply_adds >= seconds * native.rates(work.accumulator).multiply_adds


CPU = CpuBackend()
