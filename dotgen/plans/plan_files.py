"""Saved plans. A file has a JSON object as its text, and then each distinct constant.

Format 2 adds the field "regrouping" and the later options. A reader of format 1 would overlook them and
compute something else, so a plan that has any is written in format 2, and every other in format 1.

Kernels trust an order and its cuts, so reading checks all that they depend on.
"""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from math import inf, prod
from typing import Any, NamedTuple, TypeAlias

from dotgen.arrays.gather import gather
from dotgen.arrays.host import HOST
from dotgen.arrays.space import Space
from dotgen.core import dtypes
from dotgen.core.container import ArrayReader, Container
from dotgen.core.dtypes import Array, DType
from dotgen.core.errors import ArgumentError
from dotgen.core.watch import EACH, UNWATCHED, WHOLE
from dotgen.frameworks.entry import OWN_RESULTS
from dotgen.frontend.computation import Computation, Planned
from dotgen.frontend.equation import einsum_equation, read_shape
from dotgen.frontend.groups import Regrouping
from dotgen.frontend.options import DEFAULTS, Options, checked, read_dtype, read_semiring
from dotgen.frontend.spec import check_operand_count, read_sublist
from dotgen.ir.ops import DotDimensionNumbers
from dotgen.passes.order import network_for
from dotgen.planner.network import Cut, Order, Pairs, is_tree
from dotgen.planner.parts import parts_of
from dotgen.plans.folding import Split, kept
from dotgen.report.steps import Step
from dotgen.report.summary import Operand, Summary

# A file's bytes, and the constants that it has no bytes for: objects and long doubles.
Pickled: TypeAlias = tuple[bytes, list[Array]]

_PLAN = Container("plan", b"\x89dotpln\n", 2)
_OPTIONS = ("dtype", "precision", "preferred_element_type", "max_bytes")
_LATER_OPTIONS = ("order", "semiring", "strip_exponent")  # written unless they are the defaults


class Contents(NamedTuple):
    computation: Computation
    summary: Summary
    arrays: Any  # the constants by position
    split: Split | None
    shortcut: "tuple[Contents, float, DType] | None"  # the fields of a `Shortcut`
    library: str | None = None  # that the constants came from
    regrouping: Regrouping | None = None


def save(path: Any, contents: Contents) -> None:
    text, arrays, others = _written(contents)
    if others:
        raise ArgumentError(f"a file cannot hold constants of {others[0].dtype}; pickle the plan instead")
    _container(contents).save(path, text, arrays)


def load(path: Any) -> Contents:
    return _placed(*_PLAN.load(path, lambda text, take: _read(text, take, [])))


def pickled(contents: Contents) -> Pickled:
    text, arrays, others = _written(contents)
    return b"".join(_container(contents).pieces(text, arrays)), others


def unpickled(state: Pickled) -> Contents:
    data, others = state
    return _placed(*_PLAN.read(io.BytesIO(data), len(data), lambda text, take: _read(text, take, others)))


def _container(contents: Contents) -> Container:
    is_later = contents.regrouping or _later_options(contents.computation.options)
    return _PLAN if is_later else _PLAN._replace(version=1)


def _later_options(options: Options) -> list[str]:
    return [name for name in _LATER_OPTIONS if getattr(options, name) != getattr(DEFAULTS, name)]


def _written(contents: Contents) -> tuple[str, list[Array], list[Array]]:
    firsts: dict[int, int] = {}
    others: list[Array] = []
    constants, arrays, device = [], [], "cpu"
    for position, x in contents.arrays.items():
        if x is None:
            constants.append({"position": position})
        elif firsts.setdefault(id(x), position) != position:
            constants.append({"position": position, "same_as": firsts[id(x)]})
        elif x.dtype in dtypes.CODES:
            constants.append({"position": position, "dtype": x.dtype.name})
            space = gather([x])[0]
            arrays.append(space.to_host(x))
            device = space.backend.name
        else:
            constants.append({"position": position, "pickled": len(others)})
            others.append(x)
    return json.dumps({**_fields(contents), "constants": constants, "device": device}), arrays, others


def _fields(contents: Contents) -> dict[str, Any]:
    (_, planned, options), summary, _, split, shortcut, library, regrouping = contents
    given = {name: getattr(options, name) for name in (*_OPTIONS, *_later_options(options))}
    return {
        "terms": planned.equation.terms,
        "output": planned.equation.output,
        "shapes": planned.shapes,
        "options": {name: getattr(value, "name", value) for name, value in given.items()},
        "pairs": planned.order.pairs,
        "cuts": [(label, chunk) for label, _, chunk in planned.order.cuts],
        "working_limit": None if planned.working_limit == inf else int(planned.working_limit),
        "most_seconds": None if planned.most_seconds == inf else planned.most_seconds,
        "tune": bool(planned.tune),
        "shares": planned.shares,
        "library": library,
        "regrouping": regrouping and (regrouping.shapes, regrouping.result),
        "split": split
        and {**split._asdict(), "parts": [x[:2] for x in split.parts], "folded": sorted(split.folded)},
        "shortcut": shortcut and (_fields(shortcut[0]), shortcut[1], shortcut[2].name),
        "report": {**summary._asdict(), "steps": list(map(asdict, summary.steps))},
    }


