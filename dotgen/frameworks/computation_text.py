"""A computation as text, for another library's graph to hold and to store. Reading executes nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dotgen.core.errors import ShapeError
from dotgen.dispatch import cached
from dotgen.frameworks.derivatives import ShapesAndTypes
from dotgen.frameworks.described import TypedEinsum, bound_of
from dotgen.frontend.computation import Computation, einsum_of
from dotgen.frontend.nodes import as_asked, outputs_of, result_bytes
from dotgen.frontend.options import Options
from dotgen.frontend.ragged import ragged
from dotgen.ir import ops
from dotgen.ir.names import renamed
from dotgen.ir.node import Node, execution_order, substitute
from dotgen.opset import text
from dotgen.planner.network import Order
from dotgen.planner.paths import path_of

_FACTORS = {kind.__name__: kind for kind in (int, float, complex)}


def portable(structure: TypedEinsum) -> Computation:
    """Return an einsum on integer labels, with any order that was given as a path, and slices as a limit."""
    einsum, computation = structure
    terms, output, _ = structure.equation
    asked = as_asked(einsum, computation, result_bytes(einsum)).attributes
    optimize = asked.search if asked.pairs is None else tuple(path_of(Order(asked.pairs), len(terms)))
    bound = bound_of(structure)
    limit = None if bound is None else max(1, bound + result_bytes(einsum))
    return einsum_of(terms, output, computation.options._replace(optimize=optimize, max_bytes=limit))


@cached
def einsum_text(computation: Computation) -> str:
    """Takes what `portable` returns."""
    options, defaults = computation.options._asdict(), Options(precision="highest", optimize="auto")._asdict()
    given = {name: value for name, value in options.items() if repr(value) != repr(defaults[name])}
    return json.dumps([*computation.arguments, given], default=_plain, separators=(",", ":"))


def _plain(value: Any) -> Any:
    return (
        [value.real, value.imag]
        if isinstance(value, complex)
        else getattr(value, "__name__", None) or value.name
    )


@lru_cache(maxsize=1024)
def read_einsum(source: str) -> Computation:
    terms, output, given = json.loads(source)
    if isinstance(given.get("alpha"), list):
        given["alpha"] = complex(*given["alpha"])
    given["factor_type"] = _FACTORS[given.get("factor_type", "int")]
    return einsum_of(list(map(tuple, terms)), tuple(output), Options(**given)).hashable()


def ragged_text(computation: Computation) -> str:
    """Takes a checked one."""
    options = computation.options
    return json.dumps(
        [computation.arguments, options.precision, options.preferred_element_type], default=_plain
    )


@lru_cache(maxsize=256)
def read_ragged(source: str) -> Computation:
    return ragged(*json.loads(source))


@cached
def graph_text(computation: Computation, signature: ShapesAndTypes) -> str:
    inputs = [ops.parameter(*layout) for layout in signature]
    outputs = outputs_of(computation, inputs)
    named: dict[Node, Node] = {}
    for node in dict.fromkeys([*inputs, *execution_order(outputs)]):
        named[node] = renamed(node.with_inputs(tuple([named[x] for x in node.inputs])), f"v{len(named)}")
    return text.write(list(named.values()), [named[x] for x in inputs], [named[x] for x in outputs])


@dataclass(frozen=True, eq=False)
class _Read:
    """A `Build`."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]

    def __call__(self, given: Sequence[Node]) -> list[Node]:
        if [(x.shape, x.dtype) for x in given] != [(x.shape, x.dtype) for x in self.inputs]:
            raise ShapeError("the arrays do not have the shapes and types that this graph was traced with")
        return substitute(self.outputs, dict(zip(self.inputs, given, strict=True)))


@lru_cache(maxsize=256)
def read_graph(source: str) -> Computation:
    return Computation("graph", _Read(*text.read(source)))
