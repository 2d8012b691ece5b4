"""`check`: the tests of tests/gpu on all cores, and some of them again under compute-sanitizer."""

import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from bench import report
from bench.gpu.session import Session
from bench.gpu.workers import Worker
from bench.records import Record
from bench.scores import has_fault

_OPTIONS = ("--confcutdir=tests/gpu", "-q", "--tb=short", "-p", "no:cacheprovider")
# Its cases are a kernel family and a dtype each.
_FAMILIES = "test_every_dtype"
# Under a sanitizer, each family runs these dtypes, and its cases of odd sizes and addresses.
_SANITIZED = re.compile(
    rf"{_FAMILIES}\[(.+)-(?:int8|float8_e4m3fn|float16|float32|float64)\]|test_odd_sizes\w+\[(.+)-\w+-\w+\]"
)
_TOOLS = ("memcheck", "racecheck")
_FOUND_ERRORS = 86  # an exit status that pytest does not use
_SANITIZER_SLOWDOWN = 4
# A large test takes up to 10 GB, on the GPU and on the host.
_MOST_LARGE = 4


class Test(NamedTuple):
    name: str  # pytest's node id
    function: str
    values: tuple[str, ...]  # of its parameters
    is_large: bool


class Job(NamedTuple):
    name: str
    slowdown: int  # of the patience
    function: Callable[..., tuple[str, str]]  # returns the outcome and a message
    arguments: tuple[Any, ...]


def run(session: Session, only: str) -> bool:
    session.open().close()
    workers = [session.worker(_in_pytest) for _ in range(session.cores)]
    outcome, tests = workers[0].call(session.patience, _collected)
    if outcome != "passed":
        session.note(Record("collecting the tests", "failed", None, {}, tests or "the time ran out"))
        tests = []
    first, later, large = _in_order(tests)
    jobs, large = (
        [x for x in part if re.search(only, x.name)] for part in (first + _sanitized(tests) + later, large)
    )

    def take(worker: Worker, job: Job) -> None:
        start = monotonic()
        outcome, value = worker.call(job.slowdown * session.patience, job.function, *job.arguments)
        if outcome != "late":
            outcome, message = value if outcome == "passed" else (outcome, value)
            session.note(Record(job.name, outcome, monotonic() - start, {}, message))

    session.in_parallel(workers, take, jobs)
    for worker in workers[_MOST_LARGE:]:
        worker.close()
    session.in_parallel(workers[:_MOST_LARGE], take, large)
    return _report(session, [job.name for job in jobs + large])


def _in_order(tests: Sequence[Test]) -> tuple[list[Job], list[Job], list[Job]]:
    """Return the tests that show something for the first time, the other ones, and the large ones.

    A test's rank is how often the rarest of its parameters' values has been seen. Within a rank, the
    kernel families come first, and then the other functions take turns.
    """
    seen: Counter[tuple[str, object]] = Counter()
    ranked = []
    for test in random.Random(0).sample(tests, len(tests)):
        rank = min([seen[test.function, value] for value in test.values], default=0)
        ranked.append((rank, test.function != _FAMILIES, seen[test.function, rank], test))
        seen.update((test.function, key) for key in (*test.values, rank))
    parts: tuple[list[Job], list[Job], list[Job]] = [], [], []
    for rank, *_, test in sorted(ranked):
        job = Job(test.name, 2 if test.is_large else 1, _run_test, (test.name,))
        parts[2 if test.is_large else rank > 0].append(job)
    return parts


def _sanitized(tests: Sequence[Test]) -> list[Job]:
    families: dict[str, list[str]] = {}
    for test in tests:
        if found := _SANITIZED.search(test.name):
            families.setdefault(found[1] or found[2], []).append(test.name)
    batches = [("a planted fault", None), *families.items()] if families else []
    return [
        Job(f"{tool}[{family}]", _SANITIZER_SLOWDOWN, _sanitize, (tool, names))
        for family, names in batches
        for tool in _TOOLS
    ]


