"""Shared by the torch tests. Importing it skips them if torch is missing."""

import numpy as np
import pytest

from tests.arrays import values
from tests.reference import BFLOAT16

torch = pytest.importorskip("torch")


def to_torch(array):
    array = np.array(array, array.dtype.newbyteorder("="))
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    assert type(tensor) is torch.Tensor
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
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
