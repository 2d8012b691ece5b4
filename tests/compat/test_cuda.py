"""torch and JAX arrays on a real GPU."""

import numpy as np
import pytest

import dotgen
from tests.compat.tensors import check_gradients, leaves, torch

if not torch.cuda.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)
pytest.importorskip("cupy")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_tensors_stay_on_their_device(dtype):
    a, b = (x.detach().to("cuda", dtype) for x in leaves((9, 4), (7, 4), whole=True))
    a = (a * (1 + 1j)).conj() if dtype.is_complex else a
    torch.testing.assert_close(dotgen.einsum("ij,kj", a[::2], b), a[::2] @ b.T)
    assert not dotgen.matmul(a[:, :0], b.T[:0]).any()


def test_a_call_follows_earlier_work_on_torchs_current_stream():
    a = torch.zeros(64, 64, device="cuda")
    dotgen.matmul(a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        a.fill_(1)
        assert dotgen.matmul(a, a).eq(64).all()


def test_gradients_are_right_on_the_gpu():
    a, b = (x.detach().cuda().requires_grad_() for x in leaves((2, 2, 3), (2, 2, 2)))
    check_gradients(lambda x, y: dotgen.einsum("iij,ikl,j->k", x, y, [1, 2, 3]), [a, b])
    check_gradients(lambda x, y: dotgen.conv(x, y, activation="tanh"), [a, b])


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
