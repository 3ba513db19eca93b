"""The user's own hierarchical models, from 50 effects to 20,000."""

import tracemalloc

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from tolerances import assert_moments

import posterity as po
from posterity import inference
from posterity.densities.preconditioners import DensePreconditioner, DiagonalPreconditioner
from posterity.densities.pymc.density import PyMCDensity
from posterity.inference.mcmc.whitening import chain_preconditioners
from posterity.inference.optimise.modes import find_modes


def observations(count, noise):
    return np.random.default_rng(0).normal(0, np.hypot(1, noise), count)


def groups(count, centred, noise):
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 2)
        if centred:
            effects = pm.Normal("effects", 0, tau, shape=count)
        else:
            effects = pm.Deterministic("effects", tau * pm.Normal("z", shape=count))
        pm.Normal("y", effects, noise, observed=observations(count, noise))
    return model


def assert_right(fit, count, noise):
    """A grid over τ. Given τ, each effect is Gaussian."""
    y, tau = observations(count, noise), np.linspace(0.001, 10, 5000)[:, None]
    log_weights = stats.norm.logpdf(y, 0, np.hypot(tau, noise)).sum(axis=1) - tau[:, 0] ** 2 / 8
    weights = np.exp(log_weights - log_weights.max())
    kept = tau**2 / (tau**2 + noise**2)
    for name, means, variances in ("tau", tau, 0), ("effects", kept * y, kept * noise**2):
        mean = np.average(means, 0, weights)
        sd = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))
        assert_moments(fit, name, mean, sd)


@pytest.fixture
def no_search(monkeypatch):
    def refuse(*_):
        raise AssertionError("a search or a dense preconditioner")

    monkeypatch.setattr(PyMCDensity, "starts", refuse)
    monkeypatch.setattr(DensePreconditioner, "__init__", refuse)


@pytest.mark.parametrize(
    ("centred", "noise"), [(True, 0.5), pytest.param(False, 1.0, marks=pytest.mark.slow)]
)
def test_many_effects_are_right_with_no_search_and_list_what_did_not_run(
    no_search, centred, noise, tmp_path
):
    fit = po.fit(groups(2000, centred, noise), seed=1)
    assert_right(fit, 2000, noise)
    fit.save(tmp_path / "fit.nc")
    for each in fit, po.load(tmp_path / "fit.nc"):
        skipped = ["evidence", "sd beyond the draws", "search for other modes"]
        assert list(each.records["not_run"]) == skipped


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
def test_memory_is_far_below_one_square_matrix(no_search):
    model, count = groups(20_000, True, 0.5), 20_000
    tracemalloc.start()
    try:
        fit = po.fit(model, method=inference.NUTS(tune=50), draws=100, seed=1)
        str(fit), fit.idata
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * count**2 / 5


@pytest.mark.slow
def test_many_centred_effects_with_weak_data_are_right():
    """With so much noise, τ is near 0 and the form as written is a funnel."""
    assert_right(po.fit(groups(2000, True, 30.0), seed=1), 2000, 30.0)


@pytest.mark.slow
def test_the_draws_do_not_depend_on_the_number_of_cores(monkeypatch):
    model, summaries = groups(400, True, 0.5), []
    po.fit(model, seed=1)  # code from the cache may round differently from code just compiled
    for count in 1, 3:
        for module in "posterity.inference.mcmc.nutpie", "posterity.numerics.threads":
            monkeypatch.setattr(f"{module}.cores", lambda count=count: count)
        summaries.append(po.fit(model, seed=1).summary())
    assert summaries[0].equals(summaries[1])


@pytest.mark.parametrize("method", ["laplace", "importance", "advi", "map", inference.MAP("lbfgs")])
def test_engines_that_need_a_square_matrix_refuse_before_they_make_one(no_search, method):
    with pytest.raises(po.InputError, match=r"20,001 × 20,001.*'nuts'"):
        po.fit(groups(20_000, True, 0.5), method=method)


def preconditioners_for(model):
    density = PyMCDensity(model)
    with np.errstate(all="ignore"):
        return chain_preconditioners(density, find_modes(density, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("count", "centred"),
    [
        (50, False),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(50, True), (200, True), (200, False)]
        ),
    ],
)
def test_a_funnel_is_not_whitened_at_its_mode(count, centred):
    (found,) = preconditioners_for(groups(count, centred, 1.0))
    assert isinstance(found, DiagonalPreconditioner)
    assert found.shift[0] == pytest.approx(np.log(2))  # PyMC's initial value for τ


@pytest.mark.slow
@pytest.mark.parametrize("count", [50, 200])
def test_a_few_non_centred_effects_are_right(count):
    assert_right(po.fit(groups(count, False, 1.0), seed=1), count, 1.0)


@pytest.mark.slow
def test_effects_that_the_data_pin_down_are_still_whitened():
    (found,) = preconditioners_for(groups(50, True, 0.1))
    assert isinstance(found, DensePreconditioner)


def test_a_wide_regression_has_no_group_effects():
    with pm.Model() as model:
        mean = pm.Normal("a") + np.ones((3, 500)) @ pm.Normal("w", shape=500)
        pm.Normal("y", 2 * mean, pm.HalfNormal("noise"), observed=np.zeros(3))
    density = PyMCDensity(model)
    assert density.suits_search
    assert not density.geometry.may_have_funnel
