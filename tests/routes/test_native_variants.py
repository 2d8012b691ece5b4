"""The native routes on every instruction set that the machine can run, with 1, 2 and 7 threads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_native = pytest.importorskip("dotgen._native")

ISAS = ["baseline", "avx2", "avx512", "avx512vnni"]
ROOT = Path(__file__).parents[2]


def python(*arguments, isa, threads):
    """Both are read when the extension loads, so each choice takes a process."""
    if ISAS.index(isa) > ISAS.index(_native.ISA):
        pytest.skip(f"{isa} is not available")
    # BLAS, which the reference uses, must not spin on seven threads.
    settings = {"DOTGEN_ISA": isa, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("isa", "threads"), list(zip(ISAS, [7, 1, 2, 3], strict=True)))
def test_the_environment_sets_instruction_set_and_threads(isa, threads):
    code = "from dotgen import _native; print(_native.ISA, _native.THREADS)"
    assert python("-c", code, isa=isa, threads=threads).split() == [isa, str(threads)]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("isa", ISAS)
def test_random_steps_are_exact_on_every_route(isa, threads):
    seed = 10 * ISAS.index(isa) + threads
    python("-m", "tests.routes.native_steps", str(seed), "350", isa=isa, threads=threads)


def test_blas_takes_a_large_product_and_on_the_baseline_a_smaller_one():
    code = """if True:
        import dotgen
        for n in (2048, 512, 16):
            print(dotgen.plan("ik,kj->ij", (n, n), (n, n), shapes=True).steps[0].route)
            print(dotgen.plan("aib,abj->ij", (4, n, n // 4), (4, n // 4, n), shapes=True).steps[0].route)
    """
    on_blas, native = ["blas", "permute-blas"], ["packed"] * 2
    assert python("-c", code, isa="baseline", threads=2).split() == on_blas * 2 + native
    assert python("-c", code, isa="avx2", threads=2).split() == on_blas + native * 2


def test_the_bits_do_not_depend_on_the_threads_asked_for():
    code = """if True:
        import hashlib, dotgen
        from tests.arrays import values
        for m, n, k in [(3, 2, 10**5), (60, 50, 900), (300, 300, 300), (1700, 1700, 1700)]:
            a, b = values(0, (m, k), "float32"), values(0, (n, k), "float32")
            print(hashlib.sha256(dotgen.einsum("ik,jk->ij", a, b).tobytes()).hexdigest())
    """
    one, every = (python("-c", code, isa=_native.ISA, threads=threads) for threads in (1, ""))
    assert one == every != ""


@pytest.mark.parametrize(("isa", "threads"), [("baseline", 7), ("avx2", 1), ("avx512", 2)])
def test_numerics_hold_on_the_lesser_instruction_sets(isa, threads):
    if isa == _native.ISA:
        pytest.skip("test_native_numerics.py runs on this one anyway")
    python("-m", "pytest", "-qx", "tests/routes/test_native_numerics.py", isa=isa, threads=threads)
