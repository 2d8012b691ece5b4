"""Check, race or tune dotgen on a GPU. Each command ends by its deadline, and writes results as they come."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import engines
from bench.cases import OTHER_PRODUCTS, TABLES
from bench.gpu import check, race, tune
from bench.gpu.session import Session
from bench.selection import select
from dotgen import DotgenError
from dotgen.cli import machine
from dotgen.core.dtypes import BY_NAME

# Each worker has a context on the GPU, which takes about half a gigabyte there.
_MOST_WORKERS = 16
_LEAST_PATIENCE, _MOST_PATIENCE = 20, 60


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    patience = options.patience or min(max(options.seconds / 4, _LEAST_PATIENCE), _MOST_PATIENCE)
    session = Session(options.command, options.out, options.seconds, patience, options.workers)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the workers are stopped too
    try:
        re.compile(options.only)
        if options.command == "check":
            return int(not check.run(session, options.only))
        suites = options.suites or ((*TABLES, *OTHER_PRODUCTS) if options.command == "race" else tune.SUITES)
        cases = [x for x in select(suites, "cuda", dtype=options.dtype) if re.search(options.only, x.key)]
        cases = [
            x for x in cases if options.command == "race" or x.is_ordinary
        ]  # which has no routes to tune
        if not cases:
            raise ValueError("no case is selected")
        if options.command == "race":
            return int(not race.run(session, cases, engines.chosen(options.peers, "cuda")))
        return int(not tune.run(session, cases))
    except (DotgenError, ValueError, OSError, re.error) as error:
        parser.exit(1, f"bench: {error}\n")
    finally:
        session.close()


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench gpu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (check, race, tune):
        name, _, summary = str(module.__doc__).partition(": ")
        add = commands.add_parser(name.strip("`"), help=summary.partition("\n")[0]).add_argument
        add("--seconds", type=_positive, default=300, metavar="N", help="the deadline (default: 300)")
        add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
        add("--only", default="", metavar="PATTERN", help="take the cases whose name holds this regex")
        add("--patience", type=_positive, metavar="N", help="the seconds after which a case counts as hung")
        workers = min(machine.cores(), _MOST_WORKERS)
        add("--workers", type=_positive, default=workers, metavar="N", help=f"processes (default: {workers})")
        if module is not check:
            add("suites", nargs="*", metavar="SUITE", help="a suite's name, or a .jsonl file of cases")
            add("--dtype", choices=BY_NAME, metavar="DTYPE", help="replace every case's dtype")
        if module is race:
            add("--peers", metavar="A,B", help="(default: all that are installed)")
    return parser
