"""Run a compiled einsum, and again with more care if its order leaves the range of its type."""

from collections.abc import Sequence
from functools import cached_property
from math import log2
from typing import Any

import numpy as np

from dotgen.arrays.space import Space
from dotgen.backends.cpu.watching import gain_bits, is_harmless, magnitudes
from dotgen.compiler.call_graph import CallGraph
from dotgen.compiler.executable import Executable, Repeatable
from dotgen.compiler.extended_call import ExtendedCall
from dotgen.compiler.fit import Fitted, fit
from dotgen.compiler.sliced_call import PartlyWrittenError, SlicedCall
from dotgen.compiler.slices import Sliced
from dotgen.core import dtypes
from dotgen.core.errors import OutOfMemoryError, RangeError, RangeOverflowError
from dotgen.core.semirings import MAX_PLUS
from dotgen.core.watch import EACH, WHOLE
from dotgen.ir import ops
from dotgen.ir.elementwise import elementwise
from dotgen.passes.choose import rates_for
from dotgen.passes.order import network_of
from dotgen.planner.cost import cost_of, prices_for
from dotgen.planner.network import Order
from dotgen.planner.written import is_written, written_pairs
from dotgen.runtime.executors import HERE, Workers

# Extended exponents took 20 to 60 times as long as the kernels, on chains of matrices of 4 to 128 rows.
_EXTENDED_SLOWDOWN = 10


class KernelCall:
    def __init__(self, graph: CallGraph, fitted: Fitted, space: Space) -> None:
        self._graph, self._space = graph, space
        self._order, self._working_limit = fitted.order, fitted.working_limit
        self.reads_out = graph.reads_out
        self._writes_early = False
        self._program: SlicedCall | Executable
        if isinstance(fitted.program, Sliced):
            self._program = SlicedCall(fitted.program, space)
            return
        self._program = Executable(fitted.program, space)
        if self.reads_out and space.backend.name == "cpu":
            self._writes_early = self._is_watched_in_last_stage(fitted)

    @property
    def repeatable(self) -> Repeatable | None:
        if isinstance(self._program, SlicedCall) or self._writes_early:
            return None
        return self._program.repeatable(self.recover, self.reads_out)

    def __call__(self, arrays: Sequence[Any], out: Any, workers: Workers = HERE) -> Any:
        old = out.copy(order="K") if self._writes_early else None
        try:
            return self._run(arrays, out, workers)
        except RangeError as caught:
            error = caught.with_traceback(None)  # whose frames hold the intermediates
        if old is not None:
            out[...] = old
        return self.recover(error, arrays, out, workers)

    def _run(self, arrays: Sequence[Any], out: Any, workers: Workers) -> Any:
        program = self._program
        if isinstance(program, SlicedCall):
            return program(arrays, out, workers)
        if out is None:
            return program(arrays)[0]
        return program([*arrays, out] if self.reads_out else arrays, [out])[0]

    def recover(self, error: RangeError, arrays: Sequence[Any], out: Any, workers: Workers = HERE) -> Any:
        """Return the result of a call that a watched step has stopped."""
        einsum = self._graph.einsum
        if self._graph.is_part:
            raise error
        if isinstance(error, PartlyWrittenError):
            return self._extended(arrays, out, error.regions)
        if (
            self._graph.watch == EACH
            and not isinstance(error, RangeOverflowError)
            and not is_written(self._order.pairs)
        ):
            limits = np.finfo(einsum.attributes.accumulator)
            gain = gain_bits(arrays, einsum.attributes.epilogue.alpha)
            if is_harmless(gain, einsum.attributes.accumulator):
                return self._tolerant(arrays, out, workers)
            # Each term has lost at most 2^gain roundings of the least normal number.
            _, output, sizes = einsum.attributes.equation
            bits = gain + limits.minexp + sum([log2(n) for a, n in enumerate(sizes) if a not in output])
            if bits < 0 and not self.reads_out:
                result = self._tolerant(arrays, out, workers)
                if all(block.min() >= np.float64(2.0**bits) for block in magnitudes(result)):
                    return result
                del result
        if einsum.attributes.semiring and not self._wider:
            return self._by_logarithms(arrays, out, workers)
        again = self._wider or self._as_written
        return again(arrays, out, workers) if again else self._extended(arrays, out)

    @cached_property
    def _tolerant(self) -> "KernelCall":
        return self._again(self._graph._replace(watch=WHOLE), self._order)

    @cached_property
    def _wider(self) -> "KernelCall | None":
        einsum = self._graph.einsum
        wide = dtypes.total_for(einsum.attributes.accumulator)
        if wide == einsum.attributes.accumulator:
            return None
        wider = ops.einsum(einsum.inputs, einsum.attributes._replace(accumulator=wide), wide)
        return self._again(self._graph._replace(einsum=wider, watch=EACH), self._order)

    @cached_property
    def _as_written(self) -> "KernelCall | None":
        """The order written stays in range by itself, and is often much quicker than extended exponents."""
        einsum, pairs = self._graph.einsum, self._order.pairs
        network = network_of(einsum)
        prices = prices_for(*rates_for(einsum, self._space.backend), len(network.terms))
        written = written_pairs(len(network.terms))
        most = _EXTENDED_SLOWDOWN * cost_of(network, prices, pairs)
        if is_written(pairs) or cost_of(network, prices, written, most) > most:
            return None
        try:
            return self._again(self._graph, Order(written, self._order.cuts))
        except OutOfMemoryError:
            return None

    def _by_logarithms(self, arrays: Sequence[Any], out: Any, workers: Workers) -> Any:
        """Max-times is max-plus of the logarithms, which no order takes out of range."""
        graph, logs = self._graph, self._of_logarithms(arrays, None, workers)
        result = np.empty_like(logs, graph.result_dtype) if out is None else out
        with np.errstate(all="ignore"):
            result[...] = np.exp(logs, logs)
        return result

    @cached_property
    def _of_logarithms(self) -> "KernelCall":
        einsum, wide = self._graph.einsum, dtypes.FLOAT64
        logs = tuple([elementwise("log", ops.astype(x, wide)) for x in einsum.inputs])
        added = ops.einsum(logs, einsum.attributes._replace(semiring=MAX_PLUS), wide)
        strides = self._graph.result_strides if self._graph.new_bytes else None
        return self._again(
            self._graph._replace(einsum=added, result_dtype=wide, result_strides=strides), self._order
        )

    @cached_property
    def _extended(self) -> ExtendedCall:
        return ExtendedCall(self._graph, self._order.pairs, self._working_limit)

    def _again(self, graph: CallGraph, order: Order) -> "KernelCall":
        return KernelCall(
            graph, fit(graph, order, self._space.backend, self._working_limit, None), self._space
        )

    @staticmethod
    def _is_watched_in_last_stage(fitted: Fitted) -> bool:
        """A chain writes block by block, so it may be stopped when part of the old result is gone."""
        assert not isinstance(fitted.program, Sliced)
        instructions = fitted.program.schedule.instructions
        if not instructions or not instructions[-1].blocks or instructions[-1].blocks.finish:
            return False
        return any(step.blocks and getattr(step.work, "watch", 0) for step in instructions)
