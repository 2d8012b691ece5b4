"""`Plan`: what `dotgen.plan` returns."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from dotgen.backends.cpu.watching import gain_bits, is_harmless
from dotgen.core.dtypes import CODES, DType
from dotgen.core.errors import optional_module
from dotgen.dispatch import Run, run_on
from dotgen.frameworks import entry
from dotgen.frameworks.entry import call
from dotgen.frameworks.regrouping import run_regrouped, shapes_of
from dotgen.frameworks.stripping.call import call_stripped
from dotgen.frontend.computation import Computation, check_count, check_shape
from dotgen.frontend.groups import Regrouping
from dotgen.ir.ops import Shape
from dotgen.planner.paths import path_of
from dotgen.plans import plan_files
from dotgen.plans.folding import Constants
from dotgen.plans.plan_files import Contents
from dotgen.report.explain import Explanation, explain
from dotgen.report.steps import Step
from dotgen.report.summary import Summary
from dotgen.runtime.executors import Workers, check_executor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Shortcut(NamedTuple):
    """A plan whose constants' product has underflowed in places, which only large operands would show."""

    plan: "Plan"
    gain: float  # of the constants
    accumulator: DType

    def suits(self, arrays: Sequence[Any]) -> bool:
        is_plain = all(type(x) is np.ndarray and x.dtype in CODES for x in arrays)
        return is_plain and is_harmless(self.gain + gain_bits(arrays, inside=0), self.accumulator)


# A graph of torch's compiler can hold no plan, so it holds a name, which no other plan ever has.
BY_NAME: "WeakValueDictionary[str, Plan]" = WeakValueDictionary()
_numbers = count()


def _named(plan: "Plan") -> str:
    BY_NAME[name := f"plan {next(_numbers)}"] = plan
    return name


def users_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name != "path" and name[0] != "_"}


class Plan:
    """A contraction with its order and its slices fixed. It can be stored, and threads may share it."""

    __module__ = "dotgen"  # which a pickle names
    _shortcut: Shortcut | None = None
    _regrouping: Regrouping | None = None  # of the operands that are not constants

    def __init__(
        self, computation: Computation, summarise: Callable[[], Summary], constants: Constants | None = None
    ) -> None:
        self._computation, self._summarise, self._constants = computation, summarise, constants
        self._name = _named(self)

    @cached_property
    def path(self) -> list[tuple[int, ...]]:
        """The order, in opt_einsum's form."""
        planned = self._computation.arguments
        return path_of(planned.order, len(planned.shapes))

    @cached_property
    def _summary(self) -> Summary:
        return self._summarise()

    @property
    def steps(self) -> tuple[Step, ...]:
        """What one call runs."""
        return self._summary.steps

    @property
    def flops(self) -> int:
        """The work of one call, with a multiply-add as two."""
        return self._summary.flops

    @property
    def peak_bytes(self) -> int:
        """The most that the intermediates, the routes' workspace and the result take at once."""
        return self._summary.peak_bytes

    @property
    def slices(self) -> int:
        return self._summary.slices

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan and its constants. If that fails, an older file stays as it was."""
        plan_files.save(path, self._contents())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Plan":
        """Read what `save` writes. Nothing in the file is executed."""
        return Plan.__new__(Plan)._filled(plan_files.load(path))

    def __getstate__(self) -> tuple[plan_files.Pickled, dict[str, Any]]:
        return plan_files.pickled(self._contents()), users_attributes(vars(self))

    def __setstate__(self, state: tuple[plan_files.Pickled, dict[str, Any]]) -> None:
        vars(self._filled(plan_files.unpickled(state[0]))).update(state[1])

    def __copy__(self) -> "Plan":
        copy = Plan.__new__(type(self))
        vars(copy).update(vars(self), _name=_named(copy))
        return copy

    def _contents(self) -> Contents:
        held, short = self._constants, self._shortcut
        arrays, split = (held.arrays, held.split) if held else ({}, None)
        shortcut = short and (short.plan._contents(), short.gain, short.accumulator)
        return Contents(
            self._computation,
            self._summary,
            arrays,
            split,
            shortcut,
            held.library if held else None,
            self._regrouping,
        )

    def _filled(self, contents: Contents) -> "Plan":
        self._computation, self._summary, arrays, split, shortcut, library, self._regrouping = contents
        self._constants = split and Constants(self._computation, arrays, split, library)
        self._name = _named(self)
        if shortcut:
            self._shortcut = Shortcut(Plan.__new__(Plan)._filled(shortcut[0]), *shortcut[1:])
        return self

    def __call__(self, *arrays: Any, out: Any = None, executor: Any = None, progress: bool = False) -> Any:
        """Contract arrays of the planned shapes, leaving out the constants.

        The slices run on `executor`, a `concurrent.futures` executor or a `dask.distributed.Client`,
        with the same bits as here. `progress` shows a tqdm bar.
        """
        if executor is None and not progress:
            run = call_stripped if self._computation.options.strip_exponent else call
            if self._constants is None and self._regrouping is None:
                return run(self._computation, arrays, out)
            return self._regrouped(run, arrays, out)
        if executor is not None:
            check_executor(executor)
        if not progress:
            return self._run_on(Workers(executor), arrays, out)
        with optional_module("tqdm.auto", "progress=True").tqdm(total=self.slices, unit="slice") as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total  # other strides, or less free memory, can take more slices
                bar.update(done)

            result = self._run_on(Workers(executor, advance), arrays, out)
            bar.update(bar.total - bar.n)
            return result

    def _run_on(self, workers: Workers, arrays: Sequence[Any], out: Any = None) -> Any:
        if self._computation.options.strip_exponent:
            return self._regrouped(partial(call_stripped, workers=workers), arrays, out)
        return self._regrouped(partial(entry.route, run=partial(run_on, workers)), arrays, out)

    def _regrouped(self, run: Run, arrays: Sequence[Any], out: Any) -> Any:
        if (regrouping := self._regrouping) is None:
            return self._run(run, arrays, out)
        if (shapes := shapes_of(arrays)) != regrouping.shapes:
            self._refuse(shapes, regrouping.shapes)
        return run_regrouped(
            lambda _, *given: self._run(run, *given), self._computation, regrouping, arrays, out
        )

    def _refuse(self, shapes: Sequence[Shape], expected: Sequence[Shape]) -> None:
        held = self._constants.arrays if self._constants else {}
        check_count(len(expected), len(shapes), " beside its constants" * bool(held))
        positions = [n for n in range(len(held) + len(shapes)) if n not in held]
        for position, shape, own in zip(positions, shapes, expected, strict=True):
            check_shape(position, tuple(shape), own)

    def _run(self, run: Run, arrays: Sequence[Any], out: Any) -> Any:
        if self._constants is None:
            return run(self._computation, arrays, out)
        if self._shortcut is not None and self._shortcut.suits(arrays):
            return self._shortcut.plan._run(run, arrays, out)
        return self._constants.call(run, arrays, out)

    def explain(self) -> Explanation:
        """Return a table of the steps: a string, which a notebook shows as HTML."""
        return explain(self._summary)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the tree with its costs, on a new matplotlib figure or on `ax`, and return the figure."""
        optional_module("matplotlib", "plot()")
        from dotgen.report.plot import plot

        return plot(self._summary, ax)

    def __repr__(self) -> str:
        return f"<dotgen.Plan: {self._summary.headline}>"

    def _repr_html_(self) -> str:
        return self.explain()._repr_html_()
