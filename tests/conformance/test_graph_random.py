"""Seeded random graphs: as written, optimised, and through their text, against NumPy."""

import numpy as np
import pytest

from dotgen import graph
from dotgen.backends.cpu.backend import CPU
from tests.engines import Engine
from tests.graphs import RandomGraph, assert_agree, run


def test_plain_and_optimised_graphs_agree_with_numpy(engine):
    for seed in range(4 if engine.name == "cuda" else 70):
        case = RandomGraph(seed)
        assert_agree(engine, case.graph, case.inputs, case.wanted)


def test_they_agree_when_a_tiny_cache_makes_steps_run_in_blocks(monkeypatch):
    monkeypatch.setattr(CPU, "cache", CPU.cache._replace(bytes=16))
    for seed in range(100, 130):
        case = RandomGraph(seed)
        assert_agree(Engine("native"), case.graph, case.inputs, case.wanted)


@pytest.mark.parametrize("seed", range(200, 220))
def test_the_text_reads_back_in_any_order(seed):
    case = RandomGraph(seed)
    loss = sum(node.sum() for node in case.outputs)
    gradients = graph.grad(loss, [x for x in case.graph.inputs if x.dtype == float])
    whole = graph.Graph([*case.outputs, *gradients])
    for g in (whole, whole.optimize()):
        lines = str(g).splitlines()
        case.rng.shuffle(lines)
        parsed = graph.Graph.parse("\n".join(lines))
        assert str(parsed) == str(g)
        got = run(Engine("native"), parsed, case.inputs)[0]
        np.testing.assert_allclose(got, case.wanted[0], rtol=1e-9, atol=1e-9)


def test_a_graph_built_twice_has_one_text():
    first, second = RandomGraph(7, 60).graph, RandomGraph(7, 60).graph
    assert str(first) == str(second)
    assert str(first.optimize()) == str(second.optimize())
