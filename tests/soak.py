"""Compare every route with the reference on random calls: `python -m tests.soak --help`.

A case's number decides its call, its size, and the machine that it runs on, so `--seed S --case N`
repeats one exactly. Cases run in child processes, so that a crash names its case too.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from math import inf
from threading import Lock
from unittest import mock

import numpy as np

from dotgen.backends.cpu.backend import CPU
from dotgen.backends.cuda.device import H100
from dotgen.backends.cuda.routes.route_table import CHAIN_ROUTES
from dotgen.core.errors import OutOfMemoryError
from tests import ragged, semirings
from tests.cases import random_case, random_semiring_case
from tests.emulator import space_for
from tests.engines import Engine
from tests.gpu import chains
from tests.reference import COMPLEXES, DTYPES, FLOATS

# DOTGEN_ISA and OMP_NUM_THREADS. Each is a cap, and "" is the best that the processor has.
SETTINGS = [("", 2), ("avx2", 3), ("", 1), ("baseline", 2), ("avx512", 5), ("avx2", 1), ("avx512vnni", 2)]
# The emulated GPU of each setting: its architecture, processors, and KiB of shared memory a block.
GPUS = [
    (90, 132, 227),
    (75, 40, 64),
    (90, 132, 227),
    (86, 28, 99),
    (90, 4, 227),
    (80, 108, 163),
    (120, 2, 99),
]

# Out of 1,000 cases: how many, their most multiply-adds, and their largest array.
CPU_SIZES = [(250, 300, 300), (420, 3e4, 1e4), (280, 1e6, 4e4), (46, 2e7, 3e5), (4, 3e8, 2e6)]
EMULATOR_SIZES = [(250, 300, 300), (400, 3e4, 1e4), (320, 1e6, 4e4), (30, 1e7, 2e5)]

# Floats have the most paths of their own.
_DTYPES = (*DTYPES, *FLOATS, *FLOATS[2:], *FLOATS[2:], *COMPLEXES)
# The emulator compiles a kernel for each mix of types, so each type meets only one other.
_EMULATOR_DTYPES = [(x, x, x, _DTYPES[(n + 5) % len(_DTYPES)]) for n, x in enumerate(_DTYPES[:-1])]
# Few random calls are long chains, so one case in so many also runs a chain that is made to be fused.
_CASES_FOR_A_CHAIN = 10
_CASES_FOR_A_RAGGED_ONE = 13
_CASES_FOR_A_SEMIRING = 6
_MOST_FAILURES = 5
_environment_lock = Lock()


def make_case(target, seed, number):
    sizes = CPU_SIZES if target == "cpu" else EMULATOR_SIZES
    ticket, tightness = np.random.default_rng([seed, number, 0, 1]).integers(1000, size=2)
    _, work, elements = sizes[np.searchsorted(np.cumsum([size[0] for size in sizes]), ticket, "right")]
    dtypes = _DTYPES if target == "cpu" else _EMULATOR_DTYPES[number % len(_EMULATOR_DTYPES)]
    if number % _CASES_FOR_A_SEMIRING == 1:
        dtypes = [dtype for dtype in dtypes if dtype in semirings.DTYPES] or FLOATS[2:]
        case = random_semiring_case(seed, number, int(work), int(elements), dtypes)
    else:
        case = random_case(seed, number, int(work), int(elements), dtypes)
    if len(case.operands) > 2 and tightness < 300:  # often so little that the call is sliced, or refused
        case.options["max_bytes"] = 4096 + max(x.nbytes for x in case.operands) * int(tightness) // 75
    return case


def _ragged_case(target, seed, number):
    work = 10.0 ** (3 + number % (5 if target == "cpu" else 4))
    dtypes = _DTYPES if target == "cpu" else _EMULATOR_DTYPES[number % len(_EMULATOR_DTYPES)]
    return ragged.random_case([seed, number], work, dtypes, is_clamped=target != "cpu")


def _default_engine(target, setting):
    """Return the engine that forces no route, and its backend."""
    if target == "cpu":
        return Engine("native"), CPU
    architecture, processors, kibibytes = GPUS[setting]
    gpu = H100._replace(architecture=architecture, processors=processors, shared_bytes=kibibytes * 2**10)
    return Engine("cuda", space_for(gpu)), space_for(gpu).backend


def _work(target, seed, numbers, seconds, current, pipe):
    """Run some cases, and send back a count of them, of the failures, and of the steps on each route."""
    faulthandler.enable()
    warnings.simplefilter("error")
    default, backend = _default_engine(target, numbers[0] % len(SETTINGS))
    tally, steps, running = Counter(), [], [None]
    original = type(backend).bind

    def bind(self, route):
        tally[f"steps on {route.name}"] += 1
        steps.append(route)
        return original(self, route)

    def engines():
        """Yield the default engine twice, then each forced one that would run something new."""
        steps.clear()
        running[0] = default.name
        yield from [default.einsum] * 2
        works, seen = [step.work for step in steps], {tuple(step.name for step in steps)}
        for route in backend.route_names:
            names = tuple(backend.select(work, route).name for work in works)
            # A cached call binds nothing, and the routes of chains take no single step.
            if names not in seen or not works or (route in CHAIN_ROUTES and len(works) > 1):
                seen.add(names)
                running[0] = route
                yield Engine(route if target == "cpu" else f"cuda:{route}", default.space).einsum

    type(backend).bind = bind
    for number in numbers:
        current.value, case = number, make_case(target, seed, number)
        try:
            results = case.results(engines())
            assert next(results).tobytes() == next(results).tobytes(), "a repeated call gave other bits"
            tally["runs"] += 2 + sum(1 for _ in results)
            if target == "emulator" and number % _CASES_FOR_A_CHAIN == _CASES_FOR_A_CHAIN - 1:
                running[0] = name = CHAIN_ROUTES[number // _CASES_FOR_A_CHAIN % len(CHAIN_ROUTES)]
                case = arguments, options = chains.random_call(name, [seed, number])
                chains.check(backend, name, *arguments, **options)
            if number % _CASES_FOR_A_RAGGED_ONE == 0:
                case = _ragged_case(target, seed, number)
                for engine in [default, Engine("numpy")][: 1 + (target == "cpu")]:
                    running[0] = engine.name
                    case.check(engine)
                tally["ragged products"] += 1
        except Exception as error:
            if isinstance(error, OutOfMemoryError) and "max_bytes" in getattr(case, "options", ()):
                tally["refused for max_bytes"] += 1
                continue
            tally["failures"] += 1
            detail = error if isinstance(error, AssertionError) else traceback.format_exc()
            print(
                f"FAILED on {running[0]}: {_command(target, seed, number)}\n    {case}\n    {detail}",
                flush=True,
            )
        tally["cases"] += 1
        if tally["failures"] >= _MOST_FAILURES or sum(os.times()[:4]) > seconds:
            break
    pipe.send(tally)


def _command(target, seed, number):
    return f"python -m tests.soak {target} --seed {seed} --case {number}"


def _run_child(target, seed, numbers, seconds):
    context = multiprocessing.get_context("spawn")
    current, (receiver, sender) = context.RawValue("q", -1), context.Pipe(False)
    child = context.Process(target=_work, args=(target, seed, numbers, seconds, current, sender), daemon=True)
    isa, threads = SETTINGS[numbers[0] % len(SETTINGS)]
    # A BLAS pool spins between calls, which would take most of the time here.
    setting = {"DOTGEN_ISA": isa, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    with _environment_lock, mock.patch.dict(os.environ, setting):
        child.start()
    child.join()
    if child.exitcode == 0:
        return receiver.recv()
    print(f"CRASHED with status {child.exitcode}: {_command(target, seed, current.value)}", flush=True)
    return Counter(failures=1)


def soak(target, seed, numbers, seconds=inf, jobs=1):
    """Run a range of cases for at most `seconds` of processor time, and return the tally."""
    shares = [
        share for n in range(len(SETTINGS)) if (share := [x for x in numbers if x % len(SETTINGS) == n])
    ]
    with ThreadPoolExecutor(jobs) as pool:
        return sum(
            pool.map(lambda share: _run_child(target, seed, share, seconds / len(shares)), shares), Counter()
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__.partition(":")[0])
    parser.add_argument("target", nargs="?", choices=["cpu", "emulator"], help="by default, both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, help="by default, 200,000 on the CPU and 5,000 on the emulator")
    parser.add_argument("--case", type=int, help="run the case with this number alone")
    parser.add_argument("--seconds", type=float, default=inf, help="run one round, for this processor time")
    parser.add_argument("--jobs", type=int, default=min(len(SETTINGS), os.cpu_count() or 1))
    arguments = parser.parse_args()
    failed = False
    for target, count, per_round in [("cpu", 200_000, 21_000), ("emulator", 5000, 700)]:
        if arguments.target not in (None, target):
            continue
        alone, tally = arguments.case, Counter(failures=0)
        numbers = range(alone, alone + 1) if alone is not None else range(10**12)
        wanted = 1 if alone is not None else arguments.cases or count
        while numbers and tally["cases"] < wanted and not tally["failures"]:
            size = min(per_round, wanted - tally["cases"])
            tally.update(soak(target, arguments.seed, numbers[:size], arguments.seconds, arguments.jobs))
            numbers = numbers[size:] if arguments.seconds == inf else ()
            counts = ", ".join(f"{number:,} {what}" for what, number in sorted(tally.items()))
            print(f"{target}, seed {arguments.seed}: {counts}", flush=True)
        failed |= tally["failures"] > 0
    sys.exit(failed)


if __name__ == "__main__":
    main()
