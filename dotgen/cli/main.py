"""Read the arguments, run a command, and turn whatever goes wrong into one message."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from dotgen import __version__
from dotgen.cli import contract, selftest
from dotgen.core.errors import DotgenError, OptionError

_EXAMPLES = """examples:
  dotgen run 'bij,bjk->bik' 8x512x512 8x512x512 --dtype float32
  dotgen run 'ij,jk->ik' a.npy b.npy -o c.npy
  dotgen explain 'ij,jk,kl->il' 1000x8 8x1000 1000x4 --device cuda

Quote the spec: a shell reads > as a redirection."""

_DEVICES = ("cpu", "cuda")
_OPTION = re.compile(r"--[A-Za-z]|-h$|-o(?!.*->)")
# Put before a word such as `->`, so that argparse does not take it for an option. No argument holds it.
_SHIELD = "\0"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.replace(_SHIELD, "").replace(repr(_SHIELD)[1:-1], "")
        self.exit(2, f"dotgen: {OptionError(message)}; see '{self.prog} --help'\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a failure, or the shell's own for Ctrl-C and a closed pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels and file names can be any text
    try:
        try:
            options = _parse(sys.argv[1:] if arguments is None else arguments)
            return int(options.command(options) or 0)
        finally:
            print(end="", flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _drop_output()
        return 141
    except DotgenError as error:
        message = str(error)
    except MemoryError as error:
        message = f"out of memory: {error}" if str(error) else "out of memory"
    except OSError as error:
        _drop_output()
        message = str(error)
    print(f"dotgen: {message}", file=sys.stderr)
    return 1


def _drop_output() -> None:
    """Keep Python from failing again when it flushes stdout on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    end = arguments.index("--") if "--" in arguments else len(arguments)  # of the options
    words = [word if _OPTION.match(word) else _shielded(word) for word in arguments[:end]]
    words += map(_shielded, arguments[end + 1 :])
    options, rest = parser.parse_known_args(words)
    if rest and (not hasattr(options, "operands") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    if rest:  # argparse stops reading operands at the first option
        options.operands += map(_text, rest)
    if not hasattr(options, "command"):
        parser.print_help(sys.stderr)
        parser.exit(2)
    return options


def _shielded(word: str) -> str:
    return _SHIELD + word if word.startswith("-") else word


def _text(word: str) -> str:
    return word.removeprefix(_SHIELD)


def _parser() -> _Parser:
    parser = _Parser(
        prog="dotgen",
        description="An einsum engine with its own CPU and CUDA kernels.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dotgen {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add(name: str, command: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(command=command)
        return subparser

    _add_contraction(add("run", contract.run, "run a contraction, and print its route, time and rate"))
    explain = add("explain", contract.explain, "print the plan of a contraction without running it")
    _add_contraction(explain)
    explain.add_argument(
        "--plot",
        nargs="?",
        const="plan.png",
        type=_text,
        metavar="FILE",
        help="draw the plan to a .png, .svg or .pdf file (default: plan.png); needs matplotlib",
    )
    add("info", selftest.info, "print the devices, instruction set, threads and cache")
    check = add("selftest", selftest.selftest, "check every route and dtype on this machine against NumPy")
    check.add_argument("--device", choices=_DEVICES, help="(default: the CPU, and the current GPU if any)")
    check.add_argument("--seconds", type=float, default=115, help="start no check after this (default: 115)")
    return parser


def _add_contraction(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", type=_text, metavar="SPEC", help="an einsum spec, in quotes, such as 'ij,jk->ik'")
    add(
        "operands",
        nargs="*",
        type=_text,
        metavar="OPERAND",
        help="a shape such as 8x64, for random data; FILE.npy; FILE.npz, for all its arrays; FILE.npz:NAME",
    )
    add("-o", "--output", type=_text, metavar="OUT.npy", help="where 'run' saves the result")
    add("--dtype", type=_text, help="the operands' type (default: the files' own, or float64)")
    add("--device", type=_text, choices=_DEVICES, default="cpu", help="(default: cpu)")
    add("--max-bytes", type=_text, metavar="SIZE", help="bound the intermediates and the result, as in 2GB")
