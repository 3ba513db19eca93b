"""NUTS runs in nutpie's threads, where an error or a stop must not make it panic."""

import ctypes
import itertools

import numpy as np
import pytest

import posterity as po
from posterity.densities.density import STOPPED
from posterity.fitting.arguments import pose
from posterity.inference.mcmc import nutpie
from posterity.models.regression.multilevel.marginal_density import MarginalDensity

TABLE = {"y": np.random.default_rng(0).poisson(3, 60), "g": np.arange(60) // 6}


def test_an_error_in_a_python_density_reaches_the_caller_from_any_call(monkeypatch, capfd):
    """One of the early calls is at a point that nutpie has accepted, where it expects a value."""
    density = pose(po.models.Regression("y ~ (1 | g)"), TABLE)[0].marginal.density
    chain, sound = (
        nutpie.Chain(density.preconditioner(), np.ones(2), 1),
        MarginalDensity.value_and_gradient,
    )
    for last in range(40):
        calls = itertools.count(-last)

        def faulty(density, point, calls=calls):
            if next(calls) == 0:
                raise LookupError("from the density")
            return sound(density, point)

        monkeypatch.setattr(MarginalDensity, "value_and_gradient", faulty)
        with pytest.raises(LookupError, match="from the density"):
            nutpie.sample(density, [chain], 4, 20, 0.8)
    assert capfd.readouterr().err == ""


def test_a_compiled_density_stops_with_the_same_value_and_no_error_code():
    density = pose(po.models.Regression("y ~ (1 | g)", "poisson"), TABLE)[0].density
    compiled = density.compiled(density.preconditioner())
    compiled.stop()
    z, gradient, value = arrays = np.zeros(density.size), np.zeros(density.size), np.zeros(1)
    pointers = [each.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for each in arrays]
    assert compiled.log_density.ctypes(len(z), *pointers, compiled.header.ctypes.data) == 0
    assert (value[0], *gradient) == (STOPPED, *np.ones(len(z)))
