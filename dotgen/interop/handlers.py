"""Operands that take a whole call over: graph nodes, and the arrays of other libraries."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dotgen.interop.libraries import adapter_for
from dotgen.ir.ops import Equation, Shape

# Makes a call's equation from its own arguments and its operands' shapes, such as `einsum_equation`.
Form: TypeAlias = Callable[[Any, Sequence[Shape]], Equation]


class Request(NamedTuple):
    """A call without its arrays. `options` are the fields of `Options`, not yet checked."""

    form: Form
    arguments: Hashable
    options: tuple[Any, ...]


# Takes a request, its operands and `out`, as `dispatch.contract` does.
Contract: TypeAlias = Callable[[Request, Sequence[Any], Any], Any]
# Takes the same, and `dispatch.contract` itself.
Handler: TypeAlias = Callable[[Request, Sequence[Any], Any, Contract], Any]

HANDLERS: dict[type, Handler] = {}


def handler_for(values: Sequence[Any]) -> Handler | None:
    """`values` are the operands and then `out`."""
    for value in values:
        if handler := HANDLERS.get(type(value)):
            return handler
    adapter = adapter_for(values[:-1], values[-1])
    return None if adapter is None else adapter.contract
