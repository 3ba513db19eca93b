"""A posterior as a `po.Gaussian`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from tolerances import assert_within_error, smallest_ess

import posterity as po
from posterity import models, priors

WIDE, FLAT = priors.Normal(0, 3), priors.Flat()
LABELS = "coef[Intercept]", "coef[x]"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, g = rng.normal(2, 1, 12), np.resize(["a", "b", "c"], 12)
    return pd.DataFrame({"x": x, "g": g, "y": 1 + x + rng.normal(size=12), "k": 1 + (x > 2)})


def given_noise(table, noise):
    """The mean and covariance of w under `WIDE`, where `noise` is the covariance of y given w."""
    x, inverse = np.column_stack([np.ones(len(table)), table["x"]]), np.linalg.inv(noise)
    cov = np.linalg.inv(np.eye(2) / 9 + x.T @ inverse @ x)
    return cov @ x.T @ inverse @ table["y"], cov


def assert_gaussian(found, mean, cov, kind):
    assert (found.labels[:2], found.kind) == (LABELS, kind)
    assert_allclose(found.mean, mean, rtol=1e-6)
    assert_allclose(found.cov, cov, rtol=1e-6, atol=1e-12)


def test_it_is_exact_under_known_noise_with_weights_and_when_saved_without_rows(table, tmp_path):
    model = models.LinearRegression("y ~ x", coef=WIDE, intercept=WIDE, noise_sd=2, weights="k")
    fit = po.fit(model, table, seed=1, draws=4)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    for each in (fit, po.load(tmp_path / "fit.nc")):
        assert_gaussian(each.gaussian(), *given_noise(table, np.diag(4 / table["k"])), "exact")


def test_it_is_exact_with_groups_whose_sd_is_known(table):
    model = models.LinearRegression(
        "y ~ x + (1 | g)", coef=WIDE, intercept=WIDE, noise_sd=2, group_sd=1.5
    )
    same = table["g"].to_numpy()[:, None] == table["g"].to_numpy()
    expected = given_noise(table, 4 * np.eye(12) + 1.5**2 * same)
    assert_gaussian(po.fit(model, table, seed=1, draws=4).gaussian(), *expected, "exact")


def test_under_unknown_noise_it_has_the_moments_that_quadrature_finds(table):
    x = np.column_stack([np.ones(12), table["x"]])

    def moments(sd):
        mean, cov = given_noise(table, sd**2 * np.eye(12))
        evidence = stats.multivariate_normal(cov=9 * x @ x.T + sd**2 * np.eye(12)).pdf(table["y"])
        first = np.array([1, *mean, sd])
        return evidence * np.exp(-sd) * (np.outer(first, first) + np.pad(cov, 1))

    total = integrate.quad_vec(moments, 0.05, 20, epsabs=0)[0]
    mean, second = total[0, 1:] / total[0, 0], total[1:, 1:] / total[0, 0]
    cov = second - np.outer(mean, mean)
    model = models.LinearRegression(
        "y ~ x", coef=WIDE, intercept=WIDE, noise_sd=priors.Exponential(1)
    )
    fit = po.fit(model, table, seed=1)
    assert_gaussian(fit.gaussian(), mean[:2], cov[:2, :2], "moment-matched")
    assert_gaussian(fit.gaussian(["coef", "noise_sd"]), mean, cov, "moment-matched")

    sampled = po.fit(model, table, "importance", seed=1)
    found, sds = sampled.gaussian(), np.sqrt(np.diag(cov)[:2])
    assert found.kind == "moment-matched"
    assert_within_error(found.mean, mean[:2], sds / smallest_ess(sampled) ** 0.5)
    # Twice a Gaussian's variance of a covariance allows for the heavier tails.
    assert_within_error(
        found.cov, cov[:2, :2], np.outer(sds, sds) * 2 / smallest_ess(sampled) ** 0.5
    )


def test_under_the_conjugate_prior_it_has_the_student_ts_moments(table):
    model = models.LinearRegression("y ~ x", prior=priors.NormalInverseGamma(0, 9, 2, 3))
    mean, cov = given_noise(table, np.eye(12))
    scale = 3 + (table["y"] @ table["y"] - mean @ np.linalg.solve(cov, mean)) / 2
    found = po.fit(model, table, seed=1, draws=4).gaussian()
    assert_gaussian(found, mean, cov * scale / (2 + 6 - 1), "moment-matched")


def test_a_model_with_no_coefficients_gives_every_row_of_its_summary(table):
    fit = po.fit(models.GaussianBayes("g ~ x"), table, seed=1, draws=400)
    found, summary = fit.gaussian(), fit.summary()
    assert found.labels == tuple(summary.index)
    assert_allclose([found.mean, found.sd], summary[["mean", "sd"]].T)
    assert fit.gaussian(summary.index[0]).cov.shape == (1, 1)


def test_it_is_refused_where_no_gaussian_matches(table):
    with pytest.raises(po.InputError, match="no posterior"):
        po.fit(models.LeastSquares("y ~ x"), table).gaussian()
    flat = models.LinearRegression("y ~ x", coef=FLAT, intercept=FLAT, noise_sd=FLAT)
    fit = po.fit(flat, table[:5], seed=1)
    with pytest.raises(po.InputError, match=r"coef\[Intercept\] has no finite sd"):
        fit.gaussian()
    with pytest.raises(po.InputError, match="no parameter 'slope'"):
        fit.gaussian("slope")


def test_labels_stand_for_positions_and_follow_their_coordinates():
    joint = po.Gaussian([0, 0, 5], [[2, 1, 0], [1, 1, 0], [0, 0, 4]], ["a", "b", "c"])
    given = joint.conditional(["b"], [3])
    assert given.labels == ("a", "c")
    assert_allclose([given.mean, given.sd], [[3, 5], [1, 2]])
    assert joint.marginal(["c", 0]).labels == ("c", "a")
    assert joint.kl(joint.marginal(["c", "a", "b"])) == pytest.approx(0)
    with pytest.raises(po.InputError, match="no label 'd'"):
        joint.marginal(["d"])
    with pytest.raises(po.InputError, match="2 distinct names"):
        po.Gaussian([0, 0], np.eye(2), ["a", "a"])
