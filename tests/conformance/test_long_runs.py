"""Threads, forks, interrupts and leaks: what a process that lives long will meet."""

import gc
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product

import numpy as np
import pytest

import dotgen
from tests.arrays import place, values
from tests.cases import random_case
from tests.isolated import mapped_and_resident_bytes, needs_linux, run_isolated
from tests.reference import expected


def large_calls():
    """One for each kind of kernel, each large enough for threads."""
    shapes = {
        "aik,bkj->ajbi": [(5, 60, 130), (3, 130, 70)],
        "bik,bkj->bij": [(20_000, 4, 4)] * 2,
        "ik,kj,jl->il": [(200, 200)] * 3,
        "ik,ik->": [(1000, 1100)] * 2,
        "ki->i": [(30_000, 40)],
    }
    return [(spec, *(values(n, s, "float32") for n, s in enumerate(both))) for spec, both in shapes.items()]


def test_sixteen_threads_share_plans_and_caches():
    calls = large_calls()
    plans, first = [dotgen.plan(*call) for call in calls], [dotgen.einsum(*call) for call in calls]
    barrier = threading.Barrier(16)

    def work(thread):
        barrier.wait()
        for turn in range(40):
            random_case(1, turn if turn % 2 else 100 * thread + turn, work=2000).check(dotgen.einsum)
            if turn % 4 == 0:
                n, scale = (thread + turn) % len(calls), 2.0**thread  # each thread has a result of its own
                spec, x, *others = calls[n]
                got = plans[n](x * scale, *others) if turn % 8 else dotgen.einsum(spec, x * scale, *others)
                assert np.array_equal(got, first[n] * scale), spec

    for call, result in zip(calls, first, strict=True):
        expected(*call).check(result)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16)))
    finally:
        sys.setswitchinterval(interval)


def test_a_repeated_call_gives_the_same_bits_wherever_its_operands_lie(cpu_engine):
    for spec, *operands in large_calls():
        first = cpu_engine.einsum(spec, *operands).tobytes()
        for shift in (4, 16, 40):

            def allocate(nbytes, shift=shift):
                return np.empty(nbytes + shift, "uint8")[shift:]

            moved = [place(x, [stride // 4 for stride in x.strides], allocate)[0] for x in operands]
            assert cpu_engine.einsum(spec, *moved).tobytes() == first, spec


def fork_while_busy():
    calls = large_calls()
    first = [dotgen.einsum(*call) for call in calls]

    def all_right():
        return all(np.array_equal(dotgen.einsum(*c), x) for c, x in zip(calls, first, strict=True))

    def keep_busy():
        while not done.is_set():
            dotgen.einsum(*calls[1])  # not BLAS, which has its own troubles with a fork in mid-call

    done = threading.Event()
    busy = threading.Thread(target=keep_busy, daemon=True)
    for turn in range(8):
        if turn == 2:
            busy.start()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if all_right() and dotgen.einsum("i,i", *[np.ones(turn)] * 2) == turn else 1)
        assert os.waitpid(child, 0)[1] == 0
    done.set()
    busy.join()
    assert all_right()


@needs_linux
def test_a_forked_child_works_whether_the_thread_pool_was_idle_or_busy():
    run_isolated(fork_while_busy, OMP_NUM_THREADS="2")


def interrupt_long_calls(routes):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"

    def windows(*shape, dtype="float32"):
        store = np.ones(sum(shape), dtype)
        return np.lib.stride_tricks.as_strided(store, shape, [store.itemsize] * len(shape))

    def interrupt():
        start = time.process_time()
        while time.process_time() < start + 0.1:
            time.sleep(0.005)
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    square = np.ones((500, 500))
    calls = [  # each would take minutes or more
        ("ik,kj->ij", windows(1000, 10**7), windows(10**7, 1000)),
        ("ikl,klj->ij", windows(4, 10**6, 10**6, dtype="int32"), windows(10**6, 10**6, 4, dtype="int32")),
        ("ijk->", windows(10**6, 10**6, 10**6)),
        ("ik,ik->i", *[windows(10**6, 10**7)] * 2),
        ("ni,ij,nj->", windows(10**7, 2000), windows(2000, 2000), windows(10**7, 2000)),  # block by block
    ]
    chain = [x for n in range(300) for x in (square, [n, n + 1])]
    small = large_calls()[0]
    wanted = expected(*small)
    for route, call in [*product(routes, calls), ("", chain)]:
        os.environ["DOTGEN_ROUTE"], sent = route, []
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            dotgen.einsum(*call)
        # Processor time, for two threads, so that a busy machine does not change the verdict.
        assert time.process_time() - sent[0] < 2, (route, call[0])
        wanted.check(dotgen.einsum(*small))


@needs_linux
def test_ctrl_c_stops_a_long_call_within_a_second_and_the_next_call_works():
    routes = ["", "packed", "small", "stream", "numpy"]
    run_isolated(interrupt_long_calls, routes, timeout=120, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2")


def watch_memory(shapes, calls):
    store, out = np.ones((48, 48), "float32"), np.zeros((4, 4), "float32")
    sizes = product(range(1, 49), repeat=3)
    a = store[:4, :4]

    def use(shapes, calls):
        for m, k, n in islice(sizes, shapes):
            dotgen.einsum("ik,kj->ij", store[:m, :k], store[:k, :n])
        for _ in range(calls // 5):
            dotgen.einsum("ik,kj->ij", a, a, out=out, alpha=2)
            dotgen.einsum("ik,kj,jl->il", a, a, a)
            dotgen.einsum(a, [0, 1], a, [0, 1])
            dotgen.einsum("ij->ji", a)
            dotgen.matmul(a, a)
        gc.collect()
        return np.array([mapped_and_resident_bytes()[1], sys.getallocatedblocks(), sys.getrefcount(a.dtype)])

    filled = use(5000, 100)  # more shapes than any cache holds
    resident, objects, references = use(shapes, calls) - filled
    print(f"{shapes:,} shapes and {calls:,} calls added {resident:,} bytes and {objects:,} objects")
    assert resident < 2**21
    assert objects < min(shapes, calls // 5) / 2
    assert abs(references) < min(shapes, calls // 5) / 2


@needs_linux
def test_memory_stays_flat_over_many_shapes_and_calls(full):
    run_isolated(watch_memory, *((50_000, 10**6) if full else (5000, 25_000)))


def test_no_cache_keeps_an_operand_or_a_result_alive(cpu_engine):
    for _ in range(2):
        a, out = np.ones((50, 50)), np.zeros((50, 50))
        result = cpu_engine.einsum("ik,kj,jl->il", a, a, a)
        cpu_engine.einsum("ik,kj->ij", a, a, out=out, beta=1)
        references = list(map(weakref.ref, (a, out, result)))
        del a, out, result
        assert not any(reference() is not None for reference in references)
