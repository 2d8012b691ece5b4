# What type checkers see of the public surface. The overloads live here so that they cost no import time.
# Each function has these: `out` is returned; NumPy operands give a NumPy array; another library's
# give its own kind; anything else gives Any.

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Unpack

from dotgen import graph as graph
from dotgen.api import einsum_path
from dotgen.core.errors import DotgenError
from dotgen.ir.ops import DotDimensionNumbers
from dotgen.patching import patched
from dotgen.plans import Plan, plan

__all__ = [
    "DotDimensionNumbers",
    "DotgenError",
    "Plan",
    "batch_dot",
    "conv",
    "dot",
    "dot_general",
    "einsum",
    "einsum_path",
    "matmul",
    "patched",
    "plan",
    "ragged_dot",
    "tensordot",
    "transpose",
]
__version__: str

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...

class _Foreign(_Shaped, Protocol[_T_co]):
    """An array whose arithmetic gives `_T_co`. This names a tensor's kind without importing torch."""

    def __neg__(self) -> _T_co: ...

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

class _JaxPrecision(Protocol):
    @property
    def name(self) -> str: ...

_Out = TypeVar("_Out", bound=_Shaped)

_Array: TypeAlias = NDArray[Any]
_Host: TypeAlias = _Array | np.generic | complex | list[Any] | tuple[Any, ...]
_Kind: TypeAlias = _Foreign[_T] | _Host
_Axes: TypeAlias = Sequence[int]
_Numbers: TypeAlias = Sequence[Sequence[_Axes]]
_Summed: TypeAlias = int | Sequence[int | _Axes]
_DType: TypeAlias = DTypeLike | _TorchDType | None
_Precision: TypeAlias = Literal["highest", "high", "fast", "default"] | _JaxPrecision | None

class _Casts(TypedDict, total=False):
    dtype: _DType
    order: Literal["K", "C", "F", "A"] | None
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"]

class _Matmul(_Casts, total=False):
    subok: bool
    signature: str | tuple[_DType, _DType, _DType] | None
    axes: Sequence[int | _Axes] | None

class _Sums(TypedDict, total=False):
    precision: _Precision
    preferred_element_type: _DType

class _Einsum(_Casts, _Sums, total=False):
    optimize: Any
    alpha: complex
    beta: complex
    max_bytes: float | None
    semiring: Literal["max-plus", "min-plus", "max-times", "log"] | None
    sizes: Mapping[str, int] | None

class _BatchDot(_Sums, total=False):
    transpose_x: bool
    transpose_y: bool

class _Conv(_Sums, total=False):
    stride: int | _Axes
    padding: Literal["same", "valid"] | int | Sequence[int | _Axes]
    dilation: int | _Axes
    groups: int
    layout: Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None
    activation: str | tuple[str, float] | tuple[str, float, float] | None

