"""The benchmark suite runs, and gives no time to a wrong result. No speed is asserted here."""

import json
import os
import subprocess
import sys
from math import prod
from pathlib import Path

import numpy as np
import pytest

from bench import data, report, scores
from bench.cases import Case, read_jsonl, to_jsonl
from bench.random_cases import random_cases
from bench.records import Record
from bench.selection import SUITES, select
from dotgen.core.dtypes import BY_NAME, NARROW

ROOT = Path(__file__).parents[2]

FAULTY_PEER = """
import os, numpy

def einsum(spec, *arrays, optimize):
    if spec == "i,i->":
        os._exit(9)
    return numpy.einsum(spec, *arrays) + (spec == "ij,jk->ik")
"""
FAULTY_DOTGEN = """
import dotgen, numpy
dotgen.einsum = lambda *arguments: numpy.einsum(*arguments).T
"""


def bench(folder, *arguments):
    """Run the suite with the modules in `folder` ahead of the installed ones."""
    pytest.importorskip("pytest_benchmark")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    command = [sys.executable, "-m", "bench", "--device=cpu", "--seconds=0.001", "--rounds=1", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def cells(text, name):
    line = next(line for line in text.splitlines() if line.startswith(f"| {name} "))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_a_peer_that_is_wrong_or_crashes_loses_that_case_only(tmp_path):
    (tmp_path / "pytblis.py").write_text(FAULTY_PEER)
    done = bench(
        tmp_path,
        "--only=overhead/(matmul|inner|batched)",
        "overhead",
        "--peers=tblis",
        f"--output={tmp_path}",
    )
    assert done.returncode == 0, done.stderr
    (saved,) = tmp_path.glob("*.md")
    text = saved.read_text()
    assert cells(text, "matmul")[2:5] == ["wrong", "-", "-"]
    assert cells(text, "inner")[2:5] == ["crashed", "-", "-"]
    own, peer, ratio = map(float, cells(text, "batched")[1:4])
    assert ratio == pytest.approx(peer / own, rel=0.02, abs=0.006)
    assert saved.with_suffix(".svg").exists() or "matplotlib is missing" in done.stderr


def test_a_wrong_result_from_dotgen_fails_the_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DOTGEN)
    done = bench(tmp_path, "overhead", "--only=matmul|inner", "--peers=")
    assert done.returncode == 1
    assert cells(done.stdout, "matmul")[1] == "FAILED"
    assert cells(done.stdout, "overhead") == ["FAILED"] * 3
    assert float(cells(done.stdout, "inner")[1]) > 0


@pytest.mark.parametrize("dtype", BY_NAME)
def test_the_check_takes_the_right_result_and_no_other(dtype):
    case = Case("", "", "bik,bkj->jbi", ((3, 70, 33), (3, 33, 50)), dtype)
    arrays = data.operands(case)
    wide = np.float32 if arrays[0].dtype in NARROW else dtype
    right = np.einsum(case.spec, *(x.astype(wide) for x in arrays)).astype(dtype)
    want = data.expected(case)
    assert data.fault(case, right, want) is None
    assert data.fault(case, right[:-1], want)
    assert data.fault(case, right[::-1], want)
    right[-1, -1, -1] = right[-1, -1, -1] ^ True if right.dtype.kind in "biu" else np.nan
    assert data.fault(case, right, want)


def test_tf32_products_do_not_pass_as_float32():
    case = Case("", "", "ik,kj->ij", ((64, 256), (256, 64)), "float32")
    a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in data.operands(case))
    assert data.fault(case, a @ b, data.expected(case))


def test_rates_and_the_roofline_follow_from_the_shapes():
    case = Case("s", "a|<b>", "ik,kj->ij", ((1000, 500), (500, 2000)), "complex64")
    times = {"dotgen": 0.1, "slow": 0.9, "quick": 0.3}
    row = {name: Record("", "passed", t, {"first": 1.0, "version": "1"}) for name, t in times.items()}
    ceilings = [
        Record("", "passed", 1, {"ceiling": "gemm[float32]", "rate": 1.6e11}),
        Record("", "passed", 2, {"ceiling": "gemm[float32]", "rate": 8e10}),
        Record("", "passed", 1, {"ceiling": "copy", "rate": 1e10}),
    ]
    (table,) = report.suite_tables(scores.Race({case: row}, tuple(times), 1), scores.roofline(ceilings))
    line = table.splitlines()[-2].replace(" ", "")
    # 8e9 real operations, and 28e6 bytes
    assert line == r"|a\|\<b>|complex64|100|900|300|3.00|quick|0.08|0.28|50%|1000|"


def test_random_cases_keep_to_their_ranges_and_their_seed():
    cases = random_cases(200, 3)
    assert cases[:10] == random_cases(10, 3)
    assert cases[0].spec != random_cases(1, 4)[0].spec
    assert all(2 <= len(case.extents) <= 16 for case in cases)
    assert all(2 <= n <= 500 for case in cases for n in case.extents.values())
    assert {len(str(prod(case.extents.values()))) for case in cases} == {6, 7, 8, 9}
    assert any(set(case.output).intersection(*case.terms) for case in cases)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_case_survives_a_jsonl_file(tmp_path, device):
    cases = select(SUITES, device)
    (tmp_path / "all.jsonl").write_text(to_jsonl(cases))
    assert read_jsonl(tmp_path / "all.jsonl") == cases


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"shapes": [[2, 3], [4, 5]]}, "two extents"),
        ({"shapes": [[2, 3], [3, 5.5]]}, "integer"),
        ({"spec": "ij,jk->ii"}, "repeats"),
        ({"spec": "ij,jk->z"}, "no operand"),
        ({"spec": "...,jk->k", "shapes": [[2, 2, 2], [3, 5]]}, "ellipsis"),
        ({"name": 7}, "strings"),
    ],
)
def test_a_bad_case_is_named_by_its_line(tmp_path, change, says):
    case = {"name": "x", "spec": "ij,jk->ik", "shapes": [[2, 3], [3, 5]], "dtype": "float32"}
    (tmp_path / "bad.jsonl").write_text("\n" + json.dumps(case | change))
    with pytest.raises(ValueError, match=rf"line 2.*{says}"):
        read_jsonl(tmp_path / "bad.jsonl")


def test_a_pattern_that_matches_nothing_runs_nothing(tmp_path):
    done = bench(tmp_path, "--only=no-such-case")
    assert (done.returncode, done.stderr) == (1, "bench: no case is selected\n")
