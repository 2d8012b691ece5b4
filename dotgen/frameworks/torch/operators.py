"""The operators `torch.ops.dotgen.einsum`, `graph` and `ragged`, which carry a computation as text.

A plain eager call goes round them, for speed. They serve whatever must see each operation: the compiler,
tracers, modes and subclasses. `operator_rules.py` says what they do.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from dotgen.frameworks.torch.tensors import ORDINARY

LIBRARY = torch.library.Library("dotgen", "DEF")
LIBRARY.define("einsum(Tensor[] operands, str computation) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
LIBRARY.define("graph(Tensor[] operands, str computation) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
LIBRARY.define("ragged(Tensor[] operands, str computation) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
einsum, graph = torch.ops.dotgen.einsum.default, torch.ops.dotgen.graph.default
ragged = torch.ops.dotgen.ragged.default

_has_torch_function = torch.overrides.has_torch_function
_modes_in_use, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_functorch = torch._C._functorch
_is_transformed = torch._C._are_functorch_transforms_active


def is_observed(operands: Sequence[Any]) -> bool:
    """Return whether a call must go through an operator."""
    if _has_torch_function(operands) or _modes_in_use() or _is_tracing():
        return True
    for x in operands:
        if isinstance(x, torch.Tensor) and (type(x) not in ORDINARY or not (x.is_cpu or x.is_cuda)):
            return True
    return _is_transformed() and any(
        layer.key() == _functorch.TransformType.Functionalize for layer in _functorch.get_interpreter_stack()
    )


def is_foreign(tensor: Any) -> bool:
    """Return whether a tensor's class or its device knows torch's own operators only."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    is_wrapper = is_wrapper and not isinstance(tensor, FakeTensor | FunctionalTensor)
    return is_wrapper or tensor.device.type not in ("cpu", "cuda", "meta")
