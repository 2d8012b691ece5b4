"""One PTX instruction as a C++ statement, by NVIDIA's PTX manual. An approximate one is computed exactly."""

import re
from typing import NamedTuple

_TYPE = re.compile(r"([usbf])(8|16|32|64)|pred|tf32|b?f16(x2)?|e4m3x2")
_ROUNDING = {"rz": "kTowardZero", "rm": "kDownward", "rp": "kUpward"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "({0} < {1} || {0} > {1})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "!__builtin_isunordered({0}, {1})",
    "nan": "__builtin_isunordered({0}, {1})",
}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_COMMON = {"mov": "{0}", "add": "{0} + {1}", "sub": "{0} - {1}", "neg": "-{0}"}
_OF_FLOATS = {
    **_COMMON,
    **{name: f"__builtin_{name}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rcp": "1 / {0}",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "fma": "fused({0}, {1}, {2})",
    "mad": "fused({0}, {1}, {2})",
    "abs": "__builtin_fabs({0})",
    "min": "__builtin_fmin({0}, {1})",
    "max": "__builtin_fmax({0}, {1})",
    "ex2": "__builtin_exp2({0})",
    "lg2": "__builtin_log2({0})",
    "copysign": "__builtin_copysign({1}, {0})",
}
_OF_INTEGERS = {
    **_COMMON,
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _BITWISE.items()},
    "not": "~{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "popc": "__builtin_popcountll({0})",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} < {1} ? {1} : {0}",
    "div": "{1} ? i128({0}) / {1} : -1",
    "rem": "{1} ? i128({0}) % {1} : {0}",
}
# In prelude.h. Their first so many operands have the instruction's type, and the rest are u32.
_HELPERS = {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2, "clz": 1, "brev": 1, "prmt": 3, "lop3": 3, "shf": 2}
_TESTS = {
    "finite": "isfinite({})",
    "infinite": "isinf({})",
    "notanumber": "isnan({})",
    "number": "isnan({})^1",
}
_ATOMICS = {**_OF_INTEGERS, "exch": "{1}", "cas": "{0} == {1} ? {2} : {0}"}
_MMA = {"f16": "Half", "bf16": "BFloat", "tf32": "Tf32", "f64": "Double", "s8": "Signed", "u8": "Unsigned"}
_SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.([xyz])|%laneid")


def c_name(name):
    return "_" + name.replace("%", "r_").replace("$", "d_")


def bytes_of(kind):
    return 4 if kind.endswith("x2") else int(re.sub(r"\D", "", kind) or 8) // 8


def _member(kind):
    """Return the member of `Register` that holds a value of this type."""
    return f"u{8 * bytes_of(kind)}_" if kind[0] in "bpt" or kind.endswith("x2") else f"{kind}_"


class Operands:
    """Reads and writes operands. `variables` has the address of each named one."""

    def __init__(self):
        self.variables, self.targets = {}, {}

    def bits(self, text):
        """Return a literal or a variable's address."""
        if number := re.fullmatch(r"0[fFdD]([0-9a-fA-F]+)", text):
            return f"0x{number[1]}ull"
        name, _, offset = text.removeprefix("generic(").replace(")", "").partition("+")
        return f"{self.variables[name]} + {offset or 0}" if name in self.variables else f"u64({text})"

    def register(self, text):
        if special := _SPECIAL.fullmatch(text):
            value = f"{special[1]}({'xyz'.index(special[2])})" if special[1] else "emulator_thread % 32"
        elif text[0] in "-0123456789" or text.partition("+")[0] in self.variables:
            value = self.bits(text)
        else:
            return "sink" if text == "_" else c_name(text)
        return f"Register{{{value}}}"

    def read(self, text, kind):
        if text.startswith("!"):
            return f"!{self.read(text[1:], kind)}"
        value = f"{self.register(text)}.{_member(kind)}"
        return {"pred": f"({value} & 1)", "bf16": f"from_bfloat({value})", "f16": f"double({value})"}.get(
            kind, value
        )

    def write(self, text, kind, value):
        """A register may be wider than the type, so an integer fills all of it."""
        if kind in ("f16", "f32", "f64"):
            return f"{self.register(text)}.{kind}_ = {value};"
        value = f"to_bfloat({value})" if kind == "bf16" else f"{_member(kind)[:-1]}({value})"
        return f"{self.register(text)}.u64_ = {value};"

    def address(self, text, space):
        base, _, offset = text.strip("[]").partition("+")
        if space == "shared":
            return f"shared({self.read(base, 'u32')} + {offset or 0})"
        return f"{self.read(base, 'u64')} + {offset or 0}"


