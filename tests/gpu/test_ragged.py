"""`ragged_dot` on CuPy arrays and torch tensors on a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

import dotgen
from dotgen.core.dtype_tables import as_bits
from tests.gpu.test_streams import captured, side  # noqa: F401
from tests.ragged import PRODUCTS, expected_product, operands_of
from tests.routes.test_cuda_ragged import RaggedTests, check, only  # noqa: F401

PAIR = operands_of("mn", "float32", m=12, k=8, n=8, g=3)


@pytest.fixture
def gpu(cupy):
    def placed(x):
        if not isinstance(x, np.ndarray):
            return x
        return cupy.asarray(as_bits(x), order="F" if np.isfortran(x) else "C").view(x.dtype)

    return SimpleNamespace(wrap=lambda f: lambda *x, **options: f(*map(placed, x), **options).get())


class TestOnTheGpu(RaggedTests):
    pass


@pytest.fixture
def arrays(cupy):
    """The operands and two sets of sizes, with the kernel loaded."""
    placed = list(map(cupy.asarray, (*PAIR, [1, 2, 3], [7, 0, 4])))
    dotgen.ragged_dot(*placed[:3]).get()
    return placed


def test_a_call_does_not_wait_for_its_sizes(arrays, side, stall):  # noqa: F811
    lhs, rhs, sizes, later = arrays
    with side:
        stall()
        sizes.data.copy_from_device_async(later.data, later.nbytes, side)
        got = dotgen.ragged_dot(lhs, rhs, sizes)
        assert not side.done
        expected_product("mn", *PAIR, [7, 0, 4]).check(got.get())


def test_a_captured_call_reads_the_sizes_of_each_replay(cupy, arrays, side):  # noqa: F811
    lhs, rhs, sizes, later = arrays
    recording, got = captured(cupy, side, lambda: dotgen.ragged_dot(lhs, rhs, sizes))
    with side:
        sizes.data.copy_from_device_async(later.data, later.nbytes, side)
        recording.launch(side)
        expected_product("mn", *PAIR, [7, 0, 4]).check(got.get())


def test_numpy_sizes_go_with_cupy_operands(arrays):
    got = dotgen.ragged_dot(*arrays[:2], np.array([5, 5, 1]))
    expected_product("mn", *PAIR, [5, 5, 1]).check(got.get())


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("result", PRODUCTS)
def test_a_layer_that_fills_the_gpu(gpu, result, dtype):
    rng = np.random.default_rng(0)
    check(gpu, result, dtype, rng.multinomial(20_000, rng.dirichlet([1] * 96)), 20_100, 256, 384)
