"""`ragged_dot` on torch tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch

from dotgen import dispatch
from dotgen.frameworks.computation_text import ragged_text
from dotgen.frameworks.torch import operators
from dotgen.frameworks.torch import tensors as memory
from dotgen.frameworks.torch.autograd import is_tracked, opaque, record, unbatched
from dotgen.frameworks.torch.compute import compute
from dotgen.frameworks.torch.graph_operation import row_by_row
from dotgen.frameworks.torch.type_rules import typed
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import checked
from dotgen.frontend.ragged import as_dense, check_sizes, check_sizes_dtype, extents_of, gradient_of, ragged


def run_ragged(computation: Computation, operands: Sequence[Any]) -> Any:
    """Follow torch's rules for types, and bring sizes that are on the host to the operands."""
    lhs, rhs, sizes = operands
    if isinstance(sizes, memoryview):
        sizes = torch.tensor(sizes.tolist(), dtype=torch.int64, device="cpu")
    lhs, rhs, sizes = memory.as_tensors([lhs, rhs, sizes])
    rows = extents_of(computation, memory.shapes_of([lhs, rhs, sizes]))["m"]
    check_sizes_dtype(memory.numpy_dtype(sizes.dtype))
    if sizes.is_cpu and not lhs.is_cpu:
        if not operators.is_observed([sizes]) and memory.is_readable(sizes):
            check_sizes(memory.stored(sizes), rows)
        # The copy is not pinned, so it has been read by the time that `to` returns.
        sizes = sizes.clone().to(lhs.device, non_blocking=True)
    dense, pair = typed(as_dense(computation), [lhs, rhs], None)
    options = checked(dense.options)
    if options.dtype is not None:
        pair = [x.to(memory.torch_dtype(options.dtype)) for x in pair]
    return _run(
        ragged(computation.arguments, options.precision, options.preferred_element_type), [*pair, sizes]
    )


def _run(computation: Computation, tensors: Sequence[Any]) -> Any:
    if (results := unbatched(tensors, partial(row_by_row, partial(_run, computation)))) is not None:
        return results
    operation = ragged_operation(computation, tensors)
    if is_tracked(tensors) and not operators.is_observed(tensors):
        return record(operation, tensors)
    return operation.compute(tensors)


_run_inside = opaque(_run)


def ragged_operation(computation: Computation, tensors: Sequence[Any]) -> "_Ragged":
    return _Ragged(computation, (tensors[0].dtype, tensors[1].dtype))


@dataclass(slots=True)
class _Ragged:
    computation: Computation
    types: tuple[Any, Any]

    def compute(self, tensors: Sequence[Any]) -> Any:
        if operators.is_observed(tensors):
            return tuple(operators.ragged(list(tensors), ragged_text(self.computation.checked())))
        return compute(self.computation, tensors, dispatch.run)

    def keep(self, tensors: Sequence[Any], result: Any, wanted: tuple[bool, ...]) -> Sequence[Any]:
        return tensors[0] if wanted[1] else None, tensors[1] if wanted[0] else None, tensors[2]

    def gradients(
        self, kept: Sequence[Any], cotangents: Sequence[Any], wanted: tuple[bool, ...]
    ) -> list[Any]:
        (cotangent,), gradients = cotangents, [None] * 3
        for position, dtype in enumerate(self.types):
            if wanted[position] and cotangent is not None:
                result, pair = gradient_of(self.computation, position, cotangent, kept[1 - position].conj())
                (x,) = _run_inside(ragged(result, self.computation.options.precision, None), [*pair, kept[2]])
                gradients[position] = (x if dtype.is_complex else x.real).to(dtype)
        return gradients

    def tangent(self, tensors: Sequence[Any], tangents: Sequence[Any]) -> Any:
        terms = [
            _run_inside(self.computation, [*tensors[:n], tangent, *tensors[n + 1 :]])[0]
            for n, tangent in enumerate(tangents[:2])
            if tangent is not None
        ]
        return (reduce(torch.add, terms),)

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        return row_by_row(partial(_run, self.computation), tensors, axes, size)
