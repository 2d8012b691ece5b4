"""Match a spec with its operands' shapes."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from dotgen.core.errors import ArgumentError, LimitError, ShapeError, SpecError, brief
from dotgen.core.limits import MAX_RANK
from dotgen.frontend.pattern import Pattern, read_pattern
from dotgen.frontend.spec import (
    Spec,
    Term,
    check_operand_count,
    parse_sublists,
    parse_text,
    point_at,
    read_sublist,
)
from dotgen.ir.ops import Equation, Shape

# A spec as the caller gave it, in a form that can key a cache.
Subscripts: TypeAlias = str | tuple[tuple[Term, ...], Term | None] | Pattern

_parse_short_text = lru_cache(maxsize=1024)(parse_text)


class EllipsisAxis(NamedTuple):
    """The label of an axis under an ellipsis. Broadcasting lines such axes up from the right."""

    from_right: int


def split_arguments(arguments: tuple[Any, ...]) -> tuple[Subscripts, tuple[Any, ...]]:
    """Return the spec and the operands of einsum's arguments, in either of NumPy's forms or in einops'."""
    if not arguments:
        raise SpecError("einsum needs a spec and at least one operand, as in einsum('ij->ji', a)")
    first = arguments[0]
    if isinstance(first, str | bytes):
        if isinstance(first, bytes) and not first.isascii():
            raise SpecError("a spec given as bytes must be ASCII")
        return first.decode() if isinstance(first, bytes) else str(first), arguments[1:]
    if isinstance(arguments[-1], str):
        return read_pattern(arguments[-1]), arguments[:-1]
    if len(arguments) == 1:
        raise SpecError("an operand needs labels, as in einsum('ij->ji', a) or einsum(a, [0, 1], [1, 0])")
    count = len(arguments) // 2
    check_operand_count(count)
    terms = tuple([read_sublist(arguments[2 * n + 1], f"operand {n}") for n in range(count)])
    output = read_sublist(arguments[-1], "the output") if len(arguments) % 2 else None
    return (terms, output), arguments[: 2 * count : 2]


def parse(subscripts: Subscripts) -> Spec:
    if isinstance(subscripts, str):
        return _parse_short_text(subscripts) if len(subscripts) < 1000 else parse_text(subscripts)
    return subscripts.spec if isinstance(subscripts, Pattern) else parse_sublists(*subscripts)


def einsum_equation(subscripts: Subscripts, shapes: Sequence[Shape]) -> Equation:
    """Return the equation of an einsum call."""
    return labelled_equation(parse(subscripts), shapes)[0]


def check_term_count(spec: Spec, operands: int) -> None:
    if len(spec.terms) != operands:
        raise SpecError(
            f"the {'pattern' if spec.spans else 'spec'} has {counted(len(spec.terms), 'term')}, but the call "
            + counted(operands, "operand")
            + point_at(spec, [min(len(spec.terms) - 1, operands)])
        )


def labelled_equation(
    spec: Spec, shapes: Sequence[Shape], shown: Sequence[Shape] = ()
) -> tuple[Equation, list[Any]]:
    """Return the equation, and for each of its labels the one that the user wrote or an EllipsisAxis.

    A message gives the shapes `shown`, where the user's arrays have other shapes than these.
    """
    check_term_count(spec, len(shapes))
    numbers: dict[Any, int] = {}
    sizes: list[int] = []
    owners: list[int] = []  # the operand that gave each size
    terms = []
    for position, shape in enumerate(shapes):
        term = _expanded(spec, position, shape)
        if len(set(term)) < len(term):
            _check_diagonals(spec, position, term, shape)
        labels = []
        for name, size in zip(term, shape, strict=True):
            label = numbers.setdefault(name, len(sizes))
            if label == len(sizes):
                sizes.append(size)
                owners.append(position)
            elif sizes[label] == 1:
                sizes[label], owners[label] = size, position
            elif size not in (1, sizes[label]):
                raise _mismatch(spec, name, shown or shapes, (owners[label], position), (sizes[label], size))
            labels.append(label)
        terms.append(tuple(labels))
    output: Sequence[Any] = spec.output
    if Ellipsis in output:
        output = _with_axes(spec.output, sum(type(name) is EllipsisAxis for name in numbers))
    if len(output) > MAX_RANK:
        raise LimitError(f"the result has {len(output):,} axes, and the limit is {MAX_RANK}")
    return Equation(tuple(terms), tuple([numbers[name] for name in output]), tuple(sizes)), list(numbers)


def read_shape(shape: Any, owner: str) -> Shape:
    """Return a shape that the user gave in place of an array."""
    if not isinstance(shape, tuple | list) or not all(isinstance(size, Integral) for size in shape):
        raise ArgumentError(f"the shape of {owner} must be a tuple of integers, not {brief(shape)}")
    if len(shape) > MAX_RANK:
        raise LimitError(f"{owner} has {len(shape):,} axes, and the limit is {MAX_RANK}")
    if not all(0 <= size < 2**63 for size in shape):
        raise ShapeError(f"the shape of {owner}, {brief(shape)}, has a size that is negative or too large")
    return tuple(map(int, shape))


def _expanded(spec: Spec, position: int, shape: Shape) -> Sequence[Any]:
    term = spec.terms[position]
    dots = Ellipsis in term
    spare = len(shape) - len(term) + dots
    if spare < 0 or (spare and not dots):
        raise ShapeError(
            f"operand {position}, shape {brief(shape)}, has {counted(len(shape), 'axis', 'axes')}, "
            f"but its term has {counted(len(term) - dots, 'label')}" + point_at(spec, [position])
        )
    return _with_axes(term, spare) if dots else term


def _with_axes(term: Term, count: int) -> Sequence[Any]:
    at = term.index(Ellipsis)
    return (*term[:at], *map(EllipsisAxis, range(count, 0, -1)), *term[at + 1 :])


def _check_diagonals(spec: Spec, position: int, term: Sequence[Any], shape: Shape) -> None:
    first: dict[Any, int] = {}
    for name, size in zip(term, shape, strict=True):
        if first.setdefault(name, size) != size:
            raise ShapeError(
                f"label {brief(name)} repeats in operand {position}, shape {brief(shape)}, with sizes "
                f"{first[name]} and {size}; a diagonal needs equal sizes" + point_at(spec, [position], name)
            )


def _mismatch(
    spec: Spec, name: Any, shapes: Sequence[Shape], owners: tuple[int, int], sizes: tuple[int, int]
) -> ShapeError:
    dots = type(name) is EllipsisAxis
    subject = f"axis -{name.from_right} of the ellipsis" if dots else f"label {brief(name)}"
    first, second = (
        f"size {size} in operand {owner}, shape {brief(shapes[owner])}"
        for owner, size in zip(owners, sizes, strict=True)
    )
    return ShapeError(f"{subject} has {first}, but {second}" + point_at(spec, owners, ... if dots else name))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
