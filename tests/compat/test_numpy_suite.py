"""NumPy's own einsum tests, from the installed NumPy, with dotgen in the place of `numpy.einsum`.

They run in a child process, for which this module is a pytest plugin.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import dotgen

ROOT = Path(__file__).parents[2]

# Each with the statement at which it stops, so that the same test failing elsewhere is a new difference.
DIFFERENCES = {
    "test_subscript_range": "[0, 52]",
    "test_output_order": "contiguous is False",
    "test_einsum_0d_out": "out=out, optimize='optimal'",
}

_report = defaultdict(lambda: {"calls": 0, "failure": None})


def pytest_configure():
    def counted(*operands, **options):
        _report[os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]]["calls"] += 1
        return dotgen.einsum(*operands, **options)

    np.einsum = counted  # before NumPy's tests are imported, since some take it as a parameter


def pytest_runtest_makereport(item, call):
    entry = _report[item.nodeid]
    if call.excinfo:
        own = [frame for frame in call.excinfo.traceback if frame.path == item.path]
        entry["failure"] = f"{own[0].statement if own else ''}\n{call.excinfo.exconly()}"


def pytest_sessionfinish():
    Path("report.json").write_text(json.dumps(_report))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numpy_suite")
    (folder / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
    suite = Path(np.__file__).parent / "_core" / "tests" / "test_einsum.py"
    options = ["-c", "pytest.ini", "--noconftest", "--tb=no", "-p", "tests.compat.test_numpy_suite"]
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    child = subprocess.run(
        [sys.executable, "-m", "pytest", *options, suite],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert child.returncode in (0, 1), child.stdout + child.stderr
    results = json.loads((folder / "report.json").read_text())
    return {name.rpartition("::")[2]: entry for name, entry in results.items()}


def test_only_the_deliberate_differences_fail(report):
    failures = {name: entry["failure"] for name, entry in report.items() if entry["failure"]}
    assert failures.keys() == DIFFERENCES.keys() & report.keys(), failures  # an older NumPy lacks one
    for name, failure in failures.items():
        assert DIFFERENCES[name] in failure


def test_the_suite_really_calls_dotgen(report):
    assert len(report) > 45
    untouched = {name for name, entry in report.items() if not entry["calls"]}
    of_einsum_path = re.compile(r"_paths$|memory_con|sorting|\[einsum_path")
    assert all(map(of_einsum_path.search, untouched)), untouched
    assert report["test_einsum_errors[counted-True]"]["calls"] > 10


@pytest.mark.parametrize("name", DIFFERENCES)
def test_each_difference_is_documented(name):
    assert name in (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
