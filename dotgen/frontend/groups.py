"""Work out the size of each name in a pattern, and so how its brackets reshape the arrays."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import index
from typing import Any, NamedTuple, TypeGuard
from unicodedata import normalize

from dotgen.core.errors import ArgumentError, OptionError, ShapeError, brief
from dotgen.core.limits import MAX_RANK
from dotgen.frontend.equation import Subscripts, check_term_count, counted, labelled_equation
from dotgen.frontend.pattern import Pattern
from dotgen.frontend.spec import Spec, Term, point_at
from dotgen.ir.ops import Shape


class Regrouping(NamedTuple):
    """The shapes that the caller sees, and those of the einsum inside, where each name has an axis."""

    shapes: tuple[Shape, ...]
    split_shapes: tuple[Shape, ...]
    result: Shape
    split_result: Shape

    @property
    def merges(self) -> bool:
        """Whether axes of the result must lie side by side in memory."""
        return len(self.result) - self.result.count(1) < len(self.split_result) - self.split_result.count(1)

    def only(self, positions: Sequence[int]) -> "Regrouping":
        """The same, for some of the operands."""
        shapes, split_shapes = (tuple([own[n] for n in positions]) for own in self[:2])
        return self._replace(shapes=shapes, split_shapes=split_shapes)


class _Axis(NamedTuple):
    position: int  # of its operand
    number: int
    names: Term
    extent: int


def has_groups(subscripts: Subscripts, sizes: Any) -> TypeGuard[Pattern]:
    """Return whether a call needs `regrouping_of`. Only a pattern may have `sizes`."""
    if type(subscripts) is Pattern:
        return subscripts.is_grouped or sizes is not None
    if sizes is not None:
        raise OptionError(
            "sizes is for a pattern of names, which comes after the arrays, "
            "as in einsum(x, 'b (h d) -> b h', sizes={'h': 8})"
        )
    return False


def regrouping_of(pattern: Pattern, shapes: tuple[Shape, ...], sizes: Any) -> Regrouping:
    """Raises whatever is wrong with the shapes, in the pattern's names. An extent may be symbolic."""
    if sizes is None:
        sizes = {}
    elif type(sizes) is not dict and not isinstance(sizes, Mapping):
        raise ArgumentError(f"sizes must be a dict from names to integers, not {brief(sizes)}")
    try:
        return _regrouping(pattern, shapes, tuple(sizes), *sizes.values())
    except TypeError:  # something has no hash
        pass
    return _regrouping.__wrapped__(pattern, shapes, tuple(sizes), *sizes.values())


@lru_cache(maxsize=1024, typed=True)
def _regrouping(pattern: Pattern, shapes: Sequence[Shape], names: Sequence[Any], *sizes: Any) -> Regrouping:
    spec, shapes = pattern.spec, tuple(map(tuple, shapes))
    check_term_count(spec, len(shapes))
    given = dict([_read_size(spec, name, size) for name, size in zip(names, sizes, strict=True)])
    axes = [_axes_of(pattern, position, shape) for position, shape in enumerate(shapes)]
    known = _inferred(spec, [axis for own in axes for axis in own if ... not in axis.names], shapes, given)
    split = tuple(
        tuple(
            [n for x in own for n in ([x.extent] if len(x.names) == 1 else map(known.__getitem__, x.names))]
        )
        for own in axes
    )
    whole = labelled_equation(spec, split, shapes)[0].shape
    extents, spare = iter(whole), len(whole) - len(spec.output) + 1
    result: list[int] = []
    for group in pattern.groups[-1]:
        count = spare if group is ... else len(group) + (spare - 1) * (... in group)
        own = [next(extents) for _ in range(count)]
        result += own if group is ... else [prod(own)]
    if len(result) > MAX_RANK:
        raise ShapeError(f"the result has {len(result):,} axes, and the limit is {MAX_RANK}")
    return Regrouping(shapes, split, tuple(result), whole)


