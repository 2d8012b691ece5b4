"""The two ceilings of the roofline, as this machine reaches them: a large GEMM and a large copy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench import data
from bench.cases import Case
from bench.timing import time_warm
from dotgen.cli.devices import open_device
from dotgen.cli.machine import cores

_GEMM_SIDE = {"cpu": 2048, "cuda": 8192}
_COPY_BYTES = {"cpu": 2**28, "cuda": 2**30}  # several times the last cache


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_gemm(benchmark, device, dtype, seconds):
    if device == "cpu" and dtype == "float16":
        pytest.skip("BLAS has no float16 GEMM")
    place, side = open_device(device), _GEMM_SIDE[device]
    a, b = map(place.put, data.operands(Case("", "", "ij,jk->ik", ((side, side),) * 2, dtype)))
    out = a.dot(b)  # BLAS or cuBLAS. CuPy's matmul would widen float16.
    place.wait()
    time_warm(benchmark, lambda: (a.dot(b, out=out), place.wait()), 8 * seconds)
    benchmark.extra_info["rate"] = 2 * side**3 / benchmark.stats.stats.min


def test_copy(benchmark, device, seconds):
    place = open_device(device)
    source = place.put(data.operands(Case("", "", "i->i", ((_COPY_BYTES[device] // 8,),), "float64"))[0])
    target = source.copy()
    place.wait()
    if device == "cuda":
        time_warm(benchmark, lambda: (np.copyto(target, source), place.wait()), 4 * seconds)
    else:
        parts = np.array_split(target, cores()), np.array_split(source, cores())
        with ThreadPoolExecutor(cores()) as pool:
            time_warm(benchmark, lambda: list(pool.map(np.copyto, *parts)), 4 * seconds)
    benchmark.extra_info["rate"] = 2 * source.nbytes / benchmark.stats.stats.min  # read and written
