"""A device as the commands use it: put arrays there, wait for it, and fetch results."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dotgen.core.dtypes import Array
from dotgen.core.memory import free_host_bytes


class CommandDevice(NamedTuple):
    name: str  # "cpu" or "cuda"
    put: Callable[[Array], Any]
    get: Callable[[Any], Array]
    wait: Callable[[], object]
    free_bytes: Callable[[], int]


def open_device(name: str) -> CommandDevice:
    """Return the device, or raise `DeviceError` with what is missing."""
    if name == "cpu":
        return CommandDevice(name, np.asarray, np.asarray, lambda: None, free_host_bytes)
    from dotgen.arrays.cupy_space import current_space
    from dotgen.backends.cuda.cupy_device import require

    gpu, space = require().cuda.Device(), current_space()
    return CommandDevice(name, space.from_host, space.to_host, gpu.synchronize, lambda: int(gpu.mem_info[0]))
