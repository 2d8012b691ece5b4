"""What the operators do: on real tensors, on fake ones, and under autograd, vmap and autocast."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from dotgen import dispatch
from dotgen.core.errors import MixedDeviceError
from dotgen.frameworks.computation_text import read_einsum, read_graph, read_ragged
from dotgen.frameworks.described import result_shape
from dotgen.frameworks.torch import operators
from dotgen.frameworks.torch.autograd import (
    Dotgen,
    Operation,
    keep_for_gradients,
    one_of_each,
    opaque,
    tangent_of,
)
from dotgen.frameworks.torch.compute import compute
from dotgen.frameworks.torch.einsum_operation import einsum_operation
from dotgen.frameworks.torch.graph_operation import graph_operation, row_by_row, signature_of
from dotgen.frameworks.torch.ragged_operation import ragged_operation
from dotgen.frameworks.torch.tensors import TORCH_DTYPES, numpy_dtype, reversed_axes
from dotgen.frameworks.torch.type_rules import typed
from dotgen.frontend import ragged
from dotgen.frontend.computation import Computation
from dotgen.frontend.nodes import outputs_of
from dotgen.ir import ops


def _are_equal(first: Any, second: Any) -> bool:
    """An extent that is symbolic is checked when it is known."""
    equal = first == second
    if type(equal) is not bool:
        torch._check(equal)
    return equal is not False


def _new(operands: Sequence[Any], shape: Sequence[Any], dtype: Any) -> Any:
    for position, x in enumerate(operands):
        if x.device != operands[0].device:
            raise MixedDeviceError(
                f"operand 0 is on {operands[0].device} but operand {position} is on {x.device}; "
                "move them to one device first"
            )
    return operands[0].new_empty(shape, dtype=TORCH_DTYPES[dtype])


def _fake_einsum(operands: Sequence[Any], source: str) -> Any:
    structure = einsum_operation(read_einsum(source), operands).structure
    shape = result_shape(structure, [x.shape for x in operands], _are_equal)
    if structure.options.order == "F":
        return reversed_axes(_new(operands, shape[::-1], structure.einsum.dtype)).clone()
    return _new(operands, shape, structure.einsum.dtype)


def _fake_graph(operands: Sequence[Any], source: str) -> list[Any]:
    outputs = outputs_of(read_graph(source), [ops.parameter(*layout) for layout in signature_of(operands)])
    return [_new(operands, x.shape, x.dtype) for x in outputs]


def _fake_ragged(operands: Sequence[Any], source: str) -> list[Any]:
    computation, types = read_ragged(source), [numpy_dtype(x.dtype) for x in operands]
    shape = ragged.shape_of(computation, [x.shape for x in operands])
    return [_new(operands, shape, ragged.typed_product(computation, types).dtype)]


def _mapped_einsum(info: Any, axes: Any, operands: Sequence[Any], source: str) -> tuple[Any, int]:
    operation = einsum_operation(read_einsum(source), one_of_each(operands, axes[0]))
    return einsum_operation(operation.batched(operands, axes[0], info.batch_size), operands).by_operator(
        operands
    ), 0


def _mapped_by_rows(
    operator: Any, info: Any, axes: Any, operands: Sequence[Any], source: str
) -> tuple[list[Any], list[int]]:
    results = row_by_row(lambda row: operator(list(row), source), operands, axes[0], info.batch_size)
    return list(results), [0] * len(results)


def _autocast_einsum(operands: Sequence[Any], source: str) -> Any:
    """Serves a graph that was traced without autocast."""
    computation, tensors = typed(read_einsum(source), operands, None)
    with torch._C._DisableAutocast():
        return einsum_operation(computation, tensors).by_operator(tensors)


class DotgenOperator(_SingleLevelFunction):  # type: ignore[misc]
    """Records one level of `torch.func` at a time, as the rules of torch's own operators do.

    `torch.library.register_autograd` has no forward mode, and `torch.func.grad` refuses it.
    """

    @staticmethod
    def forward(ctx: Any, given: tuple[Operation, Callable[[], Any]], *tensors: Any) -> Any:
        operation, redispatch = given
        # The outer levels still have to record the call.
        with (
            torch.enable_grad(),
            forward_ad._set_fwd_grad_enabled(True),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            result = redispatch()
        result = tuple(result) if isinstance(result, list) else result
        keep_for_gradients(ctx, operation, tensors, result)
        ctx.save_for_forward(*tensors)  # always: Python does not see a compiled graph enter forward mode
        return result

    backward = staticmethod(Dotgen.backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        with torch.overrides.BaseTorchFunctionMode():  # which leads to the operator again, at this level
            return tangent_of(ctx, tangents)


def _register(
    operator: Any,
    read: Callable[[str], Computation],
    fake: Callable[..., Any],
    mapped: Callable[..., Any],
    operation_of: Callable[[Computation, Sequence[Any]], Operation],
) -> None:
    def packed(results: Any) -> Any:
        return list(results) if isinstance(results, tuple) else results

    def recorded(keys: Any, operands: Sequence[Any], source: str) -> Any:
        redispatch = partial(operator.redispatch, keys & torch._C._after_autograd_keyset, operands, source)
        with enable_single_level_autograd_function():
            return packed(DotgenOperator.apply((operation_of(read(source), operands), redispatch), *operands))

    run = opaque(lambda operands, source: packed(compute(read(source), operands, dispatch.run)))
    library = operators.LIBRARY
    library.impl(operator, run, "CompositeExplicitAutograd")
    library.impl(operator, opaque(recorded), "Autograd", with_keyset=True)
    torch.library.register_fake(operator, fake, lib=library)
    torch.library.register_vmap(operator, mapped, lib=library)


_register(operators.einsum, read_einsum, _fake_einsum, _mapped_einsum, einsum_operation)
_register(
    operators.graph, read_graph, _fake_graph, partial(_mapped_by_rows, operators.graph), graph_operation
)
_register(
    operators.ragged, read_ragged, _fake_ragged, partial(_mapped_by_rows, operators.ragged), ragged_operation
)
for _key in ("AutocastCPU", "AutocastCUDA"):
    operators.LIBRARY.impl(operators.einsum, opaque(_autocast_einsum), _key)
