"""The functions of an aarch64 library, and their innermost loops."""

import re
import subprocess
from typing import NamedTuple

_BRANCH = re.compile(r"(b|b\.\w+|[ct]bn?z) (?:.*, )?([0-9a-f]+)$")


class Instruction(NamedTuple):
    address: int
    text: str  # as "fmla v0.4s, v1.4s, v2.s[0]"


def disassemble(library):
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--demangle", "--no-show-raw-insn", library]
    return subprocess.check_output(command, text=True)


def functions(listing):
    """Return the instructions of each function, by a name such as `tile<Plain<float>, 6, 4>`."""
    listing = re.sub(r"dotgen::|\(anonymous namespace\)::", "", listing)
    listing = listing.replace("(Semiring)", "")
    found = {}
    for name, body in re.findall(r"^[0-9a-f]+ <(?:void |bool )?(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        lines = re.findall(r"^ *([0-9a-f]+):\t([^<\n]*?)\s*(?:<.*|//.*)?$", body, re.MULTILINE)
        code = [Instruction(int(address, 16), text.replace("\t", " ")) for address, text in lines]
        found.setdefault(name.partition("(")[0].replace(" >", ">"), []).extend(code)
    return found


def inner_loops(code):
    """Return the text of each stretch that ends in a branch to its start, and has no other branch."""
    position = {instruction.address: i for i, instruction in enumerate(code)}
    loops, last_branch = [], -1
    for end, instruction in enumerate(code):
        if branch := _BRANCH.match(instruction.text):
            start = position.get(int(branch[2], 16), end)
            if last_branch < start < end and branch[1] != "b":
                loops.append([text for _, text in code[start : end + 1]])
        if branch or instruction.text == "ret":
            last_branch = end
    return loops
