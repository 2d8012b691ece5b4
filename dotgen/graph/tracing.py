"""`jit`: trace a function of arrays into a graph, once for each signature."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial, wraps
from threading import Lock
from typing import Any

from dotgen.core.errors import ArgumentError, GraphError
from dotgen.graph.arrays import as_node
from dotgen.graph.compiled import Body
from dotgen.graph.value import Value, adopt
from dotgen.graph_call import prepare, run
from dotgen.ir import ops
from dotgen.ir.node import Node, execution_order
from dotgen.optimizer import optimize_graph

_CACHED_SIGNATURES = 64
_ARRAY = "array"


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs `function` as one optimised graph.

    Arrays, also inside tuples, lists and dicts, become parameters. Any other argument, a Python number
    too, is part of the signature, and what the function reads from outside is fixed when it is traced.
    """
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {type(function).__name__}")
    traces = lru_cache(_CACHED_SIGNATURES)(partial(_Trace, function))
    prepared = lru_cache(2 * _CACHED_SIGNATURES)(partial(prepare, optimize=False))

    @wraps(function)
    def traced(*arguments: Any, **options: Any) -> Any:
        arrays: list[Any] = []
        form = _flatten((arguments, options), arrays)
        if any(isinstance(x, Value) for x in arrays):
            return function(*arguments, **options)
        try:
            trace = traces(form, tuple([(x.shape, x.dtype) for x in arrays]))
        except TypeError as error:
            raise ArgumentError(f"an argument that is no array must be hashable: {error}") from None
        results = run(trace, arrays, prepared)
        return _unflatten(trace.result, iter(results))

    return traced


class _Trace:
    """The function for one signature, as a `Build`. Its first call learns the dtypes, and traces."""

    def __init__(self, function: Callable[..., Any], form: Any, signature: Hashable) -> None:
        self._function, self._form, self._lock = function, form, Lock()
        self._body: Body | None = None
        self.result: Any = None

    def __call__(self, given: Sequence[Node]) -> list[Node]:
        with self._lock:
            if self._body is None:
                self._body = self._traced(given)
        return self._body(given)

    def _traced(self, given: Sequence[Node]) -> Body:
        inputs = adopt([ops.parameter(x.shape, x.dtype, f"arg{n}") for n, x in enumerate(given)])
        arguments, options = _unflatten(self._form, iter(inputs))
        leaves: list[Any] = []
        self.result = _flatten(self._function(*arguments, **options), leaves)
        outputs, own = list(map(as_node, leaves)), set(inputs)
        for node in execution_order(outputs):
            if node.op == "parameter" and node not in own:
                raise GraphError(f"the function reads the parameter {node.name!r}, which is not its own")
        return Body(inputs, optimize_graph(outputs))


def _flatten(value: Any, arrays: list[Any]) -> Any:
    """Return a value's form, with its arrays moved to `arrays`."""
    kind = type(value)
    if kind is dict:
        return dict, tuple(value), tuple([_flatten(item, arrays) for item in value.values()])
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([_flatten(item, arrays) for item in value])
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type):
        arrays.append(value)
        return _ARRAY
    # The text tells apart numbers that compare equal, such as 1, 1.0 and True, or 0.0 and -0.0.
    return None, repr(value) if isinstance(value, float | complex) else kind, value


def _unflatten(form: Any, arrays: Iterator[Any]) -> Any:
    if form is _ARRAY:
        return next(arrays)
    kind, keys, contents = form
    if kind is None:
        return contents
    items = [_unflatten(item, arrays) for item in contents]
    return dict(zip(keys, items, strict=True)) if kind is dict else getattr(kind, "_make", kind)(items)
