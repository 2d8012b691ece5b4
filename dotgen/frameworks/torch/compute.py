"""Run a computation on the memory of tensors, with no regard for autograd."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from dotgen.arrays.gather import gather
from dotgen.arrays.libraries import owner_at
from dotgen.backends.cpu.host_memory import array_at
from dotgen.core.dtypes import DType
from dotgen.core.memory import ALWAYS_FREE
from dotgen.core.strides import c_strides, dense_strides, f_strides
from dotgen.dispatch import Run
from dotgen.frameworks.described import TypedEinsum, beside_result, result_shape, run_into_new, structure_of
from dotgen.frameworks.torch import tensors as memory
from dotgen.frameworks.torch.openmp import on_torchs_threads
from dotgen.frameworks.torch.tensors import (
    HOST_DEVICE,
    new_tensor,
    stored,
    torch_dtype,
)
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import checked
from dotgen.ir.ops import Shape
from dotgen.lowering.schedule import Strides


class Result(NamedTuple):
    """An einsum's new tensor."""

    computation: Computation  # which writes it as `out`
    shape: Shape
    dtype: Any
    order: str
    is_elementwise: bool  # with the axes of its first operand
    # If it is contiguous and small: its strides, NumPy's dtype, and the operands' shapes and dtypes.
    plain: tuple[Strides, DType, tuple[Shape, ...], tuple[DType, ...]] | None


@lru_cache(maxsize=1024)
def result_of(computation: Computation, shapes: tuple[Shape, ...], types: tuple[DType, ...]) -> Result:
    return result_from(structure_of(computation, shapes, types), computation, shapes, types)


def result_from(
    structure: TypedEinsum, computation: Computation, shapes: tuple[Shape, ...], types: tuple[DType, ...]
) -> Result:
    einsum, checked = structure
    shape, order = result_shape(structure, shapes), checked.options.order
    is_elementwise = structure.is_elementwise and shape == shapes[0]
    is_plain = order in "CK" and 0 < prod(shape) * einsum.dtype.itemsize <= ALWAYS_FREE
    writing = computation if checked.options.max_bytes is None else beside_result(checked, einsum)
    plain = (c_strides(shape), einsum.dtype, shapes, types) if is_plain else None
    return Result(writing, shape, torch_dtype(einsum.dtype), order, is_elementwise, plain)


def compute_quickly(result: Result, tensors: Sequence[Any], run: Run) -> Any:
    """`compute`, for tensors on the CPU, in as few steps as can be. Returns None unless they are plain."""
    computation, shape, dtype, _, is_elementwise, plain = result
    if plain is None or (is_elementwise and not tensors[0].is_contiguous()):
        return None
    strides, own_type, shapes, types = plain
    arrays: list[Any] = []
    try:
        for x in tensors:
            n = len(arrays)
            if x.is_neg() or (types[n].kind == "c" and x.is_conj()) or not (address := x.data_ptr()):
                return None
            arrays.append(array_at(address, shapes[n], x.stride(), types[n]))
        new = x.new_empty_strided(shape, strides, dtype=dtype)
    except RuntimeError:  # it has no memory of its own
        return None
    on_torchs_threads(run, computation, arrays, array_at(new.data_ptr(), shape, strides, own_type))
    return new


def compute(computation: Computation, operands: Sequence[Any], run: Run, out: Any = None) -> Any:
    """Run on the tensors' memory, with their pending conjugations and negations as options."""
    arrays, device, pending = list(operands), HOST_DEVICE, False
    for position, x in enumerate(operands):
        if isinstance(x, torch.Tensor):
            if not memory.is_readable(x):
                x = memory.materialised(x, owner_at(position, operands))
            if computation.is_graph:  # which has no options for them
                x = x.resolve_conj().resolve_neg()
            arrays[position] = stored(x)
            pending = pending or x.is_conj() or x.is_neg()
            if not x.is_cpu:
                device = x.device
    if pending:
        computation = _with_pending(computation, operands, arrays)
    given = out
    if isinstance(out, torch.Tensor):
        out, device = stored(out), HOST_DEVICE if out.is_cpu else out.device
    with nullcontext() if device is HOST_DEVICE else memory.on_stream_of(device, [*operands, given]):
        if out is not None:
            return on_torchs_threads(run, computation, arrays, out)
        finish = _graph_into_new if computation.is_graph else _into_new
        return finish(computation, gather(arrays)[1], device, run)


def _into_new(computation: Computation, arrays: list[Any], device: Any, run: Run) -> Any:
    """Unless asked otherwise, the result is contiguous or, as in torch, follows an elementwise operand."""
    shapes, types = tuple([x.shape for x in arrays]), tuple([x.dtype for x in arrays])
    computation, shape, dtype, order, is_elementwise, _ = result_of(computation, shapes, types)
    strides = None
    if order == "F" or (order == "A" and all(x.flags.f_contiguous for x in arrays)):
        strides = f_strides(shape)
    elif is_elementwise and order == "K" and not arrays[0].flags.c_contiguous and all(arrays[0].strides):
        paces = arrays[0].strides
        strides = dense_strides(shape, sorted(range(len(shape)), key=lambda axis: (abs(paces[axis]), -axis)))
    result = new_tensor(shape, dtype, device, strides)
    on_torchs_threads(run, computation, arrays, stored(result))
    return result


def _graph_into_new(computation: Computation, arrays: list[Any], device: Any, run: Run) -> Any:
    results = []

    def empty(shape: Shape, dtype: DType) -> Any:
        results.append(new_tensor(shape, torch_dtype(dtype), device))
        return stored(results[-1])

    on_torchs_threads(run_into_new, computation, arrays, empty, run)
    return tuple(results)


def _with_pending(computation: Computation, operands: Sequence[Any], arrays: list[Any]) -> Computation:
    options = checked(computation.options)
    tensors = [(position, x) for position, x in enumerate(operands) if isinstance(x, torch.Tensor)]
    # A sign moves out of the product only if the operand is not cast to a type without one.
    signed = not options.semiring and (options.dtype is None or options.dtype.kind not in "biu")
    alpha, conjugated = options.alpha, []
    for position, x in tensors:
        if x.is_neg() and not signed:
            x = x.detach().resolve_neg()
            arrays[position] = stored(x)
        if x.is_neg():
            alpha = -alpha
        if x.is_conj():
            conjugated.append(position)
    return computation._replace(options=options._replace(alpha=alpha, conjugated=tuple(conjugated)))
