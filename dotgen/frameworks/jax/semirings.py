"""JAX's derivatives of an einsum in a semiring, and the primitive for the weighted sums of `LOG`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dotgen.core import dtypes
from dotgen.core.semirings import LOG
from dotgen.frameworks.described import TypedEinsum
from dotgen.frameworks.jax.weak_types import allowing
from dotgen.frameworks.semiring_rules import Kit, Weighted, best_assignment, label_sizes, shares, slope

# Its operands have one dtype, and its parameters are a `Weighted` and `Kit.contract`.
weighted_p = Primitive("dotgen_weighted_sum")


def tangent_of(
    structure: TypedEinsum,
    primals: Sequence[Any],
    tangents: dict[int, Any],
    contract: Callable[..., Any],
) -> Any:
    """`tangents` are by position. The result is linear in them, by operations that JAX can transpose."""
    (terms, output, _), semiring = structure.equation, structure.options.semiring
    wide, dtype = structure.einsum.attributes.accumulator, structure.einsum.dtype
    kit = _kit(contract)
    with allowing([dtypes.FLOAT64]):
        if semiring == LOG:
            wider = {n: x.astype(dtypes.FLOAT64) for n, x in tangents.items()}
            return _varied(*shares(kit, terms, output, primals), wider, contract).astype(dtype)
        indices = best_assignment(kit, terms, output, primals, semiring, wide)
        indices = jax.tree.map(lambda index: jnp.asarray(index, jnp.int32), indices)
    primals, tangents = [x.astype(wide) for x in primals], {n: x.astype(wide) for n, x in tangents.items()}
    parts = [x[indices[n]] * slope(semiring, primals, indices, n) for n, x in tangents.items()]
    return reduce(lax.add, [jnp.broadcast_to(x, structure.einsum.shape) for x in parts]).astype(dtype)


def _kit(contract: Callable[..., Any]) -> Kit:
    return Kit(jnp, lax.convert_element_type, jnp.arange, lax.complex, lax.stop_gradient, contract)


def _varied(
    weighted: Weighted, operands: Sequence[Any], tangents: dict[int, Any], contract: Callable[..., Any]
) -> Any:
    parts = [weighted.varied(operands, n, x, weighted.terms[n], weighted.output) for n, x in tangents.items()]
    return reduce(lax.add, [weighted_p.bind(*given, weighted=own, contract=contract) for own, given in parts])


def _compute(*operands: Any, weighted: Weighted, contract: Callable[..., Any]) -> Any:
    with allowing([operands[0].dtype]):
        return weighted.compute(_kit(contract), operands)


def _abstract(*operands: Any, weighted: Weighted, contract: Callable[..., Any]) -> Any:
    sizes = label_sizes(weighted.terms, operands)
    return jax.core.ShapedArray(tuple([sizes[label] for label in weighted.output]), operands[0].dtype)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    moving = {n: x for n, x in enumerate(tangents) if type(x) is not ad.Zero}
    tangent = _varied(parameters["weighted"], primals, moving, parameters["contract"])
    return weighted_p.bind(*primals, **parameters), tangent


def _transposed(
    cotangent: Any, *operands: Any, weighted: Weighted, contract: Callable[..., Any]
) -> list[Any]:
    gradients: list[Any] = [None] * len(operands)
    if type(cotangent) is not ad.Zero:
        (position,) = (n for n, x in enumerate(operands) if ad.is_undefined_primal(x))
        own, given = weighted.varied(operands, position, cotangent, weighted.output, weighted.terms[position])
        gradients[position] = weighted_p.bind(*given, weighted=own, contract=contract)
    return gradients


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, weighted: Weighted, contract: Callable[..., Any]
) -> tuple[Any, int]:
    return weighted_p.bind(*operands, weighted=weighted.batched(axes), contract=contract), 0


weighted_p.def_abstract_eval(_abstract)
weighted_p.def_impl(_compute)
ad.primitive_jvps[weighted_p] = _jvp
ad.primitive_transposes[weighted_p] = _transposed
batching.primitive_batchers[weighted_p] = _batched
mlir.register_lowering(weighted_p, mlir.lower_fun(_compute, multiple_results=False))
