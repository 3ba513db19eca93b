"""NUTS runs in nutpie's threads, where an error or a stop must not make it panic."""

import itertools
import time

import numpy as np
import pytest

import posterity as po
from posterity.densities.density import Compiled
from posterity.fitting.setup import pose
from posterity.inference.helpers import nutpie
from posterity.models.regression.multilevel.marginal import MarginalDensity

RNG = np.random.default_rng(0)
TABLE = {"y": RNG.poisson(3, 60), "g": np.arange(60) // 6}


def sample(density, draws):
    chain = nutpie.Chain(density.frame(), np.ones(density.size), 1)
    return nutpie.sample(density, [chain], draws, 20, 0.8)


@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_an_error_in_a_python_density_reaches_the_caller_at_any_call(error, monkeypatch, capfd):
    density = pose(po.models.Regression("y ~ (1 | g)"), TABLE)[0].marginal.density
    sound = MarginalDensity.value_and_gradient
    for last in range(0, 40, 3):
        calls = itertools.count(-last)

        def faulty(density, point, calls=calls):
            if next(calls) == 0:
                raise error("from the density")
            return sound(density, point)

        monkeypatch.setattr(MarginalDensity, "value_and_gradient", faulty)
        with pytest.raises(error, match="from the density"):
            sample(density, 1000)
    assert capfd.readouterr().err == ""


def test_ctrl_c_stops_a_compiled_density_quietly_while_it_tunes(monkeypatch, capfd):
    """Early on, nutpie evaluates a point again that it has accepted, and expects a value."""
    table = {name: np.tile(values, 500) for name, values in TABLE.items()}
    density = pose(po.models.Regression("y ~ (1 | g)", "poisson"), table)[0].density
    delays, stop = iter(np.geomspace(1e-4, 0.02, 20)), Compiled.stop

    def stop_and_run_on(compiled):
        stop(compiled)
        time.sleep(0.005)

    def press(_running):
        time.sleep(next(delays))
        raise KeyboardInterrupt

    monkeypatch.setattr(nutpie, "_next_trace", press)
    monkeypatch.setattr(Compiled, "stop", stop_and_run_on)
    for _ in range(20):
        with pytest.raises(KeyboardInterrupt):
            sample(density, 100_000)
    assert capfd.readouterr().err == ""
