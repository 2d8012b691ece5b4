"""The libraries that are timed, each called as its own manual advises, and all at full precision."""

from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from math import prod
from operator import getitem, methodcaller
from typing import Any, NamedTuple

import numpy as np

from bench import data, ragged, semirings
from bench.cases import Case
from dotgen.cli.devices import open_device
from dotgen.core.dtype_tables import as_bits, is_added
from dotgen.core.dtypes import BY_NAME, Array

NAMES = {
    "cpu": ("dotgen", "numpy", "numpy-opt", "opt_einsum", "torch", "jax", "tblis"),
    "cuda": ("dotgen", "cupy", "torch", "jax", "cutensor"),
}
# NumPy's plain loop does about 10^9 products a second, so past this it is never the one to beat.
_MOST_LOOPED_PRODUCTS = 3e8
_OTHER_PRODUCTS = {"ragged": ragged, "semirings": semirings}
_OPENING = Case("", "", "ab,cb->ac", ((5, 7), (3, 7)), "float32")


class Ready(NamedTuple):
    """A case with its operands on the device."""

    start: Callable[[], Any]
    wait: Callable[[Any], object] | None  # for the device to finish a result
    pick: Callable[[Any, Any], Array]  # brings the elements at an index of `numpy.ix_` to the host

    @property
    def call(self) -> Callable[[], Any]:
        """A call that returns once the device has finished."""
        return self.start if self.wait is None else partial(_finished, self.start, self.wait)


def _finished(start: Callable[[], Any], wait: Callable[[Any], object]) -> Any:
    result = start()
    wait(result)
    return result


class Engine(NamedTuple):
    version: str
    prepare: Callable[[Case], Ready]  # raises NotImplementedError to decline a case
    release: Callable[[], object] = lambda: None  # gives back pooled memory between cases


def chosen(peers: str | None, device: str) -> list[str]:
    """Return dotgen and the peers that an option lists, by default all."""
    known = NAMES[device][1:]
    listed = known if peers is None else list(dict.fromkeys(filter(None, peers.replace(" ", "").split(","))))
    if not set(listed) <= set(known):
        raise ValueError(f"the peers on {device} are {', '.join(known)}")
    return ["dotgen", *listed]


def started(name: str, device: str) -> Engine:
    """Starting thread pools and library handles is no part of any case's first call."""
    engine = _load(name, device)
    engine.prepare(_OPENING).call()
    return engine


def fault(name: str, case: Case, ready: Ready, result: Any, want: Array) -> str | None:
    """Return what is wrong with an engine's result. A peer may return a wider type."""
    if name == "dotgen" and result.dtype != case.result_dtype:
        return f"the result is {result.dtype}"
    return data.fault(case, result, want, ready.pick)


def _load(name: str, device: str) -> Engine:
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
    other_way = {"dotgen": "by_dotgen", "numpy": "by_loop", "cupy": "by_loop"}.get(name)
    return _on_plain_arrays(version, einsum, device, declines, other_way)


def _installed_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


def _on_plain_arrays(
    version: str,
    einsum: Callable[..., Any],
    device: str,
    declines: Callable[[Case], bool] | None,
    other_way: str | None = None,
) -> Engine:
    """An engine that takes NumPy arrays on the CPU and CuPy arrays on a GPU.

    `other_way` names its function in each module of `_OTHER_PRODUCTS`, if it has one.
    """
    wait = open_device(device).wait

    def prepare(case: Case) -> Ready:
        if (declines and declines(case)) if case.is_ordinary else not other_way:
            raise NotImplementedError("left out, since this library has no fast path for it")
        operands = plain_operands(case, device)
        start = partial(einsum, case.spec, *operands)
        if other_way and not case.is_ordinary:
            xp = np if device == "cpu" else import_module("cupy")
            start = getattr(_OTHER_PRODUCTS[case.suite], other_way)(xp, case, *operands)
        return (
            Ready(start, None, getitem)
            if device == "cpu"
            else Ready(start, lambda _: wait(), _picked_by_cupy)
        )

    if device == "cpu":
        return Engine(version, prepare)
    return Engine(version, prepare, import_module("cupy").get_default_memory_pool().free_all_blocks)


