"""CuPy arrays, and sizes that fill a real GPU."""

import numpy as np
import pytest

import dotgen
from bench.cases import read_table
from dotgen.core.dtypes import BY_NAME
from tests import reference
from tests.arrays import values
from tests.gpu.steps import operands_of

CASES = [case for suite in ("applications", "tensors", "dtypes") for case in read_table(suite, "cuda")]


def on_gpu(cupy, x):
    """The bytes travel as such, since CuPy does not take every dtype from NumPy."""
    raw = cupy.asarray(np.ascontiguousarray(x).reshape(-1).view(np.uint8))
    return cupy.ndarray(x.shape, x.dtype, raw.data)


def on_host(cupy, x):
    raw = cupy.ndarray((x.nbytes,), np.uint8, x.data).get()
    return np.ndarray(x.shape, x.dtype, raw, 0, x.strides)


@pytest.mark.large
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.key)
def test_benchmark_case_at_full_size(cupy, case):
    """A slab of the result, from the first, a middle and the last index of its longest axes."""
    dtype = BY_NAME[case.dtype]
    operands = [
        np.resize(values(n, (1_000_003,), dtype, dtype.kind not in "iub"), shape)
        for n, shape in enumerate(case.shapes)
    ]
    if dtype.kind == "b":  # sparse, so that not every sum is true
        operands = [x != 0 for x in operands_of(case.spec, case.extents, dtype)]
    placed = [on_gpu(cupy, x) for x in operands]
    got, again = (on_host(cupy, dotgen.einsum(case.spec, *placed)) for _ in range(2))
    assert got.tobytes("A") == again.tobytes("A")
    for label in sorted(case.output, key=case.extents.get)[-3:]:
        picks = sorted({0, case.extents[label] // 3, case.extents[label] - 1})
        got = got.take(picks, case.output.index(label))
        operands = [
            x.take(picks, term.index(label)) if label in term else x
            for x, term in zip(operands, case.terms, strict=True)
        ]
    reference.expected(case.spec, *operands).check(got)


def test_views_in_and_out(cupy):
    a, b, out = (
        values(0, (70, 90), "float32"),
        values(1, (90, 60), "float32"),
        values(2, (60, 140), "float32"),
    )
    wanted = reference.expected("ik,kj->ji", a[::-1, 1:], b[1:], out=out[:, ::2], alpha=2, beta=3)
    a, b, out = map(cupy.asarray, (a, b, out))
    got = dotgen.einsum("ik,kj->ji", a[::-1, 1:], b[1:], out=out[:, ::2], alpha=2, beta=3)
    assert isinstance(got, cupy.ndarray)
    wanted.check(out[:, ::2].get())


@pytest.mark.large
@pytest.mark.parametrize(
    ("spec", "shapes"),
    [("k->", [(10**8,)]), ("ki->i", [(10**8, 3)]), ("ki,kj->ij", [(10**8, 8), (10**8, 4)])],
)
def test_1e8_float32_terms_sum_to_1e_5(cupy, spec, shapes):
    operands = [cupy.full(shape, term, "float32") for shape, term in zip(shapes, (0.1, 1), strict=False)]
    np.testing.assert_allclose(dotgen.einsum(spec, *operands).get(), 1e7, 1e-5)


@pytest.mark.large
def test_more_than_2_to_the_31_elements(cupy):
    x = cupy.ones((2**16 + 16, 2**15), "int8")
    x[-1, -1] = 5
    assert int(dotgen.einsum("ij->", x, preferred_element_type="int64")) == x.size + 4
    product = dotgen.einsum("ij,jk->ik", x, cupy.ones((2**15, 16), "int8"), preferred_element_type="int32")
    assert product[[0, -2, -1], 0].tolist() == [2**15, 2**15, 2**15 + 4]


@pytest.mark.parametrize("dtype", reference.NARROW, ids=str)
def test_results_and_views_are_cupy_arrays(cupy, dtype):
    x = values(0, (6, 6), dtype, whole=True)
    placed = on_gpu(cupy, x)
    diagonal, product = dotgen.einsum("ii->i", placed), dotgen.einsum("ij,kj->ki", placed, placed)
    assert (type(diagonal), diagonal.data.ptr) == (cupy.ndarray, placed.data.ptr)
    assert diagonal.strides == (7 * dtype.itemsize,)
    reference.expected("ij,kj->ki", x, x).check(on_host(cupy, product))


@pytest.mark.parametrize(
    ("dtype", "precision", "compute"),
    [
        ("float16", "highest", 68),
        ("float32", "highest", 68),
        ("float32", "fast", 77),
        ("float64", "fast", 70),
    ],
)
def test_cublas_sums_in_the_type_that_was_asked_for(cupy, machine, monkeypatch, dtype, precision, compute):
    """These are CUBLAS_COMPUTE_32F, 32F_FAST_TF32 and 64F. Math mode 16 forbids sums in a half type."""
    monkeypatch.setenv("DOTGEN_ROUTE", "cublas")
    x = cupy.asarray(np.ones((16, 16), dtype))
    assert (dotgen.einsum("ij,jk", x, x, precision=precision).get() == 16).all()
    assert machine.launched[-1][0] == f"cublas with compute type {compute} and math mode 16"


def test_the_result_is_on_the_operands_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x = cupy.asarray(np.ones((30, 30)))
    got = dotgen.einsum("ik,kj->ij", x, x)
    assert (got.device.id, cupy.cuda.get_device_id()) == (1, 0)
    assert (got.get() == 30).all()


def test_a_result_that_does_not_fit_is_refused_with_its_size(cupy):
    x = cupy.empty(10**6)
    with pytest.raises(MemoryError, match="8,000,000,000,000 bytes"):
        dotgen.einsum("i,j->ij", x, x)


def test_a_tuned_plan_is_right(cupy):
    a, b = values(0, (300, 40), "float32", whole=True), values(1, (40, 16), "float32", whole=True)
    placed = cupy.asarray(a), cupy.asarray(b)
    reference.assert_same(dotgen.plan("ik,kj->ij", *placed, tune=True)(*placed).get(), a @ b)
