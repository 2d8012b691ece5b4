"""`dotgen run` and `dotgen explain`, as a user types them."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from dotgen.cli import contract, progress
from dotgen.cli.machine import missing_for_cuda
from dotgen.cli.main import main
from tests.reference import DTYPES, product_type
from tests.unit.commands import A, B, dotgen, emulated_device, peak_of
from tests.unit.commands import folder as folder

ROOT = Path(__file__).parents[2]


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "dotgen", *arguments], cwd=ROOT, stderr=subprocess.PIPE, **options
    )


def test_run_prints_the_shape_route_time_and_rate():
    lines = dict(
        line.split(maxsplit=1) for line in dotgen("run", "bij,bjk->bik", "2x8x16", "2x16x4").splitlines()
    )
    assert lines["result"] == "(2, 8, 4) float64"
    assert lines["route"].endswith(" on cpu")
    assert float(lines["time"].split()[0]) > 0
    assert "FLOP/s" in lines["rate"]


def test_options_may_stand_between_the_operands():
    dotgen("run", "--device", "cpu", "ij,jk", "a.npy", "-o", "c.npy", "b.npy", "--max-bytes", "1GB")
    assert np.array_equal(np.load("c.npy"), A @ B)


def test_no_word_after_two_dashes_is_an_option():
    np.save("--b.npy", B)
    dotgen("run", "ij,jk", "a.npy", "-o", "c.npy", "--", "--b.npy")
    assert np.array_equal(np.load("c.npy"), A @ B)


@pytest.mark.parametrize(
    ("spec", "operands", "shape"),
    [
        ("->", ["()"], "()"),
        ("->...", ["()"], "()"),
        ("", ["()"], "()"),
        ("...ij,...jk", ["2x3x4", "4x5"], "(2, 3, 5)"),
        (",i->i", ["()", "3"], "(3,)"),
        ("ij,jk", ["3x0", "0x2"], "(3, 2)"),
    ],
)
def test_unusual_specs_get_through(spec, operands, shape):
    assert f"result     {shape} " in dotgen("run", spec, *operands)
    assert dotgen("explain", spec, *operands)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_data_is_seeded_and_differs_between_operands(dtype):
    name = np.dtype(dtype).name
    for path in ("x.npy", "y.npy"):
        assert f"(30, 30) {product_type(dtype)}" in dotgen(
            "run", "i,j", "30", "30", "--dtype", name, "-o", path
        )
    x = np.load("x.npy")
    assert np.array_equal(x, np.load("y.npy"))
    assert not np.array_equal(x, x.T)


def test_explain_makes_no_data():
    text, peak = peak_of(lambda: dotgen("explain", "ij,jk", "1000000x1000000", "1000000x8"))
    assert text
    assert peak < 2**24


def test_explain_plans_for_a_gpu_and_plots():
    pytest.importorskip("matplotlib")
    assert " on cuda" in dotgen("explain", "ij,jk", "a.npy", "4x5", "--device", "cuda", "--plot", "p.svg")
    assert "ij,jk" in Path("p.svg").read_text()
    assert ".svg" in dotgen("explain", "ij", "a.npy", "--plot", "a.npy", fails=True)
    assert np.array_equal(np.load("a.npy"), A)


def test_run_says_what_is_missing_for_a_gpu():
    if missing_for_cuda() is None:
        pytest.skip("there is a GPU")
    assert "GPU" in dotgen("run", "i,i", "3", "3", "--device", "cuda", fails=True)


def test_run_on_the_emulated_gpu(monkeypatch):
    monkeypatch.setattr(contract, "open_device", lambda name: emulated_device())
    assert " on cuda" in dotgen("run", "ij,jk", "a.npy", "b.npy", "--device", "cuda", "-o", "c.npy")
    assert np.array_equal(np.load("c.npy"), A @ B)


def test_a_long_run_shows_its_slices_on_a_terminal_only(capsys, monkeypatch):
    operands = np.random.default_rng(0).integers(-9, 9, (3, 200, 200))
    np.savez("x.npz", *operands)
    arguments = ["run", "ij,jk,ki->i", "x.npz", "--max-bytes", "150kB", "-o", "c.npy"]
    timed = contract._timed
    monkeypatch.setattr(contract, "_timed", lambda *given: (timed(*given), time.sleep(0.1))[0])
    monkeypatch.setattr(contract, "_WARM_SECONDS", 0)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)
    assert main(arguments) == 0
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(arguments) == 0
    *_, last, erased, end = capsys.readouterr().err.split("\r")
    assert "100%" in last
    assert erased.strip() == end == ""
    assert np.array_equal(np.load("c.npy"), np.diag(operands[0] @ operands[1] @ operands[2]))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("-i 3", "'->'"),
        ("ij,jk->iz 2x3 3x4", "'z'"),
        ("ij,jk 2x3 4x5", "size 3"),
        ("ij,jk 2x3", "operand"),
        ("ij", "operands"),
        ("ij 2x", "neither a shape"),
        ("ij -2x3", "negative"),
        ("ij 2.5x3", "neither a shape"),
        ("ij 1,000", "1000"),
        (f"i {'9' * 5000}", "64 bits"),
        (f"i {'1x' * 70}1", "limit is 64"),
        ("ij 9999999999x9999999999", "too large"),
        ("ij->j 9999999x9999999", "TiB"),
        ("i,j 4000000 4000000", "TiB"),
        ("i,j 400 400 --max-bytes 1000", "1,000 bytes"),
        ("i 3 --max-bytes lots", "2GiB"),
        ("i 3 --max-bytes -5", "positive"),
        ("i 3 --dtype float23", "bfloat16"),
        ("i 3 --dtype object", "bfloat16"),
        ("i 3 --device tpu", "cuda"),
        ("i 3 --colour", "--colour"),
        ("i missing.npy", "no such file"),
        ("i .", "not a regular file"),
        ("ij a.npy:x", "no named arrays"),
        ("i 3 -o .", "directory"),
        ("i 3 -o missing/c.npy", "missing/c.npy"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_gets_one_message(arguments, says):
    assert says in dotgen("run", *arguments.split(), fails=True)
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")
def test_a_closed_pipe_is_quiet_and_the_result_is_still_saved(tmp_path):
    with start("run", "i,j", "3", "4", "-o", tmp_path / "c.npy", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
    assert np.load(tmp_path / "c.npy").shape == (3, 4)


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")
def test_ctrl_c_is_quiet(tmp_path, request):
    os.mkfifo(tmp_path / "pipe")
    # A background job ignores the signal, and the child would inherit that.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, former))
    with (
        start("run", "i,j", "500", "500", "-o", tmp_path / "pipe") as process,
        open(tmp_path / "pipe", "rb") as pipe,
    ):
        assert pipe.read(200).startswith(b"\x93NUMPY")  # and the rest of the result waits for a reader
        process.send_signal(signal.SIGINT)
        pipe.read()
        assert process.stderr.read() == b""
    assert process.returncode == 130
