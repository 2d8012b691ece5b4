"""The derivatives of a semiring's einsum, in the operations of torch or JAX. No array holds all the terms.

A max or a min passes its derivative to one best assignment of the summed labels. That of `LOG` is a
*weighted sum*, `sum(weights * exp(logs))` over labelled operands, whose own derivatives are weighted sums.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, chain
from math import inf, prod
from operator import mul
from typing import Any, NamedTuple

from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.semirings import LOG, MAX_TIMES, MIN_PLUS, TAGGED
from dotgen.ir.ops import Axes

# Tags are whole numbers, which a float holds up to here.
_SINGLE_TAGS, _DOUBLE_TAGS = 2**24, 2**53
_GATHERED_ELEMENTS = 2**17


class Kit(NamedTuple):
    """What the rules need of a library."""

    xp: Any  # its module of functions with NumPy's names
    cast: Callable[[Any, DType], Any]
    arange: Callable[[int], Any]
    complex: Callable[[Any, Any], Any]
    still: Callable[[Any], Any]  # gives the same values, with no derivative
    contract: Callable[[Sequence[Axes], Axes, Sequence[Any], str], Any]  # the last argument is the semiring


class Weighted(NamedTuple):
    """A weighted sum. Its operands are first the weights, and then the logs, which have every label."""

    terms: tuple[Axes, ...]
    output: Axes
    weights: int

    def compute(self, kit: Kit, operands: Sequence[Any]) -> Any:
        """A weight becomes the logs of its two signed parts, along a label of its own."""
        xp, count = kit.xp, self.weights
        signs = tuple(range(first := self.spare_label, first + count))
        parts = [xp.log(xp.clip(xp.stack([w, -w]), 0)) for w in operands[:count]]
        terms = [*[(sign, *term) for sign, term in zip(signs, self.terms, strict=False)], *self.terms[count:]]
        sums = xp.exp(kit.contract(terms, (*signs, *self.output), [*parts, *operands[count:]], LOG))
        return reduce(lambda x, _: x[0] - x[1], signs, sums)

    @property
    def spare_label(self) -> int:
        return 1 + max(chain(*self.terms), default=-1)

    def varied(
        self, operands: Sequence[Any], position: int, weight: Any, term: Axes, output: Axes
    ) -> tuple["Weighted", list[Any]]:
        """Return the derivative for one operand, times a `weight`: its tangent, or the result's cotangent."""
        kept = [n for n in range(len(operands)) if n != position or n >= self.weights]
        weights = self.weights + (position >= self.weights)
        terms = (term, *[self.terms[n] for n in kept])
        return Weighted(terms, output, weights), [weight, *[operands[n] for n in kept]]

    def batched(self, axes: Sequence[int | None]) -> "Weighted":
        label = self.spare_label
        pairs = zip(self.terms, axes, strict=True)
        terms = tuple([t if n is None else (*t[:n], label, *t[n:]) for t, n in pairs])
        return Weighted(terms, (label, *self.output), self.weights)


def shares(
    kit: Kit, terms: Sequence[Axes], output: Axes, operands: Sequence[Any]
) -> tuple[Weighted, list[Any]]:
    """Return the sum of each term's share of a result in `LOG`, in float64. A result of -inf has no shares.

    A share is the exponential of a difference, which would magnify the rounding of the result. So that is
    computed again, from operands that are wider and lack their offsets, such as a mask of -1e30.
    """
    xp, centred = kit.xp, []
    for term, given in zip(terms, operands, strict=True):
        x = kit.cast(given, dtypes.FLOAT64)
        summed = tuple([axis for axis, label in enumerate(term) if label not in output])
        top = xp.amax(kit.still(x), summed, keepdims=True) if summed else kit.still(x)
        centred.append(x - xp.where(xp.isfinite(top), top, 0))
    result = kit.contract(terms, output, centred, LOG)
    return Weighted((*terms, output), output, 0), [*centred, xp.where(result == -inf, -inf, -result)]


def best_assignment(
    kit: Kit, terms: Sequence[Axes], output: Axes, operands: Sequence[Any], semiring: str, dtype: DType
) -> list[tuple[Any, ...]]:
    """Return an index into each operand, which picks its factor in the best term of each result."""
    sizes = label_sizes(terms, operands)
    if semiring == MAX_TIMES or prod([n for label, n in sizes.items() if label not in output]) > _SINGLE_TAGS:
        dtype = dtypes.FLOAT64
    values = [kit.cast(kit.still(x), dtype) for x in operands]
    values = [kit.xp.log(x) if semiring == MAX_TIMES else -x if semiring == MIN_PLUS else x for x in values]
    found = _first_of_the_greatest(kit, terms, output, values, dtype)
    return [_index(term, x.shape, found) for term, x in zip(terms, operands, strict=True)]


