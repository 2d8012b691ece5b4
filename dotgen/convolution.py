"""The public `conv`."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from dotgen.frontend.conv import read_options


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
    precision: Any = "highest",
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
    options = read_options(
        stride, padding, dilation, groups, layout, activation, precision, preferred_element_type
    )
    operands = (x, w) if bias is None else (x, w, bias)
    from dotgen.graph_call import run  # the graph passes would slow `import dotgen`

    return run(options, operands)[0]  # type: ignore[arg-type]
