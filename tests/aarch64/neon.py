"""What the inner loop of each hot kernel must hold on aarch64, judged from the disassembly."""

import re
from typing import NamedTuple

from tests.aarch64.disassembly import functions, inner_loops


class Arithmetic(NamedTuple):
    instruction: str  # a pattern for those that multiply whole vectors
    count: int  # of them for one vector of results
    forms: tuple[str, ...]


_LANEWISE = ("lanes", "dot")
_ALL_BUT_OUTER = ("tile", *_LANEWISE)
_ALL = ("outer", *_ALL_BUT_OUTER)
ARITHMETICS = {
    "Plain<float>": Arithmetic(r"fmla v\d+\.4s", 1, _ALL),
    "Plain<double>": Arithmetic(r"fmla v\d+\.2d", 1, _ALL),
    "Complex<float>": Arithmetic(r"fmla v\d+\.4s", 2, _ALL),
    "Complex<double>": Arithmetic(r"fmla v\d+\.2d", 2, _ALL),
    "Plain<unsigned char>": Arithmetic(r"mla v\d+\.16b", 1, _LANEWISE),
    "Plain<unsigned short>": Arithmetic(r"mla v\d+\.8h", 1, _LANEWISE),
    "Plain<unsigned int>": Arithmetic(r"(mla|mul) v\d+\.4s", 1, _ALL),
    "Plain<unsigned long>": Arithmetic(r"um(la|ul)l v\d+\.2d|(mla|mul) v\d+\.4s", 2, _ALL),
    "Pairs": Arithmetic(r"smlal2? v\d+\.4s", 2, ("tile",)),
    "Bools": Arithmetic(r"umin v\d+\.16b", 1, _LANEWISE),
    "Bits": Arithmetic(r"and v\d+\.16b", 1, ("tile",)),
    "LogSum<float>": Arithmetic(r"fmla v\d+\.4s", 4, _ALL_BUT_OUTER),
    "LogSum<double>": Arithmetic(r"fmla v\d+\.2d", 4, _ALL_BUT_OUTER),
    "Tagged<float>": Arithmetic(r"fadd v\d+\.4s", 1, _ALL_BUT_OUTER),
    "Tagged<double>": Arithmetic(r"fadd v\d+\.2d", 1, _ALL_BUT_OUTER),
}
for _code, _times in ((1, "fadd"), (2, "fadd"), (3, "fmul")):
    for _type, _lanes in (("float", "4s"), ("double", "2d")):
        for _name, _forms in (("Extreme", ("tile",)), ("CheckedExtreme", _LANEWISE)):
            ARITHMETICS[f"{_name}<{_type}, {_code}>"] = Arithmetic(rf"{_times} v\d+\.{_lanes}", 1, _forms)
ARITHMETICS |= {f"Saturating<{code}>": Arithmetic(r"add v\d+\.2d", 1, _ALL_BUT_OUTER) for code in (1, 2)}
# No instruction set has a vector product of int64 that tells of an overflow.
SCALAR = ("Saturating<3>",)

# Functions that move numbers, and an instruction that one of their loops must have.
MOVES = {
    "convert<Float16, float>": r"fcvtl v\d+\.4s",
    "convert<float, Float16>": r"fcvtn v\d+\.4h",
    "convert<BFloat16, float>": r"shll v\d+\.4s",
    "convert<float, BFloat16>": r"add v\d+\.4s",
    "convert<float, double>": r"fcvtl v\d+\.2d",
    "convert<double, float>": r"fcvtn v\d+\.2s",
    "convert<signed char, unsigned short>": r"sxtl v\d+\.8h",
    "condense<unsigned short, 2>": r"orr v\d+\.16b",
    "transpose<1>": r"zip1 v\d+\.16b",
    "transpose<2>": r"zip1 v\d+\.8h",
    "transpose<4>": r"zip1 v\d+\.4s",
    "transpose<8>": r"zip1 v\d+\.2d",
    "split_channels<unsigned char, 3>": r"ld3 ",
    "join_channels<unsigned char, 3>": r"st3 ",
}

BANNED = {
    "keeps a vector on the stack": r"(ld|st)\w+ \{?[vqds]\d.*\[(sp|x29)\b",
    "multiplies scalars": r"(fn?m(ul|add|sub)|mul|madd) [sdwx]\d",
    "moves lanes through general registers": r"(fmov|[su]?mov) ([wx]\d+, [vds]\d|[vds]\S+, [wx]\d)",
    "calls a function": r"blr? ",
}

_KERNEL = re.compile(r"(tile|lanes|dot|outer)<(.+?)(?:, (\d), (\d))?>")


def _count(pattern, loop):
    return sum(bool(re.match(pattern, text)) for text in loop)


def loop_faults(code, instruction, least):
    """A loop must have `least` such instructions, and no loop that has any may hold a banned one."""
    loops = [loop for loop in inner_loops(code) if _count(instruction, loop)]
    if not any(_count(instruction, loop) >= least for loop in loops):
        yield f"has no loop with {least} of `{instruction}`"
    for fault, pattern in BANNED.items():
        if found := [text for loop in loops for text in loop if re.match(pattern, text)]:
            yield f"{fault} in its loop: {found[0]}"


def faults(listing):
    """Return how many functions were judged, and a line for each fault."""
    code = functions(listing)
    wanted = {name: (instruction, 1) for name, instruction in MOVES.items()}
    unseen = {(form, name) for name, arithmetic in ARITHMETICS.items() for form in arithmetic.forms}
    found = []
    for kernel in filter(None, map(_KERNEL.fullmatch, code)):
        form, name, rows, cols = kernel.groups("1")
        unseen.discard((form, name))
        if arithmetic := ARITHMETICS.get(name):
            wanted[kernel[0]] = arithmetic.instruction, arithmetic.count * int(rows) * int(cols)
        elif name not in SCALAR:
            found.append(f"{kernel[0]} has an arithmetic that ARITHMETICS lacks")
    found += [f"{form}<{name}> is missing" for form, name in sorted(unseen)]
    for name, (instruction, least) in wanted.items():
        found += [f"{name} {fault}" for fault in loop_faults(code.get(name, []), instruction, least)]
    return len(wanted), found
