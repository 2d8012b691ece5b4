"""`patched`: put dotgen in the place of other libraries' `einsum`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, wraps
from threading import Lock
from typing import Any

import numpy as np

from dotgen.api import einsum
from dotgen.arrays.libraries import library_of
from dotgen.core.errors import DotgenError
from dotgen.frameworks.entry import unpacked
from dotgen.frontend.equation import split_arguments
from dotgen.frontend.pattern import Pattern

# The options of each module's function that mean the same to dotgen.
_OPTIONS = {
    "numpy": {"out", "dtype", "order", "casting", "optimize"},
    "cupy": {"dtype", "casting", "optimize"},
    "torch": set[str](),
    "jax.numpy": {"optimize", "precision", "preferred_element_type"},
}
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)

_lock = Lock()
_originals: dict[str, Callable[..., Any]] = {}
_users = 0


@contextmanager
def patched() -> Iterator[None]:
    """Inside this, the `einsum` of NumPy, and of torch, JAX and CuPy if they are imported, is dotgen's.

    That holds in every thread, until the last such block ends. A call that dotgen does not take goes to
    the original.
    """
    global _users
    with _lock:
        _users += 1
        for name in _OPTIONS.keys() & sys.modules.keys() - _originals.keys():
            module = vars(sys.modules[name])
            _originals[name], module["einsum"] = module["einsum"], _stand_in(name, module["einsum"])
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _originals and not _users:
                name, original = _originals.popitem()
                vars(sys.modules[name])["einsum"] = original


@cache  # TorchScript knows a function by its address
def _stand_in(module: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stand_in(*arguments: Any, **options: Any) -> Any:
        # Code that was imported inside the block may have kept this function.
        if _users and options.keys() <= _OPTIONS[module]:
            with suppress(DotgenError):
                subscripts, operands = split_arguments(arguments)
                if type(subscripts) is not Pattern and _are_own(module, operands, options.get("out")):
                    return einsum(*arguments, **options)
        return original(*arguments, **options)

    vars(stand_in)["_torchdynamo_inline"] = original  # torch's compiler can fuse its own
    if module == "torch":
        sys.modules["torch.jit._builtins"]._register_builtin(stand_in, "aten::einsum")
    return stand_in


def _are_own(module: str, operands: Sequence[Any], out: Any) -> bool:
    """Return whether dotgen's result would be of the kind that the original's is."""
    listed = unpacked(operands)
    if listed is not operands and module != "torch":
        return False
    arrays = [x for x in (*listed, out) if x is not None]
    if module == "numpy":
        return all(type(x) in (np.ndarray, list, tuple) or isinstance(x, _NUMBERS) for x in arrays)
    if module == "torch":
        from dotgen.frameworks.torch.operators import is_observed

        if is_observed(arrays):  # by a tracer, a mode or a subclass, which expects torch's own operator
            return False
    if module == "cupy":
        own = [type(x) is sys.modules["cupy"].ndarray for x in arrays]
    else:
        own = [getattr(library_of(type(x)), "adapter", None) == module.partition(".")[0] for x in arrays]
    return any(own) and all(is_own or isinstance(x, _NUMBERS) for is_own, x in zip(own, arrays, strict=True))
