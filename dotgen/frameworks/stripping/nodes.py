"""The steps and their scales as graphs: for the nodes of a user's graph, and as programs for a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

from dotgen import dispatch
from dotgen.backends.cpu.backend import CPU
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.errors import OptionError
from dotgen.frameworks.stripping.scaling import Level, Scaling
from dotgen.frameworks.stripping.steps import Setting, Steps, steps_of
from dotgen.frontend.computation import Computation
from dotgen.frontend.nodes import outputs_of
from dotgen.frontend.options import Options
from dotgen.ir import movement, ops
from dotgen.ir.elementwise import elementwise
from dotgen.ir.node import Node

_AS_IT_IS = Options(optimize=False)


class _Nodes(Scaling):
    def apply(self, ufunc: str, *operands: Any) -> Node:
        return elementwise(ufunc, *operands)

    def astype(self, x: Node, dtype: DType) -> Node:
        return ops.astype(x, dtype)

    def bound(self, x: Node) -> Node:
        return ops.summed(x, ())

    def largest(self, x: Node) -> Node:
        """A graph has no such reduction, so halves are folded together. They overlap if the count is odd."""
        if 0 in x.shape:
            return self.bound(x)
        x = movement.reshape(x, (prod(x.shape),))
        while (count := x.shape[0]) > 1:
            half = (count + 1) // 2
            x = elementwise("maximum", *[movement.sliced_along(x, 0, at, half) for at in (0, count - half)])
        return movement.reshape(x, ())

    def contract(self, computation: Computation, arrays: Sequence[Node]) -> Node:
        return outputs_of(computation, arrays)[0]


_NODES = _Nodes()


@dataclass(frozen=True, slots=True)
class _Bound:
    """A `Build`, from a function of some settings and the parameters."""

    function: Callable[..., Sequence[Node]]
    settings: tuple[Any, ...] = ()

    def __call__(self, given: Sequence[Node]) -> Sequence[Node]:
        return self.function(*self.settings, *given)


def as_graph(computation: Computation) -> Computation:
    return Computation("graph", _Bound(_of_users_nodes, (computation,)))


def _of_users_nodes(computation: Computation, *operands: Node) -> Sequence[Node]:
    shapes, types = tuple([x.shape for x in operands]), tuple([x.dtype for x in operands])
    steps = steps_of(computation, shapes, types, Setting(CPU, here=False))
    if steps.order.cuts:
        raise OptionError(
            "this call needs slices to meet its memory limit, and with strip_exponent takes none in a graph"
        )
    return _NODES.stripped(steps, operands)


def _whole(steps: Steps, *operands: Node) -> Sequence[Node]:
    return _NODES.stripped(steps, operands)


def _slice(steps: Steps, *operands: Node) -> Sequence[Node]:
    x, level = _NODES.measured(*_NODES.product(steps, operands))
    return x, *level


def _added(a: Node, a_bits: Node, b: Node, b_bits: Node) -> Sequence[Node]:
    wide, bits = dtypes.total_for(a.dtype), elementwise("maximum", a_bits, b_bits)
    terms = [_NODES.lowered(ops.astype(x, wide), own, bits) for x, own in ((a, a_bits), (b, b_bits))]
    x, level = _NODES.measured(elementwise("add", *terms), bits)
    return x, *level


def _higher(*parts: Node) -> Sequence[Node]:
    bits = elementwise("maximum", parts[0], parts[2])
    peaks = [_NODES.lowered(ops.astype(parts[n + 1], dtypes.FLOAT64), parts[n], bits) for n in (0, 2)]
    return bits, elementwise("maximum", *peaks)


def _mantissa(dtype: DType, x: Node, own: Node, bits: Node, peak: Node) -> Sequence[Node]:
    wide = dtypes.promote([x.dtype, dtypes.FLOAT64])
    x = _NODES.mantissa(ops.astype(x, wide), Level(bits, peak), wide)
    return [ops.astype(_NODES.lowered(x, own, bits), dtype)]


def _exponent(bits: Node, peak: Node) -> Sequence[Node]:
    return [_NODES.exponent(Level(bits, peak))]


@cache
def _shared(function: Callable[..., Sequence[Node]], *settings: Any) -> Computation:
    return Computation("graph", _Bound(function, settings), _AS_IT_IS)


class OnDevice:
    """An `Arithmetic` whose scales stay on the device, so that nothing waits for it."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def whole(self, arrays: Sequence[Any]) -> tuple[Any, Any]:
        mantissa, exponent = self._run(_whole, arrays)
        return mantissa, exponent

    def ahead(self, arrays: Sequence[Any]) -> None:
        return None

    def slice(self, pieces: Sequence[Any], ahead: None) -> tuple[Any, Level]:
        x, *level = self._run(_slice, pieces)
        return x, Level(*level)

    def added(self, a: tuple[Any, Level], b: tuple[Any, Level]) -> tuple[Any, Level]:
        x, *level = dispatch.run(_shared(_added), [a[0], a[1].bits, b[0], b[1].bits], None)
        return x, Level(*level)

    def higher(self, a: Level, b: Level) -> Level:
        return Level(*dispatch.run(_shared(_higher), [*a, *b], None))

    def mantissa(self, x: Any, bits: Any, level: Level) -> Any:
        return dispatch.run(_shared(_mantissa, self._steps.dtype), [x, bits, *level], None)[0]

    def exponent(self, level: Level) -> Any:
        return dispatch.run(_shared(_exponent), level[:], None)[0]

    def _run(self, function: Callable[..., Sequence[Node]], arrays: Sequence[Any]) -> Any:
        return dispatch.run(Computation("graph", _Bound(function, (self._steps,)), _AS_IT_IS), arrays, None)
