"""The whole curves that `curve` draws from a posterior, and the band of a bagged fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tolerances import assert_average, draws_of

import posterity as po
from posterity import families, models, plots, priors


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, n = rng.uniform(-1, 1, 40), rng.integers(5, 10, 40)
    y, k = 1 + x + rng.normal(0, 0.5, 40), rng.binomial(n, special.expit(x))
    groups = {"g": np.resize(["a", "b"], 40), "h": np.resize(list("uvwxz"), 40)}
    return pd.DataFrame(
        {"x": x, "y": y, "n": n, "k": k, "class": np.digitize(y, [0.5, 1.5])} | groups
    )


def thin(figure):
    """The x (curves, points) and the y of the drawn curves."""
    lines = [line.get_xydata() for line in figure.axes[0].lines if line.get_linewidth() < 1]
    return np.moveaxis(lines, -1, 0)


def assert_among(curves, candidates):
    gaps = np.abs(curves[:, None] - candidates).max(axis=-1)
    assert_allclose(gaps.min(axis=1), 0, atol=1e-9)
    return gaps.argmin(axis=1).tolist()


def test_lines_scatter_as_the_posterior_of_the_coefficients_does(table):
    flat = priors.Flat()
    fit = po.fit(
        models.LinearRegression("y ~ x", coef=flat, intercept=flat, noise_sd=0.5), table, seed=1
    )
    x, y = thin(plots.curve(fit, draws=200))
    design = np.vander(table["x"], 2)
    errors = np.polyfit(x[0], y.T, 1).T - np.polyfit(table["x"], table["y"], 1)
    assert_average(errors, 0)
    assert_average(errors[:, None] * errors[..., None], 0.25 * np.linalg.inv(design.T @ design))


def test_levels_share_their_draws_and_a_seed_chooses_them(table):
    fit = po.fit(models.LinearRegression("y ~ x + g"), table, seed=1, draws=50)
    x, y = thin(plots.curve(fit, draws=3))
    level, slope, shift = draws_of(fit, "coef").T[..., None]
    first = assert_among(y[:3], level + slope * x[0])
    assert assert_among(y[3:], level + shift + slope * x[3]) == first
    assert_allclose(thin(plots.curve(fit, draws=3))[1], y)
    assert not np.allclose(thin(plots.curve(fit, draws=3, seed=2))[1], y)


def test_successes_are_drawn_as_shares(table):
    fit = po.fit(models.Regression("k ~ x", families.Binomial("n")), table, "laplace", seed=1)
    x, y = thin(plots.curve(fit, draws=4))
    assert_among(y, special.expit(draws_of(fit, "coef") @ [np.ones_like(x[0]), x[0]]))


def test_a_named_level_brings_its_effect(table):
    model = models.LinearRegression("y ~ x + (1 | h)", noise_sd=0.5, group_sd=1)
    fit = po.fit(model, table, seed=1, draws=50)
    x, y = thin(plots.curve(fit, at={"h": "v"}, draws=4))
    population = draws_of(fit, "coef") @ [np.ones_like(x[0]), x[0]]
    assert_among(y, population + draws_of(fit, "h_effect")[:, 1])


def test_the_classes_of_one_draw_add_up_to_one(table):
    fit = po.fit(models.GaussianBayes("class ~ x"), table, seed=1, draws=50)
    y = thin(plots.curve(fit, draws=4))[1].reshape(3, 4, -1)
    assert_allclose(y.sum(axis=0), 1)
    assert np.ptp(y, axis=1).min() > 0


def test_a_gaussian_process_draws_its_function_and_not_only_its_mean(table):
    model = models.GaussianProcess("y ~ x", kernel=po.kernels.RBF(0.5, amplitude=1), noise_sd=0.5)
    x, y = thin(plots.curve(po.fit(model, table, seed=1, draws=4), draws=200))
    seen, at = table["x"].to_numpy(), x[0, ::150]
    k, cross = (np.exp(-2 * (seen[:, None] - each) ** 2) for each in (seen, at))
    gain = np.linalg.solve(k + 0.25 * np.eye(40), cross)
    errors = y[:, ::150] - table["y"].mean() - (table["y"] - table["y"].mean()).to_numpy() @ gain
    assert_average(errors, 0)
    assert_average(errors**2, 1 - (gain * cross).sum(axis=0))


def test_a_bagged_fit_draws_its_members_and_their_band(table):
    fit = po.fit(models.LeastSquares("y ~ x"), table, po.inference.Bootstrap(20), seed=1)
    figure = plots.curve(fit, draws=30, prob=0.8)
    x, y = thin(figure)
    members = draws_of(fit, "coef") @ [np.ones_like(x[0]), x[0]]
    assert sorted(assert_among(y, members)) == list(range(20))
    band = figure.axes[0].collections[-1].get_paths()[0].vertices
    ends = np.unique(band[band[:, 0] == x[0, 0], 1])
    assert_allclose(ends, np.quantile(members[:, 0], [0.1, 0.9]))
    assert "80% of the fits to resamples" in figure.get_supxlabel()


def test_a_point_fit_has_no_curves_to_draw(table):
    with pytest.raises(po.InputError, match="only one curve"):
        plots.curve(po.fit(models.LeastSquares("y ~ x"), table), draws=5)
