"""Bind a route: its recipe as one launch, with other recipes behind it for what only a launch knows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import gcd
from operator import itemgetter

from dotgen.backends.cuda.device import Device, UnusableError
from dotgen.backends.cuda.loading import Loader
from dotgen.backends.cuda.loops import OUT, VECTOR_BYTES
from dotgen.backends.cuda.recipes import ALIGNED, NOTHING, SCRATCH, LibraryCall, Recipe, Setting
from dotgen.backends.cuda.routes import ragged
from dotgen.backends.cuda.selection import ranked
from dotgen.backends.interface import CudaLaunch, Launch, Route
from dotgen.core.errors import DeviceError
from dotgen.lowering.contraction import Map
from dotgen.lowering.ragged import Ragged


def bind_recipe(device: Device, loader: Loader, recipe: Recipe) -> Launch:
    stages = [(loader.bind(call), arrays) for call, arrays in recipe.stages]
    if len(stages) == 1 and stages[0][1] == tuple(range(len(stages[0][1]))):
        return stages[0][0]
    allocate, scratch = device.allocate, recipe.scratch
    takers = [(run, itemgetter(*places)) for run, places in stages]

    def launch(*arrays: int) -> None:
        memories = [allocate(nbytes) for nbytes in scratch]
        addresses = [*arrays, *[0] * (SCRATCH - len(arrays)), *[memory.address for memory in memories]]
        for run, taken in takers:
            run(*taken(addresses))

    kernels = [_moved(run, places) for run, places in stages if isinstance(run, CudaLaunch)]
    if not stages or len(kernels) < len(stages):
        return launch
    return CudaLaunch(kernels[0].launch_kernel, tuple([x.kernels[0] for x in kernels]), scratch, launch)


def bind_route(device: Device, loader: Loader, route: Route, chosen: Recipe | None) -> Launch:
    """`chosen` is for aligned arrays. Other recipes are bound when a launch first needs them."""

    def recipes(alignment: tuple[int, ...]) -> Iterator[Recipe]:
        if chosen is not None and alignment == ALIGNED:
            yield chosen
        setting = Setting(device.properties, alignment, device.has_cublas())
        for candidate in ranked(route.work, setting, route.name):
            yield candidate.recipe()

    @cache
    def variant(alignment: tuple[int, ...], capturing: bool = False) -> Launch:
        fault = None
        for recipe in recipes(alignment):
            in_library = any(isinstance(stage.call, LibraryCall) for stage in recipe.stages)
            if in_library and capturing:
                continue
            captured = partial(variant, alignment, True)
            if in_library and device.is_capturing():  # cuBLAS can be neither started nor checked now
                return _unless(device.is_capturing, _later(partial(variant.__wrapped__, alignment)), captured)
            try:
                launch = bind_recipe(device, loader, recipe)
            except UnusableError as error:
                fault = error
            else:
                return _unless(device.is_capturing, launch, captured) if in_library else launch
        raise DeviceError(f"no route can run this step: {fault}")

    aligned = variant(ALIGNED)

    def launch(*arrays: int) -> None:
        (variant(_alignment(*arrays)) if gcd(*arrays) % VECTOR_BYTES else aligned)(*arrays)

    if not isinstance(route.work, Map):
        return _in_front(aligned, launch)
    # A map's launch takes only the operands that it has.
    count = len(route.work.dtypes) - 1
    lacking = OUT - count
    first = (
        _moved(aligned, (*range(count), *[NOTHING] * lacking, count))
        if isinstance(aligned, CudaLaunch)
        else aligned
    )
    return _in_front(first, lambda *arrays: launch(*arrays[:-1], *[0] * lacking, arrays[-1]))


def bind_chain(
    device: Device, loader: Loader, route: Route, chosen: Recipe | None, apart: Callable[[], Launch]
) -> Launch:
    """The same for a chain, behind whose kernel stand its steps apart."""

    @cache
    def variant(alignment: tuple[int, ...]) -> Launch:
        recipe = chosen if alignment == ALIGNED else None
        if recipe is None:
            best = ranked(route.work, Setting(device.properties, alignment), route.name)[:1]
            recipe = best[0].recipe() if best else None
            if recipe is None or sum(recipe.scratch) > route.scratch_bytes:
                return apart()
        try:
            return bind_recipe(device, loader, recipe)
        except UnusableError:
            return apart()

    aligned = variant(ALIGNED)
    return _in_front(
        aligned,
        lambda *arrays: (variant(_alignment(*arrays)) if gcd(*arrays) % VECTOR_BYTES else aligned)(*arrays),
    )


def bind_ragged(device: Device, loader: Loader, work: Ragged) -> Launch:
    """The same for a ragged product, behind whose best tile stands the next."""

    @cache
    def variant(alignment: tuple[int, ...]) -> Launch:
        fault = None
        for candidate in ragged.candidates(work, Setting(device.properties, alignment)):
            try:
                return bind_recipe(device, loader, candidate.recipe())
            except UnusableError as error:
                fault = error
        raise DeviceError(f"no kernel can run this ragged product: {fault}")

    return lambda lhs, rhs, sizes, out: variant(_alignment(lhs, rhs, 0, out))(lhs, rhs, sizes, out)


def _in_front(aligned: Launch, launch: Launch) -> Launch:
    """Return the launch, with the kernels for aligned arrays as data if they are known."""
    return replace(aligned, call=launch) if isinstance(aligned, CudaLaunch) else launch


def _moved(launch: CudaLaunch, places: Sequence[int]) -> CudaLaunch:
    """The first addresses come from other places, and the rest stay where they are."""
    new = dict(enumerate(places))
    kernels = [x._replace(places=tuple([new.get(n, n) for n in x.places])) for x in launch.kernels]
    return replace(launch, kernels=tuple(kernels))


def _alignment(*addresses: int) -> tuple[int, ...]:
    return tuple([gcd(address, VECTOR_BYTES) for address in addresses])


def _unless(capturing: Callable[[], bool], launch: Launch, other: Callable[[], Launch]) -> Launch:
    """CuPy refuses to call cuBLAS during a capture, so the graph gets one of our kernels."""
    return lambda *addresses: (other() if capturing() else launch)(*addresses)


def _later(bind: Callable[[], Launch]) -> Launch:
    bound = cache(bind)
    return lambda *addresses: bound()(*addresses)
