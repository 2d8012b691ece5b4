"""Turn the steps of a semiring into those that a backend runs, and runs fast."""

from collections.abc import Sequence
from functools import partial
from math import exp, prod

import numpy as np

from dotgen.backends.interface import Backend
from dotgen.core import dtypes, semirings
from dotgen.core.activations import Activation
from dotgen.core.epilogue import Epilogue
from dotgen.core.semirings import LOG, MAX_PLUS, MENDED_LOG, ORDINARY
from dotgen.ir import movement, ops
from dotgen.ir.dots import LabelledDot, labelled
from dotgen.ir.elementwise import elementwise
from dotgen.ir.node import Node, execution_order, rewrite
from dotgen.ir.ops import Axes, Sum

# In multiply-adds of an ordinary product, on Zen 3: an exact term of a log sum, an operand's element that
# is shifted, and an element of the result that is shifted back.
_EXACT_TERM, _OPERAND_ELEMENT, _RESULT_ELEMENT = 14, 25, 50
_SHIFTING_STEPS = 8
# How far a sum may lie below its shift.
_WIDEST_GAPS = {dtypes.FLOAT32: 63, dtypes.FLOAT64: 511}


def lower_semirings(outputs: Sequence[Node], backend: Backend) -> Sequence[Node]:
    if not any(map(_semiring_of, execution_order(outputs))):
        return outputs
    return rewrite(outputs, partial(_lowered, backend))


def _semiring_of(node: Node) -> str:
    return node.attributes.semiring if node.op in ("dot_general", "sum") else ORDINARY


def _lowered(backend: Backend, node: Node) -> Node:
    semiring = _semiring_of(node)
    if not semiring:
        return node
    attributes, accumulator = node.attributes, node.attributes.accumulator
    if node.dtype.kind in "biu" and node.dtype != accumulator:
        low, high = semirings.limits(node.dtype)
        wide = _lowered(backend, Node(node.op, node.inputs, node.shape, accumulator, attributes))
        return ops.astype(elementwise("minimum", elementwise("maximum", wide, low), high), node.dtype)
    if node.op == "sum":
        is_copy = len(node.inputs) == 1 and prod(node.inputs[0].shape) == prod(node.shape)
        return _in(ORDINARY, node) if is_copy else node
    if semiring != LOG:
        return node
    lhs, rhs = node.inputs
    k = prod([lhs.shape[axis] for axis in attributes.dimension_numbers.contracting[0]])
    if k == 1:
        return _in(MAX_PLUS, node)
    rates, results = backend.rates(accumulator), prod(node.shape)
    cost = _SHIFTING_STEPS * rates.step_seconds * rates.multiply_adds
    cost += _OPERAND_ELEMENT * (prod(lhs.shape) + prod(rhs.shape)) + _RESULT_ELEMENT * results
    return _shifted(node) if cost < (_EXACT_TERM - 1) * results * k else node


def _in(semiring: str, node: Node) -> Node:
    return Node(node.op, node.inputs, node.shape, node.dtype, node.attributes._replace(semiring=semiring))


def _shifted(node: Node) -> Node:
    """Return a log product as an ordinary one of exponentials, each shifted by its row's greatest element.

    A sum of those that is too small to trust becomes nan, and the last step takes its terms one by one.
    """
    dot, accumulator = labelled(node), node.attributes.accumulator
    model = Node(node.op, (), (), accumulator, node.attributes)
    (lhs_top, lhs, lhs_kept), (rhs_top, rhs, rhs_kept) = (
        _decayed(x, term, dot.output, accumulator) for x, term in zip(dot.operands, dot.terms, strict=True)
    )
    # Terms that underflow must not show in the sum, and a log is rounded at its own size.
    limits, terms = np.finfo(accumulator), prod(lhs.shape) // prod(lhs_top.shape)
    least = max(terms * float(limits.tiny / limits.eps), exp(-_WIDEST_GAPS[accumulator]))
    trusted = Activation("trusted_log", least)
    ordinary = node.attributes._replace(semiring=ORDINARY, epilogue=Epilogue(activation=trusted))
    rest = ops.dot_general((lhs, rhs), ordinary, accumulator)
    # The shifts may cancel, so they meet each other first.
    shift = LabelledDot((lhs_top, rhs_top), (lhs_kept, rhs_kept), dot.output, _in(MAX_PLUS, model)).node()
    guess = ops.reduce_sum((rest, shift), Sum(tuple(range(len(node.shape))), accumulator), accumulator)
    mended = ops.dot_general((*node.inputs, guess), _in(MENDED_LOG, model).attributes, accumulator)
    return ops.astype(mended, node.dtype)


def _decayed(x: Node, term: Axes, output: Axes, dtype: dtypes.DType) -> tuple[Node, Node, Axes]:
    """Return an operand's maxima over the summed axes, `exp(x - maxima)`, and the labels of the maxima."""
    kept = tuple([axis for axis, label in enumerate(term) if label in output])
    top = ops.reduce_sum((x,), Sum(kept, dtype, semiring=MAX_PLUS), dtype)
    spread = movement.reshape(top, tuple([n if axis in kept else 1 for axis, n in enumerate(x.shape)]))
    decay = Sum(tuple(range(len(term))), dtype, Epilogue(1, -1, Activation("decay")))
    return top, ops.reduce_sum((x, spread), decay, dtype), tuple([term[axis] for axis in kept])
