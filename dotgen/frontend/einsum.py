"""Settle a call's types, and build its einsum node."""

from collections.abc import Sequence

from dotgen.core import dtypes, semirings
from dotgen.core.dtypes import DType
from dotgen.core.epilogue import PLAIN, Epilogue
from dotgen.core.errors import DTypeError, OptionError, ShapeError, brief
from dotgen.frontend.options import Options, read_precision
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Einsum, Equation


def build_einsum(equation: Equation, operands: Sequence[Node], out: Node | None, options: Options) -> Node:
    """Return the einsum node of a call with checked options. Its dtype may yet differ from `out`'s."""
    if out is not None and out.shape != equation.shape:
        raise ShapeError(
            f"out has shape {brief(out.shape)}, but the result has shape {brief(equation.shape)}"
        )
    if options.beta and out is None:
        raise OptionError(f"beta={options.beta} scales the old contents of out, so it needs out")
    common = _common_dtype(operands, out, options)
    result = options.preferred_element_type
    if result is None:
        is_open = out is options.dtype is None and not _only_moves(equation, options)
        result = dtypes.result_for(common) if is_open else common
    if options.semiring:
        result = _result_in(options, common, result, out)
    accumulator = semirings.accumulator_for(options.semiring, result)
    if result != common and not _converts(common, accumulator if options.semiring else result):
        raise DTypeError(f"preferred_element_type={result} cannot hold products of {common}")
    if out is not None:
        scaled = (
            ""
            if options.factor_type is int
            else f", whose alpha or beta is a {options.factor_type.__name__},"
        )
        _check_cast("the result" + scaled, result, out.dtype, "out's dtype ", options.casting)
        if options.preferred_element_type is None:  # NumPy sums in `out`, so it asks this too
            _check_cast("out", out.dtype, result, "", options.casting)
    inputs = []
    for position, operand in enumerate(operands):
        if position in options.conjugated:
            operand = ops.conjugate(operand)
        if operand.dtype != common:
            _check_cast(f"operand {position}", operand.dtype, common, "", options.casting)
            # A kernel converts as it reads, unless rounding to `common` on the way would change a value.
            direct = common == accumulator and _converts(operand.dtype, common)
            if not direct and not dtypes.can_cast(operand.dtype, common, "safe"):
                operand = ops.astype(operand, common)
        inputs.append(operand)
    if not _takes_factors(result, options):
        raise DTypeError(
            f"an alpha or beta of type {options.factor_type.__name__} cannot scale a result of {result}"
        )
    epilogue = PLAIN
    if options.alpha != 1 or options.beta:
        beta = _factor(options.beta, result, options) if options.beta else 1
        epilogue = Epilogue(_factor(options.alpha, result, options), beta)
    if options.beta and out is not None:
        if not _converts(out.dtype, accumulator):
            _check_cast("out", out.dtype, accumulator, "", options.casting)
            out = ops.astype(out, accumulator)
        inputs.append(out)
    precision = read_precision(options.precision)
    return ops.einsum(
        tuple(inputs), Einsum(equation, accumulator, precision, epilogue, semiring=options.semiring), result
    )


def _result_in(options: Options, common: DType, result: DType, out: Node | None) -> DType:
    """Return the type of a semiring's result, given that of an ordinary one."""
    semiring = options.semiring
    for dtype in (common, result, *([out.dtype] if out else [])):
        if dtype.kind == "c" and semiring != semirings.TAGGED:
            raise DTypeError(f"semiring={semiring!r} compares numbers, so it takes no {dtype}")
        if dtype not in dtypes.CODES or (dtype == dtypes.UINT64 == result and semiring != semirings.LOG):
            raise DTypeError(f"semiring={semiring!r} takes no {dtype}; convert to float64 or int64 first")
    if semiring != semirings.LOG or result in dtypes.FLOATS:
        return result
    if options.dtype is None and options.preferred_element_type is None:
        return dtypes.FLOAT64
    raise DTypeError(f"semiring={semiring!r} gives floats, not {result}")


def _only_moves(equation: Equation, options: Options) -> bool:
    """Return whether the result holds the elements of one operand, as they are."""
    return len(equation.terms) == 1 and options.alpha == 1 and set(equation.terms[0]) <= set(equation.output)


def _common_dtype(operands: Sequence[Node], out: Node | None, options: Options) -> DType:
    if options.dtype is not None:
        return options.dtype  # type: ignore[no-any-return]
    given = [operand.dtype for operand in operands]
    if options.preferred_element_type is not None:
        return dtypes.promote(given)
    common = dtypes.promote(given if out is None else [*given, out.dtype])
    if not _takes_factors(common, options):
        # As for a Python scalar in NumPy: the kind of number rises, and a float keeps its width.
        inexact = common in dtypes.FLOATS or common.kind == "f"
        wider = {int: dtypes.INT64, float: dtypes.FLOAT64, complex: dtypes.COMPLEX128}[options.factor_type]
        common = dtypes.promote([common, dtypes.COMPLEX64 if inexact else wider])
    return common


def _takes_factors(dtype: DType, options: Options) -> bool:
    if options.factor_type is int:
        return dtype.kind != "b" or (options.alpha == 1 and options.beta in (0, 1))
    return dtype.kind in "cO" or (options.factor_type is float and dtype.kind not in "biu")


def _factor(factor: complex, result: DType, options: Options) -> complex:
    if isinstance(factor, int) and result in dtypes.INTEGERS:
        half = 1 << (8 * result.itemsize - 1)
        return (factor + half) % (2 * half) - half
    return options.factor_type(factor) if result.kind == "O" else factor


def _converts(source: DType, target: DType) -> bool:
    if source in dtypes.CODES and target in dtypes.CODES:
        return dtypes.converts_on_load(source, target)
    return dtypes.can_cast(source, target, "same_kind")


def _check_cast(what: str, source: DType, target: DType, role: str, casting: str) -> None:
    if not dtypes.can_cast(source, target, casting):
        raise DTypeError(f"{what} cannot be cast from {source} to {role}{target} with casting={casting!r}")
