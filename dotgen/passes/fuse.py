"""Move what follows a product into its epilogue, when nothing else reads the bare product."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

from dotgen.core import dtypes
from dotgen.core.activations import SHARES_TOP, SHARES_ZERO, Activation
from dotgen.core.epilogue import Epilogue, can_activate
from dotgen.ir import movement
from dotgen.ir.elementwise import scalar_of
from dotgen.ir.node import Node
from dotgen.passes.rules import HasOneReader, apply_rule

_OPERANDS = {"dot_general": 2, "conv": 2, "sum": 1}  # the inputs before an addend
_MAXIMUM = Activation("relu", 0.0, float(SHARES_ZERO))
_UFUNCS = {"tanh": "tanh", "exp": "exp", "square": "square", "absolute": "abs"}


def fuse_epilogues(outputs: Sequence[Node]) -> list[Node]:
    return apply_rule(outputs, _fused)


def _fused(node: Node, has_one_reader: HasOneReader) -> Node | None:
    for position, product in enumerate(node.inputs[:2]):
        if (
            product.op in _OPERANDS
            and has_one_reader(product)
            and (fused := with_reader_fused(product, node, position))
        ):
            return fused
    return None


def with_reader_fused(product: Node, node: Node, position: int) -> Node | None:
    """Return `node` as a product, if it can be one. It reads `product` as its input `position`."""
    epilogue: Epilogue = product.attributes.epilogue
    accumulator, has_addend = product.attributes.accumulator, len(product.inputs) > _OPERANDS[product.op]
    if node.op == "transpose":
        return None if has_addend or product.op == "conv" else _permuted(product, node)
    if node.op == "astype":
        rounds_once = product.dtype == dtypes.FLOAT32 and node.dtype in dtypes.NARROW
        return _changed(product, node) if rounds_once else None
    if (node.shape, node.dtype) != (product.shape, product.dtype):
        return None
    other = node.inputs[1 - position] if len(node.inputs) == 2 else None
    number = None if other is None else scalar_of(other)
    if epilogue.activation is not None:
        name, slope, kinks = epilogue.activation
        if (node.op, name, slope) != ("minimum", "relu", 0) or number is None or not 0 < number < 2**31:
            return None
        kinks = float(SHARES_TOP + (kinks == SHARES_ZERO) * SHARES_ZERO)
        return _changed(product, node, activation=Activation("bounded_relu", float(number), kinks))
    if function := _activation_of(node, number):
        return _changed(product, node, activation=function) if can_activate(accumulator, function) else None
    if has_addend:
        return None
    if node.op == "add":
        return _changed(product, node, other, beta=1)
    if accumulator.kind in "bc":  # a complex factor would turn an infinity into a nan
        return None
    if node.op == "subtract" and position == 0:
        return _changed(product, node, other, beta=-1)
    if epilogue.alpha != 1:
        return None
    if node.op in ("subtract", "negative"):
        return _changed(product, node, other, alpha=-1, beta=1)
    if node.op == "multiply" and isinstance(number, float) and number and isfinite(number):
        return _changed(product, node, alpha=number)
    return None


def _activation_of(node: Node, number: Any) -> Activation | None:
    if node.op == "activation":
        return node.attributes  # type: ignore[no-any-return]
    if node.op == "maximum" and number == 0:
        return _MAXIMUM
    return Activation(_UFUNCS[node.op]) if node.op in _UFUNCS else None


def _changed(product: Node, node: Node, addend: Node | None = None, **fields: Any) -> Node:
    attributes = product.attributes._replace(epilogue=product.attributes.epilogue._replace(**fields))
    if addend is None:
        return Node(product.op, product.inputs, node.shape, node.dtype, attributes)
    addend = addend.inputs[0] if addend.op == "broadcast" else addend
    if product.op == "conv":
        addend = _conv_addend(addend, product)
    return Node(product.op, (*product.inputs, addend), node.shape, node.dtype, attributes)


def _conv_addend(addend: Node, conv: Node) -> Node:
    """A convolution reads an addend of rank 1 by channel, so any other gets the full rank."""
    axis, rank = conv.attributes.geometry.channel_axis, len(conv.shape)
    shape = (1,) * (rank - len(addend.shape)) + addend.shape
    if shape == movement.replaced((1,) * rank, axis, conv.shape[axis]):
        return movement.reshape(addend, (conv.shape[axis],))
    return movement.reshape(addend, shape) if len(addend.shape) == 1 else addend


def _permuted(product: Node, transpose: Node) -> Node:
    field = "kept" if product.op == "sum" else "permutation"
    axes = tuple([getattr(product.attributes, field)[axis] for axis in transpose.attributes])
    attributes = product.attributes._replace(**{field: axes})
    return Node(product.op, product.inputs, transpose.shape, product.dtype, attributes)
