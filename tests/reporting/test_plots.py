"""What each plot draws, read back from its figure."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_within_error

import posterity as po
from posterity import models, plots, priors

FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}
PRICE = "US$ per <b>$\\frac"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 60))
    g = np.resize(["_u", "v$^$", "v$^$"], 60)
    label = np.where(rng.uniform(size=60) < stats.logistic.cdf(2 * a - b), "yes", "no")
    y = 1 + 2 * a - b + noise
    return pd.DataFrame({"a": a, "b": 10 * b + 3 * a, "g": g, "y": y, "label": label, PRICE: y})


@pytest.fixture(scope="module")
def linear(table):
    return po.fit(models.LinearRegression("y ~ a + b + g"), table, seed=1, draws=400)


@pytest.fixture(scope="module")
def classifier(table):
    return po.fit(models.GaussianBayes("label ~ a + b"), table, seed=1, draws=400)


def edges(band, x):
    points = band.get_paths()[0].vertices
    return np.array([[f(points[points[:, 0] == at, 1]) for at in x] for f in (min, max)])


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_both_bands_are_those_of_least_squares_under_flat_priors(table):
    fit = po.fit(models.LinearRegression("y ~ a + b", noise_sd=2, **FLAT), table, seed=1)
    (axes,) = plots.curve(fit, "a", at={"b": 5}, span=(-4, 4), prob=0.8).axes
    x, mean = axes.lines[0].get_data()
    seen = np.column_stack([np.ones(60), table["a"], table["b"]])
    new = np.column_stack([np.ones(len(x)), x, np.full(len(x), 5)])
    leverage = np.sum(new @ np.linalg.inv(seen.T @ seen) * new, axis=1)
    assert_allclose(mean, new @ np.linalg.lstsq(seen, table["y"])[0], atol=1e-9)
    dots, outer, inner = axes.collections
    assert_allclose(dots.get_offsets(), table[["a", "y"]])
    for band, variance in ((outer, 1 + leverage), (inner, leverage)):
        assert_allclose(edges(band, x), stats.norm.interval(0.8, mean, 2 * variance**0.5), 1e-6)
    assert (axes.get_xlabel(), axes.get_ylabel(), x[0], x[-1]) == ("a", "y", -4, 4)


def test_a_point_fit_has_bands_where_predict_has_intervals(table):
    fit = po.fit(models.GaussianProcess("y ~ a"), table, "map", seed=1)
    (axes,) = plots.curve(fit).axes
    x = axes.lines[0].get_xdata()
    _, outer, _ = axes.collections
    assert_allclose(edges(outer, x).T, fit.predict({"a": x})[["lower", "upper"]])
    line = po.fit(models.LinearRegression("y ~ a"), table, "map", seed=1)
    assert len(plots.curve(line).axes[0].collections) == 1


def test_a_category_splits_the_curve_and_other_inputs_sit_at_their_median(linear, table):
    figure = plots.curve(linear)
    assert legend_of(figure) == ["_u", "v$^$"]
    for line, level in zip(figure.axes[0].lines, legend_of(figure), strict=True):
        new = pd.DataFrame({"a": line.get_xdata(), "b": np.sort(table["b"])[29], "g": level})
        assert_allclose(line.get_ydata(), linear.predict(new)["mean"])


def test_names_are_never_read_as_mathematics(table):
    fit = po.fit(models.Ridge(f"`{PRICE}` ~ a + g", penalty=1), table)
    for figure in plots.curve(fit), plots.curve(fit, "g"), plots.coefficients(fit), plots.path(fit):
        figure.savefig(io.BytesIO())  # either name is a syntax error as mathematics
    assert PRICE in plots.curve(fit).axes[0].get_ylabel()


def test_dates_stay_dates(table):
    dated = table.assign(day=pd.date_range("2024-01-01", periods=60))
    fit = po.fit(models.LinearRegression("y ~ day + a"), dated, seed=1, draws=40)
    x = plots.curve(fit, span=("2024-01-01", "2025-01-01")).axes[0].lines[0].get_xdata()
    assert x[-1] == np.datetime64("2025-01-01")
    assert "day = 2024-01-30" in plots.curve(fit, "a").get_supxlabel()


def test_the_forest_shows_the_summary_and_scales_slopes_by_their_columns(linear, table):
    (axes,) = plots.coefficients(linear, ["coef[a]", "coef[b]"], prob=0.5, scaled=True).axes
    expected = linear.summary(0.5).loc[["coef[a]", "coef[b]"], ["lower", "upper"]]
    expected = expected.mul(table[["a", "b"]].std().to_numpy(), axis="index")
    assert_allclose([line.get_xdata() for line in axes.lines[:2]], expected)
    assert [line.get_ydata()[0] for line in axes.lines[:2]] == list(axes.get_yticks())
    assert [label.get_text() for label in axes.get_yticklabels()] == list(expected.index)


def test_a_large_fit_shows_a_sample_of_rows_and_its_strongest_slopes():
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(rng.standard_normal((5000, 80))).add_prefix("x")
    wide["y"] = wide["x71"] + rng.standard_normal(5000)
    fit = po.fit(models.Ridge("y ~ .", penalty=1), wide)
    figure = plots.curve(fit, "x71")
    assert len(figure.axes[0].collections[0].get_offsets()) == 3000
    assert "3,000 of 5,000" in " ".join(figure.get_supxlabel().split())
    names = [t.get_text() for a in plots.coefficients(fit).axes for t in a.get_yticklabels()]
    assert len(names) == 30
    assert "coef[x71]" in names


def test_contours_lie_where_predict_gives_their_probability(classifier):
    (axes,) = plots.probabilities(classifier, "b", "a").axes
    lines = [c for c in axes.collections if not getattr(c, "filled", True)][1]
    for level, contour in zip(lines.levels, lines.get_paths(), strict=True):
        found = classifier.predict(pd.DataFrame(contour.vertices, columns=["b", "a"]))
        assert_allclose(found["p[yes]"], level, atol=0.005)  # straight between grid points


def test_the_calibration_curve_leaves_its_band_for_a_wrong_classifier(classifier, table):
    def outside(data):
        (axes,) = plots.reliability(classifier, data).axes
        x, share = axes.lines[0].get_data()
        low, high = edges(axes.collections[0], x)
        return np.mean((share < low) | (share > high))

    assert outside(None) < 0.2
    assert outside(table.assign(label=table["label"].map({"yes": "no", "no": "yes"}))) > 0.5


def test_an_ellipse_is_at_the_right_mahalanobis_distance(table):
    fit = po.fit(models.GaussianMixture(["a", "b", "y"], 1), table, "ml")
    (axes,) = plots.ellipses(fit, "y", "a", prob=0.8).axes
    rows = table[["y", "a"]]
    gaps = axes.lines[0].get_xydata() - rows.mean().to_numpy()
    squared = np.sum(gaps @ np.linalg.inv(rows.cov(ddof=0)) * gaps, axis=1)
    assert_allclose(squared, stats.chi2(2).ppf(0.8), rtol=1e-4)


@pytest.mark.parametrize("step", [1, 0.1])
def test_evenly_spread_rounded_values_have_a_flat_histogram(step):
    fit = po.fit(models.GaussianMixture(["x"], 1), {"x": np.arange(300) % 60 * step}, "ml")
    heights = [bar.get_height() for bar in plots.ellipses(fit).axes[0].patches]
    assert_allclose(np.trim_zeros(heights), 1 / (60 * step))


def test_scores_are_coloured_by_a_column_that_the_fit_never_saw(table):
    fit = po.fit(models.PCA(["a", "b", "y"], components=3), table)
    figure = plots.scores(fit, table, by="g", components=(2, 0))
    expected = fit.transform(table[table["g"] == "_u"])[["score[2]", "score[0]"]]
    assert_allclose(figure.axes[0].collections[0].get_offsets(), expected)
    assert figure.axes[0].get_ylabel().endswith("largest loading: b")


def test_the_path_is_the_ridge_formula(table):
    fit = po.fit(models.Ridge("y ~ 0 + a", penalty=3), table)
    path, marker = plots.path(fit, [10, 1]).axes[0].lines
    a, y = table["a"], table["y"]
    assert_allclose(path.get_xydata(), [[p, a @ y / (a @ a + p)] for p in (1, 10)])
    assert marker.get_xdata()[0] == 3


def test_training_shows_the_recorded_objective(table):
    fit = po.fit(models.GaussianMixture(["a"], 2), table, "em", seed=1)
    assert_allclose(plots.training(fit).axes[0].lines[0].get_ydata(), fit.records["objective"])


def test_function_draws_are_the_fits_own(table):
    model = models.GaussianProcess("y ~ a", kernel=po.kernels.RBF(1.0, 2.0), noise_sd=1)
    fit = po.fit(model, table, seed=1)
    lines = plots.function_draws(fit, draws=3, prior=True, seed=2).axes[0].lines
    expected = fit.function_draws({"a": lines[0].get_xdata()}, 3, prior=True, seed=2)
    assert_allclose([line.get_ydata() for line in lines], expected)


def test_chains_are_drawn_one_by_one(table):
    fit = po.fit(models.LinearRegression("y ~ a"), table, "nuts", seed=1)
    (axes,) = plots.chains(fit, "noise_sd").axes
    assert_allclose([line.get_ydata() for line in axes.lines], fit.idata.posterior["noise_sd"])


def test_each_engine_is_drawn_with_its_own_spread(table):
    model = models.LinearRegression("y ~ a", noise_sd=1, **FLAT)
    engines = {"laplace": "laplace", "diagonal": po.inference.ADVI(rank="diagonal")}
    shifted = table.assign(a=table["a"] + 3)
    figure = plots.engines(po.verify(model, shifted, 1, engines=engines), "coef[a]")
    assert legend_of(figure) == ["closed form", "laplace: close", "diagonal: off"]
    x, height = figure.axes[0].lines[0].get_data()
    slope, sd = np.polyfit(table["a"], table["y"], 1)[0], 1 / (60 * table["a"].var(ddof=0)) ** 0.5
    assert_within_error(np.average(x, weights=height), slope, sd / 4000**0.5)
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.02)
    assert figure.axes[0].lines[1].get_ydata().max() > 2 * height.max()


def test_the_rank_plot_shows_a_bias_outside_its_band():
    from posterity.evaluation.calibration import Calibration

    even = (np.arange(100) + 0.5) / 100
    figure = plots.ranks(Calibration(pd.DataFrame({"right": even, "biased": even**3}), 0, 1))
    right, biased = (np.abs(axes.lines[-1].get_ydata()).max() for axes in figure.axes)
    assert right < 0.02 < figure.axes[0].patches[0].get_height() / 2 < biased
    assert biased == pytest.approx(2 / 27**0.5, abs=0.02)  # the maximum of u^(1/3) − u
    assert figure.get_supxlabel().startswith("NOT CALIBRATED")


def test_a_predictive_check_marks_the_observed_statistic(linear, table):
    check = po.check_posterior(linear, {"top": np.max}, seed=1, draws=40)
    densities, statistic = plots.predictive(check).axes
    assert (densities.get_xlabel(), len(densities.lines)) == ("y", 31)
    assert statistic.lines[1].get_xdata()[0] == table["y"].max()


def test_a_notebook_can_show_a_figure_that_pyplot_does_not_hold(linear):
    before = pyplot.get_fignums()
    assert plots.coefficients(linear)._repr_png_()[0].startswith(b"\x89PNG")
    assert pyplot.get_fignums() == before


def test_importing_the_plots_loads_no_plotting_library():
    code = "import sys, posterity.plots; assert not {'matplotlib', 'pymc'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name",
    sorted(
        set(plots.__all__)
        - {"autocorrelation", "curve", "coefficients", "qq", "residuals", "surface"}
    ),
)
def test_a_plot_that_does_not_apply_is_refused(linear, name):
    for given in linear, None:
        with pytest.raises(po.InputError):
            getattr(plots, name)(given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "A"}, "Did you mean 'a'"),
        ({"by": "b"}, "by must be one of 'g'"),
        ({"at": {"a": 1}}, "cannot hold 'a'"),
        ({"at": {"z": 1}}, "not 'z'"),
        ({"at": {"b": [1, 2]}}, "one value"),
        ({"at": {"b": "much"}}, "not a number"),
        ({"at": {"g": "w"}}, "not in the fitted data"),
        ({"span": (2, 1)}, "span must be"),
        ({"span": "wide"}, "span must be"),
        ({"prob": 95}, "between 0 and 1"),
    ],
)
def test_a_bad_option_is_named(linear, options, message):
    with pytest.raises(po.InputError, match=message):
        plots.curve(linear, **options)
