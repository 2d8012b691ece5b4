"""What is timed: the suites of cases, and the work that a case stands for."""

import json
from collections.abc import Iterable
from math import prod
from operator import index
from pathlib import Path
from typing import NamedTuple

import opt_einsum

from dotgen.core.dtypes import BY_NAME, DType, result_for

TABLES = ("tensors", "applications", "dtypes", "overhead")
OTHER_PRODUCTS = ("ragged", "semirings")


class Case(NamedTuple):
    """The spec has an explicit output and no ellipsis, and no extent broadcasts."""

    suite: str
    name: str
    spec: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str

    @property
    def key(self) -> str:
        return f"{self.suite}/{self.name}"

    @property
    def is_ragged(self) -> bool:
        """Each row then meets one matrix only."""
        return self.suite == "ragged"

    @property
    def semiring(self) -> str:
        return self.name.partition("/")[0] if self.suite == "semirings" else ""

    @property
    def is_ordinary(self) -> bool:
        return self.suite not in OTHER_PRODUCTS

    @property
    def terms(self) -> list[str]:
        return self.spec.partition("->")[0].split(",")

    @property
    def output(self) -> str:
        return self.spec.partition("->")[2]

    @property
    def extents(self) -> dict[str, int]:
        pairs = zip(self.terms, self.shapes, strict=True)
        return {label: n for term, shape in pairs for label, n in zip(term, shape, strict=True)}

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(self.extents[label] for label in self.output)

    @property
    def result_dtype(self) -> DType:
        only_moves = len(self.terms) == 1 and set(self.extents) == set(self.output)
        return BY_NAME[self.dtype] if only_moves else result_for(BY_NAME[self.dtype])

    @property
    def bytes(self) -> int:
        """The least traffic: each operand read once, and the result written once."""
        read = sum(map(prod, self.shapes)) * BY_NAME[self.dtype].itemsize
        return read + prod(self.result_shape) * self.result_dtype.itemsize

    @property
    def flops(self) -> int:
        """The real operations in opt_einsum's order, so that every engine is credited with the same work."""
        shapes = (self.shapes[0], (1, *self.shapes[1][1:])) if self.is_ragged else self.shapes
        _, info = opt_einsum.contract_path(self.spec, *shapes, shapes=True, optimize="auto-hq")
        return int(info.opt_cost) * (4 if self.dtype.startswith("complex") else 1)


def from_extents(suite: str, name: str, spec: str, extents: dict[str, int], dtype: str) -> Case:
    terms = spec.partition("->")[0].split(",")
    return Case(suite, name, spec, tuple(tuple(extents[label] for label in term) for term in terms), dtype)


def shrunk(case: Case, most_products: int) -> Case:
    """Return the case with its longest extents halved, as often as it takes."""
    extents = case.extents
    while prod(extents.values()) > most_products:
        longest = max(extents, key=extents.__getitem__)
        extents[longest] -= extents[longest] // 2
    return from_extents(case.suite, case.name, case.spec, extents, case.dtype)


def read_table(suite: str, device: str) -> list[Case]:
    cases = []
    for line in (Path(__file__).parent / "suites" / f"{suite}.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            name, dtype, spec, on_cpu, on_gpu = (cell.strip() for cell in line.split("|"))
            settings = on_cpu.split() + (on_gpu.split() if device == "cuda" else [])
            extents = {setting[0]: int(setting[2:]) for setting in settings}
            cases.append(from_extents(suite, name, spec, extents, dtype))
    return cases


def read_jsonl(path: Path) -> list[Case]:
    """Return the cases in a file with one object a line: name, spec, shapes, dtype, and optionally suite."""
    cases = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                shapes = tuple(tuple(map(index, shape)) for shape in row["shapes"])
                spec = row["spec"].replace(" ", "")
                cases.append(
                    _checked(Case(row.get("suite", path.stem), row["name"], spec, shapes, row["dtype"]))
                )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path}, line {number}, is not a case: {error!r}") from None
    return cases


def _checked(case: Case) -> Case:
    if not isinstance(case.suite, str) or not isinstance(case.name, str):
        raise ValueError("the name and the suite must be strings")
    if case.spec.count("->") != 1 or "." in case.spec:
        raise ValueError("the spec needs a '->', and may have no ellipsis")
    if len(set(case.output) & set("".join(case.terms))) < len(case.output):
        raise ValueError("a label of the output repeats, or no operand has it")
    if case.dtype not in BY_NAME:
        raise ValueError("the dtype must be one of dotgen's")
    if case != from_extents(case.suite, case.name, case.spec, case.extents, case.dtype):
        raise ValueError("a label has two extents")
    if min((*case.extents.values(), *case.result_shape), default=1) < 1:
        raise ValueError("an extent is not positive")
    return case


def to_jsonl(cases: Iterable[Case]) -> str:
    return "".join(json.dumps(case._asdict()) + "\n" for case in cases)
