"""The planner: chains of thousands of operands, the search for a few, and the price of a memory limit."""

from itertools import pairwise

import numpy as np
import pytest

import dotgen
from bench.timing import time_once, time_warm
from dotgen.core.rates import Rates
from dotgen.planner.network import Network
from dotgen.planner.search import find_order


def chain(count, smallest, largest):
    """Return matrices whose rows sum to one, so that their product stays in range, and einsum's arguments."""
    rng = np.random.default_rng(count)
    matrices = [rng.random(shape) for shape in pairwise(rng.integers(smallest, largest + 1, count + 1))]
    matrices = [x / x.sum(1, keepdims=True) for x in matrices]
    return matrices, [*(part for n, x in enumerate(matrices) for part in (x, [n, n + 1])), [0, count]]


@pytest.mark.parametrize("sizes", [(2, 2), (2, 32), (32, 32)], ids=["2", "2-to-32", "32"])
@pytest.mark.parametrize("count", [1000, 10_000])
def test_chain_planned_and_run(benchmark, count, sizes):
    matrices, arguments = chain(count, *sizes)
    result = benchmark.pedantic(lambda: dotgen.plan(*arguments)(*matrices), rounds=1)
    expected = matrices[0]
    for matrix in matrices[1:]:
        expected = expected @ matrix
    np.testing.assert_allclose(result, expected, rtol=1e-9)


@pytest.mark.parametrize("count", [3, 5, 10])
def test_search_for_a_few_operands(benchmark, seconds, count):
    network = Network(tuple(pairwise(range(count + 1))), (0, count), tuple(range(20, 21 + count)))
    rates = Rates(4e10, 2e10, 2e-7)
    time_warm(benchmark, lambda: find_order(network, rates, 8), seconds)


def test_six_matrices_in_four_mebibytes(benchmark, seconds):
    spec, operands = "ab,ac,ad,bc,bd,cd->", list(np.random.default_rng(0).random((6, 160, 160)))
    whole, sliced = (dotgen.plan(spec, *operands, max_bytes=limit) for limit in (None, 4 * 2**20))
    assert sliced(*operands) == pytest.approx(whole(*operands), rel=1e-12)
    unlimited, limited = (
        min(time_once(lambda p=p: p(*operands))[1] for _ in range(5)) for p in (whole, sliced)
    )
    benchmark.extra_info.update(
        {"flops over no limit": sliced.flops / whole.flops, "time over no limit": limited / unlimited}
    )
    time_warm(benchmark, lambda: sliced(*operands), seconds)
