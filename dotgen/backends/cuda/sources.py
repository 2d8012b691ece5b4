"""Write the few lines that instantiate a kernel. They come from fixed tables, never from a user's text."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dotgen.backends.cuda.arguments import Format
from dotgen.backends.cuda.device import Source
from dotgen.backends.cuda.loops import dtypes_of
from dotgen.backends.cuda.recipes import Kernel
from dotgen.core import activations, dtypes
from dotgen.core.bfloat16 import bfloat16
from dotgen.core.dtypes import DType
from dotgen.ir.elementwise import ARITY
from dotgen.lowering.contraction import Map, Work

# For each op of a Map, its name in map/ops.cuh.
OPERATIONS = {op: f"Op::{op}" for op in (*ARITY, "astype", "advance", "shifted")}

STORED = {
    dtypes.BOOL: "Bool",
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in dtypes.INTEGERS},
    dtypes.FLOAT16: "Half",
    bfloat16(): "BFloat",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    dtypes.COMPLEX64: "Complex<float>",
    dtypes.COMPLEX128: "Complex<double>",
}
_ARRAYS = ("Lhs", "Rhs", "Addend", "Out")
_PACKAGE = Path(__file__).parents[2]


def source_of(kernel: Kernel, work: Work, form: Format) -> Source:
    name = f"dotgen_{kernel.family}"
    members = "".join(f"  {line}\n" for line in (*_types(kernel, work), *_members(kernel)))
    text = (
        f"#define INDEX_BITS {form.index_bits}\n"
        f"#define MODE_CAPACITY {form.mode_capacity}\n"
        f'#include "{kernel.family}.cuh"\n'
        f"struct Config {{\n{members}}};\n"
        f"KERNEL({name}, {kernel.threads}, {kernel.resident}) {{ {kernel.family}<Config>(arguments); }}\n"
    )
    return Source(name, text, headers_of(f"{kernel.family}.cuh"))


def sum_type(accumulator: DType) -> str:
    if accumulator.kind in "iu":
        return "u64" if accumulator.itemsize == 8 else "u32"
    return "Truth" if accumulator.kind == "b" else STORED[accumulator]


def _types(kernel: Kernel, work: Work) -> Iterator[str]:
    """A `coded` kernel reads its operands' dtypes at run time."""
    coded = getattr(kernel, "coded", False)
    names = ["Absent" if dtype is None else STORED[dtype] for dtype in dtypes_of(work)]
    out = names[-1]
    if isinstance(work, Map):
        yield f"using Operation = Elementwise<{OPERATIONS[work.op]}, {out}>;"
        if coded:
            converts = work.op == "astype"
            names = [name if name == "Absent" else f"Coded<{out if converts else name}>" for name in names]
    else:
        total = sum_type(work.accumulator)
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
    for name, value in vars(config).items():
        if is_dataclass(value):
            yield f"struct {name.title()} {{ {' '.join(_members(value))} }};"
        elif isinstance(value, np.dtype):
            yield f"using {name.title()} = {'Truth' if value.kind == 'b' else STORED[value]};"
        else:
            yield f"static constexpr {'bool' if isinstance(value, bool) else 'int'} {name} = {int(value)};"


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