class _Instruction(NamedTuple):
    name: str
    words: list[str]
    types: list[str]
    given: list[str]

    def among(self, choices, default=None):
        return next((word for word in self.words if word in choices), default)


def _items(text):
    return re.findall(r"[^{}(),]+", text)


def statement(text, operands):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?([\w.:]+)(.*)", text, re.DOTALL).groups()
    name, *words = [word.partition("::")[0] for word in opcode.split(".")]
    given = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,]+", re.sub(r"\s", "", rest))
    instruction = _Instruction(name, words, [word for word in words if _TYPE.fullmatch(word)], given)
    try:
        code = globals().get(f"_op_{name}", _arithmetic)(instruction, operands)
    except (KeyError, IndexError, ValueError):
        raise NotImplementedError(f"the emulated driver cannot translate {text!r}") from None
    if rounding := instruction.among(_ROUNDING):
        code = f"fesetround({_ROUNDING[rounding]}); {code} fesetround(0);"
    return f"if ({operands.read(guard, 'pred')}) {{ {code} }}" if guard else f"{{ {code} }}"


def _flushed(instruction, kind, value):
    return f"flushed(float({value}))" if "ftz" in instruction.words and kind == "f32" else value


def _float_result(instruction, operands, kind, value):
    value = f"saturated({value})" if "sat" in instruction.words else value
    return operands.write(instruction.given[0], kind, _flushed(instruction, kind, value))


def _arithmetic(instruction, operands):
    name, words, (kind,), (target, *sources) = instruction
    values = [_flushed(instruction, kind, operands.read(x, kind)) for x in sources]
    if kind in ("f16", "bf16", "f32", "f64"):
        value = _OF_FLOATS[name].format(*values)
        value = (
            f'{_COMPARISONS["nan"].format(*values)} ? __builtin_nan("") : {value}'
            if "NaN" in words
            else value
        )
        return _float_result(instruction, operands, kind, value)
    if name in _HELPERS:
        counts = [operands.read(x, "u32") for x in sources[_HELPERS[name] :]]
        flags = [str(int(word in words)) for word in ("l", "clamp")] if name == "shf" else []
        return operands.write(target, kind, f"{name}({', '.join(values[: _HELPERS[name]] + counts + flags)})")
    if kind.endswith("x2") or "sat" in words:
        raise KeyError(kind)
    width, carried = 8 * bytes_of(kind), " + carry.u64_" * name.endswith("c")
    if name in ("mul", "mad", "madc"):
        kind = f"{kind[0]}{2 * width}" if "wide" in words else kind
        product = f"{_member(kind)[:-1]}(i128({values[0]}) * {values[1]} >> {width * ('hi' in words)})"
        value = " + ".join([f"i128({product})", *[operands.read(x, kind) for x in sources[2:]]]) + carried
    elif "cc" in words or name in ("addc", "subc"):
        value = f"i128({values[0]}) {'+' if name.startswith('add') else '-'} (i128({values[1]}){carried})"
    else:
        value = _OF_INTEGERS[name].format(*values)
    if "cc" in words:
        return f"i128 sum = {value}; carry.u64_ = sum >> {width} & 1; {operands.write(target, kind, 'sum')}"
    return operands.write(target, kind, value)


def _op_mov(instruction, operands):
    (kind,), (target, source) = instruction.types, instruction.given
    targets, sources, width = _items(target), _items(source), 8 * bytes_of(kind)
    part = width // len(sources)
    joined = " | ".join(f"u64({operands.read(x, f'u{part}')}) << {n * part}" for n, x in enumerate(sources))
    part = width // len(targets)
    writes = [operands.write(x, f"u{part}", f"bits >> {n * part}") for n, x in enumerate(targets)]
    return f"u64 bits = {joined}; {' '.join(writes)}"


