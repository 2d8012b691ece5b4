"""Each rewrite of a product's operands: where it fires and where it must not, and its values."""

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.graphs import assert_agree, ops_of, steps
from tests.rewrites import PLAIN, RELU, constant, optimised, relu, whole


@pytest.mark.parametrize("flip_x", [0, 1])
@pytest.mark.parametrize("flip_w", [0, 1])
def test_transposes_become_dimension_numbers(flip_x, flip_w):
    g = optimised(lambda x, w: (x.T if flip_x else x) @ (w.T if flip_w else w), x=(3, 3), w=(3, 3))
    assert steps(g) == [f"_: float32[3,3] = dot_general(x, w) contracting=[[{1 - flip_x}],[{flip_w}]]"]


def test_a_transposed_result_is_written_in_place():
    g = optimised(lambda x, w: (x @ w).T, x=(2, 3), w=(3, 4))
    assert steps(g) == [f"_: float32[4,2] = dot_general(x, w) {PLAIN} permutation=[1,0]"]


def test_a_product_that_is_read_twice_is_not_transposed():
    assert ops_of(optimised(lambda x, w: [(y := x @ w), y.T], x=(2, 3), w=(3, 4))) == [
        "dot_general",
        "transpose",
    ]


def test_a_conversion_is_left_to_the_kernel_unless_it_rounds():
    g = optimised(lambda x, w: x.astype("float32") @ w, x=whole((2, 3), "int8"), w=(3, 4))
    assert steps(g) == [f"_: float32[2,4] = dot_general(x, w) {PLAIN}"]
    g = optimised(lambda x, w: x.astype("float16") @ w, x=whole((2, 3)) / 7, w=np.eye(3, dtype="float32"))
    assert ops_of(g) == ["astype", "dot_general"]


def test_a_sum_of_elementwise_products_is_a_product():
    g = optimised(lambda x, w: (x * w).sum(1), x=(2, 3), w=(3,))
    assert steps(g) == [f"_: float32[2] = dot_general(x, w) {PLAIN}"]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        pytest.param(lambda x, w: [(y := x * w), y.sum(1)], "float32", id="read again"),
        pytest.param(lambda x, w: (x * w).sum(0), "float32", id="one factor lacks the axis"),
        pytest.param(lambda x, w: (x * w).sum(1), "int8", id="the products wrap before a wider sum"),
    ],
)
def test_other_sums_of_elementwise_products_stay(function, dtype):
    assert ops_of(optimised(function, dtype=dtype, x=(2, 3), w=(3,))) == ["multiply", "sum"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int32"])
def test_a_concatenation_times_a_constant_is_a_sum_of_products(dtype):
    def function(a, b, d):
        return np.concatenate([a, b, d], 1) @ constant(a, (6, 2))

    g = optimised(function, dtype=dtype, a=(2, 2), b=(2, 3), d=(2, 1))
    wide = "float32" if dtype == "float16" else dtype
    assert steps(g) == [
        f"_: {wide}[2,2] = dot_general(a, _) {PLAIN}",
        f"_: {wide}[2,2] = dot_general(b, _, _) {PLAIN}",
        f"_: {dtype}[2,2] = dot_general(d, _, _) {PLAIN}",
    ]


def test_the_first_of_those_products_takes_the_bias_and_the_last_the_activation(engine):
    def function(a, b, bias):
        return relu(constant(a, (2, 5)) @ np.concatenate([a, b]) - bias)

    assert steps(optimised(function, engine, a=(2, 4), b=(3, 4), bias=(4,))) == [
        f"_: float32[2,4] = dot_general(_, a, bias) {PLAIN} beta=-1",
        f"_: float32[2,4] = dot_general(_, b, _) {PLAIN} {RELU}",
    ]


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda a, w: np.concatenate([a, a], 1) @ w, id="no constant"),
        pytest.param(lambda a, w: np.concatenate([a, a]) @ constant(a, (2, 3)), id="a free axis"),
        pytest.param(
            lambda a, w: [(j := np.concatenate([a, a], 1)), j @ constant(a, (4, 3))], id="read again"
        ),
        pytest.param(lambda a, w: np.concatenate([a, a], 1) @ constant(a, (4, 40_000)), id="a large result"),
    ],
)
def test_other_concatenations_stay(function):
    assert ops_of(optimised(function, a=(2, 2), w=(4, 3))) == ["concat", "dot_general"]


