"""`strip_exponent` on torch tensors.

A gradient is recorded pair by pair. A call in slices, or one whose elements lie too far apart for that, is
recorded whole, and each of its gradients is another call with a stripped exponent.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch

from dotgen import dispatch
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.errors import RangeError
from dotgen.core.watch import EACH, UNWATCHED
from dotgen.frameworks.computation_text import einsum_text, portable, read_einsum
from dotgen.frameworks.described import result_shape
from dotgen.frameworks.stripping import arrays, host
from dotgen.frameworks.stripping.scaling import Scaling
from dotgen.frameworks.stripping.steps import Setting, steps_of
from dotgen.frameworks.torch import operators
from dotgen.frameworks.torch import tensors as memory
from dotgen.frameworks.torch.autograd import is_tracked, opaque, record, unbatched
from dotgen.frameworks.torch.einsum_operation import contract, einsum_operation
from dotgen.frameworks.torch.graph_operation import row_by_row, signature_of
from dotgen.frameworks.torch.openmp import on_torchs_threads
from dotgen.frameworks.torch.tensors import numpy_dtype, stored, torch_dtype
from dotgen.frameworks.torch.type_rules import typed
from dotgen.frontend.computation import Computation
from dotgen.runtime.executors import HERE, Workers

_RENAMED = {"equal": "eq", "greater": "gt", "less": "lt"}


class _Tensors(Scaling):
    def apply(self, ufunc: str, *operands: Any) -> Any:
        return getattr(torch, _RENAMED.get(ufunc, ufunc))(*operands)

    def astype(self, x: Any, dtype: DType) -> Any:
        return (x.real if x.is_complex() and dtype.kind != "c" else x).to(torch_dtype(dtype))

    def largest(self, x: Any) -> Any:
        return x.amax() if x.numel() else x.sum()

    def contract(self, computation: Computation, arrays: Sequence[Any]) -> Any:
        return contract(computation, arrays, None, dispatch.run)

    def dtype_of(self, x: Any) -> DType:
        return numpy_dtype(x.dtype)

    def constant(self, x: Any) -> Any:
        return x.detach()


class _Watched(_Tensors):
    """For plain tensors on the CPU, whose values may be looked at. Raises `RangeError` as `OnHost` does."""

    def __init__(self, work: DType) -> None:
        self._work = work

    def normalised(self, x: Any, top: int) -> tuple[Any, Any]:
        if not top:
            return super().normalised(x, top)
        with np.errstate(all="ignore"):
            bits = host.excess_bits(values := stored(x), self._work)
            if bits or values.dtype != self._work:
                host.in_range(values.copy("K"), bits, self._work)
        return x * 2.0 ** -(bits // 2) * 2.0 ** (bits // 2 - bits) if bits else x, bits


@opaque
def stripped(computation: Computation, operands: Sequence[Any], workers: Workers) -> tuple[Any, Any]:
    computation, operands = typed(computation, operands, None)
    return _stripped(computation, memory.as_tensors(operands), workers)


def _stripped(computation: Computation, tensors: Sequence[Any], workers: Workers = HERE) -> tuple[Any, Any]:
    def again(row: Sequence[Any]) -> Any:
        return _stripped(computation, row, workers)

    if (results := unbatched(tensors, lambda *batch: row_by_row(again, *batch))) is not None:
        return results  # type: ignore[no-any-return]
    whole, is_foreign = _Whole(computation, workers), any(map(operators.is_foreign, tensors))
    is_observed = operators.is_observed(tensors)
    if not is_foreign and not is_tracked(tensors):
        # A graph that is traced without gradients may yet be asked for them.
        return _with_own_peak(*whole.compute(tensors)) if is_observed else whole.on_memory(tensors)
    is_watched = not is_observed and all(x.is_cpu and memory.is_readable(x) for x in tensors)
    is_watched = is_watched and not torch._C._are_functorch_transforms_active()
    setting = Setting(memory.backend_of(tensors), not is_observed, EACH if is_watched else UNWATCHED)
    shapes, types = zip(*signature_of(tensors), strict=True)
    steps = steps_of(computation, shapes, types, setting)
    if is_foreign or not steps.order.cuts:
        with suppress(RangeError):
            return (_Watched(steps.work) if is_watched else _Tensors()).stripped(steps, tensors)
    return _with_own_peak(*record(whole, tensors))


def _with_own_peak(mantissa: Any, exponent: Any) -> tuple[Any, Any]:
    """Return the same values, with the part of the gradient that belongs to the exponent moved there."""
    size = mantissa.abs()
    peak = _Tensors().largest(torch.where(size.isfinite(), size, 0))
    peak = torch.where(peak > 0, peak, 1)
    one = peak / peak.detach()
    return mantissa / one, exponent.detach() + one.to(exponent.dtype).log10()


@dataclass(frozen=True, slots=True)
class _Whole:
    """An `Operation` whose exponent is a constant."""

    computation: Computation
    workers: Workers = HERE

    def compute(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        if not operators.is_observed(tensors):
            return self.on_memory(tensors)
        text = einsum_text(portable(einsum_operation(self.computation, tensors).structure))
        results: tuple[Any, Any] = _operator(list(tensors), text)
        return results

    def on_memory(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        tensors = [
            (x if memory.is_readable(x) else memory.materialised(x, f"operand {n}"))
            .resolve_conj()
            .resolve_neg()
            for n, x in enumerate(tensors)
        ]
        device = next((x.device for x in tensors if not x.is_cpu), None)
        computation = self.computation.with_options(order="C")
        with nullcontext() if device is None else memory.on_stream_of(device, tensors):
            pair = on_torchs_threads(arrays.stripped, computation, list(map(stored, tensors)), self.workers)
            mantissa, exponent = map(memory.from_host if device is None else memory.adopted, pair)
        return mantissa, exponent

    def keep(self, tensors: Sequence[Any], result: Any, wanted: tuple[bool, ...]) -> Sequence[Any]:
        return *tensors, result[1]

    def gradients(
        self, kept: Sequence[Any], cotangents: Sequence[Any], wanted: tuple[bool, ...]
    ) -> list[Any]:
        *tensors, exponent = kept
        operation, gradients = einsum_operation(self.computation, tensors), list[Any]([None] * len(wanted))
        for position, x in enumerate(tensors):
            if wanted[position] and cotangents[0] is not None:
                others = [other.conj() for n, other in enumerate(tensors) if n != position]
                adjoint = operation.rule(position).with_options(strip_exponent=True)
                if x.is_cpu:
                    adjoint = _widened(adjoint, operation.structure.einsum.attributes.accumulator, x.numel())
                gradient = _relative(*_inside(adjoint, [cotangents[0], *others], self.workers), exponent)
                gradient = operation.spread(position, gradient)
                gradients[position] = (gradient if x.is_complex() else gradient.real).to(x.dtype)
        return gradients

    def tangent(self, tensors: Sequence[Any], tangents: Sequence[Any]) -> Any:
        _, exponent = _inside(self.computation, [x.detach() for x in tensors], self.workers)
        moved = [[*tensors[:n], x, *tensors[n + 1 :]] for n, x in enumerate(tangents) if x is not None]
        terms = [_relative(*_inside(self.computation, own, self.workers), exponent) for own in moved]
        return reduce(torch.add, terms), torch.zeros_like(exponent)

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        return row_by_row(lambda row: record(self, row), tensors, axes, size)


_inside = opaque(_stripped)


def _widened(adjoint: Computation, accumulator: DType, elements: int) -> Computation:
    """A gradient may span all of its type's range, and a mantissa has only the half below 1."""
    if accumulator.kind not in "fc" or (wide := dtypes.total_for(accumulator)) == accumulator:
        return adjoint
    limit = adjoint.options.max_bytes
    return adjoint.with_options(dtype=wide, max_bytes=limit and limit + int(elements) * accumulator.itemsize)


