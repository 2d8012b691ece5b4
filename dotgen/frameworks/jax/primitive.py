"""An einsum as a primitive of JAX's, with rules for derivatives, batching and lowering.

Its operands have one dtype, and no diagonal, no empty axis and none that broadcasts. Its parameters are a
`portable` computation, and the precision as `lax.dot_general` takes it.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dotgen import dispatch
from dotgen.backends.cpu.backend import CPU
from dotgen.backends.cuda.backend import PlanningBackend
from dotgen.backends.cuda.device import H100
from dotgen.backends.interface import Backend
from dotgen.compiler.call_graph import call_graph
from dotgen.compiler.fit import fit
from dotgen.core import semirings
from dotgen.core.dtypes import INT64
from dotgen.core.errors import ArgumentError
from dotgen.core.strides import c_strides, diagonal_steps
from dotgen.dispatch import Run
from dotgen.frameworks.computation_text import portable
from dotgen.frameworks.described import TypedEinsum, bound_of, describe, in_pairs, run_pairs
from dotgen.frameworks.jax import eager, ragged
from dotgen.frameworks.jax.ffi import by_ffi, is_local
from dotgen.frameworks.jax.lax_steps import by_lax, lax_precision, needs_lax
from dotgen.frameworks.jax.semirings import tangent_of
from dotgen.frameworks.jax.weak_types import allowing, as_called, check_available, common_type, is_weak, typed
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.nodes import as_asked, result_bytes
from dotgen.frontend.options import Options, checked
from dotgen.ir.adjoint import adjoint
from dotgen.ir.ops import Axes
from dotgen.lowering.schedule import Layout
from dotgen.passes.choose import SLACK_SECONDS, order_of

# What an extent counts as when the order is chosen, if it is symbolic.
_UNKNOWN_EXTENT = 128
_ACCELERATOR = PlanningBackend(H100)

einsum_p = Primitive("dotgen_einsum")


def call(computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any:
    if computation.kind == "ragged":
        return (ragged.call(computation, operands),)
    if computation.is_graph or out is not None:
        check_available(
            checked(computation.options).preferred_element_type if out is None else None,
            "preferred_element_type",
        )
        return eager.compute(computation, operands, out, run)
    options = computation.options
    computation, operands = typed(computation, operands, None)
    stays_weak = options.dtype is options.preferred_element_type is None and is_weak(operands)
    if not stays_weak and all(map(eager.is_readable, operands)):
        return eager.compute(computation, operands, None, run)
    return _traced(computation, operands, lax_precision(options), stays_weak)


def shapes_of(operands: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple([tuple([n if isinstance(n, int) else _UNKNOWN_EXTENT for n in x.shape]) for x in operands])


def _described(computation: Computation, operands: Sequence[Any]) -> TypedEinsum:
    return describe(computation, shapes_of(operands), tuple([x.dtype for x in operands]))


def planning_backend() -> Backend:
    return CPU if jax.default_backend() == "cpu" else _ACCELERATOR


def _traced(
    computation: Computation, given: Sequence[Any], precision: str | None, is_weak: bool = False
) -> Any:
    """Bind the primitive for any einsum, after JAX's own operations have made its operands fit."""
    arrays = list(map(jnp.asarray, given))
    structure = _described(computation, arrays)
    einsum, (terms, output, sizes) = structure.einsum, structure.equation
    _refuse_slices(structure)
    semiring = structure.options.semiring
    if semiring and einsum.dtype.kind in "biu" and einsum.dtype != INT64:
        with allowing([INT64]):  # the runner cannot saturate without Python
            wide = _traced(computation.with_options(preferred_element_type=INT64), arrays, precision)
            return jnp.clip(wide, *semirings.limits(einsum.dtype)).astype(einsum.dtype)
    common = structure.options.dtype or common_type([x.dtype for x in arrays])
    operands, distinct = [], []
    for x, term in zip(arrays, terms, strict=True):
        spread = [axis for axis, label in enumerate(term) if x.shape[axis] == 1 and sizes[label] != 1]
        x, own = jnp.squeeze(x, spread), [label for axis, label in enumerate(term) if axis not in spread]
        distinct.append(tuple(dict.fromkeys(own)))
        pairs, permutation = diagonal_steps(list(map(distinct[-1].index, own)))
        x = lax.transpose(reduce(lambda x, pair: jnp.diagonal(x, 0, *pair), pairs, x), permutation)
        operands.append((x.real if x.dtype.kind == "c" and common.kind not in "cb" else x).astype(common))
    if 0 in sizes:  # XLA drops the product, which is here for its shape and sharding
        product = jnp.einsum(*chain(*zip(operands, distinct, strict=True)), output)
        return jnp.full_like(product, semirings.zero(semiring, einsum.dtype), einsum.dtype)
    given_options = portable(structure).options
    options = Options(
        optimize=given_options.optimize,
        alpha=given_options.alpha,
        factor_type=given_options.factor_type,
        preferred_element_type=einsum.dtype,
        semiring=semiring,
    )
    computation = einsum_of(distinct, output, options).checked()
    if needs_lax(list(map(jax.typeof, operands))):
        return by_lax(_described(computation, operands), operands, precision, planning_backend())
    return einsum_p.bind(*operands, computation=computation, precision=precision, is_weak=is_weak)


