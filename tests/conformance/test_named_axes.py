"""Patterns of names, with brackets. Expected values are NumPy's, on arrays reshaped by hand."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dotgen
from dotgen import graph
from tests.arrays import values
from tests.reference import assert_same

SCORES = "b q (head d), b k (head d) -> b head q k"
Q, K = values(0, (2, 3, 20), "float64", True), values(1, (2, 6, 20), "float64", True)
WANTED = np.einsum("bqhd,bkhd->bhqk", Q.reshape(2, 3, 4, 5), K.reshape(2, 6, 4, 5))


def test_attention_scores(engine):
    assert_same(engine.einsum(Q, K, SCORES, sizes={"head": 4}), WANTED)
    assert_same(engine.einsum(Q, K, SCORES, sizes={"d": np.int64(5), "head": 4, "b": 2}), WANTED)
    assert engine.einsum(Q, K, SCORES, sizes={"head": 5}).shape == (2, 5, 3, 6)


@pytest.mark.parametrize(
    ("pattern", "shapes", "sizes", "spec", "split", "result"),
    [
        ("row col, col -> row", [(2, 3), (3,)], None, "ij,j->i", None, (2,)),
        ("ij, ij ->", [(3,), (3,)], None, "i,i->", None, ()),
        ("x x -> x", [(3, 3)], None, "ii->i", None, (3,)),
        ("λ' _n2, _n2 -> λ'", [(2, 3), (3,)], None, "ij,j->i", None, (2,)),
        ("... a, a b -> b ...", [(4, 5, 2), (2, 3)], None, "...a,ab->b...", None, (3, 4, 5)),
        ("... a, a b -> (...) b", [(4, 5, 2), (2, 3)], None, "...a,ab->...b", None, (20, 3)),
        ("... a -> (a ...)", [(2,)], None, "a->a", None, (2,)),
        ("(a b), b -> a", [(6,), (3,)], None, "ab,b->a", [(2, 3), (3,)], (2,)),
        ("(a b), (b c), c -> a", [(6,), (12,), (4,)], None, "ab,bc,c->a", [(2, 3), (3, 4), (4,)], (2,)),
        ("(a b), b -> a", [(6,), (1,)], {"a": 2}, "ab,b->a", [(2, 3), (1,)], (2,)),
        ("(a a) ->", [(9,)], {"a": 3}, "aa->", [(3, 3)], ()),
        ("a b, c d -> (a c) (b d)", [(2, 3), (4, 5)], None, "ab,cd->acbd", None, (8, 15)),
        ("a 1 b () -> () b 1", [(2, 1, 3, 1)], None, "ab->b", [(2, 3)], (1, 3, 1)),
        ("a, a -> 1", [(3,), (3,)], None, "a,a->", None, (1,)),
        ("(a b) c -> (c a)", [(0, 4)], {"a": 3}, "abc->ca", [(3, 0, 4)], (12,)),
        ("(a b) c -> (c b)", [(0, 4)], {"a": 3}, "abc->cb", [(3, 0, 4)], (0,)),
        (", (a b) -> b", [(), (6,)], {"a": 2}, ",ab->b", [(), (2, 3)], (3,)),
    ],
)
def test_forms(pattern, shapes, sizes, spec, split, result):
    arrays = [values(n, shape, "int32") for n, shape in enumerate(shapes)]
    wanted = np.einsum(spec, *map(np.reshape, arrays, split or shapes)).reshape(result)
    assert_same(dotgen.einsum(*arrays, pattern, sizes=sizes), wanted)
    assert_same(dotgen.plan(*shapes, pattern, shapes=True, sizes=sizes)(*arrays), wanted)


def test_a_spec_that_comes_first_is_still_in_letters_and_lists_are_operands():
    assert (
        dotgen.einsum("a b -> b a", np.ones((2, 3))).shape == dotgen.einsum("ab->ba", np.ones((2, 3))).shape
    )
    assert_same(dotgen.einsum([1, 2, 3, 4], [1, 10], "(a b), b -> a"), [21, 43])


def test_infinities_stay_in_their_group(engine):
    x = np.array([np.inf, 1, 2, 3, -np.inf, np.inf])
    assert_same(engine.einsum(x, np.ones(2), "(a b), b -> a"), [np.inf, 5, np.nan])


def test_brackets_are_strides_where_they_can_be():
    x = np.arange(96.0).reshape(8, 12)[::-2, ::2]
    view = dotgen.einsum(x, "a (b c) -> c a b", sizes={"c": 2})
    assert np.shares_memory(view, x)
    assert_same(view, x.reshape(4, 3, 2).transpose(2, 0, 1))
    y = np.arange(24.0).reshape(2, 3, 4)
    assert np.shares_memory(dotgen.einsum(y, "a b c -> c (a b)"), y)
    assert_same(dotgen.einsum(y, "a b c -> (c a) b"), y.transpose(2, 0, 1).reshape(8, 3))


def test_out_may_have_any_strides(engine):
    store = np.ones((40, 18))
    a, b = values(0, (4, 3), "float64", True), values(1, (5, 6), "float64", True)
    out = store[::-2]
    assert engine.einsum(a, b, "a b, c d -> (a c) (b d)", out=out, beta=2) is out
    assert_same(out, np.kron(a, b) + 2)
    assert (store[::2] == 1).all()


@pytest.mark.parametrize(
    ("shapes", "pattern", "sizes", "kind", "words"),
    [
        (
            [(5, 6), (7, 3)],
            "row inner, inner col -> row col",
            None,
            ValueError,
            r"'inner' has size 6.*size 7",
        ),
        ([(2, 20), (4,)], "b (head d), b -> head", {"head": 4}, ValueError, r"'b' has size 2.*\(2, 20\)"),
        ([(20,)], "(head d) -> d", None, ValueError, "all but one of 'head', 'd'"),
        ([(0,)], "(head d) -> d", {"head": 0}, ValueError, "unless sizes gives 'd'"),
        (
            [(20,)],
            "(head d) -> d",
            {"head": 3},
            ValueError,
            r"not split into \(head d\): 'head' is 3 in sizes",
        ),
        ([(20,), (24,)], "(h d), (h d) -> h", {"h": 4}, ValueError, "'d' is 5 in operand 0"),
        ([(20,)], "time -> time", {"time": 3}, ValueError, "does not fit 'time'"),
        ([(20,)], "(head d) -> d", {"heads": 4}, ValueError, "'heads', which is not a name"),
        ([(20,)], "(head d) -> d", {"head": -4}, ValueError, "negative"),
        ([(20,)], "(head d) -> d", {"head": 4.0}, TypeError, "must be an integer"),
        ([(20,)], "(head d) -> d", {"head": True}, TypeError, "must be an integer"),
        ([(20,)], "(head d) -> d", [4], TypeError, "must be a dict"),
        ([(2, 3)], "(a b) -> a", {"a": 2}, ValueError, "has 2 axes"),
        ([(2, 3)], "a 1 -> a", None, ValueError, "the pattern says 1"),
        ([(2,)], "time -> other", None, ValueError, "'other'"),
        ([(2,)], "time -> time time", None, ValueError, "'time'"),
        ([(2,)], "time", None, ValueError, "needs '->'"),
        ([(2,)], "a, b -> a", None, ValueError, "2 terms"),
        ([(2, 2), (2, 2)], "ij,jk->ik", None, ValueError, "goes before the arrays"),
        ([(2,)], "((a b) c) -> a", None, ValueError, "nested"),
        ([(2,)], "(a b -> a", None, ValueError, "not closed"),
        ([(2,)], "a) -> a", None, ValueError, "closes nothing"),
        ([(2,)], "(a 2) -> a", None, ValueError, "only number"),
        ([(2,)], "(a ...) -> a", None, ValueError, "only in the output"),
        ([(2,)], "a -> a, a", None, ValueError, "one term"),
        ([(2,)], "a+b -> a", None, ValueError, "is not a name"),
        ([(6,)], "(a b) -> (b a)", {"a": 2}, ValueError, r"out has shape \(2, 3\).*\(6,\)"),
    ],
)
def test_a_fault_is_told_in_names_and_leaves_out_alone(shapes, pattern, sizes, kind, words):
    out = np.full((2, 3), 7.0)
    with pytest.raises(kind, match=words) as raised:
        dotgen.einsum(*map(np.ones, shapes), pattern, sizes=sizes, out=out)
    assert isinstance(raised.value, dotgen.DotgenError)
    assert (out == 7).all()


def test_carets_are_under_the_whole_name():
    with pytest.raises(ValueError, match="inner") as raised:
        dotgen.einsum(np.ones((5, 6)), np.ones(7), "row inner, inner -> row")
    assert str(raised.value).splitlines()[1:] == ["    row inner, inner -> row", "        ^^^^^  ^^^^^"]


@pytest.mark.parametrize("function", [dotgen.einsum, dotgen.plan, dotgen.einsum_path])
def test_sizes_need_a_pattern(function):
    with pytest.raises(ValueError, match="sizes is for a pattern"):
        function("i->i", np.ones(2), sizes={"i": 2})


def test_patched_numpy_takes_no_pattern():
    with dotgen.patched(), pytest.raises((TypeError, ValueError)):
        np.einsum(np.ones(2), "time -> time")


@pytest.mark.parametrize("constants", [[], [0], [1], [0, 1]])
def test_a_plan_keeps_its_brackets_in_a_file_and_a_pickle(constants, tmp_path):
    plan = dotgen.plan(
        Q, K, "b q (head d), b k (head d) -> (b head) q k", sizes={"d": 5}, constants=constants
    )
    plan.save(tmp_path / "a.plan")
    own = [x for n, x in enumerate([Q, K]) if n not in constants]
    for each in plan, dotgen.Plan.load(tmp_path / "a.plan"), pickle.loads(pickle.dumps(plan)):
        assert_same(each(*own), WANTED.reshape(8, 3, 6))
        out = np.zeros((6, 3, 8)).T
        assert each(*own, out=out) is out
        assert_same(out, WANTED.reshape(8, 3, 6))
    assert constants or "head" in plan.explain()


def test_a_plan_refuses_other_shapes_of_the_same_size():
    plan = dotgen.plan(Q, K, SCORES, sizes={"head": 4}, constants=[0])
    with pytest.raises(
        ValueError, match=r"operand 1 has shape \(6, 2, 20\), but the plan is for \(2, 6, 20\)"
    ):
        plan(K.reshape(6, 2, 20))
    with pytest.raises(ValueError, match="takes 1 operand beside its constants, not 2"):
        plan(Q, K)


def test_slices_on_an_executor():
    arrays = [values(n, (144,), "int64") for n in range(6)]
    pattern = "(a b), (a c), (a d), (b c), (b d), (c d) -> (b a)"
    plan = dotgen.plan(*arrays, pattern, sizes={"a": 12}, max_bytes=6000)
    wanted = np.einsum("ab,ac,ad,bc,bd,cd->ba", *[x.reshape(12, 12) for x in arrays]).ravel()
    assert plan.slices > 1
    with ThreadPoolExecutor(2) as pool:
        assert_same(plan(*arrays, executor=pool), wanted)
    assert_same(dotgen.einsum(*arrays, pattern, sizes={"a": 12}, max_bytes=6000), wanted)


def test_in_a_graph():
    merged = graph.jit(lambda q, k: dotgen.einsum(q, k, "b q (h d), b k (h d) -> b (h q) k", sizes={"h": 4}))
    assert_same(merged(Q, K), WANTED.reshape(2, 12, 6))
