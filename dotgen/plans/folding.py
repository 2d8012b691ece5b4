"""A plan's fixed operands, and their products."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dotgen import dispatch
from dotgen.arrays.gather import gather
from dotgen.arrays.libraries import library_of
from dotgen.arrays.space import new_array
from dotgen.compiler.call_graph import SHARING_OPERANDS, aliases_of, call_graph
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, RangeError
from dotgen.core.strides import c_strides
from dotgen.frameworks.entry import as_array_of, dtype_of, typed
from dotgen.frontend.computation import Computation, Planned, check_count, copy_of
from dotgen.frontend.options import Options, read_type
from dotgen.ir.ops import Equation, Shape
from dotgen.lowering.schedule import Layout
from dotgen.passes.order import equation_of_part, network_for
from dotgen.planner.network import Order, Pairs
from dotgen.planner.parts import Part

_MOST_TYPES = 64


class Split(NamedTuple):
    """A plan's order, taken apart into the products of constants and what is left for each call."""

    parts: tuple[Part, ...]  # an operand that is no constant is a part by itself
    rest: Pairs
    folded: frozenset[int]  # the constants that may be contracted ahead
    watch: int  # how closely that is watched


class Remainder(NamedTuple):
    """What is left for each call to do, once the constants are contracted in its types."""

    computation: Computation
    arrays: list[Any]  # with None where the call's own go
    slots: list[int]  # those places
    layouts: list[Layout]
    aliases: tuple[int, ...] | None


