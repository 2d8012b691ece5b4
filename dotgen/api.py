"""The public functions. Each makes a `Computation` of its arguments, and hands that on with the arrays."""

import marshal
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from dotgen.arrays.host import as_subclass
from dotgen.core.errors import ArgumentError, brief
from dotgen.dispatch import Run
from dotgen.frameworks.entry import call
from dotgen.frameworks.ragged import call as call_ragged
from dotgen.frameworks.regrouping import call_grouped
from dotgen.frameworks.stripping.call import call_stripped
from dotgen.frontend import products
from dotgen.frontend.computation import Computation
from dotgen.frontend.conv_arguments import read_arguments
from dotgen.frontend.equation import split_arguments
from dotgen.frontend.groups import has_groups
from dotgen.frontend.options import Options, read_flag, read_semiring, read_signature, read_switch
from dotgen.frontend.ragged import ragged
from dotgen.planner.paths import read_tree

# The defaults, to be known by identity on the way to the cache.
_K, _SAME_KIND = "K", "same_kind"
# `einsum` takes most of these as `**options`. Python would look up each default on each call, and that is a
# quarter of a tiny call's time.
_EINSUM_KEYWORDS = {
    "out": None,
    "dtype": None,
    "order": "K",
    "casting": "safe",
    "optimize": True,
    "alpha": 1,
    "beta": 0,
    "precision": None,
    "preferred_element_type": None,
    "max_bytes": None,
    "semiring": None,
    "strip_exponent": False,
    "sizes": None,
}
_C_ORDER = Options(order="C")
_MATMUL, _DOT = Computation("matmul", None, Options(casting="same_kind")), Computation("dot", None, _C_ORDER)

# Finding a computation again takes less time than making it, which a tiny call would notice.
_reused: Callable[[Callable[..., Computation]], Any] = lru_cache(maxsize=1024, typed=True)
_plain = _reused(Computation)
_plain_einsum = lru_cache(maxsize=1024)(partial(Computation, "einsum"))


@_reused
def _einsum(subscripts: Any, optimize: Any, /, **given: Any) -> Computation:
    if unknown := given.keys() - _EINSUM_KEYWORDS.keys():
        raise ArgumentError(f"einsum() got an unexpected keyword argument {brief(min(unknown))}")
    given["semiring"] = read_semiring(given.get("semiring"))
    options = Options(optimize=optimize, **given)
    types = type(options.alpha), type(options.beta)  # a key must tell 2 from 2.0
    return Computation("einsum", subscripts, options._replace(factor_type=types))


def _product(kind: str, arguments: Any, precision: Any, preferred: Any) -> Computation:
    if precision is preferred is None:
        plain: Computation = _plain(kind, arguments)
        return plain
    return Computation(kind, arguments, Options(precision=precision, preferred_element_type=preferred))


@_reused
def _conv(_: bytes, precision: Any, preferred: Any, *arguments: Any) -> Computation:
    """The first argument keeps `(2.0, 2.0)`, which is refused, from finding the entry of `(2, 2)`."""
    return _product("conv", read_arguments(*arguments), precision, preferred)


def einsum(*operands: Any, out: Any = None, optimize: Any = True, **options: Any) -> Any:
    """Evaluate an Einstein summation, in either of `numpy.einsum`'s forms or in einops'.

    Args:
        operands: A spec and the arrays, as in `einsum("ij,jk->ik", a, b)`; or each array followed by
            its integer labels, and optionally the output's, as in `einsum(a, [0, 1], b, [1, 2], [0, 2])`;
            or the arrays and then a pattern of names, as in `einsum(x, "batch (head d) -> batch head")`.
        out: Receives `alpha * result + beta * out`. It has the exact shape, and may overlap an operand.
        dtype: The working type. By default, the common type of the operands and `out`.
        order: The result's layout: `"C"`, `"F"`, `"A"`, or `"K"` for whichever dense one is fastest.
        casting: Which casts are allowed, as in NumPy.
        optimize: How the order is chosen: `True` or `False` for the default search, a name such as
            `"greedy"` or `"optimal"`, an explicit path, or an opt_einsum or cotengra optimiser.
        alpha: Scales the result. A float makes an integer result float64, whatever its value.
        beta: Scales the old contents of `out`, which are never read if it is 0.
        precision: `"highest"` keeps IEEE products; `"high"` and `"fast"` allow TF32 on a GPU. By default
            it is `"highest"`, or for the arrays of torch and JAX what those are set to.
        preferred_element_type: The type of the sums and the result, such as int32 for int8 operands.
        max_bytes: A bound on the memory of the intermediates and the result.
        semiring: Other operations for the sum and the product: `"max-plus"`, `"min-plus"`, `"max-times"`, or
            `"log"`, which adds the factors and takes the log-sum-exp of the terms.
        strip_exponent: Return `(mantissa, exponent)`, for `mantissa * 10**exponent`, which may lie far
            outside the range of floats.
        sizes: The sizes of those names in a pattern's brackets that the shapes leave open.

    Returns:
        An array of the operands' kind, on their device. One operand with no sum gives a view.
    """
    run: Run = call
    sizes = options.pop("sizes", None) if options else None
    if options and read_switch(options.get("strip_exponent", False), "strip_exponent"):
        run = call_stripped
    if operands and type(operands[0]) is str and sizes is None:
        subscripts: Any = operands[0]
        operands = operands[1:]
    else:
        subscripts, operands = split_arguments(operands)
        if has_groups(subscripts, sizes):
            run = partial(call_grouped, run, sizes)
    if optimize is True and not options:
        return run(_plain_einsum(subscripts), operands, out)
    if optimize is not True and hasattr(optimize, "get_path"):
        optimize = read_tree(optimize)
    try:
        computation = _einsum(subscripts, optimize, **options)
    except TypeError:  # such as for a path in a list
        computation = None
    return run(computation or _einsum.__wrapped__(subscripts, optimize, **options), operands, out)