def _read_size(spec: Spec, name: Any, size: Any) -> tuple[str, int]:
    if not isinstance(name, str):
        raise ArgumentError(f"the keys of sizes must be names, not {brief(name)}")
    own = normalize("NFC", name)
    if not any(own in term for term in spec.terms):
        raise OptionError(f"sizes has {brief(name)}, which is not a name in the pattern {brief(spec.text)}")
    if not hasattr(size, "dimension_as_value"):  # a symbolic extent of JAX's
        try:
            size = index(None if isinstance(size, bool) else size)  # type: ignore[arg-type]
        except TypeError:
            raise ArgumentError(f"the size of {brief(name)} must be an integer, not {brief(size)}") from None
        if not 0 <= size < 2**63:
            raise OptionError(f"the size of {brief(name)}, {brief(size)}, is negative or too large")
    return own, size


def _axes_of(pattern: Pattern, position: int, shape: Shape) -> list[_Axis]:
    groups = pattern.groups[position]
    dots = ... in groups
    spare = len(shape) - len(groups) + dots
    if spare < 0 or (spare and not dots):
        raise ShapeError(
            f"operand {position}, shape {brief(shape)}, has {counted(len(shape), 'axis', 'axes')}, but its "
            f"term has {'at least ' * dots}{len(groups) - dots}" + point_at(pattern.spec, [position])
        )
    names = [own for group in groups for own in ([(...,)] * spare if group is ... else [group])]
    return [_Axis(position, number, *pair) for number, pair in enumerate(zip(names, shape, strict=True))]


def _inferred(
    spec: Spec, axes: Sequence[_Axis], shapes: Sequence[Shape], given: Mapping[Any, int]
) -> dict[Any, int]:
    """Return a size for each name. An axis of size 1 outside brackets may broadcast, so it counts last."""
    known = dict(given)
    sources = dict.fromkeys(known, "sizes")

    def learn(name: Any, size: int, axis: _Axis) -> None:
        known.setdefault(name, size)
        sources.setdefault(name, f"operand {axis.position}")

    def fault(axis: _Axis, complaint: str) -> ShapeError:
        facts = [f"{brief(a)} is {known[a]} in {sources[a]}" for a in dict.fromkeys(axis.names) if a in known]
        words = " ".join(map(str, axis.names))
        return ShapeError(
            f"axis {axis.number} of operand {axis.position}, shape {brief(shapes[axis.position])}, has size "
            f"{axis.extent}, {complaint.format(brief(words) if len(axis.names) == 1 else f'({words})')}"
            + f": {', '.join(facts)}" * bool(facts)
            + point_at(spec, [axis.position], *axis.names)
        )

    plain = [axis for axis in axes if len(axis.names) == 1]
    for axis in plain:
        if axis.extent != 1:
            learn(axis.names[0], axis.extent, axis)
    waiting = [axis for axis in axes if len(axis.names) != 1]
    while waiting:
        count, left = len(known), []
        for axis in waiting:
            unknown = [name for name in axis.names if name not in known]
            part = prod([known[name] for name in axis.names if name in known])
            if (axis.extent % part != 0) if unknown and part != 0 else (axis.extent != part):
                raise fault(axis, "which does not split into {}" if axis.names else "but the pattern says 1")
            if part != 0 and unknown and (len(unknown) == 1 or axis.extent == part):
                for name in unknown:
                    learn(name, axis.extent // part, axis)
            elif unknown:
                left.append(axis)
        waiting = left
        if len(known) == count:
            for axis in plain:
                learn(axis.names[0], axis.extent, axis)
        if waiting and len(known) == count:
            unknown = [name for name in dict.fromkeys(waiting[0].names) if name not in known]
            which = (
                brief(unknown[0]) if len(unknown) == 1 else "all but one of " + ", ".join(map(brief, unknown))
            )
            remedy = f"which can split into {{}} in several ways, unless sizes gives {which}"
            raise fault(waiting[0], remedy)
    has_size = {name for x in axes for name in x.names if len(x.names) > 1 or x.extent != 1}
    for axis in plain:
        (name,) = axis.names
        if name in given and axis.extent != given[name] and (axis.extent != 1 or name not in has_size):
            raise fault(axis, "which does not fit {}")
    return known