class Constants:
    """The `arrays` are kept, since a call in wider types than planned needs their products again."""

    def __init__(
        self,
        whole: Computation,
        arrays: Mapping[int, Any],
        split: Split,
        library: str | None = None,
        products: dict[Hashable, Any] | None = None,
    ) -> None:
        """`library` is the one that the arrays came from, if a result is to be of its kind."""
        self.library, self._variants = library, dict[Options, Constants]()
        self.arrays, self.split, self.products = arrays, split, products or {}
        self._whole, self._by_types = whole, dict[Hashable, Remainder]()
        self._missing = [position for position, array in arrays.items() if array is None]
        planned: Planned = whole.arguments
        equation, parts = planned.equation, split.parts
        self._own = [position for position in range(len(planned.shapes)) if position not in arrays]

        terms = network_for(equation, planned.shapes).terms
        self._folds = {
            number: equation_of_part(equation, part)[0]
            for number, part in enumerate(parts)
            if part.members[0] in split.folded and (part.pairs or part.output != terms[part.members[0]])
        }
        firsts = [part.members[0] for part in parts]
        left = [(equation.terms[first], planned.shapes[first]) for first in firsts]
        for number, own in self._folds.items():
            left[number] = parts[number].output, own.shape
        self.planned = replace(
            planned,
            equation=equation._replace(terms=tuple([term for term, _ in left])),
            shapes=tuple([shape for _, shape in left]),
            order=Order(split.rest, planned.order.cuts),
            positions=tuple(firsts),
        )
        """Of what is left."""

    def call(self, run: dispatch.Run, arrays: Sequence[Any], out: Any) -> Any:
        """Contract the call's own arrays with the constants."""
        if self._whole.options.strip_exponent:  # nothing is folded, since a product would need its scale
            results = run(self._whole, self._among(arrays), out)
            if arrays or not self.library:
                return results
            return tuple([as_array_of(self.library, x) for x in gather(results)[1]])
        if any(map(library_of, map(type, arrays))):
            whole, placed = typed(self._whole, self._among(arrays), out)
            return self._variant(whole)._call(run, [placed[n] for n in self._own], out)
        return self._call(run, arrays, out)

    def _check_count(self, given: int) -> None:
        if self._missing:
            raise ArgumentError(
                f"constant operand {self._missing[0]} was given as a shape, so the plan cannot be called"
            )
        check_count(len(self._own), given, " beside its constants")

    def _among(self, arrays: Sequence[Any]) -> list[Any]:
        """Return all the operands."""
        self._check_count(len(arrays))
        given, count = iter(arrays), len(self.arrays) + len(arrays)
        return [self.arrays[n] if n in self.arrays else next(given) for n in range(count)]

    def _variant(self, whole: Computation) -> "Constants":
        """torch and JAX choose types by rules of their own."""
        if whole.options == self._whole.options:
            return self
        if whole.options not in self._variants:
            self._variants[whole.options] = Constants(whole, self.arrays, self.split, None, self.products)
        return self._variants[whole.options]

    def _call(self, run: dispatch.Run, arrays: Sequence[Any], out: Any) -> Any:
        key = None if out is None else dtype_of(out), *map(dtype_of, arrays)
        computation, template, slots, _, _ = self._by_types.get(key) or self._prepare(key, out)
        operands = template.copy()
        for slot, array in zip(slots, arrays, strict=True):
            operands[slot] = array
        result = run(computation, operands, out)
        if arrays or out is not None:
            return result
        return (
            as_array_of(self.library, _copy(gather([result])[1][0]))
            if self.library
            else _unshared(result, operands)
        )

    def _prepare(self, key: tuple[Any, ...], out: Any) -> Remainder:
        self._check_count(len(key) - 1)
        planned: Planned = self._whole.arguments
        types = {n: read_type(own, f"operand {n}") for own, n in zip(key[1:], self._own, strict=True)}
        types.update({n: x.dtype for n, x in self.arrays.items()})
        layouts = [_in_c_order(shape, types[n]) for n, shape in enumerate(planned.shapes)]
        # An `out` of a wrong shape is refused with the rest of the call.
        into = None if out is None else _in_c_order(planned.equation.shape, read_type(key[0], "out"))
        try:
            found = self.remainder(layouts, None, into)
        except RangeError:  # in a narrower type than was planned, so nothing is folded
            found = Remainder(self._whole, list(map(self.arrays.get, range(len(types)))), self._own, [], None)
        if len(self._by_types) >= _MOST_TYPES:
            self._by_types.clear()
        self._by_types[key] = found
        return found

    def remainder(
        self, given: Sequence[Layout], aliases: Sequence[int] | None, out: Layout | None
    ) -> Remainder:
        """`given` and `aliases` are those of all the operands."""
        # Types are settled once, over all operands. What follows only carries that out.
        einsum = call_graph(self._whole.arguments.equation, given, out, self._whole.options).einsum
        accumulator = einsum.attributes.accumulator
        options = self._whole.options._replace(
            dtype=accumulator, casting="unsafe", preferred_element_type=None
        )
        firsts = dict(enumerate(aliases or range(len(given))))
        firsts.update({n: id(x) for n, x in self.arrays.items() if x is not None})
        arrays, layouts, identities = [], [], []
        for number, part in enumerate(self.split.parts):
            first = part.members[0]
            identity: Hashable = firsts[first]
            array, layout = self.arrays.get(first), given[first]
            if equation := self._folds.get(number):
                identity = equation, part.pairs, accumulator, *[firsts[n] for n in part.members]
                layout = _in_c_order(equation.shape, accumulator)
                if identity not in self.products and not self._missing:
                    self.products[identity] = self._product(equation, part, options, layout)
                array = self.products.get(identity)
            arrays.append(array)
            layouts.append(layout)
            identities.append(identity)
        return Remainder(
            Computation("planned", self.planned, options._replace(preferred_element_type=einsum.dtype)),
            arrays,
            [number for number, part in enumerate(self.split.parts) if part.members[0] not in self.arrays],
            layouts,
            aliases_of(identities) if len(arrays) >= SHARING_OPERANDS else None,
        )

    def _product(self, equation: Equation, part: Part, options: Options, layout: Layout) -> Any:
        operands = [self.arrays[position] for position in part.members]
        planned = Planned(equation, tuple([x.shape for x in operands]), Order(part.pairs), shares=True)
        out = _empty_beside(operands[0], layout.shape, layout.dtype)
        computation = Computation("planned", planned, options._replace(watch=self.split.watch))
        return kept(dispatch.run(computation, operands, out))


def copies_of(arrays: Mapping[int, Any]) -> dict[int, Any]:
    """Return a plan's own copies of its constants, or None for each if any is known only by its shape."""
    distinct = {id(x): x for x in arrays.values()}
    if id(None) in distinct:
        return dict.fromkeys(sorted(arrays, key=lambda position: arrays[position] is not None))
    copies = {key: kept(_copy(array)) for key, array in distinct.items()}
    return {position: copies[id(array)] for position, array in arrays.items()}


def kept(array: Any) -> Any:
    return gather([array])[0].keep(array)


def _in_c_order(shape: Shape, dtype: DType) -> Layout:
    return Layout(shape, c_strides(shape), dtype)


def _empty_beside(array: Any, shape: Shape, dtype: DType) -> Any:
    space, _ = gather([array])
    with space.activate():
        space.backend.refuse_capture("the copy or the product of a plan's constants")
    return new_array(space, shape, dtype)


def _copy(array: Any) -> Any:
    return dispatch.run(copy_of(len(array.shape)), [array], _empty_beside(array, array.shape, array.dtype))


def _unshared(result: Any, constants: Sequence[Any]) -> Any:
    """With no operand of the call's own, the result may be a view of the one constant that is left."""
    space, _ = gather(constants)
    is_array = hasattr(result, "strides") and not isinstance(result, np.generic)
    return _copy(result) if is_array and space.address(result) == space.address(constants[0]) else result
