"""`dotgen run` and `dotgen explain`, as a user types them."""

import io
import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dotgen import DotgenError
from dotgen.cli import contract, files, progress
from dotgen.cli.machine import missing_for_cuda
from dotgen.cli.main import main
from dotgen.cli.sizes import parse_bytes, parse_shape
from tests.reference import DTYPES

ROOT = Path(__file__).parents[2]
A = np.arange(12.0).reshape(3, 4)
B = np.arange(20.0).reshape(4, 5) - 7


@pytest.fixture
def dotgen(capsys, tmp_path, monkeypatch):
    """Run the command in a folder that has a.npy and b.npy. Return stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)

    def run(*arguments, fails=False):
        try:
            status = main(arguments)
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert not out
            assert err.startswith("dotgen: ")
            assert len(err) < 600
        return err if fails else out

    return run


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "dotgen", *arguments], cwd=ROOT, stderr=subprocess.PIPE, **options
    )


def test_run_prints_the_shape_route_time_and_rate(dotgen):
    lines = dict(
        line.split(maxsplit=1) for line in dotgen("run", "bij,bjk->bik", "2x8x16", "2x16x4").splitlines()
    )
    assert lines["result"] == "(2, 8, 4) float64"
    assert lines["route"].endswith(" on cpu")
    assert float(lines["time"].split()[0]) > 0
    assert "FLOP/s" in lines["rate"]


def test_options_may_stand_between_the_operands(dotgen):
    dotgen("run", "--device", "cpu", "ij,jk", "a.npy", "-o", "c.npy", "b.npy", "--max-bytes", "1GB")
    assert np.array_equal(np.load("c.npy"), A @ B)


@pytest.mark.parametrize(
    "text",
    ["8x64", "8\N{MULTIPLICATION SIGN}64", "8X64", "8,64", "(8, 64)", "[8,64,]", " 8 x 64\r", "8*64", "8 64"],
)
def test_shapes_read_as_people_type_them(text):
    assert parse_shape(text) == (8, 64)


def test_short_shapes_and_sizes():
    assert [parse_shape(text) for text in ("()", "7", "(7,)", "0x3", "1_000")] == [
        (),
        (7,),
        (7,),
        (0, 3),
        (1000,),
    ]
    sizes = ["1000", "1e3", "1kB", "1.5 GB", "2GiB", "64m"]
    assert list(map(parse_bytes, sizes)) == [1000, 1000, 1000, 15 * 10**8, 2**31, 64 * 10**6]


@settings(max_examples=300)
@given(st.text("0123456789xX,*()[] -_.e+kMiB\N{SUPERSCRIPT TWO}\N{FULLWIDTH DIGIT ONE}") | st.text())
def test_any_text_gives_a_value_or_a_dotgen_error(text):
    try:
        shape = parse_shape(text)
        assert shape is None or all(type(n) is int and n >= 0 for n in shape)
        assert parse_bytes(text) > 0
    except DotgenError:
        pass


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
def test_unusual_specs_get_through(dotgen, spec, operands, shape):
    assert f"result     {shape} " in dotgen("run", spec, *operands)
    assert dotgen("explain", spec, *operands)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_data_is_seeded_and_differs_between_operands(dotgen, dtype):
    name = np.dtype(dtype).name
    for path in ("x.npy", "y.npy"):
        assert f"(30, 30) {name}" in dotgen("run", "i,j", "30", "30", "--dtype", name, "-o", path)
    x = np.load("x.npy")
    assert np.array_equal(x, np.load("y.npy"))
    assert not np.array_equal(x, x.T)


def test_files_keep_their_own_types_and_layouts(dotgen):
    np.save("a.npy", np.asfortranarray(A.astype(">f4")))
    np.save("b.npy", B.astype(np.int8))
    dotgen("run", "ij,jk->ki", "a.npy", "b.npy", "-o", "c.npy")
    assert np.load("c.npy").dtype == np.float32
    assert np.array_equal(np.load("c.npy"), (A @ B).T)
    assert "(4, 2) float32, random" in dotgen("run", "ij,jk", "a.npy", "4x2")


def test_dtype_converts_files_unless_values_would_be_lost(dotgen):
    dotgen("run", "ij,jk", "a.npy", "b.npy", "--dtype", "complex64", "-o", "c.npy")
    assert np.load("c.npy").dtype == np.complex64
    assert np.array_equal(np.load("c.npy"), A @ B)
    np.save("n.npy", [1, 70000])
    assert "= 70001" in dotgen("run", "i->", "n.npy", "--dtype", "uint32")
    assert "do not fit" in dotgen("run", "i->", "n.npy", "--dtype", "int16", fails=True)
    assert "do not fit" in dotgen("run", "i->", "n.npy", "--dtype", "float16", fails=True)
    assert "lose" in dotgen("run", "ij->", "a.npy", "--dtype", "int32", fails=True)


def test_bfloat16_files_need_naming_and_are_saved_readably(dotgen):
    np.save("h.npy", A.astype(ml_dtypes.bfloat16))
    assert "--dtype bfloat16" in dotgen("run", "ij->j", "h.npy", fails=True)
    dotgen("run", "ij->j", "h.npy", "--dtype", "bfloat16", "-o", "c.npy")
    assert np.array_equal(np.load("c.npy"), A.sum(0))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_all_its_arrays_or_a_named_one(dotgen, save):
    save("both.npz", z=A, y=B)
    dotgen("run", "ij,jk", "both.npz", "-o", "c.npz")
    assert np.array_equal(np.load("c.npz")["result"], A @ B)
    dotgen("run", "jk,ij", "both.npz:y", "both.npz:z", "-o", "c.npy")
    assert np.array_equal(np.load("c.npy"), A @ B)
    assert "['z', 'y']" in dotgen("run", "ij", "both.npz:x", fails=True)
    assert "FILE.npz:NAME" in dotgen("run", "ij", "both.npz", fails=True)


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded(dotgen):
    np.save("objects.npy", np.array([Planted()]))
    np.savez("objects.npz", np.array([Planted()]))
    Path("plain.npy").write_bytes(pickle.dumps(Planted()))
    for name in ("objects.npy", "objects.npz", "plain.npy"):
        assert name in dotgen("run", "i", name, fails=True)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_file_that_is_cut_short_is_refused(dotgen, name):
    np.savez_compressed("a.npz", A)
    whole = Path(name).read_bytes()
    for length in range(0, len(whole), 23):
        Path(name).write_bytes(whole[:length])
        assert f"cannot read '{name}'" in dotgen("run", "ij->", name, fails=True)


def test_a_header_that_claims_a_huge_array_is_refused(dotgen):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "too short" in dotgen("run", "i->", "huge.npz", fails=True)


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_file_is_mapped_and_may_be_its_own_output(dotgen):
    large = np.lib.format.open_memmap("large.npy", "w+", np.float64, (3000, 3000))
    large[7, 7] = 5
    del large
    _, peak = peak_of(lambda: dotgen("run", "ii->i", "large.npy", "-o", "large.npy"))
    assert peak < 2**23
    assert np.array_equal(np.load("large.npy"), 5 * (np.arange(3000) == 7))


def test_explain_makes_no_data(dotgen):
    text, peak = peak_of(lambda: dotgen("explain", "ij,jk", "1000000x1000000", "1000000x8"))
    assert text
    assert peak < 2**24


def test_explain_plans_for_a_gpu_and_plots(dotgen):
    pytest.importorskip("matplotlib")
    assert " on cuda" in dotgen("explain", "ij,jk", "a.npy", "4x5", "--device", "cuda", "--plot", "p.svg")
    assert "ij,jk" in Path("p.svg").read_text()
    assert ".svg" in dotgen("explain", "ij", "a.npy", "--plot", "a.npy", fails=True)
    assert np.array_equal(np.load("a.npy"), A)


def test_run_says_what_is_missing_for_a_gpu(dotgen):
    if missing_for_cuda() is None:
        pytest.skip("there is a GPU")
    assert "GPU" in dotgen("run", "i,i", "3", "3", "--device", "cuda", fails=True)


def test_run_on_the_emulated_gpu(dotgen, monkeypatch):
    from tests.unit.test_cli_selftest import emulated_device

    monkeypatch.setattr(contract, "open_device", lambda name: emulated_device())
    assert " on cuda" in dotgen("run", "ij,jk", "a.npy", "b.npy", "--device", "cuda", "-o", "c.npy")
    assert np.array_equal(np.load("c.npy"), A @ B)


def test_a_long_run_shows_its_slices_on_a_terminal_only(dotgen, capsys, monkeypatch):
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
def test_bad_input_gets_one_message(dotgen, arguments, says):
    assert says in dotgen("run", *arguments.split(), fails=True)
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def write(file):
        file.write(b"half")
        raise failure

    (tmp_path / "c.npy").write_bytes(b"old")
    with pytest.raises((DotgenError, KeyboardInterrupt)):
        files.write_atomically(tmp_path / "c.npy", write)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"c.npy": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_the_output_keeps_its_link_and_its_mode(dotgen):
    Path("b.npy").chmod(0o640)
    Path("link.npy").symlink_to("b.npy")
    dotgen("run", "ij->ji", "a.npy", "-o", "link.npy")
    assert Path("link.npy").is_symlink()
    assert Path("b.npy").stat().st_mode & 0o777 == 0o640
    assert np.array_equal(np.load("b.npy"), A.T)


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")
def test_a_closed_pipe_is_quiet_and_the_result_is_still_saved(tmp_path):
    with start("run", "i,j", "3", "4", "-o", tmp_path / "c.npy", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
    assert np.load(tmp_path / "c.npy").shape == (3, 4)


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")
def test_ctrl_c_is_quiet(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    hearing = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    with (
        start("run", "i,j", "500", "500", "-o", tmp_path / "pipe", preexec_fn=hearing) as process,
        open(tmp_path / "pipe", "rb") as pipe,
    ):
        assert pipe.read(200).startswith(b"\x93NUMPY")  # and the rest of the result waits for a reader
        process.send_signal(signal.SIGINT)
        pipe.read()
        assert process.stderr.read() == b""
    assert process.returncode == 130
