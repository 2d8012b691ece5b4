"""The last pass: write the ops that lowering does not know in terms of those that it does."""

from collections.abc import Callable, Sequence

import numpy as np

from dotgen.core import dtypes
from dotgen.core.activations import Activation
from dotgen.core.epilogue import Epilogue, can_activate
from dotgen.core.memory import ALWAYS_FREE, free_host_bytes, out_of_memory
from dotgen.ir import movement, ops
from dotgen.ir.elementwise import elementwise, scalar
from dotgen.ir.movement import Region, replaced
from dotgen.ir.node import Node, rewrite
from dotgen.ir.ops import Sum
from dotgen.passes.copies import fuse_into_copies
from dotgen.passes.expand_conv import expand_conv, expand_filter_grad, expand_input_grad


def expand_composites(outputs: Sequence[Node]) -> list[Node]:
    outputs = fuse_into_copies(outputs)
    for rules in (_FIRST, _SECOND):
        outputs = rewrite(outputs, lambda node, rules=rules: rules.get(node.op, _same)(node))  # type: ignore[misc]
    return list(outputs)


def _same(node: Node) -> Node:
    return node


def _activation(node: Node) -> Node:
    """A copy with an epilogue runs on the kernels. Other integer types take elementwise steps."""
    (x,), accumulator = node.inputs, dtypes.accumulator_for(node.dtype)
    if not can_activate(accumulator, node.attributes):
        return _integer_activation(x, node.attributes)
    copy = Sum(tuple(range(len(x.shape))), accumulator, Epilogue(activation=node.attributes))
    return ops.reduce_sum((x,), copy, node.dtype)


def _integer_activation(x: Node, function: Activation) -> Node:
    alpha, beta = (scalar(int(number), x.dtype) for number in function[1:])
    match function.name:
        case "relu":
            return elementwise("where", elementwise("less", x, 0), elementwise("multiply", x, alpha), x)
        case "linear":
            return elementwise("add", elementwise("multiply", x, alpha), beta)
        case "bounded_relu":
            return elementwise("minimum", elementwise("maximum", x, 0), alpha)
    return elementwise("square" if function.name == "square" else "absolute", x)


def _iota(node: Node) -> Node:
    axis, extent = node.attributes, node.shape[node.attributes]
    needed = extent * (8 + node.dtype.itemsize)
    if needed > ALWAYS_FREE and needed > (free := free_host_bytes()):
        raise out_of_memory("an iota", needed, free)
    with np.errstate(all="ignore"):
        line = np.arange(extent).astype(node.dtype).reshape(replaced((1,) * len(node.shape), axis, extent))
    return ops.broadcast(ops.constant(line), node.shape)


def _pad(node: Node) -> Node:
    (x,), ones = node.inputs, (1,) * len(node.shape)
    pieces, starts, shape = [], (0,) * len(ones), node.shape
    for axis, (low, high) in enumerate(node.attributes):
        for start, extent in ((0, low), (low + x.shape[axis], high)):
            if extent:
                border = movement.zeros(replaced(shape, axis, extent), x.dtype)
                pieces.append((border, Region(replaced(starts, axis, start), ones)))
        starts, shape = replaced(starts, axis, low), replaced(shape, axis, x.shape[axis])
    return movement.assemble([(x, Region(starts, ones)), *pieces], node.shape, node.dtype)


def _concat(node: Node) -> Node:
    rank, axis, start, pieces = len(node.shape), node.attributes, 0, []
    for part in node.inputs:
        pieces.append((part, Region(replaced((0,) * rank, axis, start), (1,) * rank)))
        start += part.shape[axis]
    return movement.assemble(pieces, node.shape, node.dtype)


_FIRST: dict[str, Callable[[Node], Node]] = {
    "conv": expand_conv,
    "conv_input_grad": expand_input_grad,
    "conv_filter_grad": expand_filter_grad,
    "conv_filter_bias_grad": expand_filter_grad,
    "activation": _activation,
    "iota": _iota,
    "shape_of": movement.known_shape,
}
# The rules above make these ops too.
_SECOND: dict[str, Callable[[Node], Node]] = {"pad": _pad, "concat": _concat}
