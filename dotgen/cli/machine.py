"""What dotgen finds on this machine: for `dotgen info`, bug reports and benchmark results."""

import os
import platform
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np

from dotgen import __version__
from dotgen.backends.cpu.backend import HAS_EXTENSION
from dotgen.backends.cuda.store import default_folder
from dotgen.cli.devices import open_device
from dotgen.core.errors import DeviceError
from dotgen.core.memory import free_host_bytes
from dotgen.report.units import counted, size


def facts(device: str) -> dict[str, str]:
    """Return the software and the CPU, and with `"cuda"` also the GPUs or what is missing to use one."""
    found = {
        "Versions": f"dotgen {__version__}, Python {platform.python_version()}, NumPy {np.__version__}",
        "System": f"{platform.system()} {platform.machine()}, {free_host_bytes() / 2**30:.1f} GiB free",
        "CPU": cpu_name(),
        **_extension(),
    }
    if device == "cuda":
        missing = missing_for_cuda()
        found |= {"GPU": f"none: {missing}"} if missing else _gpus()
        found["Kernel cache"] = _cache()
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if re.match("DOTGEN_|OMP_NUM_THREADS$", k)]
    return found | ({"Environment": " ".join(settings)} if settings else {})


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    model = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"^model name\s*:(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            model = " ".join(match[1].split())
    return f"{model}, {counted(cores(), 'core')}"


def _extension() -> dict[str, str]:
    if not HAS_EXTENSION:
        return {"Extension": "missing, so NumPy runs every step; reinstall with a C++17 compiler"}
    native = import_module("dotgen._native")
    return {"Instruction set": native.ISA, "Threads": str(native.THREADS)}


def _cache() -> str:
    folder = default_folder()
    sizes = []
    with suppress(OSError):
        sizes = [entry.stat().st_size for entry in folder.glob("dotgen-*")]
    return f"{folder}, {counted(len(sizes), 'file')}, {size(sum(sizes))}"


def missing_for_cuda() -> str | None:
    try:
        open_device("cuda")
    except DeviceError as error:
        return str(error)
    return None


def gpu_name(number: int | None = None) -> str:
    """Return the name of a GPU, by default the current one."""
    from cupy.cuda import runtime

    return str(
        runtime.getDeviceProperties(runtime.getDevice() if number is None else number)["name"].decode()
    )


def _gpus() -> dict[str, str]:
    import cupy
    from cupy.cuda import nvrtc, runtime

    found = {}
    for number in range(runtime.getDeviceCount()):
        gpu = runtime.getDeviceProperties(number)
        units = f"{gpu['multiProcessorCount']} SMs, {gpu['totalGlobalMem'] / 2**30:.1f} GiB"
        found[f"GPU {number}"] = f"{gpu_name(number)}, sm_{gpu['major']}{gpu['minor']}, {units}"
    driver, compiler = runtime.driverGetVersion(), ".".join(map(str, nvrtc.getVersion()))
    found["CUDA"] = (
        f"driver {driver // 1000}.{driver % 1000 // 10}, NVRTC {compiler}, CuPy {cupy.__version__}"
    )
    return found
