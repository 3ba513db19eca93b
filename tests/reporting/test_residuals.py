"""Quantile residuals, read back from their figures."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import MONTE_CARLO_ERRORS, assert_average, assert_within_error

import posterity as po
from posterity import families, models, plots, priors
from posterity.reporting.plots.residuals import normal_band

ROWS = 1500
RARE = 2 * stats.norm.sf(MONTE_CARLO_ERRORS)  # the p-value that matches our other tolerances
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, ROWS))
    mean, p, n = np.exp(1 + x / 2), special.expit(x), rng.integers(0, 9, ROWS)
    time, end = mean * rng.weibull(1.5, ROWS), rng.exponential(4, ROWS)
    columns = {
        "x": x,
        "n": n,
        "g": np.resize(["a", "b", "c"], ROWS),
        "normal": x + noise,
        "clipped": np.clip(x + noise, -0.5, 1),
        "uneven": x + noise * np.exp(x / 2),
        "heavy": x + rng.standard_t(2, ROWS),
        "yes": rng.uniform(size=ROWS) < p,
        "successes": rng.binomial(n, p),
        "count": rng.poisson(mean),
        "spread": rng.negative_binomial(1, 1 / (1 + mean)),
        "zeros": rng.poisson(mean) * (rng.uniform(size=ROWS) < 0.6),
        "amount": rng.gamma(0.7, mean / 0.7),
        "skewed": np.exp(x + noise),
        "share": rng.beta(5 * p, 5 * (1 - p)),
        "time": np.minimum(time, end),
        "seen": time < end,
        "level": np.digitize(x + rng.logistic(size=ROWS), [-1, 0, 2]),
        "label": (np.outer(x, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1),
    }
    return pd.DataFrame(columns)


def dots(figure):
    return np.asarray(figure.axes[0].collections[0].get_offsets()).T


def leaves_the_band(fit):
    band, points = plots.qq(fit).axes[0].collections
    return not band.get_paths()[0].contains_points(points.get_offsets()[1:-1]).all()


@pytest.mark.parametrize(
    "model",
    [
        models.Regression("normal ~ x"),
        models.Regression("clipped ~ x", families.Gaussian(lower=-0.5, upper=1)),
        models.Regression("uneven ~ x", families.Gaussian(noise_sd="~ x")),
        models.Regression("heavy ~ x", "student-t"),
        models.Regression("yes ~ x", "bernoulli"),
        models.Regression("successes ~ x", families.Binomial(trials="n")),
        models.Regression("count ~ x", "poisson"),
        models.Regression("spread ~ x", "negative-binomial"),
        models.Regression("zeros ~ x", "zero-inflated-poisson"),
        models.Regression("amount ~ x", "gamma"),
        models.Regression("skewed ~ x", "lognormal"),
        models.Regression("share ~ x", "beta"),
        models.Regression("time ~ x", families.Weibull(event="seen")),
        models.Regression("level ~ x", "ordinal"),
        models.SoftmaxRegression("label ~ x"),
    ],
    ids=lambda model: model.formula.split()[0],
)
def test_the_right_model_has_standard_normal_residuals_along_an_input(model, table):
    x, found = dots(plots.residuals(po.fit(model, table, "map", seed=1), "x"))
    assert_allclose(x, table["x"])
    for part in (found, found[x > 0.5], found[x < -0.5]):
        assert stats.kstest(part, "norm").pvalue > RARE
        assert_average(part**2, 1)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("heavy ~ x", "gaussian"),
        ("clipped ~ x", "gaussian"),
        ("spread ~ x", "poisson"),
        ("zeros ~ x", "poisson"),
        ("amount ~ x", "lognormal"),
    ],
)
def test_a_wrong_family_leaves_the_band(formula, family, table):
    fit = po.fit(models.Regression(formula, family), table, "map", seed=1)
    assert stats.kstest(dots(plots.residuals(fit))[1], "norm").pvalue < 0.001
    assert leaves_the_band(fit)


def test_a_posterior_gives_the_residuals_of_leaving_each_row_out(table):
    rows = table[:12]
    fit = po.fit(models.LinearRegression("normal ~ x", noise_sd=1, **FLAT), rows, seed=1)
    design, y = np.column_stack([np.ones(12), rows["x"]]), rows["normal"].to_numpy()
    hat = design @ np.linalg.pinv(design)
    expected = (y - hat @ y) / np.sqrt(1 - np.diag(hat))
    means = fit.idata.posterior["coef"].to_numpy().reshape(-1, 2) @ design.T
    shares = special.softmax((y - means) ** 2 / 2, axis=0)
    error = np.linalg.norm(shares * (special.ndtr(y - means) - special.ndtr(expected)), axis=0)
    fitted, found = dots(plots.residuals(fit))
    assert_within_error(special.ndtr(found), special.ndtr(expected), error)
    assert_within_error(fitted, hat @ y, np.sqrt(np.diag(hat) / len(means)))


def test_a_gaussian_process_gives_them_exactly(table):
    x, y = table["x"].to_numpy()[:40], table["normal"].to_numpy()[:40]
    model = models.GaussianProcess("normal ~ x", kernel=po.kernels.RBF(1, 1), noise_sd=1, mean=0.0)
    precision = np.linalg.inv(np.exp(-((x - x[:, None]) ** 2) / 2) + np.eye(40))
    fitted, found = dots(plots.residuals(po.fit(model, table[:40], seed=1)))
    assert_allclose(found, precision @ y / np.sqrt(np.diag(precision)), atol=1e-5)
    assert_allclose(fitted, y - precision @ y / np.diag(precision), atol=1e-5)


def test_small_groups_neither_shrink_nor_tilt_their_residuals(table):
    group = np.arange(ROWS) // 3
    y = table["normal"] + np.random.default_rng(1).standard_normal(ROWS)[group]
    rows = table.assign(y=y - table["x"], pupil=group)
    fit = po.fit(models.LinearRegression("y ~ (1 | pupil)"), rows, seed=1, draws=1000)
    fitted, found = dots(plots.residuals(fit))
    assert_average(found**2, 1)
    assert_average(fitted * found, 0, ess=ROWS / 3)
    assert "20 commonest of 500 levels" in plots.residuals(fit, "pupil").get_supxlabel()


def test_a_network_follows_a_curve_that_a_line_misses(table):
    rows = table[:400].assign(y=lambda rows: rows["normal"] + rows["x"] ** 2)
    network, line = (
        dots(plots.residuals(po.fit(kind("y ~ x"), rows, seed=1, draws=400), "x"))
        for kind in (models.NeuralNetwork, models.LinearRegression)
    )
    assert_average((network[0] ** 2 - 1) * network[1], 0)
    assert stats.pearsonr(line[0] ** 2, line[1]).pvalue < RARE


@pytest.mark.parametrize("family", ["gaussian", "student-t"])
def test_outliers_on_both_sides_keep_their_size(family):
    kind = (
        families.Gaussian(noise_sd=1)
        if family == "gaussian"
        else families.StudentT(noise_sd=1, df=200)
    )
    fit = po.fit(models.Regression("y ~ 1", kind), {"y": [-20, 0, 0, 0, 0, 20]}, "map", seed=1)
    size = 20 if family == "gaussian" else stats.norm.isf(stats.t.sf(20, 200))
    assert_allclose(dots(plots.residuals(fit))[1][[0, -1]], [-size, size], rtol=1e-4)


def test_each_copy_of_a_weighted_row_has_its_own_residual():
    counts = pd.DataFrame({"g": ["a", "a", "b", "b"], "y": [0, 1, 0, 1], "w": [900, 100, 30, 70]})
    model = models.LogisticRegression("y ~ g", weights="w", weights_are="counts")
    weighted = po.fit(model, counts, "ml", seed=1)
    long = po.fit(
        models.LogisticRegression("y ~ g"),
        counts.loc[counts.index.repeat(counts["w"])],
        "ml",
        seed=1,
    )
    found, expected = (np.sort(dots(plots.residuals(fit, "g"))[1]) for fit in (weighted, long))
    assert_allclose(found, expected, atol=1e-4)
    huge = po.fit(model, counts.assign(w=counts["w"] * 1e9 + 0.5), "ml", seed=1)
    place, found = dots(figure := plots.residuals(huge, "g"))
    assert "Shows 3,000 of 1,100,000,000,004 copies" in figure.get_supxlabel()
    assert stats.kstest(found, "norm").pvalue > RARE
    assert_average(place > 0.5, 1 / 11)


def test_weights_that_are_not_whole_set_the_normal_quantiles():
    model = models.LinearRegression("y ~ 1", weights="w", weights_are="counts", noise_sd=1)
    fit = po.fit(model, {"y": [3, 1, 2], "w": [0.1, 0.3, 0.6]}, "ml")
    expected, found = plots.qq(fit).axes[0].collections[1].get_offsets().T
    assert_allclose(expected, special.ndtri([0.15, 0.6, 0.95]))
    assert_allclose(found, np.array([1, 2, 3]) - 1.8)


def test_the_orange_bars_are_each_levels_quartiles(table):
    fit = po.fit(models.LinearRegression("normal ~ g", noise_sd=2), table[:303], "ml")
    heights = [
        [s[0, 1] for s in bars.get_segments()]
        for bars in plots.residuals(fit, "g").axes[0].collections[1:]
    ]
    by_level = table[:303].groupby("g")["normal"]
    expected = [(by_level.quantile(q) - by_level.mean()) / 2 for q in (0.25, 0.5, 0.75)]
    assert_allclose(heights, expected)


@pytest.mark.parametrize(
    "model",
    [
        models.PoissonRegression("y ~ 1", exposure="n"),
        models.Regression("y ~ 1", families.Binomial(trials="n")),
    ],
)
def test_the_fitted_value_is_a_rate_or_a_share(model):
    figure = plots.residuals(po.fit(model, {"y": [1, 5], "n": [4, 20]}, "ml"))
    assert figure.axes[0].get_xlabel() == "fitted y / n"
    assert_allclose(dots(figure)[0], 0.25, rtol=1e-4)


def test_the_band_holds_a_whole_normal_sample_as_often_as_it_says():
    _, low, high = normal_band(30, 0.8)
    samples = np.sort(np.random.default_rng(1).standard_normal((1000, 30)))
    inside = ((samples > low) & (samples < high)).all(axis=1)
    assert_average(inside, 0.8, ess=500)  # the band is set by 1,000 samples of its own


def test_a_seed_redraws_only_what_is_random(table):
    fit = po.fit(models.Regression("time ~ x", families.Weibull(event="seen")), table, "map")
    first, again, other = (dots(plots.residuals(fit, seed=seed))[1] for seed in (1, 1, 2))
    assert (first == again).all()
    assert ((first == other) == table["seen"]).all()


def test_what_has_no_residuals_is_refused_with_the_cure(table, tmp_path):
    fit = po.fit(models.LinearRegression("normal ~ x"), table[:50], seed=1)
    fit.save(tmp_path / "bare.nc", keep_data=False)
    with pm.Model() as own:
        pm.Normal("y", pm.Normal("mean"), observed=[1.0])
    refused = {
        "data=table": po.load(tmp_path / "bare.nc"),
        "point model": po.fit(models.LeastSquares("normal ~ x"), table),
        "no response": po.fit(models.PCA(["x", "normal"]), table),
        "plot_loo_pit": po.fit(own, method="map"),
    }
    for words, each in refused.items():
        with pytest.raises(po.InputError, match=words):
            plots.qq(each)
    with pytest.raises(po.InputError, match="x must be"):
        plots.residuals(fit, "normal")
