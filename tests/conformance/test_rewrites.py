"""Each rewrite where it fires and where it must not, on the canonical text, and its values."""

import numpy as np
import pytest

import dotgen
from dotgen import graph
from dotgen.graph.compiled import Body
from dotgen.graph_call import prepare
from dotgen.interop.host import HOST
from tests.arrays import values
from tests.convolutions import ACTIVATIONS
from tests.engines import Engine
from tests.graphs import assert_agree, ops_of, run, steps

NATIVE = Engine("native")
PLAIN = "contracting=[[1],[0]]"
RELU = 'activation=["relu",0.0,0.0]'


def whole(shape, dtype="float32"):
    return values(sum(shape), shape, dtype, whole=True)


def optimised(function, engine=NATIVE, dtype="float32", **shapes):
    """Return the optimised graph of a function, which agrees with the function run eagerly on arrays."""
    inputs = {
        name: whole(shape, dtype) if isinstance(shape, tuple) else shape for name, shape in shapes.items()
    }
    outputs = function(**{name: graph.parameter(name, a.shape, a.dtype) for name, a in inputs.items()})
    wanted, g = function(**inputs), graph.Graph(outputs)
    assert_agree(engine, g, inputs, wanted if isinstance(wanted, list) else [wanted], rtol=1e-6)
    return g.optimize()


def constant(like, shape):
    value = whole(shape, like.dtype)
    return value if isinstance(like, np.ndarray) else graph.constant(value, "c")


def relu(x):
    return np.maximum(x, 0)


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


@pytest.mark.parametrize("addend", [(2, 3, 5), (5,), (2, 1, 1), ()], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int8"])
def test_an_addend_fuses_with_batch_axes_too(dtype, addend):
    g = optimised(lambda x, w, b: b + x @ w, dtype=dtype, x=(2, 3, 4), w=(2, 4, 5), b=addend)
    assert steps(g) == [f"_: {dtype}[2,3,5] = dot_general(x, w, b) contracting=[[2],[1]] batch=[[0],[0]]"]


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        (lambda y, b: relu(y * 0.5 + b), f"alpha=0.5 {RELU}"),
        (lambda y, b: np.square(b - y), 'alpha=-1 activation=["square",1.0,0.0]'),
        (lambda y, b: np.clip(y + b, 0, 6), 'activation=["bounded_relu",6.0,0.0]'),
    ],
)
def test_numpys_spellings_of_an_epilogue_fuse(engine, function, fields):
    g = optimised(lambda x, w, b: function(x @ w, b), engine, x=(2, 3), w=(3, 4), b=(4,))
    assert steps(g) == [f"_: float32[2,4] = dot_general(x, w, b) {PLAIN} {fields}"]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_fuses_into_the_last_step_of_an_einsum(engine, name):
    inputs = {
        "x": values(0, (2, 3), "float32"),
        "w": values(1, (3, 3), "float32"),
        "b": values(2, (3,), "float32"),
    }
    x, w, b = (graph.parameter(key, a.shape, a.dtype) for key, a in inputs.items())
    g = graph.Graph([graph.activation(name, dotgen.einsum("ai,ij,jk->ak", x, w, w / 4) + b, 0.75, -0.5)])
    assert sorted(ops_of(g.optimize())) == ["divide", "dot_general", "dot_general"]
    assert steps(g.optimize())[-1].endswith(f'activation=["{name}",0.75,-0.5]')
    want = ACTIVATIONS[name](
        inputs["x"].astype(float) @ inputs["w"] @ inputs["w"] / 4 + inputs["b"], 0.75, -0.5
    )
    np.testing.assert_allclose(run(engine, g, inputs, optimize=True)[0], want, rtol=2e-5, atol=2e-6)


def convolve(x, w):
    return dotgen.conv(x, w, padding=1)


@pytest.mark.parametrize("product", [np.matmul, convolve])
@pytest.mark.parametrize(
    ("function", "after"),
    [
        pytest.param(lambda y, b: relu(y + b), [], id="nothing else reads it"),
        pytest.param(lambda y, b: [y + b, y], ["add"], id="it is an output"),
        pytest.param(lambda y, b: (y + b) * y, ["add", "multiply"], id="another node reads it"),
        pytest.param(lambda y, b: y + y, ["add"], id="it is its own addend"),
        pytest.param(lambda y, b: [relu(z := y + b), z], ["maximum"], id="the biased value is an output"),
        pytest.param(lambda y, b: relu(y) + b, ["add"], id="the bias follows the activation"),
        pytest.param(lambda y, b: y + np.ones((2, 1, 1, 1), "float32"), ["add"], id="the sum is larger"),
        pytest.param(lambda y, b: y + np.ones(3), ["astype", "add"], id="the sum is wider"),
    ],
)
def test_a_bias_merges_only_with_a_product_that_nothing_else_reads(product, function, after):
    g = optimised(lambda x, w, b: function(product(x, w), b), x=(3, 3, 3), w=(3, 3, 3), b=(3, 1))
    assert [op for op in ops_of(g) if op != "reshape"][1:] == after


