"""Steps run on OpenBLAS's threads while those spin, and on the pool when they do not."""

import os
import threading
import time
import warnings

import numpy as np
import pytest

_native = pytest.importorskip("dotgen._native")

import dotgen  # noqa: E402
from tests.arrays import values  # noqa: E402
from tests.isolated import needs_linux, run_isolated  # noqa: E402

pytestmark = needs_linux
A, B = values(0, (300, 300), "float32"), values(1, (300, 300), "float32")


def with_two_threads(function):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    layers = [pool.get("threading_layer") for pool in threadpoolctl.threadpool_info()]
    if "pthreads" not in layers or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores, and an OpenBLAS with threads of its own")
    run_isolated(function, timeout=120, OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2")


def product():
    return dotgen.einsum("ij,jk->ik", A, B)


def thread_count():
    return len(os.listdir("/proc/self/task"))


def borrow_then_use_the_pool():
    wanted, before = A @ B, thread_count()
    first = product()
    assert thread_count() == before
    np.testing.assert_allclose(first, wanted, atol=1e-3)
    for _ in range(20):
        A @ B
        assert product().tobytes() == first.tobytes()
    # Our own steps must not keep OpenBLAS's threads awake for good.
    while thread_count() == before:
        assert product().tobytes() == first.tobytes()


def test_a_step_takes_spinning_threads_and_later_lets_them_sleep():
    with_two_threads(borrow_then_use_the_pool)


def start_endless_products():
    def repeat():
        while True:
            product()

    A @ B
    product()
    time.sleep(0.2)
    A @ B
    threading.Thread(target=repeat, daemon=True).start()


def fork_during_products():
    wanted = product().tobytes()
    warnings.simplefilter("ignore", DeprecationWarning)
    start_endless_products()
    for _ in range(4):
        time.sleep(0.2)
        A @ B
        time.sleep(0.02)
        if not (child := os.fork()):
            os._exit(product().tobytes() != wanted)
        assert os.waitpid(child, 0)[1] == 0


def test_a_fork_waits_for_borrowed_threads():
    with_two_threads(fork_during_products)


def exit_during_products():
    start_endless_products()
    time.sleep(0.02)


def test_the_process_may_exit_while_threads_are_borrowed():
    with_two_threads(exit_during_products)


def share_with_another_caller():
    wanted, wanted_of_blas, is_done = product().tobytes(), (A @ B).tobytes(), threading.Event()
    faults = []

    def multiply():
        while not is_done.is_set():
            faults.append((A @ B).tobytes() != wanted_of_blas)

    thread = threading.Thread(target=multiply)
    thread.start()
    for _ in range(60):
        time.sleep(0.005)
        faults.append(product().tobytes() != wanted)
    is_done.set()
    thread.join()
    assert not any(faults)


def test_another_thread_may_call_blas_meanwhile():
    with_two_threads(share_with_another_caller)
