"""A seeded sample of the soak, and proof that its checks can fail."""

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.cases import random_case
from tests.engines import CPU_ROUTES, available
from tests.reference import DTYPES, check, expected
from tests.soak import soak


def test_every_cpu_route_agrees_with_the_reference():
    available("packed")
    tally = soak("cpu", 0, range(200_000), seconds=20)
    assert not tally["failures"]
    assert all(tally[f"steps on {route}"] for route in CPU_ROUTES), tally
    assert tally["ragged products"]


def test_every_emulated_route_agrees_with_the_reference():
    available("cuda")
    tally = soak("emulator", 0, range(0, 5000, 7), seconds=8)  # one GPU, so that one process starts
    assert not tally["failures"]
    assert tally["cases"]


@pytest.mark.parametrize("route", ["tiled", "skinny"])
def test_a_kernel_with_one_padded_operand_stays_in_bounds_in_its_first_check(route):
    dense, padded = values(0, (256, 2), "int32"), values(1, (9, 4), "int32")[:, :2]
    check(available(f"cuda:{route}").einsum, "mk,nk->nm", dense, padded, order="C")


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("whole", [False, True])
def test_the_reference_notices_one_lost_term(dtype, whole):
    a, b = values(0, (6, 50), dtype, whole), values(1, (50, 7), dtype, whole)
    with pytest.raises(AssertionError, match="wrong"):
        expected("ik,kj->ij", a, b).check(dotgen.einsum("ik,kj->ij", a[:, 1:], b[1:]))


def test_the_reference_notices_products_in_a_lower_precision():
    a = values(0, (20, 50), "float64")
    with pytest.raises(AssertionError, match="wrong"):
        expected("ik,jk->ij", a, a).check(a.astype("float32") @ a.T)


def test_a_case_notices_a_stray_write():
    case = random_case(0, 0)

    def careless(*arguments, **options):
        result = dotgen.einsum(*arguments, **options)
        case.stores[0].reshape(-1).view(np.uint8)[0] ^= 1
        return result

    with pytest.raises(AssertionError, match="memory outside the result"):
        case.check(careless)
