"""Input at a limit works. Past one, or past the memory there is, it is refused quickly and cleanly."""

import os
import resource
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.isolated import memory_capped, needs_linux, run_isolated
from tests.reference import assert_same, expected


def ones(*shape, dtype=float):
    return np.broadcast_to(np.ones((), dtype), shape)


def refuse_everything_past_a_limit():
    v, long, wide = np.ones(2), ones(10**7), ones(*[1] * 40)
    unaligned = np.lib.stride_tricks.sliding_window_view(np.ones(10**6, ">f8"), 500_000)
    ring = "ab,ac,ad,bc,bd,cd->"
    calls = [
        (ValueError, "limit is 1,000,000", dotgen.einsum, ("a" * 10**7, v), {}),
        (ValueError, "limit is 1,000,000", dotgen.einsum, (b" " * 10**7, v), {}),
        (ValueError, "limit is 64", dotgen.einsum, ("\N{GREEK SMALL LETTER XI}" * 10**6, v), {}),
        (ValueError, "limit is 10,000", dotgen.einsum, ("," * (10**6 - 1), v), {}),
        (ValueError, "limit is 10,000", dotgen.einsum, (",".join("a" * 200_000), *[v] * 200_000), {}),
        (ValueError, "limit is 10,000", dotgen.einsum, (v, [0]) * 200_000, {}),
        (ValueError, "limit is 10,000", dotgen.plan, ((2,), [0]) * 200_000, {"shapes": True}),
        (ValueError, "limit is 64", dotgen.einsum, (v, range(10**12)), {}),
        (ValueError, "limit is 64", dotgen.einsum, (wide, range(40), wide, range(40, 80)), {}),
        (ValueError, "limit is 64", dotgen.tensordot, (wide, wide, 0), {}),
        (ValueError, "limit is 64", dotgen.transpose, (v, range(10**12)), {}),
        (ValueError, "limit is 64", dotgen.dot_general, (v, v, ((range(10**12),) * 2, ((), ()))), {}),
        (MemoryError, "80,000,000,000,000 bytes", dotgen.einsum, ("i,j->ij", long, long[: 10**6]), {}),
        (MemoryError, "the result", dotgen.einsum, ("i,j,k,l->ijkl", long, long, long, long), {}),
        (MemoryError, "the result", dotgen.einsum, ("i,j", ones(10**7, dtype=object), long), {}),
        (MemoryError, "the result", dotgen.einsum, ("ij->ji", ones(10**7, 10**6)), {"order": "C"}),
        (MemoryError, "the result", dotgen.matmul, (ones(10**7, 0), ones(0, 10**6)), {}),
        (MemoryError, "bytes", dotgen.einsum, ("ij->", unaligned), {}),
        (MemoryError, "bytes", dotgen.einsum, (ring, *[ones(10**4, 10**4)] * 6), {"max_bytes": 4}),
    ]
    for position, (builtin, complaint, function, arguments, options) in enumerate(calls):
        start = time.process_time()
        with memory_capped(200 * 2**20), pytest.raises(builtin, match=complaint) as caught:
            function(*arguments, **options)
        assert isinstance(caught.value, dotgen.DotgenError), position
        assert time.process_time() - start < 1, position


@needs_linux
def test_input_past_a_limit_is_refused_in_a_second_with_little_memory():
    run_isolated(refuse_everything_past_a_limit)


def test_ten_thousand_operands_work():
    step = np.array([[1, 1], [0, 1]])
    arguments = [x for n in range(10_000) for x in (step, (n, n + 1))]
    assert_same(dotgen.einsum(*arguments), np.array([[1, 10_000], [0, 1]]))


def test_an_empty_result_may_have_huge_axes(cpu_engine):
    assert cpu_engine.einsum("ik,kj->ij", ones(0, 10**9), ones(10**9, 10**9)).shape == (0, 10**9)


def run_out_of_memory(routes):
    a = values(0, (600, 600), "float32", whole=True)
    thin = a[:, :8].astype("int8")
    calls = [("ik,jk,jl->il", thin, thin, a), ("ik,jk->ij", a[:, :200], a[::-1, :200]), ("ij,ji->ij", a, a)]
    wanted = [expected(*call) for call in calls]
    a @ a  # OpenBLAS ends the process if it cannot get its own buffers, so it takes them now
    with pytest.MonkeyPatch.context() as patch:
        for route in routes:
            patch.setenv("DOTGEN_ROUTE", route)
            outcomes = set()
            for room in (1, 2, 3, 4, 6, 12, 1000, 1):  # in MiB; the last meets cached calls
                for call, result in zip(calls, wanted, strict=True):
                    try:
                        with memory_capped(room * 2**20):
                            got = dotgen.einsum(*call, optimize=[(0, 1)] * (len(call) - 2))
                    except MemoryError:
                        outcomes.add("refused")
                    else:
                        result.check(got)
                        outcomes.add("right")
                        del got
            assert "right" in outcomes, route
            assert "refused" in outcomes or route != routes[0]  # later ones may reuse memory that was kept


def start_threads_with_little_memory():
    a, b = np.ones((20_000, 64), "float32"), np.ones((64, 64), "float32")
    plan, out = dotgen.plan("ab,bc,cd->ad", a, b, b, optimize=[(0, 1), (0, 1)]), np.zeros_like(a)
    stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    stack = 2**21 if stack == resource.RLIM_INFINITY else stack
    outcomes = set()
    for room in (*range(stack, stack + 2**15, 2**12), *range(stack, stack + 6 * 2**20, 2**17), 2**28):
        if (child := os.fork()) == 0:
            try:
                with memory_capped(room):
                    plan(a, b, b, out=out)
                os._exit(0 if (out == 64 * 64).all() else 1)
            finally:
                os._exit(2)
        outcomes.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    assert outcomes == {0}  # with no room for a helper, the caller works alone


@needs_linux
def test_a_thread_that_finds_room_for_its_stack_alone_does_not_end_the_process():
    pytest.importorskip("dotgen._native")
    settings = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    run_isolated(start_threads_with_little_memory, **settings)


def call_from_a_new_thread_with_no_memory():
    a = np.ones((300, 300), "float32")
    plan, out = dotgen.plan("ij,jk->ik", a, a), np.empty_like(a)
    plan(a, a, out=out)
    hoard, outcomes = [None] * 10**6, []

    def call():
        places = iter(range(len(hoard)))
        with memory_capped(2**25):
            for size in (2**20, 2**12, 64, 8):
                with suppress(MemoryError):
                    for place in places:
                        hoard[place] = np.empty(size, "uint8")
            try:
                plan(a, a, out=out)
            except MemoryError:
                hoard.clear()
                outcomes.append("refused")
        outcomes.append((plan(a, a) == 300).all())

    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    assert outcomes == ["refused", True]


@needs_linux
def test_a_threads_first_call_with_no_memory_left_does_not_end_the_process():
    pytest.importorskip("dotgen._native")
    run_isolated(call_from_a_new_thread_with_no_memory, OPENBLAS_NUM_THREADS="1")


@needs_linux
def test_a_failed_allocation_raises_memory_error_and_the_next_call_works():
    settings = {
        "MALLOC_MMAP_THRESHOLD_": "65536",  # or malloc keeps what was freed, and no allocation fails
        "OPENBLAS_NUM_THREADS": "1",  # with threads it allocates in each call, and exits if it cannot
    }
    run_isolated(run_out_of_memory, ["packed", "", "stream", "small", "numpy"], **settings)