def _relative(mantissa: Any, own: Any, exponent: Any) -> Any:
    """Return a value in units of `10**exponent`, or of 1 if that is 0."""
    exponent = exponent.detach()
    factor = 10 ** (own - torch.where(exponent.isfinite(), exponent, 0))
    return (mantissa.to(torch.promote_types(mantissa.dtype, factor.dtype)) * factor).to(mantissa.dtype)


def _on_memory(operands: list[torch.Tensor], computation: str) -> tuple[torch.Tensor, torch.Tensor]:
    return _Whole(read_einsum(computation)).on_memory(operands)


def _fake(operands: list[Any], computation: str) -> tuple[Any, Any]:
    structure = einsum_operation(read_einsum(computation), operands).structure
    dtype = dtypes.FLOAT64 if structure.einsum.dtype.kind in "biu" else structure.einsum.dtype
    shape = result_shape(structure, memory.shapes_of(operands))
    first = operands[0]
    return first.new_empty(shape, dtype=torch_dtype(dtype)), first.new_empty((), dtype=torch.float64)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.operation = _Whole(read_einsum(inputs[1]))
    ctx.save_for_backward(*inputs[0], output[1])


def _backward(ctx: Any, cotangent: Any, of_exponent: Any) -> tuple[Any, None]:
    return ctx.operation.gradients(ctx.saved_tensors, [cotangent], tuple(ctx.needs_input_grad[0])), None


_operator = torch.library.custom_op("dotgen::stripped", _on_memory, mutates_args=())
_operator.register_fake(_fake)
_operator.register_autograd(_backward, setup_context=_keep)
