"""torch's rules for types: promotion, autocast, sums of integers, and its setting for float32 products."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from dotgen.arrays.gather import gather
from dotgen.core import dtypes
from dotgen.core.semirings import LOG
from dotgen.frameworks.described import structure_of
from dotgen.frameworks.torch.tensors import (
    NUMPY_DTYPES,
    from_host,
    is_plain_array,
    numpy_dtype,
    refuse,
    shapes_of,
    torch_dtype,
)
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import DEFAULTS, checked, supported
from dotgen.ir.ops import Axes, Shape
from dotgen.passes.order import network_of

_is_autocast = torch._C._is_any_autocast_enabled
_INEXACT = frozenset([own for own in NUMPY_DTYPES if own.is_floating_point or own.is_complex])
_LOWERED = frozenset([own for own in _INEXACT if own.is_floating_point and own is not torch.float64])
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def typed(computation: Computation, operands: Sequence[Any], out: Any) -> tuple[Computation, Sequence[Any]]:
    """Return an einsum whose options give torch's types, and operands that are all tensors or arrays."""
    if computation.is_graph:
        return computation, _cast_for_conv(operands) if computation.kind == "conv" else operands
    first = getattr(operands[0], "dtype", None)
    is_usual = isinstance(first, torch.dtype) and first in _INEXACT and out is None and not _is_autocast()
    for x in operands:
        is_usual = is_usual and isinstance(x, torch.Tensor) and x.dtype is first
    if is_usual and (operands[0].is_cpu or computation.options.precision is not None):
        return computation, operands

    options = checked(computation.options)
    device = next(x.device for x in (*operands, out) if isinstance(x, torch.Tensor))
    weak = {n: _as_array(x, n) for n, x in enumerate(operands) if not _is_strong(x)}
    strong = {n: _dtype_of(x, f"operand {n}") for n, x in enumerate(operands) if n not in weak}
    operands = [weak.get(n, x) for n, x in enumerate(operands)]
    is_product = not options.semiring  # torch neither lowers a max or a logsumexp, nor widens one
    if is_product and options.dtype is None and out is None and (lowered := _autocast_type(device, strong)):
        for n in _autocast_positions(computation, operands, device):
            if strong.get(n) in _LOWERED:
                strong[n], x = lowered, operands[n]
                operands[n] = x.to(lowered) if isinstance(x, torch.Tensor) else x
    counted = list(strong.values())
    if options.preferred_element_type is None and _is_strong(out):
        counted.append(_dtype_of(out, "out"))
    common = options.dtype
    if common is None:
        factors = [np.dtype(options.factor_type)] * (options.factor_type is not int)
        common = _promoted(counted, [x.dtype for x in weak.values()] + factors)
        is_open = is_product and out is options.preferred_element_type is None
        if common.kind in "biu" and is_open and 1 in _uses_of_sums(computation, operands)[1].values():
            common = dtypes.INT64  # as from `torch.sum`
        if is_open and weak:
            common = dtypes.result_for(common)
    # As in torch, a scalar is not rounded to a half type first.
    working = dtypes.accumulator_for(common) if weak else common
    if (
        options.dtype is None
        and options.preferred_element_type is not None
        and (weak or len(set(counted)) > 1)
    ):
        working = _promoted([torch_dtype(working), torch_dtype(options.preferred_element_type)], [])
    for n, x in weak.items():
        operands[n] = _placed(x, working if options.dtype is None else x.dtype, device)

    is_asked = is_product and device.type == "cuda" and _allows_tf32()
    if is_asked and computation.options.precision is None and common in (dtypes.FLOAT32, dtypes.COMPLEX64):
        options = options._replace(precision="fast")
    result = common if options.preferred_element_type is None else options.preferred_element_type
    if options.semiring == LOG and options.dtype is options.preferred_element_type is None:
        result = _promoted([torch_dtype(result)], [dtypes.FLOAT64])
    given = {_dtype_of(x, "an array") for x in (*operands, out) if _is_strong(x)}
    is_settled = options.dtype is not None or (
        given == {torch_dtype(common)} and (is_product or result == common)
    )
    # A cast that `casting` forbids is left to be refused in the usual words.
    may_cast = options.casting in ("safe", "same_kind", "unsafe") and (
        not _is_strong(out) or dtypes.can_cast(result, numpy_dtype(_dtype_of(out, "out")), options.casting)
    )
    if may_cast and not is_settled:
        options = options._replace(dtype=working, preferred_element_type=result, casting="unsafe")
    return computation._replace(options=options), operands


