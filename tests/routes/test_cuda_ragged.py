"""The ragged kernel against the reference. tests/gpu runs `RaggedTests` on real hardware too."""

import numpy as np
import pytest

import dotgen
from dotgen import dispatch
from dotgen.backends.cuda import arguments, nvrtc
from dotgen.backends.cuda.device import H100, UnusableError
from dotgen.backends.cuda.recipes import Setting
from dotgen.backends.cuda.routes import ragged
from dotgen.backends.cuda.sources import source_of
from dotgen.backends.cuda.store import Store
from dotgen.compiler.ragged_call import lower_ragged
from dotgen.core.errors import DeviceError, ShapeError
from dotgen.core.strides import c_strides
from dotgen.frontend.ragged import ragged as computation_of
from dotgen.lowering.schedule import Layout
from tests import emulator
from tests.emulator.device import EmulatedDevice
from tests.engines import Engine, available
from tests.ragged import PRODUCTS, Case, operands_of, product, random_case
from tests.reference import DTYPES

KINDS = ("bool", "int8", "int64", "float8_e4m3fn", "float16", "float32", "float64", "complex64")


def check(gpu, result, dtypes, sizes, m, k=24, n=40, **options):
    pair = operands_of(result, dtypes, m=m, k=k, n=n, g=len(sizes))
    Case(result, [*pair, np.asarray(sizes)], options).check(gpu)


@pytest.fixture
def only(monkeypatch):
    """Returns a function that leaves only the kernels that pass a test. There must be one."""
    every = ragged.candidates

    def keep(test):
        dispatch.forget()
        monkeypatch.setattr(
            ragged, "candidates", lambda *x: [c for c in every(*x) if test(c.recipe().stages[0].call.kernel)]
        )

    yield keep
    dispatch.forget()


class RaggedTests:
    """`gpu.wrap` puts a function's NumPy arrays on the device, with their strides."""

    @pytest.mark.parametrize("dtype", KINDS)
    @pytest.mark.parametrize("family", ["ragged rows", "ragged sums"])
    def test_every_dtype(self, gpu, family, dtype):
        check(gpu, "mn" if family == "ragged rows" else "gkn", dtype, [37, 0, 1, 64], 110)

    @pytest.mark.parametrize("axis", [1, 2])
    def test_either_side_of_a_tile_takes_the_rows(self, gpu, only, axis):
        only(lambda kernel: kernel.axis == axis)
        check(gpu, "mk", "bfloat16", [0, 257, 3, 0, 31], 300)

    @pytest.mark.parametrize("result", ["mn", "gkn"])
    def test_more_groups_than_lanes_with_sizes_that_are_clamped(self, gpu, result):
        sizes = np.arange(70) % 5 - 1
        check(gpu, result, "float32", sizes, 110, 8, 8)
        sizes[[40, 41]] = 2**63 - 1
        check(gpu, result, "float32", sizes, 110, 8, 8)

    @pytest.mark.parametrize("result", PRODUCTS)
    def test_nothing_leaks_when_the_ragged_axis_is_the_fastest(self, gpu, result):
        lhs, rhs = map(np.asfortranarray, operands_of(result, "float16", m=32, k=16, n=16, g=4))
        lhs[[2, 6, 30]] = np.nan
        rhs[[2, 6, 30] if result == "gkn" else [0, 1, 3]] = np.inf
        Case(result, [lhs, rhs, np.array([3, 0, 3, 21], np.uint8)], {}).check(gpu)

    def test_a_long_sum_of_equal_terms_keeps_its_precision(self, gpu):
        lhs = np.full((20_000, 1), 0.1, np.float32)
        Case("gkn", [lhs, np.ones_like(lhs), np.array([7, 19_990])], {}).check(gpu)

    def test_a_long_sum_of_bytes_does_not_wrap_at_32_bits(self, gpu):
        lhs = np.full((34_000, 1), 255, np.uint8)
        Case("gkn", [lhs, lhs, np.array([34_000])], {"preferred_element_type": "int64"}).check(gpu)

    def test_sizes_on_the_host_are_checked(self, gpu):
        pair = operands_of("mn", "float32", m=110, k=8, n=8, g=2)
        Case("mn", [*pair, [100, 9]], {}).check(gpu)
        with pytest.raises(ShapeError, match="add up to 111"):
            gpu.wrap(dotgen.ragged_dot)(*pair, [100, 11])