vars(einsum)["__signature__"] = Signature(
    [
        Parameter("operands", Parameter.VAR_POSITIONAL),
        *[Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in _EINSUM_KEYWORDS.items()],
    ]
)


def einsum_path(
    *operands: Any, optimize: Any = True, sizes: Mapping[str, int] | None = None
) -> tuple[list[Any], str]:
    """Return the order that `einsum` would take as `(path, report)`, like `numpy.einsum_path`.

    The arguments are einsum's, and the arrays are not read. The path serves as `optimize` here, in
    `numpy.einsum` and in `opt_einsum.contract`.
    """
    from dotgen.report.paths import path_and_report  # which imports opt_einsum

    return path_and_report(operands, optimize, sizes)


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out: Any = None,
) -> Any:
    """Contract two arrays along `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`.

    The result's axes are the batch axes, then the free axes of `lhs`, then those of `rhs`.
    """
    numbers = products.read_dimension_numbers(dimension_numbers)
    return call(_product("dot_general", numbers, precision, preferred_element_type), (lhs, rhs), out)


def ragged_dot(
    lhs: Any,
    rhs: Any,
    group_sizes: Any,
    precision: Any = "highest",
    preferred_element_type: DTypeLike | None = None,
) -> Any:
    """Multiply each group of rows by its own matrix, as `jax.lax.ragged_dot` does.

    Args:
        lhs: Has shape `(m, k)`.
        rhs: Has shape `(groups, k, n)`.
        group_sizes: Group g takes the next `group_sizes[g]` rows. On the host, a negative size or a sum
            above m raises. Sizes on a GPU, or traced by JAX, are clamped instead.
        precision: As for `einsum`.
        preferred_element_type: The type of the sums and the result, such as int32 for int8 operands.

    Returns:
        An array of shape `(m, n)` in C order. Rows beyond the last group are zero.
    """
    return call_ragged(ragged("mn", precision, preferred_element_type), lhs, rhs, group_sizes)


def batch_dot(
    x: Any,
    y: Any,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """Multiply the last two axes of `x` and `y` as matrices, and broadcast the leading ones."""
    transposed = bool(transpose_x), bool(transpose_y)
    return call(_product("batch_dot", transposed, precision, preferred_element_type), (x, y), out)


def matmul(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    casting: str = "same_kind",
    order: str | None = "K",
    dtype: DTypeLike | None = None,
    subok: bool = True,
    signature: Any = None,
    axes: Any = None,
) -> Any:
    """Return the matrix product, as `numpy.matmul` does."""
    is_plain = signature is axes is out is dtype is None and subok is True and type(x1) is type(x2) is ndarray
    if is_plain and order is _K and casting is _SAME_KIND:
        return call(_MATMUL, (x1, x2), None)
    if type(out) is tuple and len(out) == 1:
        (out,) = out
    if signature is not None:
        dtype = read_signature(signature, dtype)
    if axes is not None:
        axes = products.read_matmul_axes(axes)
    result = call(
        Computation("matmul", axes, Options(dtype=dtype, order=order, casting=casting)), (x1, x2), out
    )
    return as_subclass(result, (x1, x2)) if read_flag(subok, "subok") and out is None else result


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """Return the dot product in C order, as `numpy.dot` does."""
    return call(_DOT, (a, b), out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Contract two arrays along some axes, to a result in C order, as `numpy.tensordot` does."""
    numbers = products.read_tensordot_axes(axes)
    result = call(Computation("dot_general", numbers, _C_ORDER), (a, b), None)
    return np.asarray(result) if isinstance(result, np.generic) else result  # NumPy's gives no scalars


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """Return a view with the axes permuted, as `numpy.transpose` does."""
    permutation = None if axes is None else products.read_axes(axes, "axes")
    result = call(_plain("transpose", permutation), (a,), None)
    return a[...] if type(a) is np.ndarray and not a.ndim else result  # a view, not a scalar


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: str | None = None,
    activation: str | Sequence[Any] | None = None,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Any:
    """Return `activation(x ⋆ w + bias)`, a cross-correlation in 1, 2 or 3 dimensions.

    Args:
        x: The input, with a batch axis, a channel axis and the spatial axes in the order of `layout`.
        w: The filter, `(out, in / groups, *window)` in every layout.
        bias: One number for each output channel.
        stride: A number, or one for each spatial axis. So is `dilation`, where 1 means none.
        padding: `"same"`, `"valid"`, a number, or a number or a `(low, high)` pair for each axis.
        groups: Splits the channels into groups that do not mix.
        layout: `"NCW"`, `"NCHW"` or `"NCDHW"` by default; or `"NWC"`, `"NHWC"` or `"NDHWC"`.
        activation: A name, `(name, alpha)` or `(name, alpha, beta)`.
        precision: As for `einsum`.
        preferred_element_type: The type of the sums and the result, such as int32 for int8 operands.

    Returns:
        An array in C order with the layout of `x`, or a node if an operand is one.
    """
    given: Any = precision, preferred_element_type, stride, padding, dilation, groups, layout, activation
    try:
        computation = _conv(marshal.dumps(given[2:]), *given)
    except (TypeError, ValueError):  # such as for a padding in a list
        computation = None
    return call(
        computation or _conv.__wrapped__(b"", *given), (x, w) if bias is None else (x, w, bias), None
    )[0]
