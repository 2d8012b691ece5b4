"""`conv` and graphs on the arrays of other libraries."""

import numpy as np
import pytest

import dotgen
from dotgen.core.activations import DEFINITIONS
from tests.compat.tensors import check_gradients, leaves, to_numpy, torch
from tests.compat.test_dlpack import Foreign

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_conv_and_its_gradients_match_torch(dtype):
    exact = [x.detach().clamp(-1, 1) for x in leaves((2, 4, 5, 6), (6, 2, 2, 3), (6,), whole=True)]
    x, w, bias = operands = [x.to(dtype).requires_grad_() for x in exact]
    x = x.contiguous(memory_format=torch.channels_last)
    w = (w * (1 + 1j)).conj() if dtype.is_complex else w
    options = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2}
    got, wanted = dotgen.conv(x, w, bias, **options), torch.nn.functional.conv2d(x, w, bias, **options)
    torch.testing.assert_close(got, wanted)
    gradients = (torch.autograd.grad(y.real.sum(), operands, retain_graph=True) for y in (got, wanted))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(1, 2, 5), (2, 1, 2), (2,)], {"stride": 2, "padding": [(0, 2)], "groups": 2}),
        ([(1, 3, 2, 2), (1, 2, 2, 1)], {"layout": "NHWC", "dilation": 2, "padding": "same"}),
        ([(1, 1, 2, 2, 2), (1, 1, 1, 2, 2), (1,)], {}),
    ],
)
def test_conv_has_first_and_second_derivatives(shapes, options, dtype):
    check_gradients(lambda *xs: dotgen.conv(*xs, **options), leaves(*shapes, dtype=dtype))


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_fused_activation_has_first_and_second_derivatives(name):
    operands = leaves((1, 1, 4), (1, 1, 2), (1,))
    check_gradients(lambda *xs: dotgen.conv(*xs, activation=(name, 0.75)), operands)


def test_conv_keeps_only_what_its_gradients_read():
    x, w = torch.ones(1, 1, 3), torch.ones(1, 1, 2, requires_grad=True)
    dotgen.conv(x, w).mul_(2).sum().backward()
    assert w.grad.tolist() == [[[4, 4]]]
    loss = dotgen.conv(x, w).sum()
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_per_sample_gradients_of_conv_match_torch():
    x, w = (x.detach() for x in leaves((3, 1, 2, 4), (2, 2, 3)))
    got, wanted = (
        torch.func.vmap(torch.func.grad(lambda w, x, f=f: f(x, w).square().sum()), (None, 0))(w, x)
        for f in (dotgen.conv, torch.nn.functional.conv1d)
    )
    torch.testing.assert_close(got, wanted)


def test_a_jitted_function_with_several_results_has_derivatives():
    @dotgen.graph.jit
    def layer(x, w, counts, unused):
        y = dotgen.einsum("bi,io->bo", x, w)
        return np.tanh(y) * counts, y, x, counts + counts

    x, w, unused = leaves((2, 3), (3, 2), (1,))
    counts = torch.tensor([1, 2])
    torch.testing.assert_close(layer(x, w, counts, unused), ((x @ w).tanh() * counts, x @ w, x, 2 * counts))
    check_gradients(lambda x, w, unused: layer(x, w, counts, unused)[:3], [x, w, unused])
    (gradient,) = torch.autograd.grad(layer(x.detach(), w.detach(), counts, unused)[1].sum(), unused)
    assert gradient.tolist() == [0]


def test_conv_returns_the_kind_of_its_operands():
    jax = pytest.importorskip("jax")
    x, w = (x.detach().float() for x in leaves((1, 2, 5), (3, 2, 2), whole=True))
    wanted = torch.nn.functional.conv1d(x, w).tolist()
    got = dotgen.conv(jax.device_put(to_numpy(x), jax.devices("cpu")[0]), to_numpy(w))
    assert isinstance(got, jax.Array)
    assert got.tolist() == wanted
    assert dotgen.conv(Foreign(to_numpy(x)), to_numpy(w)).data.tolist() == wanted


def test_conv_refuses_a_dask_array():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="map_overlap"):
        dotgen.conv(da.ones((1, 1, 4)), np.ones((1, 1, 2)))