def test_a_bias_along_another_axis_is_not_taken_for_the_channels():
    g = optimised(lambda x, w, b: convolve(x, w) + b, x=(3, 3, 3), w=(3, 3, 3), b=(3,))
    assert [line.partition(" input")[0] for line in steps(g)] == [
        "_: float32[1,1,3] = reshape(b)",
        "_: float32[3,3,3] = conv(x, w, _)",
    ]


GEOMETRY = "input=[2,2,2] filter=[2,2,1] stride=[1] padding=[[0,0]] dilation=[1] groups=1 channels_last=false"
BACKWARD = f"""
x: float32[2,2,2] = parameter()
y: float32[2,2,2] = parameter()
z: float32[2,2,2] = parameter()
w: float32[2,2,1] = parameter()
db: float32[2] = sum(y) kept=[1]
rows: float32[2] = sum(y) kept=[2]
later: float32[2,2,2] = add(x, db)
dx: float32[2,2,2] = conv_input_grad(w, y) {GEOMETRY}
dw: float32[2,2,1] = conv_filter_grad({{}}) {GEOMETRY}
output {{}}
"""


@pytest.mark.parametrize(
    ("reads", "outputs", "merges"),
    [
        pytest.param("x, y", "dx, dw, db", True, id="both siblings"),
        pytest.param("x, y", "db, dw", True, id="the filter gradient alone"),
        pytest.param("x, y", "dx, db", False, id="no filter gradient"),
        pytest.param("y, x", "dx, dw, db", False, id="read in the other role"),
        pytest.param("x, z", "dw, db", False, id="another incoming gradient"),
        pytest.param("x, y", "dw, rows", False, id="a sum over the channels"),
        pytest.param("later, y", "dw, db", False, id="the filter gradient needs the sum"),
    ],
)
def test_a_bias_gradient_merges_only_with_its_sibling(reads, outputs, merges):
    g = graph.Graph.parse(BACKWARD.format(reads, outputs))
    lines = steps(g.optimize())
    assert (f"_: float32[2,3,1] = conv_filter_bias_grad(x, y) {GEOMETRY}" in lines) == merges
    assert any("= sum(y)" in line for line in lines) != merges
    inputs = {node.name: values(n, node.shape, "float32", whole=True) for n, node in enumerate(g.inputs)}
    assert_agree(NATIVE, g, inputs, run(Engine("numpy"), g, inputs))


@pytest.mark.parametrize(
    ("groups", "width", "padding", "merges"),
    [
        (1, 5, 0, True),
        (2, 5, 0, True),
        (1, 10**6, 1, True),
        pytest.param(4, 5, 0, False, id="depthwise"),
        pytest.param(1, 10**6, 0, False, id="it would take a large copy"),
    ],
)
def test_grad_leads_to_that_merge_where_it_pays(groups, width, padding, merges):
    x, w, b = (
        graph.parameter(*own) for own in [("x", (1, 4, width)), ("w", (4, 4 // groups, 2)), ("b", (4,))]
    )
    loss = np.sin(dotgen.conv(x, w, groups=groups, padding=padding) + b[:, None]).sum()
    assert ("sum" not in ops_of(graph.Graph(graph.grad(loss, [x, w, b])).optimize())) == merges


def allocated(g, *arrays):
    """Return the bytes of all the intermediates that the graph needs on the CPU."""
    signatures = tuple((a.shape, a.strides, a.dtype) for a in arrays)
    return sum(
        prepare(Body(g.inputs, g.outputs), signatures, HOST, None, False).schedule.intermediates.values()
    )


@pytest.mark.parametrize("spec", ["ij,jk->ik", "ij,ik->jk"])
@pytest.mark.parametrize("producer", [np.exp, lambda x: np.sqrt(x + 1)], ids=["exp", "two steps"])
def test_an_elementwise_producer_needs_no_full_size_temporary(spec, producer):
    a = np.random.default_rng(0).random((2048, 2048), "float32")
    w = np.ones((2048, 2), "float32")
    g = graph.Graph([dotgen.einsum(spec, producer(graph.parameter("x", a.shape, a.dtype)), w)]).optimize()
    assert allocated(g, a) < a.nbytes / 4
    np.testing.assert_allclose(g.compile()(a)[0], np.einsum(spec, producer(a), w, dtype=float), rtol=1e-5)


def test_a_shuffle_against_a_constant_makes_no_copy():
    a = whole((8, 8, 8))
    x = graph.parameter("x", a.shape, a.dtype)
    g = graph.Graph([x.transpose(0, 2, 1).reshape(8, 64) @ whole((64, 8))])
    assert (allocated(g, a), allocated(g.optimize(), a)) == (a.nbytes, 0)


def test_a_convolution_writes_straight_into_the_padding_of_the_next():
    a, w = whole((1, 2, 10)), whole((2, 2, 3))
    g = graph.Graph([convolve(dotgen.conv(graph.parameter("x", a.shape, a.dtype), w), w)])
    assert allocated(g, a) == a.nbytes


def test_a_dynamic_slice_of_a_large_intermediate_sees_all_of_it():
    a = np.random.default_rng(0).random((1024, 4096), "float32")
    part = graph.jit(lambda x, i: graph.dynamic_slice(-x, [i, 0], (512, 4096)))
    np.testing.assert_array_equal(part(a, np.int64(300)), -a[300:812])
