"""A plan's fixed operands, and their products."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotgen.compiler import byte_strides
from dotgen.core.dtypes import DType
from dotgen.core.strides import c_strides
from dotgen.dispatch import contract
from dotgen.eager.graph import aliases_of, call_graph
from dotgen.frontend.options import DEFAULTS, Options
from dotgen.frontend.products import transpose_equation
from dotgen.interop.arrays import gather
from dotgen.ir.node import Node
from dotgen.ir.ops import Equation, Shape
from dotgen.lowering.schedule import Layout
from dotgen.passes.order import equation_of_part, network_of
from dotgen.planner.network import Order
from dotgen.planner.parts import Part
from dotgen.planner.request import Planned
from dotgen.plans.shapes import Shapes, planned_equation


class Remainder(NamedTuple):
    """What is left for each call to do, once the constants are contracted in its types."""

    arrays: list[Any]  # with None where the call's own go
    layouts: list[Layout]
    aliases: tuple[int, ...] | None
    options: Options


class Constants:
    """The copies are kept, since a call in wider types than planned needs their products again."""

    def __init__(
        self,
        einsum: Node,
        layouts: Sequence[Layout],
        aliases: Sequence[int] | None,
        options: Options,
        arrays: Mapping[int, Any],
        parts: Sequence[Part],
    ) -> None:
        self._equation: Equation = einsum.attributes.equation
        self._layouts, self._parts = layouts, parts
        self._aliases = aliases or range(len(layouts))
        self._options = options._replace(optimize=True)
        self.missing = [position for position, array in arrays.items() if array is None]
        distinct = {id(array): array for array in arrays.values() if not self.missing}
        copies = {key: _copy(array) for key, array in distinct.items()}
        self._arrays: dict[int, Any] = {position: copies.get(id(array)) for position, array in arrays.items()}
        self._remainders: dict[Hashable, Remainder] = {}
        self._products: dict[Hashable, Any] = {}

        terms = network_of(einsum).terms
        self._folds = {
            number: equation_of_part(einsum, part)[0]
            for number, part in enumerate(parts)
            if part.members[0] in arrays and (part.pairs or part.output != terms[part.members[0]])
            if 0 not in self._equation.sizes
        }
        firsts = [part.members[0] for part in parts]
        left = [(self._equation.terms[first], layouts[first].shape) for first in firsts]
        for number, equation in self._folds.items():
            left[number] = parts[number].output, equation.shape
        equation = self._equation._replace(terms=tuple(term for term, _ in left))
        self.shapes = Shapes(equation, tuple(shape for _, shape in left), tuple(firsts))
        # Where the call's operands go among those that are left.
        self.slots = [number for number, first in enumerate(firsts) if first not in arrays]

    def remainder(self, dtypes: Sequence[DType], out: Layout | None) -> Remainder:
        key = *dtypes, out and (out.shape, out.dtype)
        if (found := self._remainders.get(key)) is None:
            if len(self._remainders) > 64:
                self._remainders.clear()
            found = self._remainders[key] = self._fold(dtypes, out)
        return found

    def _fold(self, dtypes: Sequence[DType], out: Layout | None) -> Remainder:
        given = list(self._layouts)
        for slot, dtype in zip(self.slots, dtypes, strict=True):
            (position,) = self._parts[slot].members
            given[position] = given[position]._replace(dtype=dtype)
        # Types are settled once, over all operands. What follows only carries that out.
        einsum = call_graph(self._equation, given, out, self._options).einsum
        accumulator = einsum.attributes.accumulator
        options = self._options._replace(dtype=accumulator, casting="unsafe", preferred_element_type=None)
        arrays, layouts, identities = [], [], []
        for number, part in enumerate(self._parts):
            first = part.members[0]
            identity: Hashable = self._aliases[first]
            array, layout = self._arrays.get(first), given[first]
            if equation := self._folds.get(number):
                identity = equation, part.pairs, accumulator, *[self._aliases[n] for n in part.members]
                layout = Layout(equation.shape, c_strides(equation.shape), accumulator)
                if identity not in self._products and not self.missing:
                    self._products[identity] = self._product(equation, part, options, layout)
                array = self._products.get(identity)
            arrays.append(array)
            layouts.append(layout)
            identities.append(identity)
        options = options._replace(preferred_element_type=einsum.dtype)
        return Remainder(arrays, layouts, aliases_of(identities) if len(arrays) > 3 else None, options)

    def _product(self, equation: Equation, part: Part, options: Options, layout: Layout) -> Any:
        operands = [self._arrays[position] for position in part.members]
        shapes = Shapes(equation, tuple(operand.shape for operand in operands))
        planned = Planned(Order(part.pairs), float("inf"), tune=False, shares=len(operands) > 3)
        out = _empty_beside(operands[0], layout.shape, layout.dtype)
        return contract((planned_equation, shapes, options._replace(optimize=planned)), operands, out)


def _empty_beside(array: Any, shape: Shape, dtype: DType) -> Any:
    space, _ = gather([array])
    with space.activate():
        return space.empty(shape, byte_strides(Layout(shape, c_strides(shape), dtype)), dtype)


def _copy(array: Any) -> Any:
    out = _empty_beside(array, array.shape, array.dtype)
    return contract((transpose_equation, tuple(range(len(array.shape))), DEFAULTS), [array], out)


def dtype_of(operand: Any) -> Any:
    """Return the dtype of an array of any library, a list or a scalar."""
    dtype = getattr(operand, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):
        return gather([operand])[1][0].dtype if dtype is None else dtype
    return str(dtype).rpartition(".")[2]
