"""Write the few lines that instantiate a kernel. They come from fixed tables, never from a user's text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dotgen.backends.cuda.arguments import Format
from dotgen.backends.cuda.device import Source
from dotgen.backends.cuda.loops import dtypes_of
from dotgen.backends.cuda.recipes import Kernel
from dotgen.core import activations, dtypes, semirings
from dotgen.core.dtypes import DType
from dotgen.core.epilogue import PLAIN
from dotgen.lowering.contraction import Map
from dotgen.lowering.fused import AnyWork, Chain
from dotgen.opset.ufuncs import ARITY

# For each op of a Map, its name in map/ops.cuh.
OPERATIONS = {op: f"Op::{op}" for op in (*ARITY, "astype", "advance", "shifted")}

_SPELLINGS = {
    **{dtype.name: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in dtypes.INTEGERS},
    "float16": "Half",
    "bfloat16": "BFloat",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}
# Each dtype's type in numbers.cuh. Any other than those above has its own name, in camel case.
STORED = {x: _SPELLINGS.get(name, name.title().replace("_", "")) for name, x in dtypes.BY_NAME.items()}
_ARRAYS = ("Lhs", "Rhs", "Addend", "Out")
_PACKAGE = Path(__file__).parents[2]


def source_of(kernel: Kernel, work: AnyWork, form: Format) -> Source:
    name = f"dotgen_{kernel.family}"
    members = "".join(f"  {line}\n" for line in (*_types(kernel, work), *_members(kernel)))
    counts = f"#define ARRAY_COUNT {form.arrays}\n#define STEP_COUNT {form.steps}\n" * (form.steps > 1)
    text = (
        f"#define INDEX_BITS {form.index_bits}\n"
        f"#define MODE_CAPACITY {form.mode_capacity}\n"
        f'{counts}#include "{kernel.family}.cuh"\n'
        f"struct Config {{\n{members}}};\n"
        f"KERNEL({name}, {kernel.threads}, {kernel.resident}) {{ {kernel.family}<Config>(arguments); }}\n"
    )
    return Source(name, text, headers_of(f"{kernel.family}.cuh"))


def sum_type(accumulator: DType, semiring: str) -> str:
    if semiring:
        ring = "LogRing" if semiring in semirings.LOGS else "Ring"
        return f"{ring}<Semiring({semirings.CODES[semiring]}), {STORED[accumulator]}>"
    if accumulator.kind in "iu":
        return "u64" if accumulator.itemsize == 8 else "u32"
    return "Truth" if accumulator.kind == "b" else STORED[accumulator]


def _types(kernel: Kernel, work: AnyWork) -> Iterator[str]:
    """A `coded` kernel reads its operands' dtypes at run time."""
    if isinstance(work, Chain):
        *earlier, last = (
            [*_types(kernel, step), f"static constexpr bool is_plain = {int(step.epilogue == PLAIN)};"]
            for step in work.steps
        )
        yield from _list("EarlierTypes", earlier)
        yield _struct("LastTypes", last)
        return
    coded = getattr(kernel, "coded", False)
    names = ["Absent" if dtype is None else STORED[dtype] for dtype in dtypes_of(work)]
    out = names[-1]
    if isinstance(work, Map):
        yield f"using Operation = Elementwise<{OPERATIONS[work.op]}, {out}>;"
        if coded:
            converts = work.op == "astype"
            names = [name if name == "Absent" else f"Coded<{out if converts else name}>" for name in names]
    else:
        total = sum_type(work.accumulator, work.semiring)
        activation = work.epilogue.activation
        code = -1 if coded else 0 if activation is None else activations.CODES[activation.name]
        yield f"using Sum = {total};"
        yield f"static constexpr int activation = {code};"
        if coded:
            names = [*[f"Coded<{total}>"] * 3, f"Coded<{out}>"]
        else:
            yield f"static constexpr bool conjugate_lhs = {int(work.conjugate_lhs)};"
            yield f"static constexpr bool conjugate_rhs = {int(work.conjugate_rhs)};"
    for array, name in zip(_ARRAYS, names, strict=True):
        yield f"using {array} = {name};"


def _members(config: Any) -> Iterator[str]:
    """A dataclass becomes a struct, a tuple of numbers an `Ints`, and any other tuple a `List`."""
    for name, value in vars(config).items():
        title = name.title().replace("_", "")
        if is_dataclass(value):
            yield _struct(title, _members(value))
        elif isinstance(value, np.dtype):
            yield f"using {title} = {'Truth' if value.kind == 'b' else STORED[value]};"
        elif isinstance(value, tuple) and any(map(is_dataclass, value)):
            yield from _list(title, list(map(_members, value)))
        elif isinstance(value, tuple):
            yield f"using {title} = {_numbers(value)};"
        elif value is not None:
            yield f"static constexpr {'bool' if isinstance(value, bool) else 'int'} {name} = {int(value)};"


def _struct(name: str, members: Iterable[str]) -> str:
    return f"struct {name} {{ {' '.join(members)} }};"


def _list(name: str, structs: Sequence[Iterable[str]]) -> Iterator[str]:
    names = [f"{name}{number}" for number in range(len(structs))]
    yield from map(_struct, names, structs)
    yield f"using {name} = List<{', '.join(names)}>;"


def _numbers(values: tuple[Any, ...]) -> str:
    if all(isinstance(value, tuple) for value in values):
        return f"List<{', '.join(map(_numbers, values))}>"
    return f"Ints<{', '.join([str(int(value)) for value in values])}>"


def kernel_folder() -> Path:
    """Return where the headers are: inside an installed package, or beside it in a checkout."""
    installed = _PACKAGE / "kernels" / "cuda"
    return installed if installed.is_dir() else _PACKAGE.parent / "kernels" / "cuda"


@cache
def headers_of(name: str) -> dict[str, str]:
    text = (kernel_folder() / name).read_text(encoding="utf-8")
    found = {name: text}
    for included in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
        found |= headers_of(included)
    return found
