"""Execution order, folding, pruning, cutting, and the names that survive them."""

import gc
import sys

import numpy as np
import pytest

import dotgen
from dotgen import graph
from dotgen.graph import Graph
from tests.graphs import ops_of, steps

RAMP = np.arange(1, 101, dtype="float32")


def names(g):
    return [node.name for node in g.nodes]


def test_a_shared_ancestor_runs_once_and_before_its_readers():
    a, b, c = (graph.constant(n, name) for n, name in enumerate("abc"))
    g = Graph([((a + b).named("left") + (a + c).named("right")).named("top")])
    assert names(g) == ["a", "b", "left", "c", "right", "top"]


def test_a_graph_holds_the_very_nodes_that_it_was_given():
    x = graph.parameter("x", (2,))
    y = np.sqrt(x)
    g = Graph([y])
    assert (g.nodes, g.inputs, g.outputs, y.inputs) == ((x, y), (x,), (y,), (x,))
    assert -x not in g.nodes


def test_depth_and_sharing_cost_no_recursion_and_no_blow_up(tmp_path):
    x = y = graph.parameter("x", ())
    depth = sys.getrecursionlimit() + 200
    for _ in range(depth // 2):
        y = (y + y) / 2  # there are 2**600 paths
    Graph([y, graph.grad(y, x)]).save(tmp_path / "deep")
    assert Graph.load(tmp_path / "deep").compile()(x=3) == (3, 1)


def calls_to_optimise(layers):
    y = x = graph.parameter("x", (2, 2))
    for n in range(layers):
        y = np.tanh(y.T @ (graph.constant(np.full((2, 2), n)) + 0.5) + x) * y
    g, calls = Graph([y]), 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        g.optimize()
    finally:
        sys.setprofile(None)
    return calls


def test_optimising_ten_times_the_nodes_takes_ten_times_the_calls():
    assert calls_to_optimise(200) < 11 * calls_to_optimise(20)


def scaled_sum():
    total = (graph.constant(RAMP, "a") + graph.constant(RAMP, "b")).named("total")
    return Graph([(total * graph.parameter("x", (100,), "float32")).named("y")])


@pytest.mark.parametrize(
    ("options", "folds"),
    [
        ({}, True),
        ({"fold_exclude": ["multiply"], "fold_max_bytes": 400}, True),
        ({"fold_exclude": ["add"]}, False),
        ({"fold_exclude": "Add"}, False),
        ({"fold_exclude": {"total"}}, False),
        ({"fold_max_bytes": 399}, False),
    ],
)
def test_constants_fold_unless_they_are_excluded_or_too_large(options, folds):
    g = scaled_sum().optimize(**options)
    assert {"a", "b", "total"} & set(names(g)) == (set() if folds else {"a", "b", "total"})
    assert ops_of(g) == (["multiply"] if folds else ["add", "multiply"])
    np.testing.assert_array_equal(g.compile()(x=RAMP)[0], 2 * RAMP**2)


@pytest.mark.parametrize("options", [{"fold_exclude": ["ad"]}, {"fold_exclude": [1]}, {"fold_max_bytes": -1}])
def test_a_bad_limit_on_folding_is_refused(options):
    with pytest.raises(dotgen.DotgenError, match=next(iter(options))):
        scaled_sum().optimize(**options)
    assert gc.isenabled()


def test_an_einsum_of_constants_folds_unless_it_is_excluded():
    g = Graph([dotgen.einsum("i,i", graph.constant(RAMP), RAMP)])
    assert (ops_of(g.optimize()), ops_of(g.optimize(["einsum"]))) == ([], ["dot_general"])
    assert g.compile()() == (100 * 101 * 201 / 6,)


@pytest.mark.parametrize("source", ["constant", "parameter"])
def test_a_shape_folds_whatever_it_is_the_shape_of(source):
    x = graph.parameter("x", (1, 1, 3), "float32")
    shape = graph.shape_of(x if source == "parameter" else np.ones((1, 1, 3)))
    g = Graph([shape.astype("float32") * x])
    assert ops_of(g.optimize()) == ["multiply"]
    assert ops_of(g.optimize(["shape_of"])) == ["shape_of", "astype", "multiply"]
    for optimize in (True, False):
        assert g.compile(optimize)(x=[[[5, 6, 7]]])[0].tolist() == [[[5, 6, 21]]]


def test_an_input_that_folding_leaves_unread_is_still_an_input():
    g = Graph([graph.shape_of(graph.parameter("x", (2,)), name="shape")]).optimize()
    assert (
        str(g)
        == "x: float64[2] = parameter()\nshape: int64[1] = constant() values=[2]\ninput x\noutput shape"
    )
    assert Graph.parse(str(g)).compile()(x=[0, 0]) == (2,)


def test_a_huge_constant_is_never_made():
    big = graph.broadcast(1.0, (10**6, 10**6)) + graph.iota((10**6, 10**6), "float64")
    g = Graph([big]).optimize()
    assert max(node.size for node in g.nodes if node.op == "constant") == 1
    with pytest.raises(MemoryError):
        g.compile()()


def test_unused_nodes_go():
    g = Graph.parse(f"{scaled_sum()}\nunused: int8[] = constant() values=[1]\nspare: int8[] = parameter()")
    assert sorted(names(g)) == ["a", "b", "total", "x", "y"]


def test_common_subexpressions_merge_but_near_misses_do_not():
    x, w = graph.parameter("x", (2, 2)), np.ones((2, 2))
    assert ops_of(Graph([np.sin(x @ w) / np.sin(x @ w)]).optimize()) == ["dot_general", "sin", "divide"]
    different = [
        x / 0.0,
        x / -0.0,
        x.sum(0),
        x.sum(1),
        graph.activation("elu", x),
        graph.activation("elu", x, 2),
    ]
    assert ops_of(Graph(different).optimize()) == ["divide"] * 2 + ["sum"] * 2 + ["activation"] * 2


def test_a_graph_can_be_cut_at_any_inner_node():
    nodes = [graph.parameter("x", (2,)), graph.constant([1.0, 2.0])]
    nodes += [nodes[0] + nodes[1]]
    nodes += [nodes[2] * 3]
    for cut, others, want in [(1, {"x": [1, 1]}, [18, 21]), (2, {}, [15, 18]), (3, {}, [5, 6])]:
        g = Graph([nodes[3]], inputs=[nodes[cut]]).optimize()
        assert [(x.op, x.name) for x in g.inputs] == [("parameter", n) for n in (nodes[cut].name, *others)]
        assert g.compile()(**{nodes[cut].name: [5, 6]}, **others)[0].tolist() == want


def test_inputs_and_outputs_keep_names_that_are_prefixes_of_each_other():
    a, b = (np.exp(graph.parameter("x", (2, 2))) ** 2).named("in"), graph.parameter("in_1", (2, 2))
    g = Graph([(a @ b + a).named("in_1_0"), (a - b).T.T.named("in_")], inputs=[a]).optimize()
    assert names(g) == ["in", "in_1", "in_1_0", "in_"]
    assert ops_of(g) == ["dot_general", "subtract"]


def test_outputs_that_turn_out_equal_keep_their_names_and_get_their_own_arrays():
    x = graph.parameter("x", (2,))
    g = Graph([(-x).named("first"), (-x).named("second"), (x * 1).named("same"), x]).optimize()
    assert steps(g) == [
        "first: float64[2] = negative(x)",
        "second: float64[2] = alias(first)",
        "same: float64[2] = alias(x)",
    ]
    results = g.compile()(x=(a := np.ones(2)))
    assert [r.tolist() for r in results] == [[-1, -1], [-1, -1], [1, 1], [1, 1]]
    assert len({r.ctypes.data for r in (a, *results)}) == 5


def test_a_repeated_name_is_refused():
    with pytest.raises(dotgen.DotgenError, match="two different nodes are named 'x'"):
        Graph([graph.parameter("x", ()) + graph.parameter("x", ())])