def settings() -> Hashable:
    lowered = _is_autocast() and [
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cpu", "cuda")
    ]
    return *(lowered or ()), torch.get_default_dtype(), _allows_tf32()


def blank(shape: Shape, dtype: dtypes.DType, like: Any) -> Any:
    return torch.empty((), dtype=torch_dtype(dtype), device=like.device).expand(shape)


def _allows_tf32() -> bool:
    return getattr(torch.backends.cuda.matmul, "fp32_precision", None) == "tf32"


def _cast_for_conv(operands: Sequence[Any]) -> Sequence[Any]:
    tensors = {n: x.dtype for n, x in enumerate(operands) if isinstance(x, torch.Tensor)}
    lowered = _autocast_type(operands[next(iter(tensors))].device, tensors)
    return [x.to(lowered) if lowered and tensors.get(n) in _LOWERED else x for n, x in enumerate(operands)]


def _is_strong(operand: Any) -> bool:
    """A scalar or a list counts only by its kind of number."""
    return isinstance(operand, torch.Tensor) or is_plain_array(operand)


def _as_array(operand: Any, position: int) -> Any:
    return gather([*[0] * position, operand])[1][-1]


def _dtype_of(array: Any, owner: str) -> Any:
    if not isinstance(array, torch.Tensor):
        return torch_dtype(supported(array.dtype, f"the dtype of {owner}"))
    if array.dtype not in NUMPY_DTYPES:
        refuse(array, owner)
    return array.dtype


def _placed(array: Any, dtype: dtypes.DType, device: Any) -> Any:
    dtype = supported(dtype, "the dtype of a scalar or a list")
    if not array.ndim:
        return torch.full((), array.astype(dtype).item(), dtype=torch_dtype(dtype), device=device)
    return from_host(array.astype(dtype)).to(device)


def _autocast_type(device: Any, types: dict[int, Any]) -> Any:
    """Return the type that autocast gives a product of these, if it is on and leaves none of them wide."""
    is_on = (
        _is_autocast()
        and torch.amp.is_autocast_available(device.type)
        and torch.is_autocast_enabled(device.type)
    )
    is_narrow = all(dtype in _LOWERED or dtype not in _INEXACT for dtype in types.values())
    return torch.get_autocast_dtype(device.type) if is_on and is_narrow else None


def _autocast_positions(computation: Computation, operands: Sequence[Any], device: Any) -> Sequence[int]:
    """torch's einsum is cast as a whole on a GPU. On the CPU only its matrix products are."""
    if computation.kind == "transpose":
        return ()
    if device.type != "cpu" or computation.kind not in ("einsum", "planned"):
        return range(len(operands))
    terms, uses = _uses_of_sums(computation, operands)
    return [n for n, term in enumerate(terms) if any(uses[label] > 1 for label in term)]


def _uses_of_sums(computation: Computation, operands: Sequence[Any]) -> tuple[Sequence[Axes], Counter[int]]:
    """Return the terms, and how many of them have each label that torch would sum over."""
    bare = computation._replace(options=DEFAULTS)
    structure = structure_of(bare, shapes_of(operands), (dtypes.INT8,) * len(operands))
    terms, output, sizes = network_of(structure.einsum)
    summed = [a for term in terms for a in term if a not in output and (sizes[a] != 1 or len(terms) == 1)]
    return terms, Counter(summed)


def _promoted(strong: Sequence[Any], weak: Sequence[dtypes.DType]) -> dtypes.DType:
    if len(set(strong)) > 1 or any(dtype.kind == "c" for dtype in weak):  # torch mixes no float8
        strong = list(map(torch_dtype, dtypes.without_float8(list(map(numpy_dtype, strong)))))
    try:
        common = reduce(torch.promote_types, strong, torch.bool) if len(set(strong)) != 1 else strong[0]
    except RuntimeError:  # torch does not mix its wider unsigned types with other integers
        common = torch_dtype(dtypes.promote(map(NUMPY_DTYPES.__getitem__, strong)))
    own = 3 if common.is_complex else 2 if common.is_floating_point else common is not torch.bool
    rank = max([_RANKS.get(supported(dtype, "a scalar's dtype").kind, 2) for dtype in weak], default=0)
    if rank > own:
        real = common if own == 2 else torch.get_default_dtype()
        common = (torch.int64, real, torch.promote_types(real, torch.complex64))[rank - 1]
    return NUMPY_DTYPES[common]
