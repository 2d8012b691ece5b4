"""torch and JAX arrays on a GPU."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import dotgen
from tests.compat.tensors import check_gradients, leaves, torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs torch with a GPU")


def on_gpu(*shapes, dtype=torch.float32):
    """Return tensors of whole numbers on the host, and their copies, which are complete."""
    plain = [x.detach().to(dtype) for x in leaves(*shapes, whole=True)]
    placed = [x.cuda() for x in plain]
    torch.cuda.synchronize()
    return plain, placed


def assert_on_gpu(got, wanted):
    assert got.is_cuda
    torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=0)


@pytest.fixture
def square():
    """Three matrices, with the kernel of their product loaded."""
    plain, placed = on_gpu(*[(8, 8)] * 3)
    dotgen.matmul(*placed[:2]).cpu()
    return plain, placed


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64], ids=str)
def test_tensors_stay_on_their_device(dtype):
    def operands(a, b):
        return (a * (1 + 1j) if dtype.is_complex else a).conj()[::2], b._neg_view()

    plain, placed = on_gpu((9, 4), (7, 4), dtype=dtype)
    got, (a, b) = dotgen.einsum("ij,kj", *operands(*placed), order="F"), operands(*plain)
    assert_on_gpu(got, a @ b.T)
    assert got.stride() == (1, 5)
    assert_on_gpu(dotgen.matmul(placed[0][:, :0], placed[1].T[:0]), torch.zeros(9, 7, dtype=dtype))


def test_float8_tensors_give_float32():
    (a,), (left,) = on_gpu((9, 4), dtype=torch.float8_e4m3fn)
    (b,), (right,) = on_gpu((4, 7), dtype=torch.float8_e5m2)
    assert_on_gpu(dotgen.matmul(left, left.T), a.float() @ a.float().T)
    planned = dotgen.plan("ij,jk", left, right, constants=[1])
    for again in (planned, pickle.loads(pickle.dumps(planned))):
        assert_on_gpu(again(left), a.float() @ b.float())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_float8_crosses_dlpack_both_ways(dtype):
    class Foreign:
        def __init__(self, tensor):
            self.tensor = tensor

        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=torch.from_dlpack)

    (a,), (placed,) = on_gpu((9, 4), dtype=dtype)
    assert_on_gpu(dotgen.einsum("ij->ji", Foreign(placed)), a.T)


def test_out_and_lists_join_tensors_on_the_gpu():
    (a, old), (placed, out) = on_gpu((2, 2), (2,), dtype=torch.float64)
    assert dotgen.einsum("ij,j", placed, [1.0, 2.0], out=out, beta=1) is out
    assert_on_gpu(out, old + a[:, 0] + 2 * a[:, 1])


def test_nothing_moves_between_devices():
    (cpu,), (gpu,) = on_gpu((2, 2))
    for x, y, out in [(gpu, cpu, None), (np.ones((2, 2)), gpu, None), (gpu, gpu, cpu), (cpu, cpu, gpu)]:
        with pytest.raises(dotgen.DotgenError, match="one device"):
            dotgen.matmul(x, y, out=out)


def test_a_call_takes_its_turn_on_torchs_current_stream(square):
    (_, b, c), placed = square
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(4 * 10**8)
        placed[0].copy_(placed[2])
        assert_on_gpu(dotgen.matmul(*placed[:2]), c @ b)


@pytest.mark.parametrize("constants", [[0], [0, 1]])
def test_a_plans_constants_are_complete_on_a_side_stream(square, constants):
    (a, b, c), placed = square
    dotgen.plan("ij,jk,kl->il", *placed[::-1], constants=constants)  # loads the kernels, on other values
    torch.cuda._sleep(4 * 10**8)
    plan = dotgen.plan("ij,jk,kl->il", *placed, constants=constants, optimize=[(0, 1), (0, 1)])
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_on_gpu(plan(*placed[len(constants) :]), a @ b @ c)


def test_cupys_current_stream_and_allocator_are_left_as_they_were(cupy, square):
    allocator, own = cupy.cuda.get_allocator(), cupy.cuda.Stream().use()
    try:
        dotgen.matmul(*square[1][:2])
        assert (cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()) == (own, allocator)
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize("role", ["operand", "out"])
def test_a_cupy_array_beside_tensors_keeps_its_own_streams_order(cupy, square, stall, role):
    (a, b, c), placed = square
    array, later = cupy.asarray(a.numpy()), cupy.asarray(c.numpy())
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as own, torch.cuda.stream(torch.cuda.Stream()):
        if role == "operand":
            stall()
            array.data.copy_from_device_async(later.data, later.nbytes, own)
            assert_on_gpu(dotgen.matmul(array, placed[1]), c @ b)
        else:
            torch.cuda._sleep(4 * 10**8)
            np.testing.assert_array_equal(dotgen.matmul(*placed[:2], out=array).get(), a @ b)


@pytest.mark.parametrize("warm", [False, True], ids=["first", "warm"])
def test_a_call_is_captured_by_torch(warm):
    (a, b, c, new), placed = on_gpu(*[(8 + warm, 8 + warm)] * 4)
    if warm:
        dotgen.einsum("ij,jk,kl->il", *placed[:3])
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        got = dotgen.einsum("ij,jk,kl->il", *placed[:3])
    for first in (a, new):
        placed[0].copy_(first)
        recording.replay()
        assert_on_gpu(got, first @ b @ c)


def test_intermediates_come_from_torchs_allocator(cupy, square):
    (a, b, c), placed = square
    dotgen.einsum("ij,jk,kl->il", *placed)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_on_gpu(dotgen.einsum("ij,jk,kl->il", *placed), a @ b @ c)
    assert pool.total_bytes() == before


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(dotgen.matmul, torch.matmul), (dotgen.conv, torch.nn.functional.conv1d)],
    ids=["matmul", "conv"],
)
def test_gradients_are_right_on_a_side_stream(ours, theirs):
    plain, placed = on_gpu((1, 2, 2), (1, 2, 2))
    with torch.cuda.stream(torch.cuda.Stream()):
        got, wanted = (
            torch.autograd.grad(function(*[x.requires_grad_() for x in operands]).square().sum(), operands)
            for function, operands in ((ours, placed), (theirs, plain))
        )
        for pair in zip(got, wanted, strict=True):
            assert_on_gpu(*pair)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_higher_and_forward_derivatives_are_right():
    a, b = (x.detach().cuda().requires_grad_() for x in leaves((2, 2, 3), (2, 2, 2)))
    check_gradients(lambda x, y: dotgen.einsum("iij,ikl,j->k", x, y, [1, 2, 3]), [a, b])
    check_gradients(lambda x, y: dotgen.conv(x, y, activation="tanh"), [a, b])


def test_a_call_runs_on_the_tensors_device(cupy):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    (a,), _ = on_gpu((8, 8))
    got = dotgen.einsum("ij,jk,kl->il", *[a.to("cuda:1")] * 3)
    assert (got.device.index, cupy.cuda.get_device_id()) == (1, 0)
    assert_on_gpu(got, a @ a @ a)


def test_jax_arrays_stay_on_their_device():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    placed = jax.device_put(a)
    for spec, wanted in [("ij,kj->ki", a @ a.T), ("ij,ij->j", (a * a).sum(0))]:
        got = dotgen.einsum(spec, placed, placed)
        assert got.devices() == placed.devices()
        np.testing.assert_array_equal(got, wanted)
        np.testing.assert_array_equal(jax.jit(partial(dotgen.einsum, spec))(placed, placed), wanted)


def test_the_operator_runs_on_the_gpu_with_its_gradients():
    import dotgen.torch  # noqa: F401

    (a, b), placed = on_gpu((4, 8), (8, 5))
    with torch.cuda.stream(torch.cuda.Stream()):
        got = torch.ops.dotgen.einsum([x.requires_grad_() for x in placed], "[[[0,1],[1,2]],[2,0],{}]")
        assert_on_gpu(got.detach(), (a @ b).T)
        assert_on_gpu(torch.autograd.grad(got.sum(), placed[0])[0], b.sum(1).expand(4, 8))


def test_types_follow_torchs_rules_on_the_gpu():
    (a,), (placed,) = on_gpu((4, 4))
    assert_on_gpu(dotgen.einsum("ij,jk,->ik", placed, placed.long(), 0.5), a @ a / 2)
    with dotgen.patched():
        assert_on_gpu(torch.einsum("ij,jk", placed, placed), a @ a)
    assert_on_gpu(dotgen.plan("ij,jk", placed, placed, constants=[0, 1])(), a @ a)


def test_torchs_setting_asks_for_a_precision_unless_the_call_does(monkeypatch):
    monkeypatch.setenv("DOTGEN_ROUTE", "tiled")
    a, b = torch.full((64, 64), 1 + 2.0**-15).cuda(), torch.eye(64).cuda()
    torch.set_float32_matmul_precision("high")
    try:
        assert dotgen.einsum("ij,jk", a, b, precision="highest").cpu()[0, 0] == 1 + 2.0**-15
        assert (dotgen.einsum("ij,jk", a, b).cpu()[0, 0] == 1) == (
            torch.cuda.get_device_capability() >= (8, 0)
        )
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.skipif(not torch.version.cuda, reason="needs a build of torch that knows CUDA")
@pytest.mark.filterwarnings("ignore")
def test_autocast_and_the_compiler_work_on_the_gpu():
    (a, b), placed = on_gpu((4, 8), (8, 5))
    function = torch.compile(lambda x, y: dotgen.einsum("ij,jk", x, y), fullgraph=True, backend="aot_eager")
    assert_on_gpu(function(*placed), a @ b)
    with torch.autocast("cuda", torch.bfloat16):
        assert_on_gpu(function(*placed), (a @ b).bfloat16())
        assert dotgen.einsum("ij,ij->ij", placed[0], placed[0]).dtype is torch.bfloat16


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_ragged_dot_and_its_gradients_with_sizes_on_either_device(device):
    def with_gradients(lhs, rhs, cotangent, sizes):
        result = dotgen.ragged_dot(lhs.requires_grad_(), rhs.requires_grad_(), sizes)
        return result.detach(), *torch.autograd.grad(result, (lhs, rhs), cotangent)

    (plain, placed), sizes = on_gpu((12, 8), (3, 8, 8), (12, 8)), torch.tensor([7, 0, 4])
    for got, wanted in zip(
        with_gradients(*placed, sizes.to(device)), with_gradients(*plain, sizes), strict=True
    ):
        assert_on_gpu(got, wanted)
    with pytest.raises(dotgen.DotgenError, match="add up to 22"):
        dotgen.ragged_dot(*placed[:2], 2 * sizes)
