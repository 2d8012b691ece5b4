"""The check of the aarch64 disassembly finds each kind of fault, in listings that are made up."""

import pytest

from tests.aarch64.neon import faults

NAME = "tile<Plain<float>, 2, 1>"
LOAD, FIRST, SECOND = "ldr\tq2, [x0]", "fmla\tv0.4s, v2.4s, v3.s[0]", "fmla\tv1.4s, v2.4s, v4.s[0]"


def faults_of(*loop, before="nop"):
    name = "void dotgen::(anonymous namespace)::tile<dotgen::(anonymous namespace)::Plain<float>, 2, 1>(int)"
    code = [before, *loop, f"b.ne\t1004 <{name}+0x4>  // b.any", "ret"]
    lines = "".join(f"    {0x1000 + 4 * i:x}:\t{text}\n" for i, text in enumerate(code))
    return [line for line in faults(f"0000000000001000 <{name}>:\n{lines}")[1] if line.startswith(NAME)]


def test_a_clean_loop_passes_whatever_lies_outside_it():
    assert faults_of(LOAD, FIRST, SECOND, before="str\tq8, [sp, #16]") == []


@pytest.mark.parametrize(
    ("last", "fault"),
    [
        ([], "no loop with 2"),
        (["fmla\tv1.2s, v2.2s, v4.s[0]"], "no loop with 2"),
        ([SECOND, "str\tq1, [sp, #160]"], "on the stack"),
        ([SECOND, "ldp\tq1, q5, [x29, #-32]"], "on the stack"),
        ([SECOND, "fmadd\ts5, s6, s7, s5"], "scalars"),
        ([SECOND, "mov\tv5.d[1], x3"], "general registers"),
        ([SECOND, "bl\t2000 <memcpy@plt>"], "calls"),
    ],
)
def test_a_faulty_loop_is_reported(last, fault):
    (found,) = faults_of(LOAD, FIRST, *last)
    assert fault in found


def test_a_kernel_that_is_not_found_is_a_fault():
    found = faults("")[1]
    assert "dot<Complex<double>> is missing" in found
    assert any(line.startswith("transpose<4> has no loop") for line in found)