def plain_operands(case: Case, device: str) -> list[Any]:
    """Return `data.operands` as NumPy or CuPy arrays. A GPU is sent one block of each, and repeats it."""
    if device == "cpu":
        return data.operands(case)
    cupy, arrays = import_module("cupy"), []
    for position, shape in enumerate(case.shapes):
        block = data.block(case, position)
        array = cupy.empty(shape, as_bits(block).dtype).view(block.dtype)
        array.data.copy_from_host(block.ctypes.data, filled := min(block.nbytes, array.nbytes))
        while filled < array.nbytes:
            (array.data + filled).copy_from_device(array.data, min(filled, array.nbytes - filled))
            filled *= 2
        arrays.append(array)
    cupy.cuda.Device().synchronize()
    return arrays


def _picked_by_cupy(result: Any, index: Any) -> Array:
    """As bytes, so that one kernel serves every dtype and layout."""
    cupy = import_module("cupy")
    offsets = sum(map(np.multiply, index, result.strides), np.zeros((), np.int64))
    wanted = np.add.outer(offsets, np.arange(result.itemsize))
    memory = cupy.ndarray((wanted.max() + 1,), np.uint8, result.data)
    return (
        np.asarray(memory.take(cupy.asarray(wanted.ravel())).get())
        .view(result.dtype)
        .reshape(np.shape(offsets))
    )


def _repeated(case: Case, put: Callable[[Array], Any], tile: Callable[..., Any]) -> list[Any]:
    """Return `data.operands` as another library's arrays, made on the device."""
    blocks = [put(data.block(case, n)[: prod(shape)]) for n, shape in enumerate(case.shapes)]
    return [
        tile(block, (-(-prod(shape) // len(block)),))[: prod(shape)].reshape(shape)
        for block, shape in zip(blocks, case.shapes, strict=True)
    ]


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
        if is_added(array.dtype):
            bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
            return bits.view(getattr(torch, array.dtype.name)).to(device)
        return torch.from_numpy(array).to(device)

    def pick(result: Any, index: Any) -> Array:
        tensor = result[tuple(map(put, index))].cpu()
        if is_added(dtype := BY_NAME[str(tensor.dtype).removeprefix("torch.")]):
            return np.asarray(tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))).view(dtype)
        return np.asarray(tensor)

    def prepare(case: Case) -> Ready:
        operands = (
            list(map(put, data.operands(case))) if device == "cpu" else _repeated(case, put, torch.tile)
        )
        start = (
            partial(torch.einsum, case.spec, *operands)
            if case.is_ordinary
            else _OTHER_PRODUCTS[case.suite].by_loop(torch, case, *operands)
        )
        if device == "cpu":
            return Ready(start, None, pick)
        torch.cuda.synchronize()
        return Ready(start, lambda _: torch.cuda.synchronize(), pick)

    return Engine(str(torch.__version__), prepare, torch.cuda.empty_cache)


def _jax(device: str) -> Engine:
    import jax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", True)
    target = jax.devices(device)[0]

    def prepare(case: Case) -> Ready:
        if case.is_ragged and device == "cpu" and prod(case.extents.values()) > _MOST_LOOPED_PRODUCTS:
            raise NotImplementedError("left out, since XLA multiplies every row by every matrix")
        placed = jax.block_until_ready(
            _repeated(case, partial(jax.device_put, device=target), jax.numpy.tile)
        )
        compiled = jax.jit(lambda *xs: jax.numpy.einsum(case.spec, *xs, precision="highest"))
        if case.semiring:
            compiled = jax.jit(partial(semirings.by_terms, jax.numpy, case.semiring))
        if case.is_ragged:
            compiled = jax.jit(partial(jax.lax.ragged_dot, precision="highest"))
            placed.append(jax.device_put(ragged.sizes_of(case), target))
        return Ready(
            partial(compiled, *placed), methodcaller("block_until_ready"), lambda x, at: np.asarray(x[at])
        )

    return Engine(jax.__version__, prepare)
