"""An order as `numpy.einsum_path` gives it: a path, and a report under NumPy's headings."""

from collections.abc import Sequence
from decimal import Decimal
from math import prod
from typing import Any

from opt_einsum.paths import PathOptimizer

from dotgen.frameworks.described import describe
from dotgen.frameworks.entry import backend_of, dtype_of, unpacked
from dotgen.frameworks.regrouping import shapes_of
from dotgen.frontend.computation import Computation
from dotgen.frontend.equation import labelled_equation, parse, read_shape, split_arguments
from dotgen.frontend.groups import has_groups, regrouping_of
from dotgen.frontend.options import read_type
from dotgen.frontend.spec import check_operand_count
from dotgen.ir.ops import Axes, Equation
from dotgen.passes.choose import choose_order
from dotgen.planner.paths import groups_of, path_of
from dotgen.report.summary import word_for


class EinsumPath(list[Any], PathOptimizer):  # type: ignore[misc]
    """NumPy wants `"einsum_path"` before the steps. opt_einsum refuses that, but takes an optimiser."""

    def __call__(self, *_: Any, **__: Any) -> list[Any]:
        return self[1:]


def path_and_report(arguments: tuple[Any, ...], optimize: Any, sizes: Any) -> tuple[list[Any], str]:
    subscripts, given = split_arguments(arguments)
    operands = unpacked(given) if isinstance(subscripts, str) else given
    check_operand_count(len(operands))
    shapes = tuple([read_shape(shape, f"operand {n}") for n, shape in enumerate(shapes_of(operands))])
    if has_groups(subscripts, sizes):
        shapes = regrouping_of(subscripts, shapes, sizes).split_shapes
    equation, names = labelled_equation(parse(subscripts), shapes)
    types = tuple([read_type(dtype_of(x), f"operand {n}") for n, x in enumerate(operands)])
    einsum = describe(Computation("einsum", subscripts), shapes, types).einsum
    path = path_of(choose_order(einsum, optimize, backend_of(operands)), len(shapes))
    return EinsumPath(["einsum_path", *path]), _report(equation, list(map(word_for, names)), path)


def _report(equation: Equation, words: Sequence[str], path: Sequence[Axes]) -> str:
    given, output, sizes = equation
    joiner = "" if all(len(word) == 1 for word in words) else " "

    def spelt(inputs: Sequence[Axes], result: Axes) -> str:
        *terms, last = (joiner.join([words[label] for label in term]) for term in (*inputs, result))
        return f"{(',' + joiner).join(terms)}{joiner}->{joiner}{last}"

    def flops(labels: Sequence[int], operands: int, kept: Axes) -> int:
        return prod([sizes[label] for label in labels]) * (max(1, operands - 1) + (len(kept) < len(labels)))

    terms, uses = list(given), [0] * len(sizes)
    for term in (*terms, output):
        for label in set(term):
            uses[label] += 1
    rows = []
    for number, group in enumerate(groups_of(path, len(given)), 1):
        inputs = [terms[n] for n in group]
        labels = list(dict.fromkeys(label for term in inputs for label in term))
        for label in labels:
            uses[label] -= sum([label in term for term in inputs]) - 1
        terms.append(output if number == len(path) else tuple([a for a in labels if uses[a] > 1]))
        elements = prod([sizes[label] for label in terms[-1]])
        rows.append((len(labels), flops(labels, len(group), terms[-1]), elements, spelt(inputs, terms[-1])))
    naive, cost = flops(range(len(sizes)), len(given), output), sum([row[1] for row in rows])
    speedup = Decimal(naive or 1) / (cost or 1)
    facts = {
        "Complete contraction": spelt(given, output),
        "Naive scaling": len(sizes),
        "Optimized scaling": max([row[0] for row in rows]),
        "Naive FLOP count": _figure(naive),
        "Optimized FLOP count": _figure(cost),
        "Theoretical speedup": f"{speedup:.3f}" if speedup < 10**9 else _figure(int(speedup)),
        "Largest intermediate": f"{_figure(max([row[2] for row in rows]))} elements",
    }
    rule = "-" * 74
    lines = [f"{name:>22}:  {value}" for name, value in facts.items()]
    lines += [rule, f"scaling  {'flops':>10}  {'elements':>10}  current", rule]
    lines += [f"{scale:>7}  {_figure(n):>10}  {_figure(size):>10}  {step}" for scale, n, size, step in rows]
    return "\n".join(lines)


def _figure(count: int) -> str:
    """A network's naive count may be past the range of a float."""
    return f"{count if count.bit_length() < 1000 else Decimal(count):.3e}"
