"""`max_bytes`: slices give the same answers, within the limit, for little more work."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dotgen
from dotgen.frameworks.entry import call
from dotgen.frontend.computation import Computation, Planned
from dotgen.frontend.equation import einsum_equation
from dotgen.frontend.options import Options
from dotgen.planner.network import Cut, Order
from dotgen.planner.paths import SlicedPath
from tests.arrays import values
from tests.cases import random_case
from tests.reference import DTYPES, assert_same, check, product_type

TETRAHEDRON = "ab,ac,ad,bc,bd,cd->"
MIB = 2**20


def with_random_cuts(seed):
    """Return an einsum that takes a random order, and cuts up to three labels at random."""

    def sliced(spec, *operands, out=None, **options):
        rng, shapes = np.random.default_rng(seed), tuple([x.shape for x in operands])
        _, _, sizes = equation = einsum_equation(spec, shapes)
        labels = [n for n in rng.permutation(len(sizes)).tolist() if sizes[n] > 1 and 0 not in sizes]
        cuts = [
            Cut(n, sizes[n], -(-sizes[n] // int(rng.integers(2, 5)))) for n in labels[: rng.integers(1, 4)]
        ]
        live, pairs = list(range(len(operands))), []
        while len(live) > 1:
            pairs.append((live.pop(rng.integers(len(live))), live.pop(rng.integers(len(live)))))
            live.append(len(operands) + len(pairs) - 1)
        planned = Planned(equation, shapes, Order(tuple(pairs), tuple(cuts)))
        return call(Computation("planned", planned, Options(**options)), operands, out)

    return sliced


def traced_peak(function, *arguments, **options):
    tracemalloc.start()
    try:
        return function(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_any_cuts_of_any_call_give_the_reference_result(engine):
    for number in range(12 if engine.name == "cuda" else 200):
        case = random_case(5, number, work=600)
        print(number, case)
        case.check(engine.wrap(with_random_cuts(number)))


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(object), np.dtype(np.longdouble)], ids=str)
@settings(max_examples=6)
@given(
    st.sampled_from(["ab,ac,ad,bc,bd,cd->", "ab,ac,ad,bc,bd,cd->da", "abe,ac,dda,bc,bd,cd->c"]),
    st.lists(st.integers(5, 11), min_size=5, max_size=5),
    st.integers(70, 120),
)
def test_sliced_and_unsliced_results_agree(dtype, spec, sizes, elements):
    shapes = [tuple(sizes["abcde".index(label)] for label in term) for term in spec.split("->")[0].split(",")]
    # Small whole numbers make every sum exact, in whatever order it is taken.
    operands = [
        np.random.default_rng(n).integers(-1, 3, shape).astype(dtype) for n, shape in enumerate(shapes)
    ]
    whole = dotgen.plan(spec, *operands)
    expected = whole(*operands)
    dtype = product_type(dtype)
    limit = np.asarray(expected, dtype).nbytes + elements * dtype.itemsize
    sliced = dotgen.plan(spec, *operands, max_bytes=limit)
    assert sliced.peak_bytes <= limit
    assert (whole.slices, sliced.slices > 1) == (1, True)
    np.testing.assert_array_equal(
        np.asarray(sliced(*operands), dtype), np.asarray(expected, dtype), strict=True
    )


def test_four_mebibytes_hold_by_measurement_for_at_most_twice_the_flops():
    operands = [values(n, (160, 160), np.dtype(float)) for n in range(6)]
    whole, sliced = (dotgen.plan(TETRAHEDRON, *operands, max_bytes=limit) for limit in (None, 4 * MIB))
    assert sliced.peak_bytes <= 4 * MIB
    assert sliced.flops <= 2 * whole.flops <= 4.1 * 160**4
    assert 1 < sliced.slices < 160, "slices are chunks, not single indices"
    result, peak = traced_peak(dotgen.einsum, TETRAHEDRON, *operands, max_bytes=4 * MIB)
    assert peak <= 4 * MIB
    ab, ac, ad, bc, bd, cd = operands
    expected = sum(ab[a] @ ((bc * ac[a]) @ cd * bd) @ ad[a] for a in range(160))
    assert result == pytest.approx(expected, rel=1e-9)


def test_a_large_result_is_made_in_blocks_with_little_room_beside_it():
    a, b, c = (
        values(n, shape, np.dtype(float), whole=True)
        for n, shape in enumerate([(401, 500), (500, 500), (500, 397)])
    )
    limit = 401 * 397 * 8 + MIB
    result, peak = traced_peak(dotgen.einsum, "ab,bc,cd->ad", a, b, c, max_bytes=limit)
    assert peak <= limit
    assert_same(result, a @ b @ c)


def test_a_product_with_no_intermediate_needs_no_room_beyond_its_result():
    a = values(0, (200, 200), np.dtype(np.int32))
    assert_same(dotgen.einsum("ab,bc", a, a, max_bytes=a.nbytes), a @ a)


def test_work_that_no_slice_changes_is_done_once():
    # The product of the last three is small, and costs more than everything that is sliced.
    spec = "ab,ac,ad,bc,bd,ce,ef,fd->"
    shapes = [(40, 40)] * 5 + [(40, 900), (900, 900), (900, 40)]
    whole, sliced = (dotgen.plan(spec, *shapes, shapes=True, max_bytes=limit) for limit in (None, 500_000))
    assert sliced.slices > 1
    assert max(sliced.steps, key=lambda step: step.flops).runs == 1
    assert sliced.flops <= 1.05 * whole.flops


def test_many_slices_of_float32_add_up_accurately():
    x = np.full(20_000, 0.1, np.float32)
    planned = SlicedPath(((0, 1),), ((frozenset({0, 1}), len(x)),))
    assert dotgen.einsum("i,i", x, x, optimize=planned) == pytest.approx(len(x) * float(x[0]) ** 2, rel=2e-6)


def test_an_explicit_path_is_sliced_but_kept():
    path = [(0, 5), (0, 4), (0, 3), (0, 2), (0, 1)]
    planned = dotgen.plan(TETRAHEDRON, *[(30, 30)] * 6, shapes=True, optimize=path, max_bytes=MIB)
    assert (planned.path, planned.peak_bytes <= MIB, planned.slices > 1) == (path, True, True)


def test_numpys_limit_on_intermediates_is_met_by_slicing():
    shapes = [(1600, 1600)] * 6
    planned = dotgen.plan(TETRAHEDRON, *shapes, shapes=True, optimize=("greedy", 10**6))
    assert planned.peak_bytes <= 8 * 10**6 + 8
    assert planned.flops <= 4.1 * 1600**4


def test_the_order_is_improved_around_the_cuts():
    bonds = [
        (n, n + step) for n in range(64) for step in (1, 8) if n + step < 64 and (step == 8 or n % 8 < 7)
    ]
    terms = [[label for label, bond in enumerate(bonds) if site in bond] for site in range(64)]
    operands = [x for term in terms for x in ((4,) * len(term), term)]
    path = dotgen.plan(*operands, shapes=True).path
    kept, improved = (dotgen.plan(*operands, shapes=True, optimize=o, max_bytes=60_000) for o in (path, True))
    assert max(kept.peak_bytes, improved.peak_bytes) <= 60_000
    assert improved.flops < kept.flops


def test_by_default_most_of_the_free_memory_is_the_limit(monkeypatch):
    monkeypatch.setattr("dotgen.backends.cpu.backend.free_host_bytes", lambda: 2**30)
    planned = dotgen.plan(TETRAHEDRON, *[(4000, 4000)] * 6, shapes=True)
    assert planned.slices > 1
    assert planned.peak_bytes <= 0.8 * 2**30


@pytest.mark.parametrize("limit", [None, 10**9])
def test_a_result_that_does_not_fit_is_refused_with_its_size(limit):
    x = np.broadcast_to(1.0, (100_000,))
    with pytest.raises(MemoryError, match="8,000,000,000,000,000 bytes"):
        dotgen.einsum("a,b,c", x, x, x, max_bytes=limit)
    with pytest.raises(dotgen.DotgenError, match="8,000,000,000,000,000 bytes"):
        dotgen.plan("a,b,c", x, x, x, max_bytes=limit)


def test_a_limit_that_no_slicing_meets_is_refused_and_out_is_untouched():
    x, out = np.ones((5, 5)), np.zeros((5, 5))
    with pytest.raises(MemoryError, match="no slicing"):
        dotgen.einsum("ab,bc,cd->ad", x, x, x, out=out, max_bytes=9)
    assert not out.any()


def test_a_network_that_can_never_run_is_planned_but_not_called():
    bonds = [(a, b) for a in range(30) for b in range(a)]
    terms = [[label for label, bond in enumerate(bonds) if site in bond] for site in range(30)]
    array = np.broadcast_to(1.0, (3,) * 29)
    planned = dotgen.plan(*[x for term in terms for x in (array.shape, term)], shapes=True, optimize="greedy")
    assert len(planned.path) == 29
    assert "cannot be called" in planned.explain()
    with pytest.raises(MemoryError):
        planned(*[array] * 30)


def test_a_sliced_plan_takes_other_strides_and_types(engine):
    operands = [values(n, (7, 7), np.dtype(np.float32), whole=True).T[::-1] for n in range(6)]
    planned = dotgen.plan(TETRAHEDRON + "b", *[(7, 7)] * 6, shapes=True, max_bytes=3000)
    assert planned.slices > 1
    check(engine.wrap(lambda spec, *arrays: planned(*arrays)), TETRAHEDRON + "b", *operands)
