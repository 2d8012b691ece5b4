"""Slices on threads, processes and a Dask cluster give the bits of a local run."""

import multiprocessing
import os
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import dotgen
from dotgen.runtime.executors import RUN, Run, results_in_order
from tests.arrays import values

SPEC = "ab,ac,ad,bc,bd,cd->a"


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def problem(request):
    """A plan with dozens of slices, its operands in odd layouts, and the bits of a local run."""
    a, b, c, d, e, f = (values(n, (23, 23), np.dtype(request.param)) for n in range(6))
    operands = [a[::-1], b.T, np.repeat(c, 2, 1)[:, ::-2], np.broadcast_to(d[0], d.shape), e, f]
    planned = dotgen.plan(SPEC, *operands, max_bytes=4000)
    assert planned.slices > 30
    return planned, operands, planned(*operands).tobytes()


class Recorder(Executor):
    """Runs each task only when its result is asked for, and counts what is in flight and what is sent."""

    _max_workers = 3

    def __init__(self):
        self.waiting = self.most_waiting = 0
        self.sent = []

    def submit(self, function, *arguments):
        self.sent.append(len(pickle.dumps(arguments)))
        self.waiting += 1

        def result():
            self.most_waiting, self.waiting = max(self.most_waiting, self.waiting), self.waiting - 1
            return function(*arguments)

        future = Future()
        future.result = result
        return future


def test_threads_give_the_local_bits(problem):
    planned, operands, bits = problem
    with ThreadPoolExecutor(4) as pool:
        assert planned(*operands, executor=pool).tobytes() == bits


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_processes_give_the_local_bits(problem, processes):
    planned, operands, bits = problem
    assert planned(*operands, executor=processes).tobytes() == bits


def test_operands_go_once_to_each_worker_and_few_slices_are_in_flight(problem):
    planned, operands, bits = problem
    recorder = Recorder()
    assert planned(*operands, executor=recorder).tobytes() == bits
    assert len(recorder.sent) > 30
    assert sum(size > 200 for size in recorder.sent) == 3
    assert recorder.most_waiting == 6


def test_a_task_that_fails_stops_the_rest():
    started = []

    def job(index):
        started.append(index)
        return 1 // (index - 2)

    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        list(results_in_order(job, 100, pool))
    assert len(started) <= 4


@pytest.mark.parametrize("executor", [4, "dask", ThreadPoolExecutor])
def test_what_is_not_an_executor_is_refused(executor):
    with pytest.raises(TypeError, match="executor must be"):
        dotgen.plan("a,a", [1], [2])([1], [2], executor=executor)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_dask_gives_the_local_bits(problem, client):
    planned, operands, bits = problem
    assert planned(*operands, executor=client).tobytes() == bits


@pytest.mark.parametrize("problem", ["float32"], indirect=True)
@pytest.mark.parametrize("lost", [1, 2])
def test_dask_survives_the_loss_of_workers_on_the_way(problem, client, lost):
    planned, operands, bits = problem
    client.wait_for_workers(2)
    victims = list(client.run(os.getpid).values())[:lost]
    done = []

    def kill_after_a_few(more, total):
        done.append(more)
        while len(done) == 5 and victims:
            os.kill(victims.pop(), 9)

    token = RUN.set(Run(client, kill_after_a_few))
    try:
        assert planned(*operands).tobytes() == bits
    finally:
        RUN.reset(token)
    assert (victims, sum(done)) == ([], planned.slices)
