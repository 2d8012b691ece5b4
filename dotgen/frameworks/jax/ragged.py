"""`ragged_dot` as a primitive of JAX's. Its two operands have one dtype, and no axis is empty."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dotgen import dispatch
from dotgen.backends.cpu.backend import CPU
from dotgen.compiler.ragged_call import lower_ragged
from dotgen.core import dtypes
from dotgen.core.strides import c_strides
from dotgen.frameworks.computation_text import ragged_text
from dotgen.frameworks.jax import eager
from dotgen.frameworks.jax.ffi import call_program, is_local
from dotgen.frameworks.jax.lax_steps import lax_precision, needs_lax
from dotgen.frameworks.jax.ragged_tiles import by_tiles
from dotgen.frameworks.jax.weak_types import as_called, common_type, typed
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import checked
from dotgen.frontend.ragged import as_dense, extents_of, gradient_of, ragged, shape_of, typed_product
from dotgen.lowering.schedule import Layout
from dotgen.runtime.program import program_of_launch

ragged_p = Primitive("dotgen_ragged")


def call(computation: Computation, operands: Sequence[Any]) -> Any:
    lhs, rhs, sizes = operands
    extents_of(computation, [lhs.shape, rhs.shape, sizes.shape])
    dense, pair = typed(as_dense(computation), [lhs, rhs], None)
    options = checked(dense.options)
    pair = [jnp.asarray(x, options.dtype) for x in pair]
    named = ragged(computation.arguments, options.precision, options.preferred_element_type)
    if all(map(eager.is_readable, (*pair, sizes))):
        return eager.compute(named, [*pair, sizes], None, dispatch.run)[0]
    sizes = jnp.asarray(sizes)
    dtype = typed_product(named, [x.dtype for x in (*pair, sizes)]).dtype
    precision = lax_precision(computation.options)
    return _traced(named.with_options(preferred_element_type=dtype), [*pair, sizes], precision)


def _traced(computation: Computation, operands: Sequence[Any], precision: str | None) -> Any:
    shapes = [x.shape for x in operands]
    if any(0 in shape for shape in shapes):
        return jnp.zeros(shape_of(computation, shapes), computation.options.preferred_element_type)
    if needs_lax(list(map(jax.typeof, operands))):
        return by_tiles(computation, operands, precision)
    return ragged_p.bind(*operands, computation=computation, precision=precision)


def _abstract(*operands: Any, computation: Computation, precision: str | None) -> Any:
    shape = shape_of(computation, [x.shape for x in operands])
    return jax.core.ShapedArray(shape, computation.options.preferred_element_type)


@partial(jax.jit, static_argnames=("computation", "precision"))
def _jitted(*operands: Any, **parameters: Any) -> Any:
    return ragged_p.bind(*operands, **parameters)


def _at_once(*operands: Any, computation: Computation, precision: str | None) -> Any:
    if all(isinstance(x, jax.Array) and eager.is_readable(x) for x in operands):
        return eager.compute(computation, operands, None, dispatch.run)[0]
    with jax.disable_jit(False), as_called(computation, operands):
        return _jitted(*operands, computation=computation, precision=precision)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    result = ragged_p.bind(*primals, **parameters)
    moving = [n for n in range(2) if type(tangents[n]) is not ad.Zero]
    if result.dtype.kind in "biu" or not moving:
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    terms = [ragged_p.bind(*primals[:n], tangents[n], *primals[n + 1 :], **parameters) for n in moving]
    return result, reduce(lax.add, terms)


def _transposed(cotangent: Any, *operands: Any, computation: Computation, precision: str | None) -> list[Any]:
    (position,) = (n for n, x in enumerate(operands) if ad.is_undefined_primal(x))
    own, gradients = operands[position].aval, [None] * 3
    if type(cotangent) is not ad.Zero:
        with as_called(computation, [own, operands[2]]):
            result, pair = gradient_of(computation, position, cotangent, operands[1 - position])
            common = common_type([x.dtype for x in pair])
            transpose = ragged(result, computation.options.precision, dtypes.result_for(common))
            x = _traced(transpose, [*[x.astype(common) for x in pair], operands[2]], precision)
            gradients[position] = (x if own.dtype.kind == "c" else x.real).astype(own.dtype)
    return gradients


def _batched(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> tuple[Any, int]:
    def one(row: dict[int, Any]) -> Any:
        return ragged_p.bind(*[row.get(n, x) for n, x in enumerate(operands)], **parameters)

    with as_called(parameters["computation"], operands):
        rows = {n: jnp.moveaxis(operands[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
        return lax.map(one, rows), 0


def _lowered(
    is_cpu: bool, context: Any, *values: Any, computation: Computation, precision: str | None
) -> Any:
    def program() -> Any:
        layouts = [Layout(x.shape, c_strides(x.shape), x.dtype) for x in context.avals_in]
        return program_of_launch(CPU.bind_ragged(lower_ragged(computation, layouts)), 4)

    def lowered(*operands: Any) -> Any:
        form, result = _abstract(*operands, computation=computation, precision=precision), None
        if is_cpu and is_local(context):
            result = call_program(ragged_text(computation), program, operands, form)
        return by_tiles(computation, operands, precision) if result is None else result

    with as_called(computation, context.avals_in):
        return mlir.lower_fun(lowered, multiple_results=False)(context, *values)


ragged_p.def_abstract_eval(_abstract)
ragged_p.def_impl(_at_once)
ad.primitive_jvps[ragged_p] = _jvp
ad.primitive_transposes[ragged_p] = _transposed
batching.primitive_batchers[ragged_p] = _batched
mlir.register_lowering(ragged_p, partial(_lowered, False))
mlir.register_lowering(ragged_p, partial(_lowered, True), platform="cpu")
