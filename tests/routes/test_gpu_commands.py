"""`python -m bench gpu`, from end to end on the emulated driver. No speed is asserted here."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.isolated import ROOT
from tests.routes.test_driver import on_driver, pytestmark, succeeding  # noqa: F401
from tests.unit.test_bench import cells

# Where a kernel starts, and what is planted there.
PLANTED = {
    "general.cuh": ("DEVICE void general(", "store_global(arguments.arrays[kOut] - (1l << 40), 0);"),
    "outer.cuh": ("DEVICE void outer(", "for (;;) barrier();"),
}


def results(folder, command):
    return [json.loads(line) for line in (folder / f"{command}.jsonl").read_text().splitlines()]


def checkout(folder, planted):
    """Return a checkout with these faults in its kernels, and without the tests that import torch."""
    for name in ("bench", "dotgen", "pyproject.toml"):
        (folder / name).symlink_to(ROOT / name)
    shutil.copytree(
        ROOT / "tests",
        folder / "tests",
        ignore=shutil.ignore_patterns("test_frameworks.py", "test_memory.py"),
    )
    shutil.copytree(ROOT / "kernels/cuda", folder / "kernels/cuda")
    for name, (start, fault) in planted.items():
        path = folder / "kernels/cuda" / name
        before, after = path.read_text().split(start)
        path.write_text(before + start + after.replace("{", "{ " + fault, 1))
    return folder


def check(folder, only, *options):
    done = on_driver(
        "-m", "bench", "gpu", "check", "--out=out", f"--only={only}", "--workers=1", *options, cwd=folder
    )
    names = {
        x["name"].rpartition("[")[2].rstrip("]") if "::" in x["name"] else x["name"]: x
        for x in results(folder / "out", "check")
    }
    return done, names


def test_an_illegal_address_or_an_endless_loop_costs_only_its_own_case(tmp_path):
    only = r"every_dtype\[(general|outer|tiny|row sums)-float32"
    done, found = check(checkout(tmp_path, PLANTED), only, "--patience=15")
    assert {name: x["outcome"] for name, x in found.items()} == {
        "general-float32": "failed",
        "outer-float32": "hung",
        "tiny-float32": "passed",
        "row sums-float32": "passed",
    }
    assert "out of bounds" in found["general-float32"]["message"]
    assert done.returncode == 1


def test_a_sample_of_the_checks_is_clean_and_the_sanitizers_can_fail(tmp_path):
    only = r"every_dtype\[tiled-(int8|bfloat16|complex128)|check\[(a planted|cublas)|tf32_is.*-high"
    done, found = check(checkout(tmp_path, {}), only)
    assert {x["outcome"] for x in found.values()} == {"passed"}, done.stdout
    assert {"memcheck[a planted fault]", "racecheck[a planted fault]", "memcheck[cublas]"} < set(found)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"Clean: {len(found)} passed")


def test_the_race_checks_and_times_each_engine(tmp_path):
    pytest.importorskip("torch")
    options = ["--only=overhead/chain|dtypes/float32|ragged/8", "--peers=cupy,torch,cutensor", "--workers=1"]
    text = succeeding("-m", "bench", "gpu", "race", f"--out={tmp_path}", *options)
    raced = [x for x in results(tmp_path, "race") if x["info"].get("engine") in ("dotgen", "cupy", "torch")]
    assert [x["outcome"] for x in raced] == ["passed"] * 9
    _, own, *peers, ratio = cells(text, "float32")[:5]
    assert float(ratio) == pytest.approx(min(map(float, peers)) / float(own), rel=0.02, abs=0.006)
    assert cells(text, "float32")[-2].endswith("%")
    for part in (
        "no time here is a GPU's",
        "Bytes moved: 1.00 times",
        "The host's time",
        "Not available: cutensor",
    ):
        assert part in text


def test_tuning_times_the_candidates_and_writes_a_fit(tmp_path):
    text = succeeding("-m", "bench", "gpu", "tune", f"--out={tmp_path}", "--only=row-dots", "--workers=1")
    timed = results(tmp_path, "tune")
    assert len({x["name"].split()[-1] for x in timed if x["outcome"] == "passed"}) > 1
    fit = json.loads((tmp_path / "emulated.json").read_text())
    assert set(fit) == {launch["kind"] for x in timed for launch in x["info"]["counts"]}
    assert all(float(x) >= 1 for x in cells(text, "in use"))
    assert sorted(x.name for x in tmp_path.iterdir()) == ["emulated.json", "log.txt", "tune.jsonl", "tune.md"]


@pytest.mark.parametrize("command", ["check", "race", "tune"])
def test_with_no_gpu_a_command_fails(tmp_path, monkeypatch, command):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    line = [sys.executable, "-m", "bench", "gpu", command, f"--out={tmp_path}"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "NVIDIA driver" in done.stderr
