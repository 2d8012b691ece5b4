"""What a semiring costs beside the ordinary product, and beside `tropical-gemm`."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import dotgen
from bench.semirings import by_terms
from bench.timing import median_time, time_warm

SIZE = 1000
PEERS = {"max-plus": "maxplus_matmul_2d", "min-plus": "minplus_matmul_2d", "max-times": "maxmul_matmul_2d"}


@pytest.mark.parametrize("semiring", [*PEERS, "log"])
def test_float32_product_of_1000_cubed(benchmark, seconds, semiring):
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
    call = partial(dotgen.einsum, "mk,kn->mn", a, b, semiring=semiring)
    wanted = by_terms(np, semiring, a[None, ::333].astype(float), b[None])[0]
    others = {"the ordinary product": partial(call, semiring=None)}
    if semiring in PEERS and find_spec("tropical_gemm"):
        others["tropical-gemm"] = partial(getattr(import_module("tropical_gemm"), PEERS[semiring]), a, b)
        np.testing.assert_allclose(others["tropical-gemm"]()[::333], wanted, rtol=1e-6)
    np.testing.assert_allclose(call()[::333], wanted, rtol=1e-6)
    for name, other in others.items():
        theirs, ours = np.min([[median_time(x, seconds) for x in (other, call)] for _ in range(3)], 0)
        benchmark.extra_info[f"speed over {name}"] = theirs / ours
    time_warm(benchmark, call, seconds)
