"""The libraries that are timed, each called as its own manual advises, and all at full precision."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, metadata
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bench.cases import Case
from dotgen.cli.devices import open_device
from dotgen.core.bfloat16 import bfloat16, is_bfloat16
from dotgen.core.dtypes import Array

NAMES = {
    "cpu": ("dotgen", "numpy", "numpy-opt", "opt_einsum", "torch", "jax", "tblis"),
    "cuda": ("dotgen", "cupy", "torch", "jax", "cutensor"),
}
# NumPy's plain loop does about 10^9 products a second, so past this it is never the one to beat.
_MOST_LOOPED_PRODUCTS = 3e8


class Ready(NamedTuple):
    """A case with its operands on the device."""

    call: Callable[[], Any]  # returns once the device has finished
    fetch: Callable[[Any], Array]


class Engine(NamedTuple):
    version: str
    prepare: Callable[[Case, Sequence[Array]], Ready]  # raises NotImplementedError to decline a case
    release: Callable[[], object] = lambda: None  # gives back pooled memory between cases


def load(name: str, device: str) -> Engine:
    """Import one library and no other. Raises if it is missing, or cannot use the device."""
    if name not in NAMES[device]:
        raise ValueError(f"the engines for {device} are {', '.join(NAMES[device])}, not {name}")
    if name == "torch":
        return _torch(device)
    if name == "jax":
        return _jax(device)
    if name == "cutensor":
        return _cutensor()
    module = import_module({"numpy-opt": "numpy", "tblis": "pytblis"}.get(name, name))
    einsum = module.contract if name == "opt_einsum" else module.einsum
    if name in ("numpy-opt", "tblis", "cupy"):
        einsum = partial(einsum, optimize=True)
    declines = partial(_loops_too_long, name != "numpy") if name in ("numpy", "numpy-opt", "tblis") else None
    version = getattr(module, "__version__", None) or _installed_version(module.__name__)
    return _on_plain_arrays(version, einsum, device, declines)


def _installed_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


def _on_plain_arrays(
    version: str, einsum: Callable[..., Any], device: str, declines: Callable[[Case], bool] | None
) -> Engine:
    """An engine that takes NumPy arrays on the CPU and CuPy arrays on a GPU."""
    place = open_device(device)

    def prepare(case: Case, arrays: Sequence[Array]) -> Ready:
        if declines is not None and declines(case):
            raise NotImplementedError("left out, since this library has no fast path for it")
        call = partial(einsum, case.spec, *map(place.put, arrays))
        place.wait()  # CuPy's uploads are asynchronous
        return Ready(call if device == "cpu" else _then(call, place.wait), place.get)

    if device == "cpu":
        return Engine(version, prepare)
    return Engine(version, prepare, import_module("cupy").get_default_memory_pool().free_all_blocks)


def _then(call: Callable[[], Any], wait: Callable[[], object]) -> Callable[[], Any]:
    def finished() -> Any:
        result = call()
        wait()
        return result

    return finished


def _loops_too_long(searches: bool, case: Case) -> bool:
    if prod(case.extents.values()) <= _MOST_LOOPED_PRODUCTS:
        return False
    stand_ins = [np.broadcast_to(0.0, shape) for shape in case.shapes]
    return not searches or max(map(len, np.einsum_path(case.spec, *stand_ins, optimize=True)[0][1:])) > 2


def _cutensor() -> Engine:
    """cuTENSOR takes each step of `cupy.einsum`. For other dtypes CuPy would silently use its own code."""
    cupy = import_module("cupy")
    import_module("cupyx.cutensor")  # finds and loads the library
    version = import_module("cupy_backends.cuda.libs.cutensor").get_version()
    import_module("cupy._core._accelerator").set_routine_accelerators(["cutensor", "cub"])
    taken = ("float32", "float64", "complex64", "complex128")
    einsum = partial(cupy.einsum, optimize=True)
    return _on_plain_arrays(str(version), einsum, "cuda", lambda case: case.dtype not in taken)


def _torch(device: str) -> Engine:
    import torch

    torch.zeros(1, device=device)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def put(array: Array) -> Any:
        if is_bfloat16(array.dtype):
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    def fetch(tensor: Any) -> Array:
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.cpu().view(torch.int16)).view(bfloat16())
        return np.asarray(tensor.cpu())

    def prepare(case: Case, arrays: Sequence[Array]) -> Ready:
        call = partial(torch.einsum, case.spec, *map(put, arrays))
        if device == "cpu":
            return Ready(call, fetch)
        torch.cuda.synchronize()
        return Ready(_then(call, torch.cuda.synchronize), fetch)

    return Engine(str(torch.__version__), prepare, torch.cuda.empty_cache)


def _jax(device: str) -> Engine:
    import jax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", True)
    target = jax.devices(device)[0]

    def prepare(case: Case, arrays: Sequence[Array]) -> Ready:
        placed = jax.block_until_ready([jax.device_put(array, target) for array in arrays])
        compiled = jax.jit(lambda *xs: jax.numpy.einsum(case.spec, *xs, precision="highest"))
        return Ready(lambda: compiled(*placed).block_until_ready(), np.asarray)

    return Engine(jax.__version__, prepare)
