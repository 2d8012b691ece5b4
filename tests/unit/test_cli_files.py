"""The files that `dotgen run` reads and writes."""

import io
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from dotgen import DotgenError
from dotgen.core.files import write_atomically
from tests.unit.commands import A, B, dotgen, peak_of
from tests.unit.commands import folder as folder


def test_files_keep_their_own_types_and_layouts():
    np.save("a.npy", np.asfortranarray(A.astype(">f4")))
    np.save("b.npy", B.astype(np.int8))
    dotgen("run", "ij,jk->ki", "a.npy", "b.npy", "-o", "c.npy")
    assert np.load("c.npy").dtype == np.float32
    assert np.array_equal(np.load("c.npy"), (A @ B).T)
    assert "(4, 2) float32, random" in dotgen("run", "ij,jk", "a.npy", "4x2")


def test_dtype_converts_files_unless_values_would_be_lost():
    dotgen("run", "ij,jk", "a.npy", "b.npy", "--dtype", "complex64", "-o", "c.npy")
    assert np.load("c.npy").dtype == np.complex64
    assert np.array_equal(np.load("c.npy"), A @ B)
    np.save("n.npy", [1, 70000])
    assert "= 70001" in dotgen("run", "i->", "n.npy", "--dtype", "uint32")
    assert "do not fit" in dotgen("run", "i->", "n.npy", "--dtype", "int16", fails=True)
    assert "do not fit" in dotgen("run", "i->", "n.npy", "--dtype", "float16", fails=True)
    np.save("edge.npy", [3.4e38, 1])  # within float32, but it rounds up past the largest bfloat16
    assert "do not fit" in dotgen("run", "i->", "edge.npy", "--dtype", "bfloat16", fails=True)
    np.save("infinite.npy", [np.inf, 1])
    assert "= inf" in dotgen("run", "i->", "infinite.npy", "--dtype", "bfloat16")
    assert "do not fit" in dotgen("run", "i->", "infinite.npy", "--dtype", "float8_e4m3fn", fails=True)
    assert "lose" in dotgen("run", "ij->", "a.npy", "--dtype", "int32", fails=True)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_files_of_types_that_numpy_lacks_need_naming_and_are_saved_readably(name):
    np.save("h.npy", A.astype(getattr(ml_dtypes, name)))
    assert f"--dtype {name}" in dotgen("run", "ij->j", "h.npy", fails=True)
    for spec in ("ij->j", "ij->ji"):
        dotgen("run", spec, "h.npy", "--dtype", name, "-o", "c.npy")
        assert np.array_equal(np.load("c.npy"), np.einsum(spec, A))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_all_its_arrays_or_a_named_one(save):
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


def test_pickles_are_never_loaded():
    np.save("objects.npy", np.array([Planted()]))
    np.savez("objects.npz", np.array([Planted()]))
    Path("plain.npy").write_bytes(pickle.dumps(Planted()))
    for name in ("objects.npy", "objects.npz", "plain.npy"):
        assert name in dotgen("run", "i", name, fails=True)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_file_that_is_cut_short_is_refused(name):
    np.savez_compressed("a.npz", A)
    whole = Path(name).read_bytes()
    for length in range(0, len(whole), 23):
        Path(name).write_bytes(whole[:length])
        assert f"cannot read '{name}'" in dotgen("run", "ij->", name, fails=True)


def test_a_header_that_claims_a_huge_array_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "too short" in dotgen("run", "i->", "huge.npz", fails=True)


def test_a_large_file_is_mapped_and_may_be_its_own_output():
    large = np.lib.format.open_memmap("large.npy", "w+", np.float64, (3000, 3000))
    large[7, 7] = 5
    del large
    _, peak = peak_of(lambda: dotgen("run", "ii->i", "large.npy", "-o", "large.npy"))
    assert peak < 2**23
    assert np.array_equal(np.load("large.npy"), 5 * (np.arange(3000) == 7))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def write(file):
        file.write(b"half")
        raise failure

    (tmp_path / "c.npy").write_bytes(b"old")
    with pytest.raises((DotgenError, KeyboardInterrupt)):
        write_atomically(tmp_path / "c.npy", write)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("[!ab]*")} == {"c.npy": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_the_output_keeps_its_link_and_its_mode():
    Path("b.npy").chmod(0o640)
    Path("link.npy").symlink_to("b.npy")
    dotgen("run", "ij->ji", "a.npy", "-o", "link.npy")
    assert Path("link.npy").is_symlink()
    assert Path("b.npy").stat().st_mode & 0o777 == 0o640
    assert np.array_equal(np.load("b.npy"), A.T)
