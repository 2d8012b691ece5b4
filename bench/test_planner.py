"""The planner: published networks, chains of thousands of operands, and the price of a memory limit.

The networks' orders are set beside opt_einsum's, and with `--library cotengra` beside cotengra's too,
which are best with cotengrust and kahypar installed.
"""

import json
from itertools import pairwise
from math import log10, prod, sqrt
from pathlib import Path

import numpy as np
import opt_einsum
import pytest

import dotgen
from bench.graphical_models import MODELS
from bench.timing import time_once, time_warm
from dotgen.core.rates import Rates
from dotgen.planner.network import Network
from dotgen.planner.search import find_order

FILES = {path.stem: path for path in (Path(__file__).parent / "networks").glob("*.json")}
# An order is run if it has at most this many multiply-adds, and elements in an intermediate.
RUNNABLE = 5e10, 2**28


def read_network(path):
    network = json.loads(path.read_text(encoding="utf-8"))
    return network["spec"], [tuple(shape) for shape in network["shapes"]]


def measure(spec, shapes, path):
    """Return the multiply-adds and the largest intermediate of a path, as opt_einsum counts them."""
    _, info = opt_einsum.contract_path(spec, *shapes, shapes=True, optimize=path)
    steps = (set(step[2]) - set(",->") for step in info.contraction_list)
    return sum(prod(info.size_dict[label] for label in step) for step in steps), info.largest_intermediate


def peers_of(spec, shapes, library, info):
    """Yield each peer's name, its path, and its compiled expression."""
    path = opt_einsum.contract_path(spec, *shapes, shapes=True)[0]
    yield "opt_einsum", path, opt_einsum.contract_expression(spec, *shapes, optimize=path)
    if library == "cotengra":
        import cotengra

        tree, seconds = time_once(lambda: cotengra.einsum_tree(spec, *shapes, optimize="auto"))
        info["cotengra search s"] = seconds
        yield "cotengra", tree.get_path(), cotengra.einsum_expression(spec, *shapes, optimize=tree)


@pytest.mark.filterwarnings("ignore:Couldn't import")
@pytest.mark.parametrize("network", sorted([*FILES, *MODELS]))
def test_network_search(benchmark, pytestconfig, network):
    spec, shapes = MODELS.get(network) or read_network(FILES[network])
    planned = benchmark.pedantic(lambda: dotgen.plan(spec, *shapes, shapes=True), rounds=1)
    rng = np.random.default_rng(0)
    arrays = [(0.5 + rng.random(shape)) / sqrt(prod(shape)) for shape in shapes]
    engines = [
        ("dotgen", planned.path, planned),
        *peers_of(spec, shapes, pytestconfig.getoption("library"), benchmark.extra_info),
    ]
    results = []
    for name, path, call in engines:
        multiply_adds, largest = measure(spec, shapes, path)
        benchmark.extra_info[f"{name} log10 multiply-adds"] = log10(multiply_adds)
        if multiply_adds <= RUNNABLE[0] and largest <= RUNNABLE[1]:
            results.append(call(*arrays))
            warm = min(time_once(lambda call=call: call(*arrays))[1] for _ in range(2))
            benchmark.extra_info[f"{name} run ms"] = warm * 1e3
    for result in results[1:]:
        np.testing.assert_allclose(results[0], result, rtol=1e-9)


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
