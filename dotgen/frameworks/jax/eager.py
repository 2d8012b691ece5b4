"""Run a call at once, on JAX arrays that hold their data."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from dotgen.core.errors import ArgumentError, MixedDeviceError
from dotgen.dispatch import Run
from dotgen.frameworks import dlpack
from dotgen.frameworks.described import run_into_new
from dotgen.frameworks.jax.weak_types import blank
from dotgen.frontend.computation import Computation


def is_readable(array: Any) -> bool:
    """Return False for an array that only XLA can work on. `plain_view` refuses a deleted one."""
    if isinstance(array, jax.core.Tracer):
        return False
    if not isinstance(array, jax.Array) or array.is_deleted():
        return True
    if not isinstance(array.sharding, jax.sharding.SingleDeviceSharding):
        return False
    (device,) = array.devices()
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    return device.platform == "cpu" or (is_cuda and find_spec("cupy") is not None)


def plain_view(array: Any, owner: str) -> Any:
    if isinstance(array, jax.core.Tracer):
        raise ArgumentError(
            f"{owner} is a JAX tracer, which holds no data; out=, constants, conv and graphs need real arrays"
        )
    if array.is_deleted():
        raise ArgumentError(f"{owner} is a JAX array that has been deleted or donated")
    device, *others = array.devices()
    if others:
        raise MixedDeviceError(f"{owner} is spread over {1 + len(others)} devices; jax.device_put it on one")
    return np.asarray(array) if device.platform == "cpu" else dlpack.plain_view(array, owner)


def placeholder(array: Any, owner: str) -> Any:
    return plain_view(array, owner) if is_readable(array) else blank(array.shape, array.dtype, array)


def adopted(array: Any) -> Any:
    return jax.device_put(array) if isinstance(array, np.ndarray) else _from_cupy(array)


def _from_cupy(array: Any) -> Any:
    return jax.dlpack.from_dlpack(dlpack.exported(array))


def compute(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    if isinstance(out, jax.Array):
        raise ArgumentError("out is a JAX array, and those never change; use the returned array instead")
    with dlpack.borrow(operands, out, plain_view) as borrowed:
        if out is not None:
            return run(computation, borrowed.arrays, out)
        result = run_into_new(computation, borrowed.arrays, borrowed.empty, run)
        return (
            tuple([adopt(x, operands) for x in result]) if computation.is_graph else adopt(result, operands)
        )


def adopt(result: Any, operands: Sequence[Any]) -> Any:
    """Without x64, JAX narrows a result that NumPy's promotion made 64 bits wide, as it does its own."""
    committed = [(n, x.devices()) for n, x in enumerate(operands) if isinstance(x, jax.Array) and x.committed]
    for position, devices in committed[1:]:
        if devices != committed[0][1]:
            raise MixedDeviceError(
                f"operand {committed[0][0]} is on {next(iter(committed[0][1]))} but operand {position} "
                f"is on {next(iter(devices))}; move them to one device first"
            )
    like = operands[committed[0][0]] if committed else next(x for x in operands if isinstance(x, jax.Array))
    (device,) = like.devices()
    # Inside a jitted function that closes over its operands, this would otherwise make a tracer.
    with jax.ensure_compile_time_eval():
        if not isinstance(result, np.ndarray):
            return _from_cupy(result)
        if committed:
            return jax.device_put(result, device)
        with jax.default_device(device):
            return jax.device_put(result)
