"""Check the arguments of a convolution or an activation, and build its node."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from dotgen.core import dtypes
from dotgen.core.activations import DEFINITIONS, Activation, check_activation
from dotgen.core.epilogue import PLAIN, Epilogue, can_activate
from dotgen.core.errors import ArgumentError, DTypeError, OptionError, ShapeError, brief
from dotgen.frontend.options import Options, read_precision
from dotgen.ir import ops
from dotgen.ir.conv import Conv, Geometry, conv
from dotgen.ir.node import Node
from dotgen.ir.ops import Shape

Numbers: TypeAlias = int | tuple[Any, ...]

_LAYOUTS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}  # by rank
_LARGEST_NUMBER = 2**31 - 1


class ConvArguments(NamedTuple):
    """The arguments of a call, in a form that can key a cache."""

    stride: Numbers
    padding: Numbers | str
    dilation: Numbers
    groups: Numbers
    layout: str | None
    activation: Activation | None


def read_arguments(
    stride: Any, padding: Any, dilation: Any, groups: Any, layout: Any, activation: Any
) -> ConvArguments:
    if layout is not None and not isinstance(layout, str):
        raise ArgumentError(f"layout must be a name such as 'NCHW' or 'NHWC', not {brief(layout)}")
    return ConvArguments(
        _read_numbers("stride", stride, 1, 1),
        padding if isinstance(padding, str) else _read_numbers("padding", padding, 0, 2),
        _read_numbers("dilation", dilation, 1, 1),
        _read_numbers("groups", groups, 1, 0),
        layout,
        None if activation is None else read_activation(activation),
    )


def read_activation(value: Any) -> Activation:
    """Read a name, `(name, alpha)` or `(name, alpha, beta)`."""
    name, *given = value if isinstance(value, tuple | list) and 0 < len(value) <= 3 else (value,)
    if not isinstance(name, str):
        raise ArgumentError(
            f"activation must be a name, (name, alpha) or (name, alpha, beta), not {brief(value)}"
        )
    if name not in DEFINITIONS:
        raise OptionError(f"there is no activation {brief(name)}; there are {', '.join(DEFINITIONS)}")
    for number in given:
        if not isinstance(number, numbers.Real):
            raise ArgumentError(f"the parameters of {name} must be real numbers, not {brief(number)}")
        if not abs(number) < 2**1023:  # type: ignore[operator]
            raise OptionError(f"the parameters of {name} must be finite")
        # Rounding one that an integer dtype holds would make an exact result wrong.
        if (
            isinstance(number, numbers.Integral)
            and abs(whole := int(number)) < 2**64
            and float(whole) != whole
        ):
            raise OptionError(f"the parameters of {name} are kept as float64, which cannot hold {whole}")
    if name in ("relu", "bounded_relu"):
        given = given[:1]  # their beta is the optimiser's
    return Activation(name, *map(float, given or [name != "relu"]))


def _read_numbers(what: str, value: Any, least: int, depth: int) -> Numbers:
    if depth and (isinstance(value, tuple | list) or getattr(value, "ndim", 0)):
        if len(value) > 3:
            raise OptionError(
                f"{what} has {len(value)} entries, but a convolution has at most 3 spatial axes"
            )
        return tuple([_read_numbers(what, item, least, depth - 1) for item in value])
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} takes whole numbers, not {brief(value)}") from None
    if not least <= number <= _LARGEST_NUMBER:
        raise OptionError(f"{what} must be at least {least}, and less than 2**31")
    return number


def _geometry(x: Shape, w: Shape, arguments: ConvArguments) -> Geometry:
    if len(x) not in _LAYOUTS:
        raise ShapeError(
            f"x has shape {brief(x)}, but conv needs a batch axis, a channel axis and 1 to 3 more"
        )
    if len(w) != len(x) or 0 in w[2:]:
        raise ShapeError(
            f"w has shape {brief(w)}, but x, shape {x}, needs (out, in / groups) and a {len(x) - 2}-D window"
        )
    first, last = _LAYOUTS[len(x)]
    if arguments.layout not in (None, first, last):
        raise OptionError(
            f"layout must be {first!r} or {last!r} for x of shape {x}, not {brief(arguments.layout)}"
        )
    rank, groups = len(x) - 2, arguments.groups
    assert isinstance(groups, int)
    stride, dilation = (
        _by_axis("stride", arguments.stride, rank),
        _by_axis("dilation", arguments.dilation, rank),
    )
    geometry = Geometry(x, w, stride, (), dilation, groups, arguments.layout == last)
    geometry = geometry._replace(padding=_padding(arguments.padding, geometry))
    if x[geometry.channel_axis] != w[1] * groups:
        raise ShapeError(
            f"x, shape {x} as {arguments.layout or first}, has {x[geometry.channel_axis]} channels, "
            f"but w, shape {w}, takes {w[1] * groups} with groups={groups}"
        )
    if w[0] % groups:
        raise ShapeError(f"w, shape {w}, has {w[0]} output channels, which groups={groups} does not divide")
    if min(geometry.output_spatial) < 1:
        raise ShapeError(
            f"the window of w spans {geometry.spans}, which does not fit in the {geometry.spatial} of x "
            f"with padding {geometry.padding}"
        )
    return geometry


def _by_axis(what: str, value: Numbers, rank: int) -> tuple[Any, ...]:
    if isinstance(value, int):
        return (value,) * rank
    if len(value) != rank:
        raise OptionError(f"{what} must be a number, or one for each of {rank} spatial axes, not {value}")
    return value


def _padding(value: Numbers | str, geometry: Geometry) -> tuple[tuple[int, int], ...]:
    rank = len(geometry.stride)
    if isinstance(value, str):
        if value.lower() not in ("same", "valid"):
            raise OptionError(f"padding must be 'same', 'valid' or numbers, not {brief(value)}")
        axes = zip(geometry.spatial, geometry.stride, geometry.spans, strict=True)
        totals = [
            max(0, (n - 1) // step * step + span - n) * (value.lower() == "same") for n, step, span in axes
        ]
        return tuple([(total // 2, total - total // 2) for total in totals])
    if rank == 1 and isinstance(value, tuple) and len(value) == 2:
        value = (value,)
    pairs = [(item, item) if isinstance(item, int) else item for item in _by_axis("padding", value, rank)]
    if not all(len(pair) == 2 and all(isinstance(side, int) for side in pair) for pair in pairs):
        raise OptionError(f"padding takes a number or a (low, high) pair for each axis, not {brief(value)}")
    return tuple(pairs)


def build_conv(arguments: ConvArguments, operands: Sequence[Node], options: Options) -> Node:
    x, w, *bias = operands
    geometry = _geometry(x.shape, w.shape, arguments)
    if bias and bias[0].shape != w.shape[:1]:
        raise ShapeError(
            f"bias has shape {brief(bias[0].shape)}, but w, shape {w.shape}, needs {w.shape[:1]}"
        )
    given, preferred = [node.dtype for node in operands], options.preferred_element_type
    for dtype in given if preferred is None else (*given, preferred):
        if dtype not in dtypes.CODES:
            raise DTypeError(f"conv does not take {dtype}")
    common = dtypes.promote(given)
    result = dtypes.result_for(common) if preferred is None else preferred
    if not dtypes.converts_on_load(common, result):
        raise DTypeError(f"preferred_element_type={result} cannot hold products of {common}")
    accumulator, function = dtypes.accumulator_for(result), arguments.activation
    if function is not None:
        check_activation(function, result)
    fused = function is not None and can_activate(accumulator, function)
    attributes = Conv(
        geometry,
        accumulator,
        read_precision(options.precision),
        Epilogue(activation=function) if fused else PLAIN,
    )
    node = conv("conv", tuple(operands), attributes, result)
    return node if fused or function is None else ops.activation(node, function)
