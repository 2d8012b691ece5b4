"""torch tensors in and out. Imported when the first tensor is seen."""

from collections.abc import Sequence
from typing import Any

import torch

from dotgen.dispatch import Run
from dotgen.frameworks.torch import operator_rules, warm  # noqa: F401
from dotgen.frameworks.torch.autograd import opaque
from dotgen.frameworks.torch.einsum_operation import contract, remember
from dotgen.frameworks.torch.graph_operation import run_graph
from dotgen.frameworks.torch.ragged_operation import run_ragged
from dotgen.frameworks.torch.stripping import stripped
from dotgen.frameworks.torch.tensors import adopted, placeholder, plain_view
from dotgen.frameworks.torch.type_rules import blank, settings, typed
from dotgen.frontend.computation import Computation

__all__ = ["adopted", "blank", "call", "placeholder", "plain_view", "settings", "stripped", "typed"]

_is_autocast = torch._C._is_any_autocast_enabled


@opaque
def call(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    if computation.kind == "ragged":
        return run_ragged(computation, operands)
    key = None
    if out is None:
        lowered = _is_autocast() and torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key = warm.key_of(computation, operands, run, lowered)
        if (result := warm.repeat(key, operands, run)) is not None:
            return result
    computation, tensors = typed(computation, operands, out)
    if computation.is_graph:
        return run_graph(computation, tensors)
    result = contract(computation, tensors, out, run)
    if key:
        remember(key, computation, operands, tensors, run)
    return result
