"""Record, for torch's autograd, an operation that is linear in each of its operands."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, Protocol, TypeVar, cast

import torch
from torch.autograd import forward_ad

from dotgen.core.errors import ArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_is_transformed = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing


class Multilinear(Protocol):
    def compute(self, tensors: Sequence[Any]) -> Any:
        """Return a new tensor, with no regard for autograd."""

    def call(self, tensors: Sequence[Any]) -> Any:
        """Return the same, recorded if it has to be."""

    def gradient(self, position: int, others: Sequence[Any], cotangent: Any) -> Any:
        """Return one operand's gradient, by recorded calls. The other operands come conjugated."""

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        """Return the results, stacked in front, for each index along the operands' `axes`."""


def is_tracked(operands: Sequence[Any]) -> bool:
    """Return whether torch would have to know of an operation on these."""
    if torch.is_grad_enabled():
        for x in operands:
            if getattr(x, "requires_grad", False):
                return True
    if forward_ad._current_level >= 0 and not _is_transformed():
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        return any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)
    return bool(_is_transformed())


def record(operation: Multilinear, tensors: Sequence[Any]) -> Any:
    return (_Transformed if _is_transformed() else Dotgen).apply(operation, *tensors)


def opaque(function: _Function) -> _Function:
    """Keep torch's tracers out of a function that works on addresses, which they cannot follow."""

    @wraps(function)
    def guarded(*arguments: Any) -> Any:
        # Dynamo takes seconds to import, and nothing is compiled until someone has.
        if "_dynamo" in vars(torch):
            if not disabled:
                disabled.append(torch.compiler.disable(untraced))
            return disabled[0](*arguments)
        return untraced(*arguments)

    def untraced(*arguments: Any) -> Any:
        if _is_tracing():
            raise ArgumentError("torch.jit.trace would keep dotgen's result as a constant; use torch.einsum")
        return function(*arguments)

    disabled: list[Any] = []
    return cast(_Function, guarded)


class Dotgen(torch.autograd.Function):  # type: ignore[misc]
    """Named for the `grad_fn` that users see."""

    @staticmethod
    def forward(ctx: Any, operation: Multilinear, *tensors: Any) -> Any:
        _remember(ctx, operation, tensors)
        return operation.compute(tensors)

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, ...]:
        gradients: list[Any] = [None] * len(ctx.needs_input_grad)
        if cotangent is not None:
            saved = [None if x is None else x.conj() for x in ctx.saved_tensors]
            for position, dtype in enumerate(ctx.dtypes):
                if ctx.needs_input_grad[position + 1]:
                    others = saved[:position] + saved[position + 1 :]
                    gradient = ctx.operation.gradient(position, others, cotangent)
                    if gradient.dtype is not dtype:
                        gradient = (gradient if dtype.is_complex else gradient.real).to(dtype)
                    gradients[position + 1] = gradient
        return tuple(gradients)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        saved = ctx.saved_tensors
        terms = [
            ctx.operation.call([*saved[:position], tangent, *saved[position + 1 :]])
            for position, tangent in enumerate(tangents)
            if tangent is not None
        ]
        return reduce(torch.add, terms)


class _Transformed(Dotgen):
    """The form that `torch.func` needs, which takes torch 30 µs longer to apply."""

    @staticmethod
    def forward(operation: Multilinear, *tensors: Any) -> Any:  # type: ignore[override]
        return operation.compute(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1:])

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], operation: Multilinear, *tensors: Any) -> Any:
        return operation.mapped(tensors, axes[1:], info.batch_size), 0


def _remember(ctx: Any, operation: Multilinear, tensors: Sequence[Any]) -> None:
    ctx.operation, ctx.dtypes = operation, [x.dtype for x in tensors]
    ctx.set_materialize_grads(False)
    # A gradient reads the other operands only, so an operand that none reads may change or be freed.
    wanted = ctx.needs_input_grad[1:]
    total = sum(wanted)
    ctx.save_for_backward(*[x if total > own else None for x, own in zip(tensors, wanted, strict=True)])
    ctx.save_for_forward(*tensors)