def _op_selp(instruction, operands):
    (kind,), (target, first, second, choice) = instruction.types, instruction.given
    raw = f"u{8 * bytes_of(kind)}"
    value = f"{operands.read(choice, 'pred')} ? {operands.read(first, raw)} : {operands.read(second, raw)}"
    return operands.write(target, raw, value)


def _op_setp(instruction, operands):
    (kind,), (targets, *sources) = instruction.types, instruction.given
    values = [_flushed(instruction, kind, operands.read(x, kind)) for x in sources[:2]]
    joined = (
        f" {_BITWISE[instruction.among(_BITWISE)]} {operands.read(sources[2], 'pred')}" if sources[2:] else ""
    )
    writes = [operands.write(x, "pred", f"{'!' * n}holds{joined}") for n, x in enumerate(targets.split("|"))]
    return f"bool holds = {_COMPARISONS[instruction.words[0]].format(*values)}; {' '.join(writes)}"


def _op_testp(instruction, operands):
    test = _TESTS[instruction.words[0]].format(operands.read(instruction.given[1], instruction.types[0]))
    return operands.write(instruction.given[0], "pred", f"bool(__builtin_{test})")


def _op_dp4a(instruction, operands):
    """dp2a multiplies two halves of its first operand by the low or the high two bytes of its second."""
    (left, right), (target, a, b, c) = instruction.types, instruction.given
    count, first = int(instruction.name[2]), 2 * ("hi" in instruction.words)
    width, (a, b, c) = 32 // count, (operands.read(x, "u32") for x in (a, b, c))
    terms = [
        f"{left[0]}{width}({a} >> {n * width}) * {right[0]}8({b} >> {8 * (first + n)})" for n in range(count)
    ]
    return operands.write(target, "u32", " + ".join([c, *terms]))


_op_dp2a = _op_dp4a


def _op_cvt(instruction, operands):
    (to, kind), (target, *sources) = instruction.types, instruction.given
    if (to, kind) == ("f16x2", "e4m3x2"):
        pair = operands.read(sources[0], "u16")
        return operands.write(target, "u32", f"half_of_e4m3({pair} >> 8) << 16 | half_of_e4m3({pair})")
    value = _flushed(instruction, kind, operands.read(sources[0], kind))
    if whole := instruction.among(_TO_WHOLE):
        value = f"__builtin_{_TO_WHOLE[whole]}({value})"
    if to.endswith("x2"):
        halves = [operands.write("_", to[:-2], operands.read(x, kind)) for x in sources]
        joined = operands.write(target, "u32", "high << 16 | sink.u16_")
        return f"{halves[0]} u32 high = sink.u16_; {halves[1]} {joined}"
    if to == "tf32":
        return operands.write(target, to, f"to_tf32({value}, {int('rna' in instruction.words)})")
    if to[0] in "us":
        clamps = whole or "sat" in instruction.words
        return operands.write(target, to, f"clamped<{to}>({value})" if clamps else value)
    return _float_result(instruction, operands, to, value)


def _op_cvta(instruction, operands):
    value = operands.read(instruction.given[1], "u64")
    if "shared" in instruction.words:
        value = f"{'u32' if 'to' in instruction.words else 'shared'}({value})"
    return operands.write(instruction.given[0], "u64", value)


def _op_isspacep(instruction, operands):
    tag = {"global": 0, "shared": "kSharedTag", "local": "kOwnTag"}[instruction.words[0]]
    address = operands.read(instruction.given[1], "u64")
    return operands.write(instruction.given[0], "pred", f"({address} & (kSharedTag | kOwnTag)) == {tag}")


def _access(instruction, operands, place, count):
    """Return an array for the values, their type, and a call of `load` or `store` without its name."""
    (kind,) = instruction.types
    raw = kind if kind[0] == "s" else f"u{8 * bytes_of(kind)}"
    address = operands.address(place, instruction.among(["shared"]))
    return f"{raw} items[{count}];", raw, f"({address}, items, sizeof items);"


def _op_ld(instruction, operands):
    targets = _items(instruction.given[0])
    array, raw, call = _access(instruction, operands, instruction.given[1], len(targets))
    return f"{array} load{call} " + " ".join(
        operands.write(x, raw, f"items[{n}]") for n, x in enumerate(targets)
    )


def _op_st(instruction, operands):
    sources = _items(instruction.given[1])
    array, raw, call = _access(instruction, operands, instruction.given[0], len(sources))
    filling = " ".join(f"items[{n}] = {operands.read(x, raw)};" for n, x in enumerate(sources))
    return f"{array} {filling} store{call}"


