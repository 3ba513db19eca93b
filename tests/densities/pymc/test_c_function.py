"""The C function that nutpie calls for a large PyMC model."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.op import Op

import posterity as po
from posterity.densities.density import STOPPED
from posterity.densities.preconditioners import DiagonalPreconditioner
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity

GROUPS, ROWS = 400, 130_000  # numba caches no code that holds a constant of over 1 MB


def counts(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        x = pm.Data("x", np.asfortranarray(rng.normal(size=(ROWS, 2))))
        effects = pm.Normal("effects", 0, pm.Data("sd", 0.5) * pm.HalfNormal("tau"), shape=GROUPS)
        eta = effects[rng.integers(GROUPS, size=ROWS)] + x @ pm.Normal("w", shape=2)
        pm.Normal("y", eta, 2.0, observed=rng.normal(size=ROWS))
    return model


def call(compiled, z):
    arrays = z, np.empty(len(z)), np.empty(1)
    pointers = [each.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for each in arrays]
    code = compiled.log_density.ctypes(len(z), *pointers, compiled.header.ctypes.data)
    return code, arrays[2][0], arrays[1]


@pytest.mark.slow
def test_it_equals_the_graph_is_cached_for_other_data_and_can_be_stopped():
    shift, z, log_scales = np.random.default_rng(0).normal(0, 0.3, (3, GROUPS + 3))
    preconditioner = DiagonalPreconditioner(shift, np.exp(log_scales))
    for seed in range(2):
        model = counts(seed)
        density = PyMCDensity(model)
        density.compiled(preconditioner)
        pm.set_data({"sd": 0.7}, model)
        compiled = density.compiled(preconditioner)
        code, value, gradient = call(compiled, z)
        expected = PyMCDensity(model, mode=INTERPRETED).value_and_gradient(preconditioner.place(z))
        assert code == 0
        assert value == pytest.approx(expected[0], rel=1e-10)
        assert_allclose(gradient, preconditioner.pull_back(expected[1]), rtol=1e-7)
    assert density._c_function.log_density.cache_hits == 1
    assert call(compiled, np.full(len(z), np.nan))[0] > 0
    compiled.stop()
    assert call(compiled, z)[:2] == (0, STOPPED)


COLD_OR_WARM = """
import numpy as np, posterity as po, pymc as pm
y = np.random.default_rng(0).normal(np.resize([-8, 0, 8], 90))
with pm.Model():
    mu, sd = pm.Normal("mu", 0, 15, shape=3), pm.HalfNormal("sd", 2, shape=3)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, sd, observed=y)
    for method in ("auto", po.inference.MAP(po.inference.SGD(epochs=20))):
        print(po.fit(method=method, seed=1).summary()["mean"].tolist())
"""


@pytest.mark.slow
def test_one_seed_gives_one_answer_on_a_cold_and_a_warm_cache(tmp_path):
    env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", COLD_OR_WARM], env=env) for _ in range(2)
    )
    assert cold == warm


class Faulty(Op):
    itypes, otypes = (pt.dscalar,), (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        raise LookupError("a fault in the user's code")

    def pullback(self, inputs, outputs, cotangents):
        return cotangents


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_an_error_in_a_python_operation_reaches_the_user():
    with pm.Model() as model:
        pm.Potential("faulty", Faulty()(pm.Normal("x", shape=1500).sum()))
    with pytest.raises(LookupError, match="user's code"):
        po.fit(model, seed=1)


@pytest.mark.slow
def test_data_outside_the_likelihoods_range_are_refused_without_a_search():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate", shape=1500), observed=-np.ones(1500))
    with pytest.raises(po.InputError, match="not finite"):
        po.fit(model, seed=1)
