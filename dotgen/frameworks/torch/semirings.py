"""torch's derivatives of an einsum in a semiring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any

import torch

from dotgen.core.semirings import LOG
from dotgen.frameworks.described import TypedEinsum, bound_of
from dotgen.frameworks.semiring_rules import Kit, Weighted, best_assignment, label_sizes, shares, slope, taken
from dotgen.frameworks.torch.autograd import is_tracked, record
from dotgen.frameworks.torch.tensors import TORCH_DTYPES
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.options import Options
from dotgen.ir.ops import Axes


@dataclass(frozen=True)
class SemiringRules:
    """The derivatives of an `Operation`. `run` makes a recorded call of a computation on tensors."""

    structure: TypedEinsum
    run: Callable[[Computation, Sequence[Any]], Any]

    def gradients(self, tensors: Sequence[Any], cotangent: Any, wanted: tuple[bool, ...]) -> list[Any]:
        if cotangent is None or 0 in self.structure.equation.sizes:
            return [
                torch.zeros_like(x) if needed else None for x, needed in zip(tensors, wanted, strict=True)
            ]
        kit, operands, cotangent = (
            self._kit(tensors),
            [x.to(self._wide) for x in tensors],
            cotangent.to(self._wide),
        )
        if (semiring := self.structure.options.semiring) == LOG:
            weighted, given = shares(kit, *self.structure.equation[:2], operands)
            found = _WeightedSum(weighted, kit).gradients(given, [cotangent], (*wanted, False))[:-1]
        else:
            indices = self._best(kit, operands)
            found = [
                _scattered(cotangent * slope(semiring, operands, indices, n), x, indices[n])
                if wanted[n]
                else None
                for n, x in enumerate(operands)
            ]
        return [None if g is None else g.to(x.dtype) for g, x in zip(found, tensors, strict=True)]

    def tangent(self, tensors: Sequence[Any], tangents: Sequence[Any], shape: Sequence[int]) -> Any:
        dtype, semiring = TORCH_DTYPES[self.structure.einsum.dtype], self.structure.options.semiring
        if 0 in self.structure.equation.sizes:
            return tensors[0].new_zeros(shape, dtype=dtype)
        kit, operands = self._kit(tensors), [x.to(self._wide) for x in tensors]
        tangents = [None if x is None else x.to(self._wide) for x in tangents]
        if semiring == LOG:
            weighted, given = shares(kit, *self.structure.equation[:2], operands)
            return _WeightedSum(weighted, kit).tangent(given, tangents).to(dtype)
        indices = self._best(kit, operands)
        moving = [n for n, x in enumerate(tangents) if x is not None]
        parts = [taken(tangents[n], indices[n]) * slope(semiring, operands, indices, n) for n in moving]
        return reduce(torch.add, parts).expand(shape).to(dtype, copy=True)

    @property
    def _wide(self) -> Any:
        attributes = self.structure.einsum.attributes
        return torch.float64 if attributes.semiring == LOG else TORCH_DTYPES[attributes.accumulator]

    def _best(self, kit: Kit, operands: Sequence[Any]) -> list[tuple[Any, ...]]:
        (terms, output, _), attributes = self.structure.equation, self.structure.einsum.attributes
        return best_assignment(kit, terms, output, operands, attributes.semiring, attributes.accumulator)

    def _kit(self, tensors: Sequence[Any]) -> Kit:
        arange = partial(torch.arange, device=tensors[0].device)
        return Kit(
            torch,
            lambda x, dtype: x.to(TORCH_DTYPES[dtype]),
            arange,
            torch.complex,
            torch.detach,
            self._contract,
        )

    def _contract(self, terms: Sequence[Axes], output: Axes, tensors: Sequence[Any], semiring: str) -> Any:
        options = Options(precision=self.structure.options.precision, semiring=semiring)
        if (bound := bound_of(self.structure)) is not None:
            sizes = label_sizes(terms, tensors)
            nbytes = prod([int(sizes[label]) for label in output]) * tensors[0].element_size()
            options = options._replace(max_bytes=max(1, 4 * bound + 2 * nbytes))
        return self.run(einsum_of(terms, output, options), tensors)


@dataclass(frozen=True)
class _WeightedSum:
    weighted: Weighted
    kit: Kit

    def compute(self, tensors: Sequence[Any]) -> Any:
        return self.weighted.compute(self.kit, tensors)

    def keep(self, tensors: Sequence[Any], result: Any, wanted: tuple[bool, ...]) -> Sequence[Any]:
        return tensors

    def gradients(
        self, kept: Sequence[Any], cotangents: Sequence[Any], wanted: tuple[bool, ...]
    ) -> list[Any]:
        (terms, output, _), gradients = self.weighted, list[Any]([None] * len(wanted))
        for n, (term, x) in enumerate(zip(terms, kept, strict=True)):
            if wanted[n] and cotangents[0] is not None:
                # The operand may have a diagonal, or an axis that broadcasts.
                sizes = {label: extent for label, extent in zip(term, x.shape, strict=True) if extent != 1}
                g = self._recorded(*self.weighted.varied(kept, n, cotangents[0], output, tuple(sizes)))
                if len(sizes) < sum([extent != 1 for extent in x.shape]):
                    grids = dict(
                        zip(
                            sizes,
                            torch.meshgrid(*map(self.kit.arange, sizes.values()), indexing="ij"),
                            strict=True,
                        )
                    )
                    g = _scattered(g, x, tuple([grids.get(label, 0) for label in term]))
                gradients[n] = g.reshape(x.shape)
        return gradients

    def tangent(self, tensors: Sequence[Any], tangents: Sequence[Any]) -> Any:
        terms, output, _ = self.weighted
        moving = [(n, x) for n, x in enumerate(tangents) if x is not None]
        parts = [self._recorded(*self.weighted.varied(tensors, n, x, terms[n], output)) for n, x in moving]
        return reduce(torch.add, parts)

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Any:
        return self._recorded(self.weighted.batched(axes), tensors)

    def _recorded(self, weighted: Weighted, tensors: Sequence[Any]) -> Any:
        operation = replace(self, weighted=weighted)
        return record(operation, tensors) if is_tracked(tensors) else operation.compute(tensors)


def _scattered(values: Any, like: Any, index: tuple[Any, ...]) -> Any:
    """Return the adjoint of `like[index]`."""
    places = taken(torch.arange(like.numel(), device=like.device).reshape(like.shape), index).expand(
        values.shape
    )
    zeros = torch.zeros(like.numel(), dtype=values.dtype, device=like.device)
    return zeros.scatter_add(0, places.reshape(-1), values.reshape(-1)).reshape(like.shape)