@overload
def einsum(
    *operands: Any, out: _Out, strip_exponent: Literal[False] = False, **options: Unpack[_Einsum]
) -> _Out: ...
@overload
def einsum(
    *operands: str | _Host,
    out: None = None,
    strip_exponent: Literal[False] = False,
    **options: Unpack[_Einsum],
) -> _Array: ...
@overload
def einsum(
    *operands: str | _Kind[_T],
    out: None = None,
    strip_exponent: Literal[False] = False,
    **options: Unpack[_Einsum],
) -> _T: ...
@overload
def einsum(
    *operands: object, out: None = None, strip_exponent: Literal[True], **options: Unpack[_Einsum]
) -> tuple[Any, Any]: ...
@overload
def einsum(
    *operands: object, out: object = None, strip_exponent: bool = False, **options: Unpack[_Einsum]
) -> Any: ...
@overload
def dot_general(
    lhs: object,
    rhs: object,
    dimension_numbers: _Numbers,
    precision: _Precision = None,
    preferred_element_type: _DType = None,
    *,
    out: _Out,
) -> _Out: ...
@overload
def dot_general(
    lhs: _Host,
    rhs: _Host,
    dimension_numbers: _Numbers,
    precision: _Precision = None,
    preferred_element_type: _DType = None,
    *,
    out: None = None,
) -> _Array: ...
@overload
def dot_general(
    lhs: _Kind[_T],
    rhs: _Kind[_T],
    dimension_numbers: _Numbers,
    precision: _Precision = None,
    preferred_element_type: _DType = None,
    *,
    out: None = None,
) -> _T: ...
@overload
def dot_general(
    lhs: object,
    rhs: object,
    dimension_numbers: _Numbers,
    precision: _Precision = None,
    preferred_element_type: _DType = None,
    *,
    out: object = None,
) -> Any: ...
@overload
def ragged_dot(
    lhs: _Host,
    rhs: _Host,
    group_sizes: object,
    precision: _Precision = "highest",
    preferred_element_type: _DType = None,
) -> _Array: ...
@overload
def ragged_dot(
    lhs: _Kind[_T],
    rhs: _Kind[_T],
    group_sizes: object,
    precision: _Precision = "highest",
    preferred_element_type: _DType = None,
) -> _T: ...
@overload
def ragged_dot(
    lhs: object,
    rhs: object,
    group_sizes: object,
    precision: _Precision = "highest",
    preferred_element_type: _DType = None,
) -> Any: ...
@overload
def batch_dot(x: object, y: object, *, out: _Out, **options: Unpack[_BatchDot]) -> _Out: ...
@overload
def batch_dot(x: _Host, y: _Host, *, out: None = None, **options: Unpack[_BatchDot]) -> _Array: ...
@overload
def batch_dot(x: _Kind[_T], y: _Kind[_T], *, out: None = None, **options: Unpack[_BatchDot]) -> _T: ...
@overload
def batch_dot(x: object, y: object, *, out: object = None, **options: Unpack[_BatchDot]) -> Any: ...
@overload
def matmul(x1: object, x2: object, /, out: _Out, **options: Unpack[_Matmul]) -> _Out: ...
@overload
def matmul(x1: _Host, x2: _Host, /, out: None = None, **options: Unpack[_Matmul]) -> _Array: ...
@overload
def matmul(x1: _Kind[_T], x2: _Kind[_T], /, out: None = None, **options: Unpack[_Matmul]) -> _T: ...
@overload
def matmul(x1: object, x2: object, /, out: object = None, **options: Unpack[_Matmul]) -> Any: ...
@overload
def dot(a: object, b: object, out: _Out) -> _Out: ...
@overload
def dot(a: _Host, b: _Host, out: None = None) -> _Array: ...
@overload
def dot(a: _Kind[_T], b: _Kind[_T], out: None = None) -> _T: ...
@overload
def dot(a: object, b: object, out: object = None) -> Any: ...
@overload
def tensordot(a: _Host, b: _Host, axes: _Summed = 2) -> _Array: ...
@overload
def tensordot(a: _Kind[_T], b: _Kind[_T], axes: _Summed = 2) -> _T: ...
@overload
def tensordot(a: object, b: object, axes: _Summed = 2) -> Any: ...
@overload
def transpose(a: _Host, axes: _Axes | None = None) -> _Array: ...
@overload
def transpose(a: _Kind[_T], axes: _Axes | None = None) -> _T: ...
@overload
def transpose(a: object, axes: _Axes | None = None) -> Any: ...
@overload
def conv(x: _Host, w: _Host, bias: _Host | None = None, **options: Unpack[_Conv]) -> _Array: ...
@overload
def conv(x: _Kind[_T], w: _Kind[_T], bias: _Kind[_T] | None = None, **options: Unpack[_Conv]) -> _T: ...
@overload
def conv(x: object, w: object, bias: object = None, **options: Unpack[_Conv]) -> Any: ...
