"""What torch's compiler sees of a public function: one call, which it runs on fake tensors.

That leaves `torch.ops.dotgen` in the compiled graph. The compiler itself imports this module.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._pytree import tree_map_only

import dotgen.frameworks.torch  # noqa: F401
from dotgen import api
from dotgen.plans.plan_type import BY_NAME
from dotgen.report.paths import EinsumPath

_CONSTANTS = (
    bool,
    int,
    float,
    complex,
    str,
    type(None),
    type(...),
    torch.dtype,
    torch.SymInt,
    torch.SymFloat,
)


def _call(name: str, /, *arguments: Any, **options: Any) -> Any:
    function: Callable[..., Any] = BY_NAME[name] if name in BY_NAME else getattr(api, name)
    arguments, options = tree_map_only(
        torch.SymInt, int, tree_map_only(torch.SymFloat, float, (arguments, options))
    )
    return function(*arguments, **options)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(*arguments: Any, **options: Any) -> Any:
    """Any mode leads to the operator, which alone notices a level of forward mode that the graph enters."""
    with torch.overrides.BaseTorchFunctionMode():
        return _call(*arguments, **options)


_outside_graph = torch.compiler.disable(_call)


def _without_values(value: Any) -> Any:
    """Return arguments with a dict for each tensor."""
    if isinstance(value, torch.Tensor):
        return {"size": [guard_scalar(n) for n in value.shape], "dtype": value.dtype, "device": value.device}
    return [_without_values(x) for x in value] if isinstance(value, (tuple, list)) else value


def _with_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return torch.empty((), dtype=value["dtype"], device=value["device"]).expand(value["size"])
    return list(map(_with_blanks, value)) if isinstance(value, list) else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _path(*arguments: Any, **options: Any) -> Any:
    path, report = api.einsum_path(*map(_with_blanks, arguments), **options)
    return tuple(path), report


def _leaves(value: Any) -> list[Any]:
    value = list(value.values()) if isinstance(value, dict) else value
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, (tuple, list)) else [value]


def call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The compiler traces this. A graph can hold only tensors and plain constants."""
    if isinstance(options.get("optimize"), EinsumPath):
        options = {**options, "optimize": list(options["optimize"])}
    others = [x for x in _leaves([arguments, options]) if not isinstance(x, _CONSTANTS)]
    if others and all(isinstance(x, torch.Tensor) for x in others):
        if name == "einsum_path":  # which returns no tensor, so it is worked out now
            path, report = _path(*_without_values(arguments), **options)
            return EinsumPath(path), report
        return _in_graph(name, *arguments, **options)
    return _outside_graph(name, *arguments, **options)
