"""The gradient of an einsum, as another einsum. Graphs and torch's autograd share this rule."""

from collections.abc import Sequence
from typing import NamedTuple

from dotgen.ir.ops import DROPPED, Axes, Equation, Shape


class Adjoint(NamedTuple):
    """How to get one operand's gradient: contract, broadcast, then undo the diagonal.

    `equation` takes the result's gradient, then the other operands in order (conjugated, if they are
    complex and the convention asks for it). Its result has one axis for each distinct label of the
    operand, of size 1 where nothing else gives the label a size, and broadcasts to `shape`. That is
    the gradient of `ops.diagonal(operand, targets)`; off the diagonal, the gradient is zero.
    """

    equation: Equation
    unsqueezed: Shape  # the contraction's result, with those axes of size 1 put in
    shape: Shape
    targets: Axes


def adjoint(equation: Equation, shapes: Sequence[Shape], position: int) -> Adjoint:
    """Return the rule for the operand at `position`, given the shapes of all the operands."""
    terms, output, sizes = equation
    own = list(zip(terms[position], shapes[position], strict=True))
    # An axis that was broadcast keeps no label, so the contraction sums over it.
    labels = list(dict.fromkeys(label for label, size in own if size == sizes[label]))
    targets = tuple([labels.index(label) if size == sizes[label] else DROPPED for label, size in own])
    others = [(output, equation.shape)]
    others += [other for n, other in enumerate(zip(terms, shapes, strict=True)) if n != position]
    extents: dict[int, int] = {}
    for term, shape in others:
        for label, size in zip(term, shape, strict=True):
            if extents.setdefault(label, size) == 1:
                extents[label] = size
    numbers = {label: number for number, label in enumerate(extents)}
    contraction = Equation(
        tuple([tuple([numbers[label] for label in term]) for term, _ in others]),
        tuple([numbers[label] for label in labels if label in numbers]),
        tuple(extents.values()),
    )
    unsqueezed = tuple([extents.get(label, 1) for label in labels])
    return Adjoint(contraction, unsqueezed, tuple([sizes[label] for label in labels]), targets)
