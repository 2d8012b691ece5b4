"""Contractions of torch tensors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from math import prod
from operator import is_
from typing import Any

import torch

from dotgen import dispatch
from dotgen.backends.cpu.watching import gain_bits, is_harmless
from dotgen.core.dtypes import DType
from dotgen.core.errors import (
    ArgumentError,
    GradientError,
    OutOfMemoryError,
    RangeError,
    RangeOverflowError,
    ShapeError,
    brief,
)
from dotgen.core.strides import diagonal_steps, in_bytes
from dotgen.core.watch import EACH, WHOLE
from dotgen.dispatch import Run, cached, cached_view
from dotgen.frameworks.computation_text import einsum_text, portable
from dotgen.frameworks.described import (
    TypedEinsum,
    bound_of,
    describe,
    ignores_extents,
    in_pairs,
    result_shape,
    run_pairs,
    structure_of,
)
from dotgen.frameworks.torch import operators, warm
from dotgen.frameworks.torch import tensors as memory
from dotgen.frameworks.torch.autograd import (
    is_tracked,
    one_of_each,
    opaque,
    record,
    unbatched,
)
from dotgen.frameworks.torch.compute import Result, compute, compute_quickly, result_from, result_of
from dotgen.frameworks.torch.semirings import SemiringRules
from dotgen.frameworks.torch.tensors import TORCH_DTYPES, is_readable, numpy_dtype, stored
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.options import Options, checked
from dotgen.frontend.result_layout import view_targets
from dotgen.ir.adjoint import Adjoint, adjoint
from dotgen.ir.node import Node
from dotgen.ir.ops import DROPPED, Axes, Equation
from dotgen.passes.choose import SLACK_SECONDS


def contract(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    """The computation's options already follow torch's rules for types."""
    is_observed = operators.is_observed(operands if out is None else [*operands, out])
    if out is not None:
        return _into(computation, operands, out, run, is_observed)
    if len(operands) > 1 and not is_observed and not is_tracked(operands):
        return compute(computation, operands, run)
    tensors = memory.as_tensors(operands)
    operation = einsum_operation(computation, tensors, run)
    structure = operation.structure
    if len(tensors) == 1 and (targets := _view_targets(computation, structure, tensors[0])) is not None:
        return _diagonal(tensors[0], targets)  # torch's own view, which shares the version counter
    if is_observed and any(map(operators.is_foreign, tensors)):
        return _by_torch(structure, tensors)
    # A compiler does not share steps among the gradients of a semiring's operator.
    if is_observed and not (structure.options.semiring and is_tracked(tensors)):
        return _by_operator(operation, tensors)
    if not is_tracked(tensors):
        return operation.compute(tensors)
    # In pairs, the gradients share the intermediates. Those would break a bound on memory, and a sum
    # over nothing is zero even beside an infinity.
    if len(tensors) > 2 and 0 not in structure.equation.sizes and bound_of(structure) is None:
        with suppress(RangeError, OutOfMemoryError):  # one contraction can stay in range, and take slices
            shapes = tuple([tuple(map(int, shape)) for shape in operation.shapes])
            return _in_pairs(describe(computation, shapes, operation.types), tensors, run)
    return _by_operator(operation, tensors) if is_observed else record(operation, tensors)


def remember(
    key: tuple[Any, ...], computation: Computation, given: Sequence[Any], tensors: Sequence[Any], run: Run
) -> None:
    """Note a call that has run, for `warm.repeat`. The `given` tensors became `tensors` under autocast."""
    # Types could follow from torch's default one, if an integer meets a float factor.
    if (
        key in warm.KNOWN
        or not tensors[0].is_cpu
        or (
            checked(computation.options).factor_type is not int
            and not all(x.dtype.is_floating_point or x.dtype.is_complex for x in given)
        )
    ):
        return
    operation = einsum_operation(computation, tensors, run)
    structure, permutation = operation.structure, None
    if len(tensors) == 1 and (targets := view_targets_of(structure)) is not None:
        pairs, axes = diagonal_steps(targets)
        if pairs or structure.options.order != "K":
            return
        permutation = tuple(axes)
    casts = None if all(map(is_, given, tensors)) else [x.dtype for x in tensors]
    types, rules, is_one_step = operation.types, operation.rules, len(tensors) < 3

    def resized(shapes: tuple[Any, ...]) -> warm.Known:
        shapes = tuple(map(tuple, shapes))
        other = _Contraction(computation, structure, shapes, types, run, rules)
        other.result = result_from(structure, computation, shapes, types)
        return warm.Known(casts, permutation, other.result, other if is_one_step else None)

    known = warm.Known(casts, permutation, operation.result, operation if is_one_step else None)
    warm.remember(key, known, resized if ignores_extents(computation) else None)


def view_targets_of(structure: TypedEinsum) -> Axes | None:
    (x,) = structure.einsum.inputs
    return view_targets(structure.einsum, [x], structure.options) if x.op == "parameter" else None


def einsum_operation(
    computation: Computation, tensors: Sequence[Any], run: Run = dispatch.run
) -> "_Contraction":
    shapes, types = memory.shapes_of(tensors), tuple([numpy_dtype(x.dtype) for x in tensors])
    try:
        return _known_operation(computation, shapes, types, run)
    except TypeError:  # a symbolic extent has no hash
        return _known_operation.__wrapped__(computation, shapes, types, run)


@lru_cache(maxsize=1024)
def _known_operation(
    computation: Computation, shapes: Any, types: tuple[DType, ...], run: Run
) -> "_Contraction":
    return _Contraction(
        computation, structure_of(computation, shapes, types), tuple(map(tuple, shapes)), types, run
    )


def _view_targets(computation: Computation, structure: TypedEinsum, tensor: Any) -> Axes | None:
    if structure.options.order == "K":
        return view_targets_of(structure)
    dtype = numpy_dtype(tensor.dtype)
    strides = in_bytes(map(int, tensor.stride()), dtype.itemsize)
    view = cached_view(computation, tuple(map(int, tensor.shape)), strides, dtype)
    return view.targets if view else None


def _by_operator(operation: "_Contraction", tensors: Sequence[Any]) -> Any:
    """The operator's layout does not depend on strides, so an elementwise product is permuted around it."""
    first = tensors[0]
    follows = operation.structure.options.order == "K" and operation.structure.is_elementwise
    if not follows or first.is_contiguous() or 0 in first.stride():
        return operation.by_operator(tensors)
    axes = sorted(range(first.ndim), key=first.stride, reverse=True)
    return operation.by_operator(tensors, axes).permute([axes.index(axis) for axis in range(first.ndim)])


