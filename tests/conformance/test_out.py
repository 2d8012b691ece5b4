"""`out`, `alpha` and `beta`."""

import numpy as np
import pytest

from tests.arrays import values
from tests.reference import assert_same, check


def whole(*shape, dtype="float32"):
    return values(shape, shape, dtype, whole=True)


@pytest.mark.parametrize("sizes", [(2, 3, 1), (53, 31, 45), (6, 0, 4)], ids=str)
def test_old_contents_are_read_only_if_beta_is_not_zero(engine, sizes):
    m, k, n = sizes
    a, b, old = whole(m, k), whole(k, n), whole(m, n)
    assert_same(engine.einsum("ik,kj->ij", a, b, out=np.full((m, n), np.nan, "float32"), alpha=3), 3 * a @ b)
    assert_same(engine.einsum("ik,kj->ij", a, b, out=old.copy(), alpha=3, beta=-0.5), 3 * a @ b - old / 2)


def test_an_out_with_no_axes_is_itself_returned(engine):
    a, out = whole(9, 14), np.array(5, "float32")
    assert engine.einsum("ij,ij", a, a, out=out, beta=2) is out
    assert out == (a * a).sum() + 10


def test_a_strided_out_of_a_wider_type_keeps_its_gaps(engine):
    a, b = whole(4, 9, dtype="int8") * 40, whole(9, 5, dtype="int8") * 40
    store, wanted = np.full((2, 8, 15), 0.5, "float32")
    wanted[::-2, 1::3] = a.astype(int) @ b
    engine.einsum("ik,kj->ij", a, b, out=store[::-2, 1::3])
    assert_same(store, wanted)


@pytest.mark.parametrize("beta", [0, 1])
def test_out_may_overlap_an_operand(engine, beta):
    # The first round has no overlap, so that the others meet a cached call with the same layouts.
    for operand_at, out_at in [(0, 40), (0, 0), (1, 0), (0, 39)]:
        store, other = whole(80, 40), whole(40, 40)
        operand, out = store[operand_at:][:40], store[out_at:][:40]
        check(engine.einsum, "ik,kj->ij", operand, other, out=out, beta=beta)
        check(engine.einsum, "ij->ji", operand, out=out, beta=beta)
        check(engine.einsum, "ij,j->ij", other, operand[-1], out=out, beta=beta)


def test_out_may_share_just_one_element_with_a_reversed_operand(engine):
    store = whole(1999)
    check(engine.einsum, "i,->i", store[999::-1], store[999, ...], out=store[999:])


def test_out_may_have_interleaved_axes(cpu_engine):
    store = np.zeros(3 * 3 + 2 * 2 + 1, "float32")
    out = np.lib.stride_tricks.as_strided(store, (2, 3), (12, 8))
    check(cpu_engine.einsum, "ik,kj->ij", whole(2, 5), whole(5, 3), out=out)
