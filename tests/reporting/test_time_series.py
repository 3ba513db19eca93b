"""Forecast fans, surfaces and the residuals' autocorrelation, read back from their figures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose
from scipy import signal, stats
from tolerances import assert_within_error

import posterity as po
from posterity import models, plots, priors

KNOWN = {"process_sd": 1, "process_corr": 0.5, "noise_sd": 1}


def ends(band):
    points = pd.DataFrame(band.get_paths()[0].vertices, columns=["x", "y"])
    return points.groupby("x")["y"].agg(["min", "max"])


def bars(figure):
    return np.array([bar.get_height() for bar in figure.axes[0].containers[1]])


def test_the_fan_holds_the_forecast_at_the_next_ends_of_months():
    table = {"t": pd.to_datetime(["2024-01-31", "2024-02-29"]), "y": [1, 3]}
    fit = po.fit(models.LinearRegression("y ~ 0 + ar1(t)", **KNOWN), table, seed=1)
    _, *fan = plots.forecast(fit, ahead=2).axes[0].collections
    cov = 0.5 ** np.abs(np.subtract.outer(range(4), range(4))) + np.eye(4)
    gain = np.linalg.solve(cov[:2, :2], cov[:2, 2:]).T
    later = stats.norm(gain @ [1, 3], np.diag(cov[2:, 2:] - gain @ cov[:2, 2:]) ** 0.5)
    for band, prob in zip(fan, (0.5, 0.8, 0.95), strict=True):
        assert_allclose(ends(band).T, later.interval(prob), atol=1e-5)
    assert_allclose(ends(band).index, dates.datestr2num(["2024-03-31", "2024-04-30"]))


def test_a_forecast_continues_a_cycle_and_takes_each_series_of_new():
    g, t = np.indices((3, 12)).reshape(2, -1)
    table = pd.DataFrame({"g": g, "t": t, "season": t % 3, "y": 10.0 * g + t % 3})
    flat = {"coef": priors.Flat(), "intercept": priors.Flat()}
    model = models.LinearRegression("y ~ C(g) + C(season) + ar1(t | g)", **KNOWN, **flat)
    fit = po.fit(model, table, seed=1)
    assert_allclose(plots.forecast(fit, ahead=4).axes[1].lines[1].get_ydata(), [10, 11, 12, 10])
    (axes,) = plots.forecast(fit, {"g": [2, 2], "t": [14, 13], "season": [0, 1]}).axes
    assert axes.get_title() == "g = 2"
    assert_allclose(axes.lines[1].get_xydata(), [[13, 21], [14, 20]])
    with pytest.raises(po.InputError, match="leave out ahead"):
        plots.forecast(fit, table, ahead=2)


def test_each_level_of_a_term_with_a_bar_is_a_series_however_short():
    table = {"g": [1, 1, 2, 2], "t": [1, 2, 3, 4], "y": [0, 1, 2, 3]}
    fit = po.fit(models.LinearRegression("y ~ ar1(t | g)", **KNOWN), table, seed=1)
    assert [axes.get_title() for axes in plots.forecast(fit).axes] == ["g = 1", "g = 2"]


def test_the_autocorrelation_is_by_steps_within_series_until_a_term_takes_it_up(tmp_path):
    rng, (g, t) = np.random.default_rng(0), np.indices((2, 600)).reshape(2, -1)
    y = signal.lfilter([0.75**0.5], [1, -0.5], rng.standard_normal((2, 600))).ravel()
    table = pd.DataFrame({"g": g, "t": t, "y": y}).sample(800, random_state=0)
    plain = po.fit(models.LinearRegression("y ~ t + C(g)"), table, seed=1)
    error = (800 * 2 / 3) ** -0.5  # a third of the rows lack their partner
    found = bars(plots.autocorrelation(plain, lags=3))
    assert_within_error(found, [0.5, 0.25, 0.125], error * (1.25 / 0.75) ** 0.5)  # by Bartlett
    timeless = po.fit(models.LinearRegression("y ~ 1"), table, seed=1)
    assert_within_error(bars(plots.autocorrelation(timeless, data=table, lags=3)), found, error)
    model = models.LinearRegression("y ~ ar1(t | g)", **KNOWN | {"noise_sd": 0.2})
    serial = po.fit(model, table, seed=1, draws=200)
    assert_within_error(bars(plots.autocorrelation(serial, lags=3)), 0, error)
    po.report(serial, tmp_path / "report.html", verify=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The forecast" in page
    assert "autocorrelation" in page


def test_a_surface_has_the_fitted_level_curves():
    x, z, w = np.random.default_rng(0).uniform(size=(3, 50))
    model = models.LinearRegression("y ~ x + z + w", noise_sd=1)
    fit = po.fit(model, {"x": x, "z": z, "w": w, "y": x + 2 * z + 5 * w}, "ml")
    contours = plots.surface(fit, at={"w": 0}).axes[0].collections[0]
    for low, high, path in zip(
        contours.levels, contours.levels[1:], contours.get_paths(), strict=False
    ):
        heights = path.vertices @ [1, 2]
        assert ((low - 1e-6 < heights) & (heights < high + 1e-6)).all()
