"""Your own models with several modes or far tails, against quadrature."""

import itertools
import time

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from tolerances import assert_evidence, assert_moments

import posterity as po
from posterity import inference, models
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.inference.optimise.modes import significant_modes
from posterity.numerics import threads

TIMES = np.random.default_rng(0).uniform(0, 20, 40)
WAVE = np.random.default_rng(1).normal(np.sin(3.1 * TIMES), 0.5)


def wave():
    pm.Normal("y", pm.math.sin(pm.Uniform("x", 0, 10) * TIMES), 0.5, observed=WAVE)
    x = np.linspace(0, 10, 50_001)
    return x, stats.norm.logpdf(WAVE, np.sin(x[:, None] * TIMES), 0.5).sum(axis=1) - np.log(10)


def spike():
    x = pm.Normal("x", 0, 10)
    pm.NormalMixture("y", [0.7, 0.3], pm.math.stack([x, x - 12]), sigma=[1, 0.1], observed=0.0)
    x = np.linspace(-15, 20, 50_001)
    likelihood = 0.7 * stats.norm.pdf(x) + 0.3 * stats.norm.pdf(x, 12, 0.1)
    return x, stats.norm.logpdf(x, 0, 10) + np.log(likelihood)


def conflict():
    pm.StudentT("y", nu=4, mu=pm.StudentT("x", nu=4), observed=40.0)
    x = np.linspace(-300, 340, 100_001)
    return x, stats.t.logpdf(x, 4) + stats.t.logpdf(40 - x, 4)


@pytest.fixture(scope="module", params=[wave, spike, conflict])
def hidden(request):
    """A model with three more parameters than a grid takes, and the mean, sd and evidence of x."""
    with pm.Model() as model:
        x, log_density = request.param()
        pm.Normal("others", shape=3)
    masses = special.softmax(log_density)
    mean, log_evidence = masses @ x, special.logsumexp(log_density) + np.log(x[1] - x[0])
    return model, mean, np.sqrt(masses @ (x - mean) ** 2), log_evidence


@pytest.mark.parametrize(
    ("method", "seed"),
    [
        ("auto", 0),
        ("smc", 0),
        *(pytest.param(m, s, marks=pytest.mark.slow) for m in ("auto", "smc") for s in range(1, 7)),
    ],
)
def test_a_hidden_mode_gets_its_share(hidden, method, seed):
    model, mean, sd, log_evidence = hidden
    fit = po.fit(model, method=method, seed=seed)
    assert_moments(fit, "x", mean, sd)
    assert_evidence(fit, log_evidence)


def unordered_mixture(count, tilt=0.0):
    """With its log evidence. The clusters are so far apart that each row has one component."""
    clusters = 12.0 * np.arange(count)[:, None] + np.random.default_rng(0).normal(size=(count, 10))
    centres, weights = clusters.mean() + tilt * np.arange(count), np.full(count, 1 / count)
    with pm.Model() as model:
        pm.NormalMixture("y", weights, pm.Normal("mu", centres, 30), 1, observed=clusters.ravel())
    each = [stats.multivariate_normal(np.full(10, c), 900 + np.eye(10)) for c in centres]
    logs = np.array([prior.logpdf(clusters) for prior in each])
    orders = [logs[range(count), order].sum() for order in itertools.permutations(range(count))]
    return model, special.logsumexp(orders) - clusters.size * np.log(count)


@pytest.mark.parametrize(
    ("count", "tilt"),
    [(6, 0), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(3, 0), (4, 3)])],
)
def test_every_order_of_the_components_is_counted(count, tilt):
    model, log_evidence = unordered_mixture(count, tilt)
    for seed in range(2):
        assert_evidence(po.fit(model, seed=seed), log_evidence)


@pytest.mark.parametrize(
    "method", ["auto", *(pytest.param(m, marks=pytest.mark.slow) for m in ("importance", "nuts"))]
)
def test_too_many_unequal_orders_fail_a_check_and_leave_no_evidence(method):
    with pytest.warns(po.FitWarning, match="kept finding new modes"):
        assert po.fit(unordered_mixture(6, 1)[0], method=method, seed=1).evidence is None


