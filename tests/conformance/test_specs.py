"""How a spec is read: labels, ellipses, implicit outputs and broadcasting."""

from functools import reduce

import numpy as np
import opt_einsum
import pytest

import dotgen
from tests.arrays import values
from tests.reference import assert_same


def whole(*shape):
    return values(shape, shape, "float64", whole=True)


@pytest.mark.parametrize(
    "optimize",
    [True, False, "greedy", "optimal", ("greedy", 10**6), [(0, 2), (0, 1)], ["einsum_path", (1, 2), (0, 1)]],
    ids=str,
)
def test_a_label_of_one_operand_alone_is_summed_in_any_order(optimize):
    a, b, c = whole(2, 6, 3), whole(5, 3, 4), whole(8)
    got = dotgen.einsum("iuk,vkj,w->ji", a, b, c, optimize=optimize)
    assert_same(got, (a.sum(1) @ b.sum(0)).T * c.sum())


def test_traces_may_interleave():
    a = whole(4, 2, 3, 2, 4)
    assert_same(dotgen.einsum("abcba", a), a.trace(0, 0, 4).trace(0, 0, 2))


def test_an_implicit_output_sorts_capitals_first_and_numbers_as_numbers():
    a = whole(2, 3, 4)
    assert dotgen.einsum("bZa", a).shape == (3, 4, 2)
    assert dotgen.einsum(a, [100, 27, 3]).shape == (4, 3, 2)
    assert dotgen.einsum("b...", a).shape == (3, 4, 2)


def test_an_ellipsis_broadcasts_from_the_right():
    a, b = whole(5, 2, 1, 3), whole(4, 3, 5)
    wanted = (a[..., None] * b).transpose(1, 2, 3, 0, 4).trace(0, 3, 4)
    assert_same(dotgen.einsum("k...,...k->...", a, b), wanted)
    assert_same(dotgen.einsum(a, [0, ...], b, [..., 0], [...]), wanted)


def test_an_ellipsis_that_the_output_omits_is_summed():
    a, b = whole(3, 1, 4), whole(5, 2)
    assert_same(dotgen.einsum("...i,...j->ij", a, b), np.outer(a.sum((0, 1)), b.sum(0)))
    assert_same(dotgen.einsum("...->", a), a.sum())


def test_size_one_broadcasts_whether_summed_or_kept():
    a, b = whole(4, 1), whole(7, 3)
    assert_same(dotgen.einsum("ik,kj->ij", a, b), a * b.sum(0))
    assert_same(dotgen.einsum("kj,ik->ikj", b, a), a[:, :, None] * b)
    assert_same(dotgen.einsum("kk,kj->j", whole(1, 1), b), whole(1, 1)[0] * b.sum(0))
    assert_same(dotgen.einsum("ik,kj->ij", a, whole(0, 3)), np.zeros((4, 3)))


@pytest.mark.parametrize(
    "spec",
    [
        "  ...i k,\tk ->\n... i ",
        "...ik,\N{EM SPACE}k\N{NO-BREAK SPACE}->...i",
        "\N{HORIZONTAL ELLIPSIS}ik\N{FULLWIDTH COMMA}k\N{RIGHTWARDS ARROW}\N{HORIZONTAL ELLIPSIS}i",
        "...\N{GREEK SMALL LETTER XI}\N{MULTIPLICATION SIGN},\N{MULTIPLICATION SIGN}",
        "...b\u0162,\u0162->...b",  # the two labels share their low byte
        "...\U0001f600k,k",
        b"...ik,k",
        np.str_("...ik,k"),
    ],
    ids=ascii,
)
def test_spellings_of_one_spec(spec):
    a, v = whole(2, 5, 3), whole(3)
    assert_same(dotgen.einsum(spec, a, v), a @ v)


def test_look_alikes_are_labels_in_a_generated_spec():
    odd = "\N{HORIZONTAL ELLIPSIS}\N{RIGHTWARDS ARROW}\N{FULLWIDTH COMMA}\N{EM SPACE}"
    labels = [*map(opt_einsum.get_symbol, range(53)), *odd]
    matrices = [values(n, (2, 2), "uint32") for n in range(len(labels) - 1)]
    spec = ",".join(map(str.__add__, labels, labels[1:])) + "->" + labels[0] + labels[-1]
    assert_same(dotgen.einsum(spec, *matrices), reduce(np.matmul, matrices))


def test_sublists_take_any_number_of_labels_and_any_kind_of_integer():
    matrices = [values(n, (3, 3), "uint64") | np.eye(3, dtype="uint64") for n in range(120)]
    labels = np.arange(121) * 10**12
    arguments = [x for n, matrix in enumerate(matrices) for x in (matrix, labels[n : n + 2])]
    assert_same(dotgen.einsum(*arguments), reduce(np.matmul, matrices))


@pytest.mark.parametrize("dtype", [float, object, np.longdouble])
def test_operands_and_results_may_have_sixty_four_axes(dtype):
    a = whole(2, 3).astype(dtype)
    tall = a.reshape(2, *[1] * 62, 3)
    assert_same(dotgen.einsum("...,...->...", tall, tall).reshape(2, 3), a * a)
    assert_same(dotgen.einsum("i...j->ji", tall), a.T)
    own, other = list(range(64)), list(range(64, 128))
    got = dotgen.einsum(
        tall, own, tall, other, tall, own, tall, other, [0], optimize=[(0, 1), (0, 2), (0, 1)]
    )
    assert_same(got, (a * a).sum(1) * (a * a).sum())


def test_a_generated_spec_may_have_digits_for_labels():
    labels = ["0", *(chr(0x100 + n) for n in range(60)), "9"]
    spec = ",".join(labels[n] + labels[n + 1] for n in range(61)) + "->09"
    shear = np.array([[1, 1], [0, 1]])
    assert dotgen.einsum(spec, *[shear] * 61).tolist() == [[1, 61], [0, 1]]
