"""`ragged_dot` on torch tensors, beside a loop of torch's own products."""

from functools import partial

import numpy as np
import pytest

import dotgen
from dotgen.core.errors import DTypeError, ShapeError
from tests.compat.tensors import check_gradients, leaves, torch

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")

SIZES = [2, 0, 3]
SHAPES = (6, 3), (3, 3, 2)


def looped(lhs, rhs, sizes):
    *groups, rest = lhs.split([*sizes, len(lhs) - sum(sizes)])
    products = [x @ y for x, y in zip(groups, rhs, strict=True)]
    return torch.cat([*products, products[0].new_zeros(len(rest), rhs.shape[2])])


def assert_same_with_gradients(ours, theirs, operands):
    results = [function(*operands) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(x.abs().square().sum(), operands) for x in results])


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_sizes_may_be_a_list_an_array_or_a_tensor(form):
    ours = partial(dotgen.ragged_dot, group_sizes=form(SIZES))
    assert_same_with_gradients(ours, partial(looped, sizes=SIZES), leaves(*SHAPES))
    with pytest.raises(ShapeError, match="add up to 7"):
        dotgen.ragged_dot(*leaves(*SHAPES), form([2, 2, 3]))
    with pytest.raises(DTypeError, match="must be integers"):
        dotgen.ragged_dot(*leaves(*SHAPES), form([2.0, 2.0, 1.0]))


@pytest.mark.parametrize("types", [("float64",) * 2, ("complex128",) * 2, ("float64", "complex128")])
def test_first_and_second_derivatives(types):
    operands = [leaves(shape, dtype=dtype)[0] for shape, dtype in zip(SHAPES, types, strict=True)]
    check_gradients(lambda x, y: dotgen.ragged_dot(x, y.conj(), SIZES), operands)


def test_gradients_are_zero_where_no_group_reaches_even_beside_nan():
    lhs, rhs = (x.detach() for x in leaves(*SHAPES))
    lhs[5], rhs[1] = np.nan, np.inf
    cotangent = torch.ones(6, 2, dtype=lhs.dtype).index_fill(0, torch.tensor(5), np.nan)
    ours, theirs = (
        torch.func.vjp(lambda x, y, f=f: f(x, y, SIZES), lhs, rhs)[1] for f in (dotgen.ragged_dot, looped)
    )
    torch.testing.assert_close(got := ours(cotangent), theirs(cotangent))
    assert not got[0][5].any()
    assert not got[1][1].any()


def test_types_follow_torch():
    lhs, rhs = operands = leaves(*SHAPES, dtype="float32", whole=True)
    with torch.autocast("cpu"):
        assert_same_with_gradients(
            *[lambda x, y, f=f: f(x, y, SIZES) for f in (dotgen.ragged_dot, looped)], operands
        )
    torch.testing.assert_close(
        dotgen.ragged_dot(lhs.long(), rhs.half(), SIZES), looped(lhs, rhs, SIZES).half()
    )
    wide = partial(dotgen.ragged_dot, group_sizes=SIZES, preferred_element_type=torch.float32)
    assert_same_with_gradients(lambda x, y: wide(x.half(), y.half()), partial(looped, sizes=SIZES), operands)


def test_vmap_and_batched_gradients():
    lhs, rhs = leaves((2, 6, 3), SHAPES[1])
    every = [SIZES, [0, 6, 0]]
    got = torch.vmap(dotgen.ragged_dot, (0, None, 0))(lhs, rhs, torch.tensor(every))
    torch.testing.assert_close(got, torch.stack([looped(x, rhs, s) for x, s in zip(lhs, every, strict=True)]))
    jacobians = [
        torch.autograd.functional.jacobian(partial(f, lhs[0], **{name: SIZES}), rhs, vectorize=True)
        for f, name in [(dotgen.ragged_dot, "group_sizes"), (looped, "sizes")]
    ]
    torch.testing.assert_close(*jacobians)


def test_one_compiled_graph_serves_all_sizes_and_rows():
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda *x: dotgen.ragged_dot(*x).sin(), fullgraph=True, dynamic=True, backend=counter
    )
    for rows, sizes in [(6, SIZES), (6, [0, 1, 5]), (11, [4, 4, 2])]:
        assert_same_with_gradients(
            lambda x, y, sizes=sizes: compiled(x, y, torch.tensor(sizes)),
            lambda x, y, sizes=sizes: looped(x, y, sizes).sin(),
            leaves((rows, 4), (3, 4, 2)),
        )
    assert counter.frame_count == 1
    with pytest.raises(ShapeError, match="add up to 12"):
        compiled(*leaves((11, 4), (3, 4, 2)), torch.tensor([4, 4, 4]))


def test_a_list_of_sizes_is_a_constant_of_a_compiled_graph():
    compiled = torch.compile(lambda x, y: dotgen.ragged_dot(x, y, SIZES), fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(compiled, partial(looped, sizes=SIZES), leaves(*SHAPES))
