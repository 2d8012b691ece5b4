"""Dimension numbers and batches. Shapes and values are from XLA's dot_operation_test.cc (Apache-2.0)."""

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.reference import assert_same, expected

MATRICES = (((1,), (0,)), ((), ()))
BATCHES = (((2,), (1,)), ((0,), (0,)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_known_batched_products(engine, dtype):
    eye, swap = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
    cube, hypercube = np.arange(1, 9).reshape(2, 2, 2), np.arange(1, 17).reshape(2, 2, 2, 2)
    for lhs, rhs, numbers, wanted in [
        (cube, [eye, eye], BATCHES, cube),
        (cube, eye, (((1,), (1,)), ((0,), (0,))), [[1, 2], [7, 8]]),
        (eye, cube, (((1,), (1,)), ((0,), (0,))), [[1, 2], [7, 8]]),
        (cube[0], cube[1], (((0,), (0,)), ((), ())), [[26, 30], [38, 44]]),
        (
            hypercube,
            [[eye, eye], [swap, swap]],
            dotgen.DotDimensionNumbers(((3,), (2,)), ((0, 1), (0, 1))),
            [cube, [[[10, 9], [12, 11]], [[14, 13], [16, 15]]]],
        ),
    ]:
        got = engine.dot_general(np.array(lhs, dtype), np.array(rhs, dtype), numbers)
        assert_same(got, np.array(wanted, dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_batch_equals_its_matrices_one_by_one(engine, dtype):
    x = np.multiply.outer([[1, 2], [3, 4]], [[1000, 100], [10, 1]]).astype(dtype)
    y = np.multiply.outer([1, 11], np.arange(1, 9).reshape(2, 2, 2)).astype(dtype)
    wanted = [
        [[[1300, 2400], [13, 24]], [[11400, 13600], [114, 136]]],
        [[[42900, 79200], [429, 792]], [[250800, 299200], [2508, 2992]]],
    ]
    with np.errstate(over="ignore"):
        wanted = np.array(wanted, float).astype(dtype)
    assert_same(engine.batch_dot(x, y), wanted)
    for at in np.ndindex(2, 2):
        assert_same(engine.dot(x[at], y[at]), wanted[at])


@pytest.mark.parametrize(
    ("lhs_shape", "rhs_shape", "numbers", "spec"),
    [
        ((7, 17, 10, 13), (7, 9, 10, 13, 6), (((3,), (3,)), ((2, 0), (2, 0))), "ambk,anbkp->bamnp"),
        (
            (7, 5, 17, 10, 13),
            (7, 9, 10, 13, 6, 5),
            (((1, 4), (5, 3)), ((3, 0), (2, 0))),
            "ajmbk,anbkpj->bamnp",
        ),
        ((2, 3), (4, 5), (((), ()), ((), ())), "ab,cd->abcd"),
        ((8, 64, 96), (96, 32, 4), (((2,), (0,)), ((), ())), "abk,kcd->abcd"),
        ((32, 32), (32, 64), (((0,), (0,)), ((), ())), "km,kn->mn"),
        ((2, 1, 2), (2, 2, 1), BATCHES, "bmk,bkn->bmn"),
        ((2, 6, 2), (2, 6, 3), (((1,), (1,)), ((0,), (0,))), "bkm,bkn->bmn"),
    ],
)
def test_result_axes_are_batch_then_lhs_then_rhs(engine, lhs_shape, rhs_shape, numbers, spec):
    lhs, rhs = values(0, lhs_shape, "float32"), values(1, rhs_shape, "float32")
    wanted = expected(spec, lhs, rhs)
    wanted.check(engine.dot_general(lhs, rhs, numbers))
    wanted.check(engine.dot_general(lhs, rhs, numbers, out=np.empty(wanted.low.shape, "float32", "F")))


def test_a_batched_product_of_broadcast_operands_takes_an_addend(engine):
    v = np.array([3, -5], "float32")
    eye, ones = np.eye(2, dtype="float32")[:, None], np.ones((2, 2, 1), "float32")
    out = engine.dot_general(eye, np.broadcast_to(v[:, None], (2, 2, 1)), BATCHES)
    engine.einsum("bmk,bkn->bmn", np.broadcast_to(v, (2, 1, 2)), ones, out=out, beta=1)
    assert_same(out.ravel(), np.array([1, -7], "float32"))


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "shape"),
    [
        ((5, 6), (6, 7), (5, 7)),
        ((5, 6, 11), (5, 11, 7), (5, 6, 7)),
        ((5, 6, 11), (11, 7), (5, 6, 7)),
        ((5, 6, 11), (1, 11, 7), (5, 6, 7)),
        ((6, 11), (5, 11, 7), (5, 6, 7)),
        ((1, 6, 11), (5, 11, 7), (5, 6, 7)),
        ((8, 1, 2, 3), (8, 3, 4), (8, 8, 2, 4)),
        ((8, 8, 2, 3), (8, 1, 3, 2), (8, 8, 2, 2)),
    ],
)
def test_batch_dot_broadcasts_its_leading_axes(engine, x_shape, y_shape, shape):
    x, y = values(0, x_shape, "float32"), values(1, y_shape, "float32")
    got = engine.batch_dot(x, y)
    assert got.shape == shape
    expected("...mk,...kn->...mn", x, y).check(got)


@pytest.mark.parametrize("dtype", ["int32", "uint16", "int16"])
def test_integer_products_wrap_around(engine, dtype):
    rows, columns = np.indices((5, 55, 8))[1], np.indices((5, 8, 200))[2]
    wanted = np.broadcast_to(8 * np.outer(range(55), range(200)), (5, 55, 200))
    assert_same(engine.dot_general(rows.astype(dtype), columns.astype(dtype), BATCHES), wanted.astype(dtype))
    rows, columns = np.indices((16, 2))[0] ** 4, np.indices((2, 98))[1] ** 4
    wanted = 2 * np.outer(range(16), range(98)) ** 4
    assert_same(engine.dot_general(rows.astype(dtype), columns.astype(dtype), MATRICES), wanted.astype(dtype))


@pytest.mark.parametrize(("dtype", "depth"), [("bool", 2), ("int8", 2), ("uint16", 8), ("int32", 55)])
def test_random_integers_and_bools_are_exact(engine, dtype, depth):
    rng = np.random.default_rng(0)
    lhs, rhs = (rng.integers(0, 2 if dtype == "bool" else 2**32, s) for s in ((20, depth), (depth, 20)))
    assert_same(engine.dot(lhs.astype(dtype), rhs.astype(dtype)), (lhs @ rhs).astype(dtype))


def test_int8_times_int16_is_summed_in_int32_on_request(engine):
    lhs, rhs = values(0, (5, 5), "int8"), values(1, (5, 1), "int16").copy("F")
    got = engine.dot_general(lhs, rhs, MATRICES, preferred_element_type="int32")
    assert_same(got, lhs.astype("int32") @ rhs.astype("int32"))
    assert np.abs(got).max() > 2**15