def _read(text: str, take: ArrayReader, others: Sequence[Array]) -> tuple[Contents, str]:
    """Return the contents with their constants on the host, and the device that they were on."""
    fields = json.loads(text, object_hook=lambda found: {name: _tupled(x) for name, x in found.items()})
    shapes = [read_shape(shape, "an operand") for shape in fields["shapes"]]
    arrays: dict[int, Any] = {}
    for constant in fields["constants"]:
        position = constant["position"]
        _require(position in range(len(shapes)) and position not in arrays, "constants")
        if "dtype" in constant:
            dtype = read_dtype(constant["dtype"], "the dtype of a constant")
            _require(dtype in dtypes.CODES, "constants")
            arrays[position] = take(shapes[position], dtype)
        elif "pickled" in constant:
            arrays[position] = others[constant["pickled"]]
        else:
            arrays[position] = arrays[constant["same_as"]] if "same_as" in constant else None
        _require(arrays[position] is None or arrays[position].shape == shapes[position], "constants")
    return _contents(fields, arrays), fields["device"]


def _contents(fields: dict[str, Any], arrays: dict[int, Any]) -> Contents:
    shapes = tuple([read_shape(shape, "an operand") for shape in fields["shapes"]])
    check_operand_count(len(shapes))
    terms, output = fields["terms"], fields["output"]
    labels = tuple([read_sublist(term, "a term") for term in terms]), read_sublist(output, "the output")
    equation = einsum_equation(labels, shapes)
    _require(equation[:2] == (terms, output), "labels")
    sizes = equation.sizes
    cuts = tuple([Cut(label, sizes[label], chunk) for label, chunk in _pairs(fields["cuts"])])
    _require(len(dict(fields["cuts"])) == len(cuts) and all(0 < x.chunk <= x.size for x in cuts), "cuts")
    working_limit, most = (
        inf if fields[name] is None else fields[name] for name in ("working_limit", "most_seconds")
    )
    _require(working_limit >= 0 and most >= 0, "limits")
    order = Order(_tree(fields["pairs"], len(shapes)), cuts)
    planned = Planned(
        equation, shapes, order, working_limit, bool(fields["tune"]), bool(fields["shares"]), most
    )
    later = [name for name in _LATER_OPTIONS if name in fields["options"]]
    options = checked(Options(**{name: fields["options"][name] for name in (*_OPTIONS, *later)}))
    if "semiring" in later:
        read_semiring(options.semiring)
    split = _split(fields["split"], planned, arrays) if arrays else None
    shortcut = None
    if arrays and fields["shortcut"]:
        own, gain, accumulator = fields["shortcut"]
        shortcut = _contents(own, arrays), float(gain), read_dtype(accumulator, "a dtype")
    _require(fields["library"] in (None, *OWN_RESULTS), "constants")
    computation = Computation("planned", planned, options)
    regrouping = _regrouping(fields["regrouping"], planned, arrays) if fields.get("regrouping") else None
    summary = _summary(fields["report"])
    return Contents(computation, summary, arrays, split, shortcut, fields["library"], regrouping)


def _regrouping(fields: Any, planned: Planned, arrays: dict[int, Any]) -> Regrouping:
    *shapes, result = (read_shape(shape, "an array") for shape in (*fields[0], fields[1]))
    inner = [shape for position, shape in enumerate(planned.shapes) if position not in arrays]
    whole = planned.equation.shape
    _require(list(map(prod, (*shapes, result))) == list(map(prod, (*inner, whole))), "brackets")
    return Regrouping(tuple(shapes), tuple(inner), result, whole)


def _split(fields: dict[str, Any], planned: Planned, arrays: dict[int, Any]) -> Split:
    groups = [(members, _tree(pairs, len(members))) for members, pairs in fields["parts"]]
    folded = frozenset(fields["folded"])
    is_partition = sorted([n for members, _ in groups for n in members]) == list(range(len(planned.shapes)))
    are_folded = all(len(members) == 1 or folded.issuperset(members) for members, _ in groups)
    _require(is_partition and are_folded and folded <= arrays.keys(), "parts")
    _require(fields["watch"] in (UNWATCHED, WHOLE, EACH), "parts")
    parts = parts_of(network_for(planned.equation, planned.shapes), groups)
    return Split(tuple(parts), _tree(fields["rest"], len(parts)), folded, int(fields["watch"]))


def _summary(fields: dict[str, Any]) -> Summary:
    steps = [
        Step(
            **{
                **x,
                "dimension_numbers": x["dimension_numbers"] and DotDimensionNumbers(*x["dimension_numbers"]),
            }
        )
        for x in fields["steps"]
    ]
    return Summary(
        **{**fields, "steps": tuple(steps), "operands": tuple([Operand(*x) for x in fields["operands"]])}
    )


def _placed(contents: Contents, device: str) -> Contents:
    """Constants that were on a GPU go to the current one."""
    space: Space = HOST
    if device != "cpu":
        from dotgen.arrays.cupy_space import current_space

        space = current_space()
    distinct = {id(x): x for x in contents.arrays.values() if x is not None}
    with space.activate():
        placed = {key: kept(space.from_host(x)) for key, x in distinct.items()}
    contents.arrays.update({position: placed.get(id(x)) for position, x in contents.arrays.items()})
    return contents


def _tree(pairs: Any, count: int) -> Pairs:
    _require(is_tree(_pairs(pairs), count), "pairs")
    return _pairs(pairs)


def _pairs(pairs: Any) -> Pairs:
    _require(all(type(a) is type(b) is int and min(a, b) >= 0 for a, b in pairs), "pairs")
    return tuple(pairs)


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest of the plan")
