"""The options and fixtures of the benchmarks. One process times one engine on one device."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from bench import records
from bench.selection import SUITES, select


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("bench").addoption
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--library", default="dotgen", help="the engine that test_contractions.py times")
    add("--suite", action="append", help="a suite's name or a .jsonl file; may be repeated (default: all)")
    add("--seconds", type=float, default=0.1, help="time spent on the warm calls of a case")
    add("--references", type=Path, help="a folder that keeps expected values between processes")
    add("--records", type=Path, help="a file that gets a line for each test")


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> str:
    """`"cpu"` or `"cuda"`. A test that does not ask for this runs with the CPU's results only."""
    return str(pytestconfig.getoption("device"))


@pytest.fixture(scope="session")
def seconds(pytestconfig: pytest.Config) -> float:
    return float(pytestconfig.getoption("seconds"))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.function.__name__ == "test_contraction":
        option = metafunc.config.getoption
        cases = select(option("suite") or SUITES, option("device"))
        metafunc.parametrize("case", cases, ids=[case.key for case in cases])


def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> None:
    if config.getoption("device") != "cpu":
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: Any, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    path = item.config.getoption("records")
    if path and (report.when == "call" or (report.when == "setup" and not report.passed)):
        benchmark = item.funcargs.get("benchmark")
        info = {} if benchmark is None else dict(benchmark.extra_info)
        seconds = info.pop("seconds", None)  # of a test that is timed in another process
        if benchmark is not None and benchmark.stats is not None:
            seconds = benchmark.stats.stats.median
        wrong = call.excinfo is not None and call.excinfo.errisinstance(pytest.xfail.Exception)
        record = records.Record(
            item.name.removeprefix("test_"),
            "wrong" if wrong else report.outcome,
            seconds if report.passed else None,
            info,
            "" if call.excinfo is None else str(call.excinfo.value).partition("\n")[0][:200],
        )
        records.append(path, record)
    return report
