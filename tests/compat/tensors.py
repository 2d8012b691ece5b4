"""Shared by the torch tests. Importing it skips them if torch is missing."""

import numpy as np
import pytest

from tests.arrays import values
from tests.reference import NARROW

torch = pytest.importorskip("torch")


def to_torch(array):
    array = np.array(array, array.dtype.newbyteorder("="))
    if array.dtype in NARROW:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def to_numpy(tensor):
    assert type(tensor) is torch.Tensor
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    if dtype in NARROW:
        return tensor.detach().view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy(force=True).view(dtype)
    return tensor.numpy(force=True)


def leaves(*shapes, dtype=np.float64, whole=False):
    rng = np.random.default_rng(0)
    return [
        to_torch(values(rng, shape, np.dtype(dtype), whole))
        .clone(memory_format=torch.contiguous_format)
        .requires_grad_()
        for shape in shapes
    ]


def check_gradients(function, operands):
    assert torch.autograd.gradcheck(function, operands, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, operands, fast_mode=True, check_fwd_over_rev=True)
