"""The short way through this package, for a usual call on the CPU whose like has been seen before."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from dotgen.dispatch import Run
from dotgen.frameworks.torch.autograd import Operation, record_quickly
from dotgen.frameworks.torch.compute import Result, compute_quickly
from dotgen.frameworks.torch.tensors import ORDINARY
from dotgen.frontend.computation import Computation
from dotgen.ir.ops import Axes

_MOST_CALLS = 1024
_has_torch_function, _is_grad_enabled = torch.overrides.has_torch_function, torch.is_grad_enabled
_modes_in_use, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_is_transformed = torch._C._are_functorch_transforms_active


class Known(NamedTuple):
    casts: Sequence[Any] | None  # by autocast: a dtype for each operand
    permutation: Axes | None  # if the result is a view
    result: Result
    operation: Operation | None  # unless a gradient is to be recorded pair by pair


KNOWN: dict[tuple[Any, ...], Known] = {}
# What is known of a call that differs only in its extents from 2 up, as a function of the shapes.
_KINDS: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], Known]] = {}
_SHAPES = slice(3, None, 3)  # of a key


def key_of(
    computation: Computation, operands: Sequence[Any], run: Run, lowered: Any
) -> tuple[Any, ...] | None:
    """Return None if anything beyond this key could bear on the call. `lowered` is autocast's type."""
    if _has_torch_function(operands) or _modes_in_use() or _is_tracing():
        return None
    if _is_transformed() or forward_ad._current_level >= 0:
        return None
    key: tuple[Any, ...] = computation, run, lowered
    try:
        for x in operands:
            if type(x) not in ORDINARY:
                return None
            key += x.shape, x.dtype, x.is_cpu
    except RuntimeError:  # a nested tensor has no shape
        return None
    return key


def remember(
    key: tuple[Any, ...], known: Known, resized: Callable[[tuple[Any, ...]], Known] | None = None
) -> None:
    if len(KNOWN) >= _MOST_CALLS:
        KNOWN.clear()
    if len(_KINDS) >= _MOST_CALLS:
        _KINDS.clear()
    KNOWN[key] = known
    if resized:
        _KINDS[_kind_of(key)] = resized


def _kind_of(key: tuple[Any, ...]) -> tuple[Any, ...]:
    kind = list(key)
    kind[_SHAPES] = [tuple([n if n < 2 else 2 for n in shape]) for shape in key[_SHAPES]]
    return tuple(kind)


def repeat(key: Any, tensors: Sequence[Any], run: Run) -> Any:
    """Return None for a call that has to take the long way."""
    if (known := KNOWN.get(key)) is None:
        if key is None or (resized := _KINDS.get(_kind_of(key))) is None:
            return None
        remember(key, known := resized(key[_SHAPES]))
    casts, permutation, result, operation = known
    if permutation is not None:
        return tensors[0].permute(dims=permutation) if tensors[0].layout is torch.strided else None
    is_tracked = False
    if _is_grad_enabled():
        for x in tensors:
            is_tracked = is_tracked or x.requires_grad
    if is_tracked and operation is None:
        return None
    if casts:
        tensors = [x.to(dtype=dtype) for x, dtype in zip(tensors, casts, strict=True)]
    return record_quickly(operation, *tensors) if is_tracked else compute_quickly(result, tensors, run)
