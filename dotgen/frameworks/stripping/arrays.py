"""Run a call with `strip_exponent` on NumPy or CuPy arrays: whole, or in slices that each have a scale."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, Protocol

import numpy as np

from dotgen import dispatch
from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST, made_regular
from dotgen.arrays.space import Space, new_array
from dotgen.compiler.slice_graphs import piece
from dotgen.core import dtypes
from dotgen.core.errors import RangeError
from dotgen.core.watch import EACH
from dotgen.frameworks.stripping.host import Extended, OnHost
from dotgen.frameworks.stripping.nodes import OnDevice
from dotgen.frameworks.stripping.scaling import Level
from dotgen.frameworks.stripping.steps import Setting, Steps, steps_of
from dotgen.frontend.computation import Computation, copy_of
from dotgen.runtime.executors import Workers
from dotgen.runtime.slice_loop import SliceCounts, add_up, spans_at

_EXTENDED_COPIES = 8  # bands, and the temporaries that sort a value into them
_MOST_TASKS, _LARGEST_GROUP = 256, 16


class Arithmetic(Protocol):
    """A measured value is an array whose peak is near 1, and its `Level`. Arrays given may be overwritten."""

    def whole(self, arrays: Sequence[Any]) -> tuple[Any, Any]:
        """Return the mantissa and the exponent of a call without cuts."""

    def ahead(self, arrays: Sequence[Any]) -> Any:
        """Return what every slice would compute alike."""

    def slice(self, pieces: Sequence[Any], ahead: Any) -> tuple[Any, Level]: ...

    def added(self, a: tuple[Any, Level], b: tuple[Any, Level]) -> tuple[Any, Level]: ...

    def higher(self, a: Level, b: Level) -> Level: ...

    def mantissa(self, x: Any, bits: Any, level: Level) -> Any:
        """Return a measured block, which has these bits, as part of a result at this level."""

    def exponent(self, level: Level) -> Any: ...


def stripped(
    computation: Computation, operands: Sequence[Any], workers: Workers, floats: dtypes.DType = dtypes.FLOAT64
) -> tuple[Any, Any]:
    """On the CPU, a call that loses an element to underflow runs again, with more room each time."""
    space, arrays = gather(operands)
    arrays = made_regular(arrays) if space is HOST else arrays
    signature = computation, tuple([x.shape for x in arrays]), tuple([x.dtype for x in arrays])

    def run(kind: Any, steps: Steps) -> tuple[Any, Any]:
        if steps.order.cuts:
            return _in_slices(kind(steps), steps, arrays, space, workers)
        arithmetic: Arithmetic = kind(steps)
        return arithmetic.whole(arrays)

    if space is not HOST:
        return run(OnDevice, steps_of(*signature, Setting(space.backend, floats=floats)))
    setting = Setting(space.backend, watch=EACH, floats=floats)
    with np.errstate(all="ignore"):
        steps = steps_of(*signature, setting)
        with suppress(RangeError):
            return run(OnHost, steps)
        setting = setting._replace(work=dtypes.total_for(steps.work))
        if setting.work != steps.work:
            with suppress(RangeError):
                return run(OnHost, steps_of(*signature, setting))
        return run(Extended, steps_of(*signature, setting._replace(copies=_EXTENDED_COPIES)))


class _Job:
    """Adds up a group of slices, by its number. It pickles with its arrays."""

    def __init__(self, arithmetic: Arithmetic, steps: Steps, arrays: Sequence[Any]) -> None:
        self._arithmetic, self._terms, self._arrays = arithmetic, steps.equation.terms, arrays
        self.outer = [cut for cut in steps.order.cuts if cut.label in steps.equation.output]
        self._inner = [cut for cut in steps.order.cuts if cut not in self.outer]
        blocks, slices = (prod([cut.chunks for cut in cuts]) for cuts in (self.outer, self._inner))
        self.counts = SliceCounts(blocks, slices, max(1, min(_LARGEST_GROUP, slices // _MOST_TASKS)))
        self._ahead = arithmetic.ahead(arrays)

    def __call__(self, index: int) -> tuple[Any, Level]:
        block, number = divmod(index, self.counts.groups)
        _, slices, group = self.counts
        total: Any = None
        with np.errstate(all="ignore"):
            for own in range(number * group, min(slices, (number + 1) * group)):
                spans = spans_at(block * slices + own, self.outer + self._inner)
                pieces = [piece(x, term, spans) for x, term in zip(self._arrays, self._terms, strict=True)]
                value = self._arithmetic.slice(pieces, self._ahead)
                total = value if total is None else self._arithmetic.added(total, value)
        return total  # type: ignore[no-any-return]


def _in_slices(
    arithmetic: Arithmetic, steps: Steps, arrays: Sequence[Any], space: Space, workers: Workers
) -> tuple[Any, Any]:
    """Each block is stored at its own level, and brought to the highest once that is known."""
    with space.activate():
        space.backend.refuse_capture("a call that is sliced to fit in memory")
    job, output = _Job(arithmetic, steps, arrays), steps.equation.output
    result = new_array(space, steps.equation.shape, steps.dtype)
    copy = copy_of(len(output)).with_options(casting="unsafe")
    bits: list[Any] = []
    highest: Any = None

    def add(_: int, total: Any, value: tuple[Any, Level]) -> tuple[Any, Level]:
        if total is not None:
            return arithmetic.added(total, value)
        # An array that has been through a socket may be read-only.
        return (value[0].copy("K"), value[1]) if space is HOST and not value[0].flags.writeable else value

    def finish(block: int, total: tuple[Any, Level]) -> None:
        nonlocal highest
        x, level = total
        dispatch.run(copy, [x], piece(result, output, spans_at(block, job.outer)))
        bits.append(level.bits)
        highest = level if highest is None else arithmetic.higher(highest, level)

    add_up(job.counts, job, add, finish, workers, threads=space is HOST)
    for block, own in enumerate(bits):
        part = piece(result, output, spans_at(block, job.outer))
        if (scaled := arithmetic.mantissa(part, own, highest)) is not part:
            dispatch.run(copy, [scaled], part)
    return result, arithmetic.exponent(highest)
