"""Results beyond what is always kept: a loop reuses their memory, and soon afterwards gives it back."""

import os
import resource
import time

import numpy as np
import pytest

pytest.importorskip("dotgen._native")

import dotgen
from tests.isolated import mapped_and_resident_bytes, memory_capped, needs_linux, run_isolated

pytestmark = needs_linux
X = np.arange(8300, dtype="float32") % 1000
BYTES = 4 * X.size**2


def outer(scale=1):
    result = dotgen.einsum("i,j->ij", X, scale * X)
    assert (result[::97] == X[::97, None] * (scale * X)).all()


def mapped():
    return mapped_and_resident_bytes()[0]


def faults_of(call):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def loop_then_idle():
    dotgen.einsum("i,j->ij", X[:2000], X[:2000])
    before = mapped()
    outer()
    assert mapped() < before + BYTES // 2  # one call is no loop
    while mapped() < before + BYTES:
        outer(2)
    # A fresh block faults once for each huge page, at the least.
    assert min(faults_of(lambda: dotgen.einsum("i,j->ij", X, X)) for _ in range(4)) < BYTES / 2**21 / 2
    outer(3)
    if not (child := os.fork()):
        os._exit(mapped() > before + BYTES)
    assert os.waitpid(child, 0)[1] == 0
    while mapped() > before + BYTES:
        time.sleep(0.1)


def test_a_loop_reuses_a_huge_result_and_then_frees_it():
    run_isolated(loop_then_idle, timeout=120, MALLOC_ARENA_MAX="1")


def loop_under_a_limit():
    outer()
    with memory_capped(BYTES * 3 // 2):
        for _ in range(3):
            outer()
        assert np.empty(BYTES, "uint8").size == BYTES


def test_nothing_huge_is_kept_under_a_limit_on_addresses():
    run_isolated(loop_under_a_limit, MALLOC_ARENA_MAX="1")
