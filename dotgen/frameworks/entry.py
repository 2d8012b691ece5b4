"""Where every public call enters: find which library its arrays are from, and pass it down."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import NoneType
from typing import Any, Protocol, cast

from dotgen import dispatch
from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST
from dotgen.arrays.libraries import Library, library_of, owner_at
from dotgen.arrays.space import Space
from dotgen.backends.interface import Backend
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError
from dotgen.core.limits import MAX_OPERANDS
from dotgen.dispatch import Run
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import DEFAULTS
from dotgen.frontend.spec import check_operand_count
from dotgen.runtime.executors import Workers

OWN_RESULTS = ("torch", "jax")  # whose adapters are also `Rules`


class Adapter(Protocol):
    """A module that runs calls on one library's arrays, by way of NumPy or CuPy views of them."""

    def call(self, computation: Computation, operands: Sequence[Any], out: Any, run: Run) -> Any: ...

    def stripped(
        self, computation: Computation, operands: Sequence[Any], workers: Workers
    ) -> tuple[Any, Any]:
        """Return the mantissa and the exponent of an einsum with `strip_exponent`."""

    def plain_view(self, array: Any, owner: str) -> Any:
        """Return the array's values as a NumPy or CuPy array, to be read and not kept."""

    def placeholder(self, array: Any, owner: str) -> Any:
        """Return a NumPy or CuPy array with the same shape, dtype and device, and any values."""


class Rules(Protocol):
    """The adapter of a library that has its own rules for types, and its own memory for results."""

    def typed(
        self, computation: Computation, operands: Sequence[Any], out: Any
    ) -> tuple[Computation, Sequence[Any]]:
        """Return the call with those rules written into its options, and its operands cast."""

    def settings(self) -> Hashable:
        """Return the library's state that `typed` reads."""

    def blank(self, shape: tuple[int, ...], dtype: DType, like: Any) -> Any:
        """Return an operand for `typed` that has no values, on the device of an array."""

    def adopted(self, array: Any) -> Any:
        """Return a new NumPy or CuPy array as the library's."""


def route(computation: Computation, operands: Sequence[Any], out: Any, run: Run = dispatch.run) -> Any:
    """An operand whose class has `__dotgen_call__`, as a node of a graph does, takes the call over."""
    if len(operands) == 1 and type(computation.arguments) is str:
        operands = unpacked(operands)
    if not 0 < len(operands) <= MAX_OPERANDS and not computation.is_graph:
        check_operand_count(len(operands))
    if computation.options is not DEFAULTS:
        try:
            hash(computation)
        except TypeError:
            computation = computation.hashable()
    taker = _taker_of(*map(type, (out, *operands)))
    return taker(computation, operands, out, run) if taker else run(computation, operands, out)


@lru_cache(maxsize=256)
def _taker_of(out: type, *operands: type) -> Callable[[Computation, Sequence[Any], Any, Run], Any] | None:
    for kind in dict.fromkeys((*operands, out)):
        if take_over := getattr(kind, "__dotgen_call__", None):
            return lambda *arguments: take_over(*arguments[:3])
    adapter = adapter_for(operands, out)
    return adapter.call if adapter else None


call = dispatch.behind_cache(route)


def unpacked(operands: Sequence[Any]) -> Sequence[Any]:
    """Return the operands after a spec. torch takes its tensors in one list, which NumPy would stack."""
    if len(operands) == 1 and isinstance(items := operands[0], list | tuple):
        libraries = [library_of(kind) for kind in set(map(type, items))]
        if any(library and library.name == "torch" for library in libraries):
            return items
    return operands


def typed(computation: Computation, operands: Sequence[Any], out: Any) -> tuple[Computation, Sequence[Any]]:
    """Return an einsum with the types that its arrays' own library would choose written into its options."""
    kinds = list(map(type, operands))
    rules = None if any(hasattr(kind, "__dotgen_call__") for kind in kinds) else rules_of(kinds)
    return rules.typed(computation, operands, out) if rules else (computation, operands)


def library_name(arrays: Sequence[Any]) -> str | None:
    """Return the library whose arrays `as_array_of` can make, if these are its own."""
    return _name_among(*map(type, arrays))


def rules_of(kinds: Sequence[type]) -> Rules | None:
    name = _name_among(*kinds)
    return cast(Rules, _imported(name)) if name else None


def _name_among(*kinds: type) -> str | None:
    names = {library.adapter for kind in kinds if (library := library_of(kind))}
    return next((name for name in OWN_RESULTS if name in names), None)


def as_array_of(library: str, array: Any) -> Any:
    return cast(Rules, _imported(library)).adopted(array)


def gather_values(operands: Sequence[Any]) -> tuple[Space, list[Any]]:
    """`gather`, for the arrays of any library."""
    return gather(
        [a.plain_view(x, f"operand {n}") if (a := _adapter_of(x)) else x for n, x in enumerate(operands)]
    )


def dtype_of(operand: Any) -> Any:
    """Return the dtype of an array of any library, a list or a scalar."""
    try:
        return operand.dtype
    except AttributeError:
        return gather_values([operand])[1][0].dtype


def placeholders(operands: Sequence[Any]) -> list[Any]:
    """Return operands to plan for and not to read: no gradient is at stake, and nothing lazy is computed."""
    adapter = adapter_for(list(map(type, operands)))
    return [
        adapter.placeholder(x, f"operand {position}") if adapter and library_of(type(x)) else x
        for position, x in enumerate(operands)
    ]


def backend_of(arrays: Sequence[Any]) -> Backend:
    """Return the backend that a call on these arrays will run on. They are not read."""
    for x in arrays:
        library = library_of(type(x))
        if library and library.name == "torch":  # which may have no memory to show, as under `torch.func`
            from dotgen.frameworks.torch.tensors import backend_of

            backend = backend_of([x])
        else:
            backend = gather(placeholders([x]))[0].backend
        if backend is not HOST.backend:
            return backend
    return HOST.backend


def adapter_for(operands: Sequence[type], out: type = NoneType) -> Adapter | None:
    """Return the adapter of the one library that a call's arrays, apart from NumPy's and CuPy's, are from."""
    found: Library | None = None
    first = 0
    for position, kind in enumerate((*operands, out)):
        library = library_of(kind)
        if library is None or library is found:
            continue
        if library.adapter is None:
            raise ArgumentError(f"{owner_at(position, operands)} is {library.refusal}")
        if found is None:
            found, first = library, position
        elif library != found:
            raise ArgumentError(
                f"operand {first} is a {found.name} array but {owner_at(position, operands)} is a "
                f"{library.name} array, and the result can be of one kind only; convert one of them first"
            )
    return found and _imported(found.adapter)


def _adapter_of(value: Any) -> Adapter | None:
    library = library_of(type(value))
    return _imported(library.adapter) if library and library.adapter else None


@cache
def _imported(name: str) -> Adapter:
    return import_module(f"dotgen.frameworks.{name}")
