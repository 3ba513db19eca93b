"""Work stops when asked, and fits that overlap leave each other and the process alone."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import posterity as po
from posterity.models.gaussian_process.dense import DenseSolver
from posterity.numerics import threads
from posterity.problems.problem import Engine
from posterity.system.progress import Progress, tracked

PATIENCE = 60  # seconds, reached only by a test that fails
X = np.linspace(0, 10, 300)
TABLE = {"x": X, "y": np.sin(X) + np.random.default_rng(0).normal(0, 0.3, len(X))}


@pytest.fixture
def ctrl_c(monkeypatch):
    """For a worker to call. It returns once the main thread has reacted."""
    monkeypatch.setattr(threads, "cores", lambda: 2)
    before, first = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Lock()

    def press():
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert threads._abandoned.get().wait(PATIENCE)

    yield press
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_starts_no_further_evaluation_in_a_mode_search(ctrl_c, monkeypatch):
    evaluate, calls = DenseSolver.value_and_gradient, []

    def counted(solver, theta):
        calls.append(theta)
        if len(calls) > 4:
            ctrl_c()
        return evaluate(solver, theta)

    monkeypatch.setattr(DenseSolver, "value_and_gradient", counted)
    with pytest.raises(KeyboardInterrupt):
        po.fit(po.models.GaussianProcess("y ~ x"), TABLE, "map", seed=1)
    assert len(calls) <= 4 + 2  # the one that each worker was in


@pytest.mark.parametrize(
    "loop",
    [
        lambda: threads.blocks(100, 1),
        lambda: map(Progress("Working", 100).update, range(100)),
        lambda: threads.parallel_map(abs, range(100)),
    ],
)
def test_ctrl_c_ends_a_workers_loop_at_its_next_turn(ctrl_c, loop):
    turns = []

    def work(item):
        for _ in loop():
            turns.append(item)
            ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        list(tracked("Working", threads.parallel_map(work, range(10)), 10))
    assert 1 <= len(turns) <= 2


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_overlapping_fits_hold_blas_to_one_thread_and_then_restore_it():
    model, seen = po.models.LinearRegression("y ~ x"), []
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    @dataclass(frozen=True)
    class Held(Engine):
        entered: threading.Event
        go_on: threading.Event
        name = "held"

        def run(self, problem, draws, rng):
            self.entered.set()
            assert self.go_on.wait(PATIENCE)
            seen.append(blas_threads())
            return po.inference.NUTS().run(problem, draws, rng)

    alone = po.fit(model, TABLE, "nuts", seed=1).summary()
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(2) as pool:
        first = pool.submit(po.fit, model, TABLE, Held(first_in, second_in), 1)
        assert first_in.wait(PATIENCE)
        second = pool.submit(po.fit, model, TABLE, Held(second_in, first_out), 1)
        first.result()
        first_out.set()
        second.result()
        assert (seen, blas_threads()) == ([{1}, {1}], {3})
    assert all(each.result().summary().equals(alone) for each in (first, second))


@pytest.mark.slow
def test_overlapping_pymc_models_keep_pytensors_mode_and_their_own_draws():
    import pymc as pm
    import pytensor

    def summary(sd):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a", 0, sd), pm.HalfNormal("s"), observed=TABLE["y"])
        return po.fit(model, method="nuts", seed=1).summary()

    mode = pytensor.config.mode
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(summary, [1, 2]))
    assert pytensor.config.mode == mode
    assert all(found.equals(summary(sd)) for found, sd in zip(together, [1, 2], strict=True))