def _sanitize(tool: str, names: Sequence[str] | None) -> tuple[str, str]:
    """With no names, the tool must find a fault that was planted for it."""
    program = shutil.which("compute-sanitizer")
    if program is None:
        return "skipped", "compute-sanitizer is not on the PATH"
    command = [program, f"--tool={tool}", f"--error-exitcode={_FOUND_ERRORS}"]
    if tool == "memcheck":  # CuPy's probes of the driver may fail by design, so only a kernel's errors count
        command.append("--report-api-errors=no")
    command += [
        sys.executable,
        "-m",
        *(["pytest", *_OPTIONS, *names] if names else ["tests.gpu.planted", tool]),
    ]
    environment = {**os.environ, "DOTGEN_TEST_WITHOUT_POOL": "1"}
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode == (0 if names else _FOUND_ERRORS):
        return "passed", ""
    print(done.stdout[-20_000:], flush=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("========= ")][:4] or [
        done.stdout[-300:]
    ]
    return "failed", f"exit status {done.returncode}: {' '.join(lines)}"


def _report(session: Session, planned: Sequence[str]) -> bool:
    outcomes = dict.fromkeys(planned, "not run") | {record.name: record.outcome for record in session.records}
    groups: dict[str, Counter[str]] = {}
    for name, outcome in outcomes.items():
        groups.setdefault(re.split(r"::|\[", name)[0], Counter())[outcome] += 1
    total = Counter(outcomes.values())
    rows = [
        [name, *[str(counts[outcome]) for outcome in sorted(total)]]
        for name, counts in sorted(groups.items())
    ]
    sections = [report.table(["tests", *sorted(total)], rows)] if rows else []
    faults = [
        [record.name, record.outcome, record.message] for record in session.records if has_fault(record)
    ]
    skips = Counter(record.message for record in session.records if record.outcome == "skipped")
    if faults:
        sections.append("## Faults\n\n" + report.table(["test", "", "why"], faults))
    if skips:
        sections.append(
            "## Skipped\n\n" + report.table(["why", "tests"], [[x, str(n)] for x, n in skips.items()])
        )
    is_clean = total["passed"] > 0 and not faults
    verdict = "FAILED" if not is_clean else "Incomplete" if total["not run"] else "Clean"
    counts = (
        ", ".join(f"{count} {outcome}" for outcome, count in sorted(total.items())) or "no test is selected"
    )
    session.finish({}, [*sections, f"{verdict}: {counts}"])
    return is_clean


class _Serving:
    """A pytest plugin that runs whichever test it is asked for."""

    def __init__(self) -> None:
        self.items: dict[str, Any] = {}
        self.reports: list[Any] = []
        self.serve: Callable[[], None] = lambda: None

    def pytest_runtestloop(self, session: Any) -> bool:
        if not session.testsfailed:
            self.items = {item.nodeid: item for item in session.items}
            self.serve()
        return True

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)


_PLUGIN = _Serving()


def _in_pytest(serve: Callable[[], None]) -> None:
    import pytest

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take most of the GPU for good
    _PLUGIN.serve = serve
    if status := pytest.main(["tests/gpu", *_OPTIONS], [_PLUGIN]):
        raise RuntimeError(f"pytest ended with {status}; see log.txt")


def _collected() -> list[Test]:
    def described(item: Any) -> Test:
        values = getattr(getattr(item, "callspec", None), "params", {})
        shown = tuple(f"{name}={value}" for name, value in values.items())
        return Test(item.nodeid, item.originalname, shown, item.get_closest_marker("large") is not None)

    return list(map(described, _PLUGIN.items.values()))


def _run_test(name: str) -> tuple[str, str]:
    item, _PLUGIN.reports = _PLUGIN.items[name], []
    item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
    for found in _PLUGIN.reports:
        if found.failed:
            print(f"\n{name}\n{found.longreprtext}\n{found.capstderr}", flush=True)
            return "failed", getattr(
                getattr(found.longrepr, "reprcrash", None), "message", found.longreprtext
            )[:500]
        if found.skipped:
            return "skipped", found.longrepr[2].removeprefix("Skipped: ")
    return "passed", ""
