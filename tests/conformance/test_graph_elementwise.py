"""Every elementwise op on every dtype, on the CPU and in the CUDA kernels, against NumPy's ufuncs."""

import ctypes
from contextlib import suppress

import numpy as np
import pytest

import dotgen
from dotgen import graph
from dotgen.backends.cuda import nvrtc, sources
from dotgen.backends.cuda.device import Source
from dotgen.ir.elementwise import loop_of
from dotgen.opset.ufuncs import ARITY
from tests.engines import available
from tests.reference import BFLOAT16, DTYPES, FLOAT8S, NARROW

UFUNCS = sorted(ARITY.keys() - {"where", "imag"})


def operands_of(op, dtype):
    """Return each edge value, or each pair of them."""
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        a = np.array([0, 1, 2, 3, 7, 70, info.max, info.min, *([-1, -2, -7] if info.min else [])], dtype)
        a = a[a != 0] if op == "reciprocal" else a  # NumPy leaves that to the machine
    elif dtype.kind == "c":
        a = np.array([0.5, 1 + 2j, -0.25 - 0.5j, 3j, -2 + 0.125j, -2, 1 - 1j], dtype)
        a = np.append(a, dtype.type(1000)) if op in ("exp", "sinh", "cosh") else a  # it overflows
    else:
        a = np.array([0.0, -0.0, 0.5, -0.75, 1, -1, 2.5, -7, 30, np.inf, -np.inf, np.nan]).astype("float32")
        if dtype == FLOAT8S[0]:  # which would make a negative nan of -inf, and a GPU drops a nan's sign
            a = a.clip(-448, 448)
        if op == "floor_divide":  # quotients that float32 holds to a half
            a = np.append(
                a, np.float32([0.3, 0.7, *np.linspace(1.3e6, 5e6, 12)]) if dtype.itemsize > 2 else a[:0]
            )
        a = (a > 0 if dtype.kind == "b" else a).astype(dtype)
    b = a[a >= 0] if op == "power" and dtype.kind == "i" else a
    return [x.flatten() for x in np.meshgrid(a, b)] if ARITY[op] == 2 else [a]


def numpys(op, operands):
    """Narrow floats compute in float32 and round once."""
    ufunc, dtype = getattr(np, op), operands[0].dtype
    with np.errstate(all="ignore"):
        want = ufunc(*[x.astype("float32") if dtype in NARROW else x for x in operands])
        return want.astype(dtype) if dtype in NARROW and want.dtype != bool else want


def assert_close(got, want, op):
    assert got.dtype == want.dtype, op
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, op)
    elif op == "floor_divide" or want.itemsize == 1:  # widened, or NumPy 2.0 would not match their nans
        np.testing.assert_array_equal(got.astype(float), want.astype(float), op)
    else:
        tolerance = 8e-3 if want.dtype == BFLOAT16 else {2: 1e-3, 4: 2e-6, 8: 1e-14}[want.real.dtype.itemsize]
        wide = complex if want.dtype.kind == "c" else float
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance / 8, err_msg=op)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs_give_numpys_values_and_types(dtype):
    for op in UFUNCS:
        operands, compiled = operands_of(op, dtype), graph.jit(getattr(np, op))
        try:
            want = numpys(op, operands)
        except TypeError:
            with pytest.raises(dotgen.DotgenError, match=f"{op} does not take"):
                compiled(*operands)
        else:
            assert_close(compiled(*operands), want, op)


