"""The CUDA backend. It reaches the GPU only through a `Device`, so importing it imports no CuPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.apart import apart, bind_apart
from dotgen.backends.cuda.device import H100, Device, Properties
from dotgen.backends.cuda.launching import bind_chain, bind_ragged, bind_route
from dotgen.backends.cuda.layouts import advisor_for
from dotgen.backends.cuda.loading import Loader
from dotgen.backends.cuda.recipes import Candidate, Recipe, Setting
from dotgen.backends.cuda.routes.route_table import ROUTE_NAMES
from dotgen.backends.cuda.selection import choose, fuser_for
from dotgen.backends.cuda.store import Store, default_folder
from dotgen.backends.cuda.tuning import tuned
from dotgen.backends.interface import Backend, Fuser, Launch, Memory, Queue, Route
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.errors import DeviceError
from dotgen.core.rates import Cache, Rates
from dotgen.lowering.fused import AnyWork, Chain
from dotgen.lowering.ragged import Ragged

__all__ = ["ROUTE_NAMES", "CudaBackend", "PlanningBackend", "planning_backend"]

# What a good kernel reaches of the peak, for the planner's estimates.
_SHARE_OF_PEAK = 0.7


@dataclass(frozen=True, slots=True)
class Choice:
    """A route's config. The recipe holds only for a device with these properties."""

    properties: Properties
    recipe: Recipe


class PlanningBackend:
    """Chooses routes for a GPU that is not there."""

    name = "cuda"
    route_names: tuple[str, ...] = ROUTE_NAMES

    def __init__(self, properties: Properties) -> None:
        self.properties = properties
        self.cache = Cache(properties.l2_bytes // 2)
        self.layout_advisor = advisor_for(self.select, self.rates)

    def frugal(self) -> Backend:
        return self

    def fuser(self, forced: str | None) -> Fuser | None:
        return fuser_for(Setting(self.properties), forced)

    def select(self, work: AnyWork, forced: str | None = None, tune: bool = False) -> Route:
        return self._route(work, choose(work, Setting(self.properties), forced))

    def _route(self, work: AnyWork, candidate: Candidate) -> Route:
        recipe = candidate.recipe()
        scratch = sum(recipe.scratch)
        if isinstance(work, Chain):  # a limit on memory must hold even if the steps have to run apart
            steps = apart(work, self.cache.bytes)
            borrowed = max([self.select(step).scratch_bytes for step in steps.works])
            scratch = max(scratch, sum(steps.buffers) + borrowed)
        return Route(candidate.name, work, candidate.seconds, scratch, Choice(self.properties, recipe))

    def rates(self, dtype: DType) -> Rates:
        properties = self.properties
        rate = roofline.plain_rate(properties, dtypes.accumulator_for(dtype))
        tensor = dtype.itemsize == 1 or dtype in (*dtypes.HALVES, dtypes.FLOAT64, dtypes.COMPLEX128)
        if tensor and properties.architecture >= 80:
            rate = roofline.tensor_rate(properties, dtype)
        peak = rate * properties.processors * properties.clock
        return Rates(_SHARE_OF_PEAK * peak, properties.bandwidth, 2 * roofline.LAUNCH_SECONDS)

    def has_room(self, nbytes: int) -> bool:
        return True

    def prepare(self, routes: Sequence[Route]) -> None:
        pass

    def share(self, owner: object) -> Callable[[], None] | None:
        return None

    def refuse_capture(self, what: str) -> None:
        pass

    def free_bytes(self) -> int:
        return self.properties.memory_bytes

    def bind(self, route: Route) -> Launch:
        raise self._absent()

    def bind_ragged(self, work: Ragged) -> Launch:
        raise self._absent()

    def queue(self) -> Queue:
        raise self._absent()

    def allocate(self, nbytes: int) -> Memory:
        raise self._absent()

    def upload(self, array: np.ndarray[Any, Any]) -> Memory:
        raise self._absent()

    def _absent(self) -> DeviceError:
        return DeviceError(f"this plan was made for an {self.properties.name}, with no GPU to run it on")


class CudaBackend(PlanningBackend):
    def __init__(self, device: Device, store: Store | None = None) -> None:
        super().__init__(device.properties)
        self.device = device
        self._store = store or Store(default_folder())
        self.loader = Loader(device, self._store)

    def select(self, work: AnyWork, forced: str | None = None, tune: bool = False) -> Route:
        if not tune:
            route = super().select(work, forced)
            if not route.name.endswith("cublas") or self.device.has_cublas():
                return route
            return self._route(work, choose(work, Setting(self.properties, has_cublas=False), forced))
        with self.device.activate():
            return self._route(work, tuned(self.device, self.loader, self._store, work, forced))

    def free_bytes(self) -> int:
        with self.device.activate():
            return self.device.free_bytes()

    def prepare(self, routes: Sequence[Route]) -> None:
        recipes = filter(None, map(self._recipe, {id(route): route for route in routes}.values()))
        self.loader.compile_all([stage.call for recipe in recipes for stage in recipe.stages])

    def bind(self, route: Route) -> Launch:
        if isinstance(route.work, Chain):
            steps = cache(partial(self._bind_apart, route.work))
            return bind_chain(self.device, self.loader, route, self._recipe(route), steps)
        return bind_route(self.device, self.loader, route, self._recipe(route))

    def bind_ragged(self, work: Ragged) -> Launch:
        return bind_ragged(self.device, self.loader, work)

    def _bind_apart(self, chain: Chain) -> Launch:
        steps = apart(chain, self.cache.bytes)
        return bind_apart(steps, lambda step: self.bind(self.select(step)), self.allocate)

    def _recipe(self, route: Route) -> Recipe | None:
        choice = route.config
        return choice.recipe if isinstance(choice, Choice) and choice.properties == self.properties else None

    def queue(self) -> Queue:
        return self.device.queue()

    def allocate(self, nbytes: int) -> Memory:
        return self.device.allocate(nbytes)

    def upload(self, array: np.ndarray[Any, Any]) -> Memory:
        with self.device.aside():
            return self.device.upload(array.reshape(-1).view(np.uint8).data)

    def share(self, owner: object) -> Callable[[], None]:
        return self.device.share(owner)

    def refuse_capture(self, what: str) -> None:
        if self.device.is_capturing():
            raise DeviceError(f"{what} cannot be captured in a CUDA graph")


@cache
def backend_for(index: int) -> CudaBackend:
    """Return the backend of one of the machine's GPUs."""
    from dotgen.backends.cuda.cupy_device import CupyDevice

    return CudaBackend(CupyDevice(index))


def planning_backend() -> Backend:
    """Return the backend of the current GPU or, if there is none, one that plans for an H100."""
    from dotgen.backends.cuda.cupy_device import require

    try:
        return backend_for(require().cuda.get_device_id())
    except DeviceError:
        return PlanningBackend(H100)
