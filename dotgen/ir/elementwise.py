"""Make the nodes of elementwise ops, in the types that NumPy would compute in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotgen.core import dtypes
from dotgen.core.dtype_tables import is_added
from dotgen.core.dtypes import DType
from dotgen.ir import ops
from dotgen.ir.node import Node
from dotgen.ir.ops import Shape

_PARTS = {dtypes.COMPLEX64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.FLOAT64}


def loop_of(op: str, given: Sequence[DType | type]) -> tuple[DType, ...]:
    """Return the dtypes that NumPy would compute in, and then the result's, or raise `TypeError`.

    `int`, `float` and `complex` stand for Python scalars, which adapt to the other inputs.
    """
    strong = [kind for kind in given if isinstance(kind, np.dtype)]
    if op == "imag":
        if strong[0] not in _PARTS:
            raise TypeError
        return strong[0], _PARTS[strong[0]]
    if op == "where":
        common = loop_of("maximum", given[1:])[0]
        return dtypes.BOOL, common, common, common
    # A type of `ml_dtypes` acts as float16 does, or as float32 beside one that it does not hold.
    added = [dtype for dtype in strong if is_added(dtype)]
    narrow = dtypes.promote(added) if added else dtypes.FLOAT16
    stand_in = dtypes.FLOAT32 if dtypes.FLOAT16 in strong or narrow == dtypes.FLOAT32 else dtypes.FLOAT16
    stand_ins = [stand_in if is_added(kind) else kind for kind in given]
    loop: tuple[DType, ...] = getattr(np, op).resolve_dtypes((*stand_ins, None))
    if len(set(loop[:-1])) > 1 or not all(dtype in dtypes.CODES for dtype in loop):
        raise TypeError
    return tuple([narrow if dtype == dtypes.FLOAT16 else dtype for dtype in loop]) if added else loop


def common_shape(shapes: Sequence[Shape]) -> Shape | None:
    """Return the shape that these broadcast to, if there is one."""
    common = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = extent
            elif extent not in (1, common[axis]):
                return None
    return tuple(common)


def elementwise(op: str, *operands: Node | complex) -> Node:
    """Return the node of an op on nodes and Python scalars, with the conversions that NumPy would make."""
    *loop, result = loop_of(op, [x.dtype if isinstance(x, Node) else type(x) for x in operands])
    inputs = tuple(
        ops.astype(x, dtype) if isinstance(x, Node) else scalar(x, dtype)
        for x, dtype in zip(operands, loop, strict=True)
    )
    shape = common_shape([x.shape for x in inputs])
    assert shape is not None
    return Node(op, inputs, shape, result)


def scalar(value: Any, dtype: DType) -> Node:
    with np.errstate(all="ignore"):
        return ops.constant(np.array(value, dtype))


def scalar_of(node: Node) -> Any:
    """Return the Python number that a constant of no axes holds, or None for any other node."""
    return node.attributes.item() if node.op == "constant" and not node.shape else None