def _op_atom(instruction, operands):
    """Threads take turns, so a load and a store are atomic."""
    (kind,), (target, place, *sources) = instruction.types, instruction.given
    array, raw, call = _access(instruction, operands, place, 1)
    values = [operands.read(x, kind) for x in ("_", *sources)]
    update = operands.write("_", kind, _ATOMICS[instruction.among(_ATOMICS)].format(*values))
    steps = f"{array} load{call} {raw} old = sink.{raw}_ = items[0]; {update} items[0] = sink.{raw}_;"
    return f"{steps} store{call} {operands.write(target, raw, 'old')}"


def _op_red(instruction, operands):
    return _op_atom(instruction._replace(given=["_", *instruction.given]), operands)


def _op_bra(instruction, operands):
    return f"goto {c_name(instruction.given[0])};"


def _op_brx(instruction, operands):
    index, table = instruction.given
    cases = " ".join(f"case {n}: goto {c_name(x)};" for n, x in enumerate(operands.targets[table]))
    return f"switch ({operands.read(index, 'u32')}) {{ {cases} }}"


def _op_call(instruction, operands):
    (function,) = [x for x in instruction.given if x[0] != "("]
    places = [
        f"(char*){c_name(x)}" for listed in instruction.given if listed[0] == "(" for x in _items(listed)
    ]
    return f"{c_name(function)}({', '.join(places)});"


def _op_ret(instruction, operands):
    return "return;"


def _op_trap(instruction, operands):
    return "trap();"


def _op_membar(instruction, operands):
    return ""


def _op_bar(instruction, operands):
    return (
        "emulator_shuffle(0, 0);"
        if "warp" in instruction.words
        else {"sync": "emulator_barrier();"}[instruction.words[0]]
    )


_op_exit, _op_fence, _op_barrier, _op_ldu = _op_ret, _op_membar, _op_bar, _op_ld


def _op_shfl(instruction, operands):
    target, _, valid = instruction.given[0].partition("|")
    value, lane, bounds, members = (operands.read(x, "u32") for x in instruction.given[1:])
    mode = ("up", "down", "bfly", "idx").index(instruction.words[1])
    call = f"shuffle({mode}, {value}, {lane}, {bounds}, {members}, {operands.register(valid or '_')})"
    return operands.write(target, "u32", call)


def _op_cp(instruction, operands):
    if "commit_group" in instruction.words:
        return "emulator_commit();"
    if "wait_group" in instruction.words:
        return f"emulator_wait({instruction.given[0]});"
    target, source, *sizes = instruction.given
    addresses = f"u32({operands.address(target, 'shared')}), (void*)({operands.address(source, None)})"
    return f"emulator_copy_async({addresses}, {sizes[0]}, {operands.read(sizes[-1], 'u32')});"


def _op_ldmatrix(instruction, operands):
    targets, address = _items(instruction.given[0]), operands.address(instruction.given[1], "shared")
    call = (
        f"emulator_load_matrices(u32({address}), {len(targets)}, {int('trans' in instruction.words)}, items);"
    )
    return f"u32 items[4]; {call} " + " ".join(
        operands.write(x, "u32", f"items[{n}]") for n, x in enumerate(targets)
    )


def _op_mma(instruction, operands):
    """The emulator has the shape with 16 rows, 8 columns, and 32 bytes or 8 doubles of k."""
    _, left, right, _ = instruction.types
    depth = 8 if left == "f64" else 32 // bytes_of(left)
    if instruction.words[2:5] != [f"m16n8k{depth}", "row", "col"] or instruction.types[0] == "f16":
        raise KeyError(depth)
    raw = "u64" if left == "f64" else "u32"
    targets, *sources = map(_items, instruction.given)
    arrays = [
        f"{raw} {name}[] = {{{', '.join(operands.read(x, raw) for x in items)}}};"
        for name, items in zip("abc", sources, strict=True)
    ]
    call = f"emulator_mma(kMma{_MMA[left]}, kMma{_MMA[right]}, c, a, b);"
    return " ".join([*arrays, call, *[operands.write(x, raw, f"c[{n}]") for n, x in enumerate(targets)]])