def _by_torch(structure: TypedEinsum, tensors: Sequence[Any]) -> Any:
    if structure.options.semiring:
        raise ArgumentError("a semiring takes only plain tensors, on the CPU or a CUDA device")
    einsum, (terms, output, _) = structure.einsum, structure.equation
    dtype, alpha = TORCH_DTYPES[einsum.dtype], structure.options.alpha
    cast = [x.to(TORCH_DTYPES[node.dtype]).to(dtype) for x, node in zip(tensors, einsum.inputs, strict=True)]
    result = torch.functional.einsum(
        *[item for pair in zip(cast, terms, strict=True) for item in pair], output
    )
    return (result if alpha == 1 else result * alpha).to(dtype)


def _inside(computation: Computation, operands: Sequence[Any], run: Run = dispatch.run) -> Any:
    """Serves the steps of a recorded call, and its backward pass, whose cotangents may be batched."""

    def mapped(tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        return einsum_operation(computation, one_of_each(tensors, axes)).mapped(tensors, axes, size)

    key = warm.key_of(computation, operands, run, None)
    if (result := warm.repeat(key, operands, run)) is None and (
        result := unbatched(operands, mapped)
    ) is None:
        result = contract(computation, operands, None, run)
        if key:
            remember(key, computation, operands, operands, run)
    return result


_contract_inside = opaque(_inside)


def _in_pairs(described: TypedEinsum, tensors: Sequence[Any], run: Run) -> Any:
    def attempt(closest: int) -> Any:
        slack = SLACK_SECONDS if operators.is_observed(tensors) else None  # a trace cannot turn back
        steps = in_pairs(described, memory.backend_of(tensors), slack, closest)
        return run_pairs(steps, tensors, lambda step, pair: _inside(step, pair, run))

    try:
        return attempt(EACH)
    except RangeError as error:
        if isinstance(error, RangeOverflowError) or not all(map(is_readable, tensors)):
            raise
        gain = gain_bits(list(map(stored, tensors)), described.options.alpha)
        if not is_harmless(gain, described.einsum.attributes.accumulator):
            raise
    return attempt(WHOLE)


def _into(computation: Computation, operands: Sequence[Any], out: Any, run: Run, is_observed: bool) -> Any:
    if is_tracked([*operands, out]):
        raise GradientError(
            "out= records no gradient, but torch is tracking an operand or out; "
            "use the returned tensor instead, or call under torch.no_grad()"
        )
    if not isinstance(out, torch.Tensor):
        return compute(computation, operands, run, out)
    if is_observed:
        options = checked(computation.options)
        preferred = (
            numpy_dtype(out.dtype)
            if options.preferred_element_type is None
            else options.preferred_element_type
        )
        with torch._C._DisableAutocast():
            result = contract(
                computation.with_options(beta=0, preferred_element_type=preferred), operands, None, run
            )
        if result.shape != out.shape:
            shapes = brief(tuple(out.shape)), brief(tuple(result.shape))
            raise ShapeError("out has shape {}, but the result has shape {}".format(*shapes))
        return out.copy_(torch.add(result, out, alpha=options.beta) if options.beta else result)
    if not is_readable(out):
        memory.refuse(out, "out")
    if out.is_conj() or out.is_neg():
        return out.copy_(_into(computation, operands, out.resolve_conj().resolve_neg(), run, False))
    compute(computation, operands, run, out)
    torch.autograd.graph.increment_version(out)
    return out


def _diagonal(tensor: Any, targets: Axes) -> Any:
    """Return the view whose axis `targets[i]` follows axis i."""
    pairs, permutation = diagonal_steps(targets)
    for pair in pairs:
        tensor = tensor.diagonal(0, *pair)
    return tensor.permute(permutation)


@dataclass
class _Contraction:
    computation: Computation
    structure: TypedEinsum
    shapes: tuple[tuple[Any, ...], ...]
    types: tuple[DType, ...]
    run: Run
    rules: dict[int, tuple[Computation, Adjoint]] = field(default_factory=dict)

    @cached_property
    def result(self) -> Result:
        return result_of(self.computation, self.shapes, self.types)

    @cached_property
    def in_semiring(self) -> SemiringRules | None:
        return SemiringRules(self.structure, _contract_inside) if self.structure.options.semiring else None

    def compute(self, tensors: Sequence[Any]) -> Any:
        if operators.is_observed(tensors):
            return self.by_operator(tensors)
        result = compute_quickly(self.result, tensors, self.run) if all(x.is_cpu for x in tensors) else None
        return compute(self.computation, tensors, self.run) if result is None else result

    def by_operator(self, tensors: Sequence[Any], permutation: Sequence[int] = ()) -> Any:
        order = self.structure.options.order
        is_fortran = order == "F" or (
            order == "A" and all(memory.reversed_axes(x).is_contiguous() for x in tensors)
        )
        computation = portable(self.structure).with_options(order="F" if is_fortran else "C")
        if permutation:
            terms, output = computation.arguments
            computation = einsum_of(terms, tuple([output[axis] for axis in permutation]), computation.options)
        return operators.einsum(list(tensors), einsum_text(computation))

    def keep(self, tensors: Sequence[Any], result: Any, wanted: tuple[bool, ...]) -> Sequence[Any]:
        if self.in_semiring:
            return tensors
        total = sum(wanted)  # a gradient reads the other operands only
        return [x if total > own else None for x, own in zip(tensors, wanted, strict=True)]

    def gradients(
        self, kept: Sequence[Any], cotangents: Sequence[Any], wanted: tuple[bool, ...]
    ) -> list[Any]:
        if self.in_semiring:
            return self.in_semiring.gradients(kept, cotangents[0], wanted)
        gradients: list[Any] = [None] * len(wanted)
        conjugates = [x.conj() if x is not None and x.is_complex() else x for x in kept]
        for position, dtype in enumerate(self.types):
            if wanted[position] and cotangents[0] is not None:
                others = conjugates[:position] + conjugates[position + 1 :]
                gradient = self.spread(
                    position, _contract_inside(self.rule(position), [cotangents[0], *others])
                )
                if gradient.dtype is not (own := TORCH_DTYPES[dtype]):
                    gradient = (gradient if own.is_complex else gradient.real).to(own)
                gradients[position] = gradient
        return gradients

    def tangent(self, tensors: Sequence[Any], tangents: Sequence[Any]) -> Any:
        if self.in_semiring:
            return self.in_semiring.tangent(tensors, tangents, result_shape(self.structure, self.shapes))
        terms = [
            _inside(self.computation, [*tensors[:position], x, *tensors[position + 1 :]], self.run)
            for position, x in enumerate(tangents)
            if x is not None
        ]
        return reduce(torch.add, terms)

    def rule(self, position: int) -> Computation:
        """Return the einsum of the cotangent and the other operands that gives a gradient to `spread`."""
        if position not in self.rules:
            self.rules[position] = _rule(self.structure.computation, self.structure.einsum, position)
        return self.rules[position][0]

    def spread(self, position: int, gradient: Any) -> Any:
        """Give the result of a `rule` its operand's shape."""
        (_, small, _, targets), shape = self.rules[position][1], self.shapes[position]
        distinct = [shape[targets.index(target)] for target in range(len(small))]
        if 1 in small:  # where nothing else gives a label its extent
            unsqueezed = [1 if own == 1 else extent for own, extent in zip(small, distinct, strict=True)]
            gradient = gradient.reshape(unsqueezed).expand(distinct)
        if len(distinct) == len(shape):
            return gradient
        kept = tuple([target for target in targets if target != DROPPED])
        if len(kept) > len(distinct):
            whole = gradient.new_zeros([distinct[target] for target in kept])
            _diagonal(whole, kept).copy_(gradient)
            gradient = whole
        return gradient.reshape(shape)

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        return _inside(self.batched(tensors, axes, size), tensors, self.run)

    def batched(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Computation:
        (terms, output, sizes), checked = self.structure.equation, self.structure.computation
        if checked.options.max_bytes is not None:  # which holds for each item
            checked = checked.with_options(max_bytes=checked.options.max_bytes * max(1, size))
        label = len(sizes)
        terms = tuple(t if n is None else (*t[:n], label, *t[n:]) for t, n in zip(terms, axes, strict=True))
        computation = einsum_of(terms, (label, *output), checked.options)
        if planned := checked.planned:
            equation = Equation(terms, (label, *output), (*sizes, size))
            shapes = tuple([tuple(x.shape) for x in tensors])
            computation = checked._replace(arguments=replace(planned, equation=equation, shapes=shapes))
        return computation


@cached
def _rule(computation: Computation, einsum: Node, position: int) -> tuple[Computation, Adjoint]:
    given, shapes = computation.options, [x.shape for x in einsum.inputs]
    rule = adjoint(einsum.attributes.equation, shapes, position)
    options = Options(
        dtype=given.dtype, casting="unsafe", alpha=given.alpha.conjugate(), precision=given.precision
    )
    if (bound := bound_of(TypedEinsum(einsum, computation))) is not None:
        working_limit = (prod(shapes[position]) + prod(einsum.shape)) * einsum.attributes.accumulator.itemsize
        options = options._replace(max_bytes=max(1, bound + working_limit))
    return einsum_of(rule.equation.terms, rule.equation.output, options), rule
