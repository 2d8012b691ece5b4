"""`race`: the large suites beside the peers. Every engine runs a case before the next case starts."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

from bench import ceilings, data, engines, report
from bench.cases import Case
from bench.gpu.session import Session
from bench.gpu.workers import Worker
from bench.records import Record
from bench.scores import Race, has_fault, roofline
from bench.timing import median_time, time_once
from bench.traffic import compiled_for, traffic_of
from dotgen.backends.cuda.backend import planning_backend
from dotgen.core.dtypes import Array
from dotgen.core.memory import free_host_bytes

_WARM_SECONDS = 0.1  # of one engine on one case
# Of the time, the most for compiling kernels and computing references ahead.
_AHEAD_SHARE = 0.25
_REFERENCE_BYTES = 6 * 2**30  # of host memory, for the largest case
# A case this small takes the device less time than it takes the host.
_SMALL_BYTES = 2**16
_QUEUED_CALLS = 100

_engine: engines.Engine  # a worker's


def run(session: Session, cases: Sequence[Case], names: Sequence[str]) -> bool:
    first = session.open()
    traffic = _traffic(cases)
    suites = {case.suite: [x for x in session.sized(cases) if x.suite == case.suite] for case in cases}
    in_turn = list(filter(None, chain(*zip_longest(*suites.values()))))
    rows: dict[Case, dict[str, Record]] = {}
    with tempfile.TemporaryDirectory(prefix="dotgen-bench-") as scratch:
        count = max(1, min(session.cores, len(cases), free_host_bytes() // _REFERENCE_BYTES))
        helpers = [session.worker(share=_AHEAD_SHARE) for _ in range(count)]
        session.in_parallel(
            helpers, lambda w, case: w.call(session.patience, _ahead, case, Path(scratch)), in_turn
        )
        for helper in helpers:
            helper.close()
        rates = [_ceiling(session, first, name) for name in ceilings.names("cuda")]
        first.close()
        workers = {name: session.worker(partial(_with_engine, name)) for name in names}
        absent: dict[str, Record] = {}
        for case in in_turn:
            row = {
                name: absent.get(name) or _turn(session, workers[name], name, case, Path(scratch))
                for name in names
            }
            absent = {name: row[name] for name in names if workers[name].is_broken}
            if any(x.outcome == "late" for x in row.values()):
                break
            rows[case] = row
    is_clean = bool(rows) and not any(
        has_fault(x) and x.info.get("engine") == "dotgen" for x in session.records
    )
    lines, sections = {"Cases": f"{len(rows)} of {len(cases)} ran", "Bytes moved": traffic}, []
    if rows:
        race = Race({case: rows[case] for case in chain(*suites.values()) if case in rows}, tuple(names), 1)
        lines |= report.facts(race, roofline(rates))
        sections = [*report.suite_tables(race, roofline(rates)), *_host_table(race), *report.faults(race)]
        sections.append(report.summary(race))
    session.finish(lines, sections)
    return is_clean


def _traffic(cases: Sequence[Case]) -> str:
    large = [case for case in cases if case.bytes > _SMALL_BYTES and case.is_ordinary]
    if not large:
        return ""
    mean = geometric_mean([traffic_of(case).bytes / case.bytes for case in large])
    return f"{mean:.2f} times the least possible, as counted for an H100 over {len(large)} cases at full size"


def _ceiling(session: Session, worker: Worker, name: str) -> Record:
    outcome, value = worker.call(session.patience, _reached, name, session.is_emulated)
    seconds, info, message = (
        (value[0], {"ceiling": name, "rate": value[1]}, "") if outcome == "passed" else (None, {}, value)
    )
    session.note(record := Record(name, outcome, seconds, info, message or ""))
    return record


def _turn(session: Session, worker: Worker, name: str, case: Case, references: Path) -> Record:
    outcome, value = worker.call(session.patience, _timed, name, case, references)
    if outcome == "failed" and name != "dotgen":  # each library has its own error for a dtype that it lacks
        outcome = "skipped"
    record: Record = value if outcome == "passed" else Record(case.key, outcome, None, {}, value or "")
    record.info["engine"] = name
    if outcome != "late":
        session.note(record)
    return record


def _host_table(race: Race) -> list[str]:
    names = ["dotgen", *race.peers()]
    lines = [
        [case.name, *[f"{row[x].info['host'] * 1e6:.1f}" if "host" in row[x].info else "-" for x in names]]
        for case, row in race.rows.items()
        if case.bytes <= _SMALL_BYTES
    ]
    note = "Microseconds for a warm call to return, with no wait for the device."
    return [f"## The host's time\n\n{note}\n\n{report.table(['case', *names], lines)}"] if lines else []


def _ahead(case: Case, references: Path) -> None:
    backend = planning_backend()
    if case.is_ordinary:
        backend.prepare(compiled_for(case, backend).routes)
    data.expected(case, references)


def _reached(name: str, is_small: bool) -> tuple[float, float]:
    call, amount = ceilings.prepared(name, "cuda", is_small)
    call()
    seconds = min(time_once(call)[1] for _ in range(10))
    return seconds, amount / seconds


def _with_engine(name: str, serve: Callable[[], None]) -> None:
    global _engine
    # JAX keeps what it takes, and the other engines need the rest.
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.4"
    _engine = engines.started(name, "cuda")
    serve()


def _timed(name: str, case: Case, references: Path) -> Record:
    try:
        return _checked_and_timed(name, case, data.expected(case, references))
    finally:
        _engine.release()


def _checked_and_timed(name: str, case: Case, want: Array) -> Record:
    ready = _engine.prepare(case)
    result, first = time_once(ready.call)
    info = {"version": _engine.version, "first": first}
    if fault := engines.fault(name, case, ready, result, want):
        return Record(case.key, "failed" if name == "dotgen" else "wrong", None, info, fault)
    del result
    if case.bytes <= _SMALL_BYTES:
        info["host"] = min(_host_seconds(ready) for _ in range(3))
    return Record(case.key, "passed", median_time(ready.call, _WARM_SECONDS), info)


def _host_seconds(ready: engines.Ready) -> float:
    """Too few calls to fill the device's queue, which would make the host wait."""
    calls = max(1, min(_QUEUED_CALLS, int(_WARM_SECONDS / time_once(ready.call)[1])))
    start = perf_counter()
    for _ in range(calls):
        result = ready.start()
    seconds = perf_counter() - start
    ready.wait(result)
    return seconds / calls
