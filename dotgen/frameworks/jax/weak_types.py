"""JAX's rules for types, in which a Python scalar is weak, and nothing is 64 bits wide unless x64 is on."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dotgen.arrays.gather import gather
from dotgen.core import dtypes
from dotgen.core.errors import DTypeError
from dotgen.core.semirings import LOG
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import checked, supported
from dotgen.ir.ops import Shape

_SCALARS = (bool, int, float, complex)
_narrowed = jax.dtypes.canonicalize_dtype


def typed(computation: Computation, operands: Sequence[Any], out: Any) -> tuple[Computation, Sequence[Any]]:
    """Return an einsum whose options give JAX's types. A precision that was not given stays open."""
    if computation.is_graph or out is not None:  # which is NumPy's or CuPy's
        return computation, operands
    options = checked(computation.options)
    check_available(options.dtype if options.preferred_element_type is None else None, "dtype")
    check_available(options.preferred_element_type, "preferred_element_type")
    operands = [x if isinstance(x, (jax.Array, *_SCALARS)) else gather([x])[1][0] for x in operands]
    given = {
        supported(x.dtype, f"the dtype of operand {n}") if hasattr(x, "dtype") else None
        for n, x in enumerate(operands)
    }
    if options.dtype is not None:
        return computation, operands
    for dtype in given - {None}:
        if dtype not in dtypes.CODES:
            raise DTypeError(f"JAX has no dtype for {dtype}")
    factors = [] if options.factor_type is int and options.alpha == 1 else [options.factor_type(1)]
    factors += [1.0] * (options.semiring == LOG)  # which gives floats
    if len(given) == 1 and next(iter(given)) in dtypes.FLOAT8S and options.factor_type is not complex:
        return computation, operands
    common = jnp.result_type(*_kinds_of(operands), *factors)
    if given == {common} and not factors:
        return computation, operands
    preferred = common if options.preferred_element_type is None else options.preferred_element_type
    if given != {common}:  # an operand that the result's type could hold must not be narrowed first
        with jax.numpy_dtype_promotion("standard"):
            common = jnp.result_type(common, dtypes.result_for(preferred))
    casting = "unsafe" if options.casting in ("safe", "same_kind") else options.casting
    return computation.with_options(dtype=common, preferred_element_type=preferred, casting=casting), operands


@contextmanager
def allowing(types: Iterable[dtypes.DType]) -> Iterator[None]:
    """A primitive's rules run later than its call, perhaps under settings that would refuse its types."""
    is_wide = jax.config.jax_enable_x64 or any(_narrowed(dtype) != dtype for dtype in types)
    with jax.enable_x64(is_wide), jax.numpy_dtype_promotion("standard"):
        yield


def as_called(computation: Computation, operands: Sequence[Any]) -> AbstractContextManager[None]:
    return allowing([computation.options.preferred_element_type, *[x.dtype for x in operands]])


def settings() -> Hashable:
    return jax.config.jax_enable_x64, jax.config.jax_numpy_dtype_promotion


def blank(shape: Shape, dtype: dtypes.DType, like: Any) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)


def is_weak(operands: Sequence[Any]) -> bool:
    """Return whether a product of these, as `typed` returns them, would be weak as a scalar is."""
    has_weak = any(type(x) in _SCALARS or getattr(x, "weak_type", False) for x in operands)
    return has_weak and jax.dtypes.result_type(*_kinds_of(operands), return_weak_type_flag=True)[1]


def common_type(types: Sequence[dtypes.DType]) -> dtypes.DType:
    return types[0] if len(set(types)) == 1 else jnp.result_type(*dtypes.without_float8(types))


def _kinds_of(operands: Sequence[Any]) -> list[Any]:
    """JAX mixes a float8 with no other float, so each counts as the type that dotgen widens it to."""
    kinds = list(map(_kind_of, operands))
    types = [getattr(x, "dtype", x) if type(x) not in _SCALARS else dtypes.BOOL for x in kinds]
    widened = zip(kinds, types, dtypes.without_float8(types), strict=True)
    return [wider if own in dtypes.FLOAT8S else kind for kind, own, wider in widened]


def _kind_of(operand: Any) -> Any:
    return (
        operand if isinstance(operand, (jax.Array, *_SCALARS)) else _narrowed(operand.dtype.newbyteorder("="))
    )


def check_available(asked: Any, what: str) -> None:
    if asked is not None and _narrowed(asked) != asked:
        raise DTypeError(f"{what}={asked} needs jax.config.update('jax_enable_x64', True)")