def _first_of_the_greatest(
    kit: Kit, terms: Sequence[Axes], output: Axes, values: Sequence[Any], dtype: DType
) -> dict[int, Any]:
    """Return each label's index in the best term of a max-plus einsum. It broadcasts to the result."""
    xp, sizes = kit.xp, label_sizes(terms, values)
    found = {label: _along(kit, sizes[label], axis, len(output)) for axis, label in enumerate(output)}
    summed = [label for label, n in sizes.items() if label not in output and n != 1]
    if not summed:
        return found
    count = sum([n <= _DOUBLE_TAGS for n in accumulate([sizes[label] for label in summed], mul)])
    group, left = summed[:count], summed[count:]
    tagged = _tagged(kit, terms, values, {label: sizes[label] for label in group}, dtype)
    number = kit.cast(kit.contract(terms, output, tagged, TAGGED).imag, dtypes.INT64)
    shape = number.shape
    for label in reversed(group):
        found[label], number = sizes[label] - 1 - number % sizes[label], number // sizes[label]
    if not left:
        return found
    # The other labels are found for each result by itself, with these fixed.
    item, flat = max(sizes) + 1, {label: xp.broadcast_to(x, shape).reshape(-1) for label, x in found.items()}
    rests = [tuple([label for label in dict.fromkeys(term) if label in left]) for term in terms]
    length = max(1, _GATHERED_ELEMENTS // sum([prod([sizes[label] for label in rest]) for rest in rests]))
    pieces = []
    for start in range(0, prod(shape), length):
        gathered = []
        for term, rest, x in zip(terms, rests, values, strict=True):
            at = {
                label: index[(slice(start, start + length), *[None] * len(rest))]
                for label, index in flat.items()
            }
            at |= {
                label: _along(kit, sizes[label], axis, 1 + len(rest)) for axis, label in enumerate(rest, 1)
            }
            piece = taken(x, _index(term, x.shape, at))
            gathered.append(piece if piece.ndim else piece.reshape([1] * (1 + len(rest))))
        pieces.append(
            _first_of_the_greatest(kit, [(item, *rest) for rest in rests], (item,), gathered, dtype)
        )
    return found | {label: xp.concatenate([x[label] for x in pieces]).reshape(shape) for label in left}


def taken(x: Any, index: tuple[Any, ...]) -> Any:
    """Return `x[index]`. torch would read an index with no axes as a number, which it cannot trace."""
    return (
        x[index]
        if all(type(i) is int for i in index)
        else x[tuple([i if type(i) is int else i[None] for i in index])][0]
    )


def label_sizes(terms: Sequence[Axes], operands: Sequence[Any]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes |= {label: n for label, n in zip(term, x.shape, strict=True) if n != 1 or label not in sizes}
    return sizes


def slope(semiring: str, operands: Sequence[Any], indices: Sequence[tuple[Any, ...]], position: int) -> Any:
    """Return the derivative of the best term for one of its factors."""
    others = [n for n in range(len(operands)) if n != position and semiring == MAX_TIMES]
    return reduce(mul, [taken(operands[n], indices[n]) for n in others], 1)


def _tagged(
    kit: Kit, terms: Sequence[Axes], values: Sequence[Any], sizes: dict[int, int], dtype: DType
) -> list[Any]:
    """The imaginary parts of a term add up to its number among those of these labels, from the last."""
    tags, stride = [kit.xp.zeros_like(x) for x in values], 1
    for label, size in reversed(sizes.items()):
        position, axis = next(
            (position, term.index(label))
            for position, term in enumerate(terms)
            if label in term and values[position].shape[term.index(label)] != 1
        )
        digits = size - 1 - _along(kit, size, axis, len(terms[position]))
        tags[position] = tags[position] + kit.cast(digits, dtype) * float(stride)
        stride *= size
    return list(map(kit.complex, values, tags))


def _along(kit: Kit, size: int, axis: int, rank: int) -> Any:
    return kit.arange(size).reshape([size if n == axis else 1 for n in range(rank)])


def _index(term: Axes, shape: Sequence[int], at: dict[int, Any]) -> tuple[Any, ...]:
    return tuple([0 if n == 1 else at[label] for label, n in zip(term, shape, strict=True)])