def all_ops_source(dtype, qualifier=""):
    """Return the ops of a dtype, and a function for each. A kernel for each would take minutes to build."""
    ops, text = [], '#define INDEX_BITS 32\n#define MODE_CAPACITY 1\n#include "map.cuh"\n'
    for op in UFUNCS:
        with suppress(TypeError):
            loop = loop_of(op, [dtype] * ARITY[op])
            if loop[0] == dtype:
                ops.append(op)
                given, out = sources.STORED[dtype], sources.STORED[loop[-1]]
                text += (
                    f'extern "C" {qualifier} void run_{op}'
                    f"(Arguments* s, {given}* a, {given}* b, {out}* c, int n) {{"
                    f"for (int i = 0; i < n; ++i) c[i] = Elementwise<Op::{op}, {out}>::apply("
                    f"*s, a[i], {'b[i]' if ARITY[op] == 2 else 'Absent{}'}, Absent{{}}); }}\n"
                )
    return ops, Source("ops", text, sources.headers_of("map.cuh"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_cuda_ops_give_numpys_values(dtype):
    available("cuda")
    from tests.emulator import building

    building.runtime()
    ops, source = all_ops_source(dtype)
    library = building.load_library(building.build_kernel(source))
    for op in ops:
        operands = operands_of(op, dtype)
        want = numpys(op, operands)
        got = np.empty_like(want)
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in (got, operands[0], operands[-1], got)]
        getattr(library, f"run_{op}")(*pointers, len(got))
        assert_close(got, want, op)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex64"])
def test_nvrtc_compiles_the_cuda_ops_without_a_warning(dtype):
    pytest.importorskip("cupy")
    assert "warning" not in nvrtc.compile_once(all_ops_source(np.dtype(dtype), "__global__")[1], 90).log


@pytest.mark.parametrize("size", [3, 200], ids=["few", "vectors"])
def test_maps_broadcast_and_transpose_on_every_engine(engine, size):
    def function(x, y):
        return np.where(y < x.T, x, y)

    x, y = np.random.default_rng(0).normal(size=(size, size)).astype("float32"), np.zeros(size, "float32")
    np.testing.assert_array_equal(engine.wrap(graph.jit(function))(x, y), function(x, y))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where_keeps_the_bits_of_what_it_selects(dtype):
    a = operands_of("negative", dtype)[0]
    mask = np.resize(np.array([0, 1, 2], "uint8"), len(a)).view(bool)
    for other in (a[::-1], np.zeros((), dtype)):
        assert graph.jit(np.where)(mask, a, other).tobytes() == np.where(mask, a, other).tobytes()


@pytest.mark.parametrize(
    "power", [lambda x, n: x**-1, lambda x, n: np.power(x, [1, -2]), lambda x, n: x**n, lambda x, n: 2**n]
)
def test_a_negative_power_of_an_integer_is_refused(power):
    x, n = np.array([2, 4]), np.array([1, -1])
    for function in (power, graph.jit(power)):
        with pytest.raises(ValueError, match="negative"):
            function(x, n)


def test_a_gpu_refuses_a_fixed_negative_power_and_truncates_one_that_is_data_as_cupy_does():
    gpu = available("cuda")
    with pytest.raises(ValueError, match="negative"):
        gpu.wrap(graph.jit(lambda x: x**-1))(np.array([2, 4]))
    got = gpu.wrap(graph.jit(np.power))(np.array([2, 1, -1, -1, 0]), np.array([-1, -5, -3, -4, -1]))
    assert got.tolist() == [0, 1, -1, 1, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
def test_functions_made_of_several_ops_give_numpys_values_and_types(dtype):
    def all_of(x):
        angles = [f(x) for f in (np.deg2rad, np.radians, np.rad2deg, np.degrees)]
        return [*angles, np.float_power(x, 0.5), *divmod(x, 3), *divmod(50, x), *np.divmod(x, x), x.imag]

    x = np.array([1, 2, 7, 90], dtype)
    for number, (got, want) in enumerate(zip(graph.jit(all_of)(x), all_of(x), strict=True)):
        assert_close(got, want, str(number))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integers_compare_with_numbers_past_their_range(dtype):
    def all_of(x):
        return [y for n in (-(2**70), -1, 255, 1000, 2**64) for y in (x < n, x == n, np.less(n, x))]

    x = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    np.testing.assert_array_equal(graph.jit(all_of)(x), all_of(x))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_signed_integers_compare_exactly_with_uint64(dtype):
    def all_of(i, u):
        return [y for a, b in ((i, u), (u, i)) for y in (a == b, a != b, a < b, a <= b, a > b, a >= b)]

    i = np.array([np.iinfo(dtype).min, -1, 0, 1, np.iinfo(dtype).max], dtype)[:, None]
    u = np.array([0, 1, 127, 2**63 - 2, 2**63 - 1, 2**63, 2**64 - 1], "uint64")
    np.testing.assert_array_equal(graph.jit(all_of)(i, u), all_of(i.astype(object), u.astype(object)))
