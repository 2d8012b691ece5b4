"""A ragged product, bound for its arrays' layouts and for any sizes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import mod
from typing import Any

import numpy as np

from dotgen.arrays.host import HOST
from dotgen.arrays.space import Space, new_array
from dotgen.backends.interface import Launch
from dotgen.compiler.call_graph import call_graph
from dotgen.compiler.einsum_call import compile_einsum
from dotgen.core import dtypes
from dotgen.core.dtypes import Array, DType
from dotgen.core.memory import ALWAYS_FREE, out_of_memory
from dotgen.core.strides import c_strides
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import Options, checked
from dotgen.frontend.ragged import OPERANDS, check_sizes, extents_of, typed_product
from dotgen.ir.ops import Equation, Shape
from dotgen.lowering.contraction import Contraction, Mode
from dotgen.lowering.ragged import Ragged, spans
from dotgen.lowering.schedule import Layout
from dotgen.runtime.executors import HERE, Workers


def lower_ragged(computation: Computation, operands: Sequence[Layout]) -> Ragged:
    """Takes operands that the kernels can read as they are, with no empty axis."""
    result = computation.arguments
    extents = extents_of(computation, [x.shape for x in operands])
    product = typed_product(computation, [x.dtype for x in operands])
    strides = [x.strides for x in operands]
    strides.insert(2, c_strides([extents[label] for label in result]))
    paces = [
        dict(zip(term, own, strict=True))
        for term, own in zip((*OPERANDS[result], result, "g"), strides, strict=True)
    ]
    (summed,) = set("mkn") - set(result)
    batch, m, n, k = (
        (Mode(extents[label], *[own.get(label, 0) * (extents[label] > 1) for own in paces]),)
        for label in ("g", *result[-2:], summed)
    )
    lhs, rhs, sizes = (x.dtype for x in operands)
    accumulator, precision = product.attributes.accumulator, product.attributes.precision
    work = Contraction(batch, m, n, k, lhs, rhs, accumulator, product.dtype, precision=precision)
    return Ragged(work, "k" if summed == "m" else "m", sizes)


class RaggedCall:
    repeatable = None  # the extension would not check the sizes

    def __init__(self, computation: Computation, operands: Sequence[Layout], space: Space) -> None:
        self._computation, self._operands, self._space = computation, operands, space
        self._extents = extents_of(computation, [x.shape for x in operands])
        product = typed_product(computation, [x.dtype for x in operands])
        self._result = _dense(tuple([self._extents[label] for label in computation.arguments]), product.dtype)
        self._types = [x.dtype for x in product.inputs]
        self._is_generic = not {*self._types, product.dtype} <= dtypes.CODES.keys()
        self._casts = self._types != [x.dtype for x in operands[:2]]

    def __call__(self, arrays: Sequence[Any], out: Any, _: Workers) -> tuple[Any]:
        space, nbytes = self._space, self._result.nbytes
        if space is HOST:
            check_sizes(arrays[2], self._extents["m"])
        if out is None and nbytes > ALWAYS_FREE and not space.backend.has_room(nbytes):
            raise out_of_memory("the result", nbytes, space.backend.free_bytes())
        (result,) = out or [new_array(space, self._result.shape, self._result.dtype)]
        addresses = list(map(space.address, (*arrays, result)))
        if self._is_generic:
            self._by_numpy(*arrays, result)
        elif 0 in self._extents.values():
            self._zeros([new_array(space, (*result.shape, 0), result.dtype)], result, HERE)
        # A complex array may be aligned only as its parts are, and a GPU's tiles load whole numbers.
        elif self._casts or (
            space is not HOST and any(map(mod, addresses, [x.itemsize for x in self._types]))
        ):
            self._on_copies(arrays, result)
        else:
            with space.activate():
                self._launch(*addresses)
        return (result,)

    @cached_property
    def _launch(self) -> Launch:
        return self._space.backend.bind_ragged(lower_ragged(self._computation, self._operands))

    @cached_property
    def _zeros(self) -> Callable[..., Any]:
        return _summing(_dense((*self._result.shape, 0), self._result.dtype), self._result, self._space)

    @cached_property
    def _on_copies(self) -> Callable[[Sequence[Any], Any], Any]:
        space, given = self._space, self._operands
        layouts = [_dense(x.shape, dtype) for x, dtype in zip(given, self._types, strict=False)]
        copiers = [_summing(source, target, space) for source, target in zip(given, layouts, strict=False)]
        product = RaggedCall(self._computation, [*layouts, given[2]], space)

        def run(arrays: Sequence[Any], result: Any) -> Any:
            copies = [
                copy([x], new_array(space, layout.shape, layout.dtype), HERE)
                for copy, x, layout in zip(copiers, arrays, layouts, strict=False)
            ]
            return product([*copies, arrays[2]], [result], HERE)

        return run

    def _by_numpy(self, *arrays: Array) -> None:
        """For objects and long doubles, which only NumPy has, and so no gradient."""
        lhs, rhs, sizes, result = arrays
        result[...] = 0
        with np.errstate(all="ignore"):
            for matrix, (begin, end) in zip(rhs, spans(sizes.tolist(), len(lhs)), strict=True):
                result[begin:end] = lhs[begin:end].astype(result.dtype) @ matrix.astype(result.dtype)


def _dense(shape: Shape, dtype: DType) -> Layout:
    return Layout(shape, c_strides(shape), dtype)


def _summing(source: Layout, target: Layout, space: Space) -> Callable[..., Any]:
    """Return the call that converts one array into another, and sums any further axes."""
    axes = tuple(range(len(source.shape)))
    equation = Equation((axes,), axes[: len(target.shape)], source.shape)
    options = checked(Options(dtype=target.dtype, casting="unsafe"))
    return compile_einsum(call_graph(equation, [source], target, options), space, None, None)
