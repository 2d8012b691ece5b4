"""Where a call with `strip_exponent` enters, as the others do in `frameworks/entry.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotgen.core.errors import DTypeError, OptionError
from dotgen.frameworks.entry import adapter_for, route, unpacked
from dotgen.frameworks.result_order import in_order
from dotgen.frameworks.stripping import arrays, nodes
from dotgen.frontend.computation import Computation
from dotgen.frontend.options import Options, checked
from dotgen.frontend.spec import check_operand_count
from dotgen.runtime.executors import HERE, Workers


def call_stripped(
    computation: Computation, operands: Sequence[Any], out: Any, workers: Workers = HERE
) -> Any:
    """Return the mantissa and the exponent."""
    options = checked(computation.options)
    check_options(options)
    if out is not None:
        raise OptionError("strip_exponent returns a new mantissa and exponent, so it takes no out")
    if type(computation.arguments) is str:
        operands = unpacked(operands)
    check_operand_count(len(operands))
    try:
        hash(computation)
    except TypeError:
        computation = computation.hashable()
    kinds = list(map(type, operands))
    if any(hasattr(kind, "__dotgen_call__") for kind in set(kinds)):
        return route(nodes.as_graph(computation), operands, None)
    if adapter := adapter_for(kinds):
        mantissa, exponent = adapter.stripped(computation, operands, workers)
    else:
        mantissa, exponent = arrays.stripped(computation, operands, workers)
        if not mantissa.shape and type(mantissa) is np.ndarray:
            return mantissa[()], exponent
    return in_order(mantissa, options.order, operands), exponent


def check_options(options: Options) -> None:
    """Takes the caller's own options, checked. A library's rules may later name a type of integers."""
    if options.beta:
        raise OptionError("strip_exponent returns a new mantissa and exponent, so it takes no beta")
    if options.semiring:
        raise OptionError(
            "strip_exponent scales ordinary products, so it takes no semiring; "
            "'log' and 'max-plus' work on logarithms, which stay in range"
        )
    name = "dtype" if options.preferred_element_type is None else "preferred_element_type"
    if (asked := getattr(options, name)) is not None and asked.kind in "biuO":
        raise DTypeError(f"strip_exponent gives a mantissa of floats, which {name}={asked} cannot hold")