def sliced_product(table_axis, other_axis, first, sizes=None, other=None):
    """A row or a column of a table, at a start that comes at run time, times a constant."""
    table, fixed = whole((6, 4) if table_axis == 0 else (4, 6)), whole((6, 3) if other_axis == 0 else (3, 6))
    sizes = sizes or ((6, 1) if table_axis == 0 else (1, 6))
    start = graph.parameter("i", (), "int32")
    part = graph.dynamic_slice(graph.constant(table, "table"), [start, start], sizes)
    operands, axes = [part, fixed if other is None else other], [[table_axis], [other_axis]]
    order = 1 if first else -1
    g = graph.Graph([dotgen.dot_general(*operands[::order], (axes[::order], ((), ())))])
    return g, lambda i: np.tensordot(*[np.take(table, [i], 1 - table_axis), fixed][::order], axes[::order])


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("other_axis", [0, 1])
@pytest.mark.parametrize("table_axis", [0, 1])
def test_a_product_of_a_sliced_constant_is_a_slice_of_a_folded_one(engine, table_axis, other_axis, first):
    g, want = sliced_product(table_axis, other_axis, first)
    line = "[1,3] = dynamic_slice(_, i, _)" if first else "[3,1] = dynamic_slice(_, _, i)"
    assert steps(g.optimize()) == [f"_: float32{line}"]
    for start, clamped in [(2, 2), (-5, 0), (2**31 - 1, 3)]:
        assert_agree(engine, g, {"i": np.array(start, "int32")}, [want(clamped)])


def test_a_slice_stays_before_a_product_that_cannot_be_folded():
    kept, (g, _) = ["dynamic_slice", "dot_general"], sliced_product(1, 0, True)
    assert ops_of(g.optimize(fold_max_bytes=4 * 3 * 4)) == ["dynamic_slice"]
    assert ops_of(g.optimize(fold_max_bytes=4 * 3 * 4 - 1)) == kept
    assert ops_of(g.optimize(fold_exclude=["dot_general"])) == kept
    unknown = graph.parameter("w", (6, 3), "float32")
    assert ops_of(sliced_product(1, 0, True, other=unknown)[0].optimize()) == kept
    assert ops_of(sliced_product(1, 0, True, (1, 5), whole((5, 3)))[0].optimize()) == kept  # cuts the sum


@pytest.mark.parametrize(
    ("shape", "function", "line"),
    [
        (
            (2, 3, 4),
            lambda x: constant(x, (5, 6)) @ x.transpose(1, 0, 2).reshape(6, 4),
            "[5,4] = dot_general(_, x) contracting=[[1,2],[0,1]]",
        ),
        (
            (2, 3, 4),
            lambda x: np.tensordot(x.transpose(1, 0, 2).reshape(6, 4), constant(x, (5, 6)), (0, 1)),
            "[4,5] = dot_general(x, _) contracting=[[0,1],[1,2]]",
        ),
        (
            (2, 2, 3, 5),
            lambda x: (
                x.transpose(0, 2, 1, 3).reshape(2, 6, 5).transpose(0, 2, 1).reshape(2, 30)
                @ constant(x, (30, 4))
            ),
            "[2,4] = dot_general(x, _) contracting=[[1,2,3],[0,1,2]]",
        ),
        (
            (2, 2, 3, 4),
            lambda x: np.einsum(
                "bkm,bkn->bmn", x.transpose(0, 2, 1, 3).reshape(2, 6, 4), constant(x, (2, 6, 3))
            ),
            "[2,4,3] = dot_general(x, _) contracting=[[1,2],[1,2]] batch=[[0],[0]]",
        ),
    ],
)
def test_a_shuffle_of_summed_axes_moves_to_the_constant(shape, function, line):
    assert steps(optimised(function, x=shape)) == [f"_: float32{line}"]


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x, w: x.transpose(0, 2, 1).reshape(2, 12) @ w, id="no constant"),
        pytest.param(lambda x, w: x.transpose(1, 0, 2).reshape(6, 4) @ constant(x, (4, 2)), id="free axes"),
        pytest.param(lambda x, w: x.transpose(0, 2, 1).reshape(4, 6) @ constant(x, (6, 2)), id="mixed axes"),
    ],
)
def test_other_shuffles_stay(function):
    assert ops_of(optimised(function, x=(2, 3, 4), w=(12, 2))) == ["transpose", "reshape", "dot_general"]