def _refuse_slices(structure: TypedEinsum) -> None:
    limit = bound_of(structure)
    if limit is None:
        return
    einsum, computation = structure
    layouts = [Layout(x.shape, c_strides(x.shape), x.dtype) for x in einsum.inputs]
    graph = call_graph(structure.equation, layouts, None, computation.options)
    order = order_of(as_asked(einsum, computation, result_bytes(einsum)), CPU, SLACK_SECONDS)
    if fit(graph, order, CPU, limit, None, here=False).order.cuts:
        raise needs_slices()


def needs_slices() -> ArgumentError:
    return ArgumentError(
        "this call needs slices to meet its memory limit, and takes none on sharded arrays or under a "
        "transformation of JAX's; call it outside, or through jax.pure_callback"
    )


def _abstract(*operands: Any, computation: Computation, precision: str | None, is_weak: bool) -> Any:
    einsum = _described(computation, operands).einsum
    return jax.core.ShapedArray(einsum.shape, einsum.dtype, weak_type=is_weak)


@partial(jax.jit, static_argnames=("computation", "precision", "is_weak"))
def _jitted(*operands: Any, **parameters: Any) -> Any:
    return einsum_p.bind(*operands, **parameters)


def _at_once(*operands: Any, **parameters: Any) -> Any:
    are_readable = all(isinstance(x, jax.Array) and eager.is_readable(x) for x in operands)
    if are_readable and not parameters["is_weak"]:
        return eager.compute(parameters["computation"], operands, None, dispatch.run)
    with jax.disable_jit(False), as_called(parameters["computation"], operands):
        return _jitted(*operands, **parameters)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    moving = [n for n, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    structure = _described(parameters["computation"], primals)
    if structure.einsum.dtype.kind in "biu":
        result = einsum_p.bind(*primals, **parameters)
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    if len(primals) <= 2 and structure.options.semiring:
        result, given = einsum_p.bind(*primals, **parameters), {n: tangents[n] for n in moving}
        with as_called(structure.computation, primals):
            return result, tangent_of(structure, primals, given, _in_semiring)
    if len(primals) <= 2:
        terms = [einsum_p.bind(*primals[:n], tangents[n], *primals[n + 1 :], **parameters) for n in moving]
        return einsum_p.bind(*primals, **parameters), reduce(lax.add, terms)

    def in_steps(*values: Any) -> Any:
        """In pairs, the derivatives share the intermediates."""
        operands = list((dict(enumerate(primals)) | dict(zip(moving, values, strict=True))).values())
        steps = in_pairs(structure, planning_backend(), SLACK_SECONDS)
        return run_pairs(
            steps,
            operands,
            partial(_traced, precision=parameters["precision"], is_weak=parameters["is_weak"]),
        )

    with as_called(structure.computation, primals):
        result, tangent = jax.jvp(in_steps, [primals[n] for n in moving], [tangents[n] for n in moving])
    return result, tangent


def _in_semiring(terms: Sequence[Axes], output: Axes, operands: Sequence[Any], semiring: str) -> Any:
    return _traced(einsum_of(terms, output, Options(semiring=semiring)), operands, None)


def _transposed(
    cotangent: Any, *operands: Any, computation: Computation, precision: str | None, is_weak: bool
) -> list[Any]:
    (position,) = (n for n, x in enumerate(operands) if ad.is_undefined_primal(x))
    own, results = operands[position].aval, [None] * len(operands)
    if type(cotangent) is ad.Zero:
        return results
    structure = _described(computation, [*operands[:position], own, *operands[position + 1 :]])
    (terms, output, _), unsqueezed, shape, _ = adjoint(
        structure.equation, [x.shape for x in structure.einsum.inputs], position
    )
    options = Options(alpha=structure.options.alpha, factor_type=structure.options.factor_type)
    others = [cotangent, *operands[:position], *operands[position + 1 :]]
    with as_called(computation, [own]):
        gradient = _traced(einsum_of(terms, output, options), others, precision).reshape(unsqueezed)
        gradient = gradient if own.dtype.kind == "c" else gradient.real
        gradient = jnp.broadcast_to(gradient, shape).astype(own.dtype)
    return [gradient if n == position else None for n in range(len(operands))]


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, computation: Computation, **others: Any
) -> tuple[Any, int]:
    terms, output = computation.arguments
    label = 1 + max([-1, *[label for term in terms for label in term]])
    terms = [t if n is None else (*t[:n], label, *t[n:]) for t, n in zip(terms, axes, strict=True)]
    with as_called(computation, operands):
        mapped = einsum_of(terms, (label, *output), computation.options)
        return _traced(mapped, operands, others["precision"], others["is_weak"]), 0


def _lowered(
    backend: Backend,
    context: Any,
    *values: Any,
    computation: Computation,
    precision: str | None,
    is_weak: bool,
) -> Any:
    def lowered(*operands: Any) -> Any:
        structure = _described(computation, operands)
        result = by_ffi(structure, operands) if backend is CPU and is_local(context) else None
        return by_lax(structure, operands, precision, backend) if result is None else result

    with as_called(computation, context.avals_in):
        return mlir.lower_fun(lowered, multiple_results=False)(context, *values)


einsum_p.def_abstract_eval(_abstract)
einsum_p.def_impl(_at_once)
ad.primitive_jvps[einsum_p] = _jvp
ad.primitive_transposes[einsum_p] = _transposed
batching.primitive_batchers[einsum_p] = _batched
mlir.register_lowering(einsum_p, partial(_lowered, _ACCELERATOR))
mlir.register_lowering(einsum_p, partial(_lowered, CPU), platform="cpu")