class TestOnTheEmulator(RaggedTests):
    @pytest.fixture
    def gpu(self):
        return available("cuda")


def test_random_calls_agree_with_the_reference(full):
    for seed in range(400 if full else 8):
        random_case(seed, 1e5, is_clamped=True).check(available("cuda"))


def test_a_complex_array_may_be_aligned_only_as_its_parts_are():
    lhs, rhs = operands_of("mn", "complex64", m=9, k=5, n=4, g=2)
    shifted = np.empty(2 * lhs.size + 1, np.float32)[1:].view(lhs.dtype).reshape(lhs.shape)
    shifted[...] = lhs
    Case("mn", [shifted, rhs, np.array([3, 5])], {}).check(available("cuda"))


def test_wide_indices(monkeypatch, only):
    only(lambda kernel: True)
    monkeypatch.setattr(arguments, "format_of", lambda call: arguments.Format(64, 12))
    check(available("cuda"), "mn", "float32", np.arange(40) % 4, 70)


@pytest.mark.parametrize("result", PRODUCTS)
def test_any_sizes_take_one_launch_of_one_kernel_and_no_wait(monkeypatch, result):
    gpu, device = available("cuda"), emulator.space_for().device
    check(gpu, result, "float32", [37, 0, 1, 64], 110)
    for method in ("compile", "load", "download", "upload"):
        monkeypatch.setattr(device, method, None)
    device.launched.clear()
    check(gpu, result, "float32", [0, 100, 5, 5], 110)
    assert list(device.launched) == ["dotgen_ragged"]


def test_the_first_use_check_drops_a_kernel_that_mixes_up_the_groups(tmp_path, monkeypatch, only):
    def planted(*given):
        source = source_of(*given)
        text = source.headers["ragged.cuh"].replace("groups[0], span.group)", "groups[0], 0)")
        return source._replace(headers={**source.headers, "ragged.cuh": text})

    available("cuda")
    monkeypatch.setattr("dotgen.backends.cuda.loading.source_of", planted)
    only(lambda kernel: (kernel.axis, kernel.m.rows, kernel.n.rows, kernel.depth) == (1, 32, 32, 16))
    gpu = Engine("cuda", emulator.EmulatedSpace(EmulatedDevice(), Store(tmp_path)))
    with pytest.warns(RuntimeWarning, match="disagrees"), pytest.raises(DeviceError, match="no kernel"):
        gpu.wrap(product)("mn", *operands_of("mn", "float32", m=40, k=16, n=32, g=2), np.array([1, 2]))


def work_of(result, dtype, **extents):
    shapes = [tuple(map(extents.get, term)) for term in (*PRODUCTS[result], "g")]
    types = dtype, dtype, np.dtype("int32")
    layouts = [Layout(x, c_strides(x), own) for x, own in zip(shapes, types, strict=True)]
    return lower_ragged(computation_of(result, "highest", None), layouts)


@pytest.mark.parametrize("properties", [H100, H100._replace(architecture=75, shared_bytes=64 * 2**10)])
def test_some_tile_takes_long_sums_of_every_dtype_with_no_vectors(properties):
    for dtype in DTYPES:
        assert ragged.candidates(work_of("gkn", dtype, m=2**19, k=5, n=3, g=2), Setting(properties)), dtype


def test_the_kernels_of_large_layers_do_not_spill(full):
    pytest.importorskip("cupy")
    try:
        nvrtc.toolchain(90)
    except UnusableError:
        pytest.skip("NVRTC is not installed")
    every = [(result, m, dtype) for dtype in DTYPES for result in PRODUCTS for m in (256, 2**15)]
    for result, m, dtype in every if full else [("gkn", 2**15, np.dtype("float32"))]:
        work = work_of(result, dtype, m=m, k=2048, n=1024, g=64)
        call = ragged.candidates(work, Setting(H100))[0].recipe().stages[0].call
        source = source_of(call.kernel, call.work, arguments.format_of(call))
        assert " 0 bytes spill stores" in nvrtc.compile_source(source, 90).log, source.text
