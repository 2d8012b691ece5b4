"""A step in a semiring, in XLA's own operations. Neither it nor its derivative holds all the terms."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dotgen.core import semiring_terms, semirings
from dotgen.core.semirings import LOG, MAX_PLUS, MIN_PLUS, ORDINARY
from dotgen.ir.dots import labelled
from dotgen.ir.node import Node

# Terms are taken all at once if they are at most so many times the largest array, and otherwise so many
# of each sum in a turn of a loop.
_AT_ONCE = 8


def in_semiring(node: Node, inputs: Sequence[Any]) -> Any:
    """Return the result in the type of the sums."""
    if node.op == "sum":
        terms, output = [tuple(range(inputs[0].ndim))], node.attributes.kept
    else:
        terms, output = list((dot := labelled(node)).terms), dot.output
    summed, factors = [label for label in terms[0] if label not in output], []
    for x, term in zip(inputs, terms, strict=True):
        x = lax.transpose(x, [term.index(label) for label in (*summed, *output) if label in term])
        x = x.astype(node.attributes.accumulator).reshape(-1, *x.shape[len(summed) :])
        factors.append(
            jnp.expand_dims(x, [axis for axis, label in enumerate(output, 1) if label not in term])
        )
    count = prod(node.shape) * prod([node.inputs[0].shape[axis] for axis in summed])
    loops = count > _AT_ONCE * max([prod(x.shape) for x in (node, *node.inputs)])
    semiring = node.attributes.semiring
    return (_log_sum if semiring == LOG else partial(_best, semiring))(loops, *factors)


def _log_sum(loops: bool, *factors: Any) -> Any:
    top = _best(MAX_PLUS, loops, *map(lax.stop_gradient, factors))
    is_finite = jnp.isfinite(top)

    def share(_: Any, *x: Any) -> Any:
        return jnp.exp(jnp.where(is_finite, semiring_terms.times(jnp, LOG, *x) - top, -inf))

    return top + jnp.log(jnp.where(is_finite, _folded(ORDINARY, share, factors, loops), 1))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _best(semiring: str, loops: bool, *factors: Any) -> Any:
    return _folded(semiring, lambda _, *x: semiring_terms.times(jnp, semiring, *x), factors, loops)


@_best.defjvp  # type: ignore[untyped-decorator]
def _follow_the_first(semiring: str, loops: bool, factors: Any, tangents: Any) -> tuple[Any, Any]:
    best, times = _best(semiring, loops, *factors), partial(semiring_terms.times, jnp, semiring)
    last = factors[0].shape[0] - 1
    first = _folded(MIN_PLUS, lambda k, *x: jnp.where(times(*x) == best, k, last), factors, loops)

    def picked(*given: Any) -> Any:
        return _folded(ORDINARY, lambda k, *x: jnp.where(k == first, times(*x), 0), given, loops)

    return best, jax.jvp(picked, factors, tangents)[1]


def _folded(semiring: str, term: Callable[..., Any], factors: Sequence[Any], loops: bool) -> Any:
    """Return the sum of `term(k, *factors)` over the factors' first axis, whose index is k."""
    arrays = (
        jnp.expand_dims(jnp.arange(factors[0].shape[0], dtype=jnp.int32), range(1, factors[0].ndim)),
        *factors,
    )
    if not loops:
        terms = term(*arrays)
        return semiring_terms.total(jnp, semiring, terms, (0,)) if semiring else terms.sum(0)
    add = partial(semiring_terms.plus, jnp, semiring) if semiring else jnp.add
    term = jax.checkpoint(term, prevent_cse=False)
    first = term(*[x[0] for x in arrays])  # for its shape and sharding
    start = jnp.full_like(first, semirings.zero(semiring, first.dtype))
    unroll = _AT_ONCE if isinstance(factors[0].shape[0], int) else 1
    return lax.scan(lambda total, x: (add(total, term(*x)), None), start, arrays, unroll=unroll)[0]
