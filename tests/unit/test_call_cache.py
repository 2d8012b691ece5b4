"""A repeated call takes a short cut, which must notice every way in which the call has changed."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import dotgen
from tests import reference
from tests.arrays import place, values
from tests.cases import random_case


def test_a_repeated_call_gives_what_the_first_did():
    for number in range(400):
        random_case(5, number, work=2000).check(dotgen.einsum, dotgen.einsum)


def test_calls_that_differ_in_one_respect_are_told_apart():
    a, b = values(0, (6, 6), "float32"), values(1, (6, 6), "float32")
    misaligned, swapped = (place(b, (6, 1), **{quirk: True})[0] for quirk in ("misaligned", "swapped"))
    operands = [b, b.T, b[::-1], b.view("int32") % 5, misaligned, swapped, b[:1], b.view(np.matrix)]
    options = [{}, {"alpha": 2}, {"alpha": -2}, {"alpha": -1}, {"dtype": "float64"}]  # -1 and -2 hash alike
    for _ in range(2):
        for other in operands:
            for chosen in options:
                reference.check(dotgen.einsum, "ij,jk->ik", a, other, **chosen)


def test_out_is_checked_on_every_call():
    a, b, out = (values(n, (9, 9), "float64") for n in range(3))
    reference.check(dotgen.einsum, "ij,jk->ki", a, b, out=out, beta=2)
    reference.check(dotgen.einsum, "ij,jk->ki", a, b, out=out, beta=2)
    reference.check(dotgen.einsum, "ij,jk->ki", a, b, out=a, beta=2)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        dotgen.einsum("ij,jk->ki", a, b, out=out, beta=2)


def test_a_repeated_view_is_of_the_new_array():
    for writeable in (True, False, True):
        a = values(writeable, (4, 4, 3), "int16").copy()
        a.flags.writeable = writeable
        view = dotgen.einsum("iij->ji", a)
        assert view.base is a
        assert view.flags.writeable == writeable
        reference.assert_same(view, a.diagonal())


def test_a_change_of_route_is_noticed(monkeypatch):
    a = np.ones((3, 3))
    dotgen.einsum("ij,jk", a, a)
    monkeypatch.setenv("DOTGEN_ROUTE", "scenic")
    with pytest.raises(ValueError, match="scenic"):
        dotgen.einsum("ij,jk", a, a)


def test_no_array_is_kept_alive():
    a = np.ones((7, 5))
    arrays = [a, dotgen.einsum("ij,kj", a, a), dotgen.einsum("ij,kj", a, a), dotgen.einsum("ij->ji", a)]
    references = list(map(weakref.ref, arrays))
    del a, arrays
    gc.collect()
    assert not any(alive() is not None for alive in references)


def test_large_results_are_ordinary_arrays_that_share_nothing():
    x, y = np.arange(300.0), np.arange(200.0)
    results = []
    for scale in range(6):
        dotgen.einsum("i,j", x, y)  # frees a buffer for the next call to take
        results.append(dotgen.einsum("i,j", x * scale, y, order="C"))
    for scale, result in enumerate(results):
        reference.assert_same(pickle.loads(pickle.dumps(result)), np.outer(x * scale, y))
    grown = results.pop()
    assert grown.flags.owndata
    grown.resize((400, 200), refcheck=False)
    reference.assert_same(grown, np.outer(np.pad(x * 5, (0, 100)), y))