def test_swapping_two_components_keeps_a_mixtures_density():
    with pm.Model() as model:
        centres = pm.Normal("mu", shape=(2, 5)).sum(axis=0)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(5)), centres, 1, observed=[0.0, 2.0])
    density, point = PyMCDensity(model, mode=INTERPRETED), np.random.default_rng(0).normal(size=14)
    copies = density.swapped(point)
    assert (copies != point).sum(axis=1).tolist() == [10, 6]
    np.testing.assert_allclose(density.values(copies), density.values(point[None])[0])


@pytest.fixture(scope="module")
def five_rows():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 100)
        pm.Normal("y", mu, sigma, observed=[1, -0.4, 0.3, 2, -1.1])
    return model


def test_auto_integrates_the_far_tails_of_five_rows(five_rows):
    y, sigma = np.array([1, -0.4, 0.3, 2, -1.1]), np.geomspace(0.05, 1000, 2000)
    each = [stats.multivariate_normal(cov=1e4 + s**2 * np.eye(5)).pdf(y) for s in sigma]
    masses = sigma * stats.halfnorm.pdf(sigma, scale=100) * each
    variance = 1 / (5 / sigma**2 + 1e-4)
    mean = variance * y.sum() / sigma**2
    moments = np.array([mean, sigma, mean**2 + variance, sigma**2]) @ masses / masses.sum()
    for seed in range(3):
        fit = po.fit(five_rows, seed=seed)
        assert fit.method == "quadrature"
        # A grid has no Monte Carlo error. This is its own check's limit.
        expected = np.sqrt(moments[2:] - moments[:2] ** 2)
        np.testing.assert_allclose(fit.summary()["sd"], expected, rtol=0.02)


def test_verify_runs_smc(five_rows):
    result = po.verify(five_rows, seed=1)
    assert result.table.loc["smc", "verdict"] == "right"
    assert "gibbs" not in {*result.table.index, *result.not_run}


def test_smc_refuses_a_prior_that_it_cannot_draw_from():
    model = models.LinearRegression("y ~ x", coef=po.priors.Flat())
    with pytest.raises(po.InputError, match="proper priors"):
        po.fit(model, {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, "smc")


@pytest.mark.parametrize(
    "kind", ["centred", "scale", "broadcast", "vector", "composite", "bounded"]
)
def test_draws_of_a_hierarchical_prior_are_independent(kind):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 3, 2), pm.HalfNormal("tau", 1)
        {
            "centred": lambda: pm.Normal("x", mu, tau, shape=2),
            "scale": lambda: pm.Normal("x", 0, tau, shape=2),
            "broadcast": lambda: pm.Normal("x", np.zeros(2), tau),
            "vector": lambda: pm.MvNormal("x", np.zeros(2), tau**2 * np.eye(2)),
            "composite": lambda: pm.HalfCauchy("x", tau, shape=2),
            "bounded": lambda: pm.Uniform("x", mu, mu + tau, shape=2),
        }[kind]()
    density = PyMCDensity(model)
    drawn = density.constrain(density.sample_prior(1000, np.random.default_rng(0)))
    centre = drawn["mu"][:, None] * (kind in ("centred", "bounded"))
    standard = {"composite": stats.halfcauchy, "bounded": stats.uniform}.get(kind, stats.norm)
    z = stats.norm.ppf(standard.cdf((drawn["x"] - centre) / drawn["tau"][:, None]))
    for values in (*z.T, (z[:, 0] - z[:, 1]) / np.sqrt(2), (drawn["mu"] - 3) / 2):
        assert stats.kstest(values, "norm").pvalue > 1e-5


def test_only_modes_that_matter_get_a_chain():
    def mode(place, share):
        return Mode(DensePreconditioner(np.array([place]), np.eye(1)), np.log(share), 0.0, True)

    modes = [mode(0.0, 1), mode(5.0, 0.1), mode(50.0, 0.005), mode(3.0, 0.005), mode(50, 1e-5)]
    assert significant_modes(modes) == modes[:3]


def test_a_fit_that_runs_out_of_time_says_so(five_rows, monkeypatch, tmp_path):
    assert not po.fit(five_rows, method=inference.Auto(seconds=1e6), seed=1).notes
    ticks = iter(range(10**9))  # each look at the clock takes a second
    monkeypatch.setattr(threads, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    with pytest.warns(po.FitWarning, match="time ran out"):
        fit = po.fit(five_rows, method=inference.Auto(seconds=5), seed=1)
    monkeypatch.setattr(threads, "time", time)
    fit.save(tmp_path / "fit.nc")
    assert "cut short at its limit of 5 seconds" in str(po.load(tmp_path / "fit.nc"))
