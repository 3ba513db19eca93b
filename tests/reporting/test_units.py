"""A plot is drawn in the units that the model works in."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, plots

TABLE = pd.DataFrame({"x": [0, 0, 2, 2], "hours": [1, 3, 10, 30], "faults": [1, 7, 70, 250]})
MODEL = models.PoissonRegression("faults ~ x", exposure="hours")


def test_a_curve_under_an_exposure_shows_rates():
    (axes,) = plots.curve(po.fit(MODEL, TABLE, "ml")).axes
    assert axes.get_ylabel() == "faults / hours"
    assert_allclose(axes.collections[0].get_offsets()[:, 1], TABLE.faults / TABLE.hours)
    assert_allclose(axes.lines[0].get_ydata()[[0, -1]], [8 / 4, 320 / 40], rtol=1e-4)


def test_a_curve_along_the_exposure_shows_counts():
    (axes,) = plots.curve(po.fit(MODEL, TABLE, "ml"), "hours", at={"x": 0}).axes
    assert axes.get_ylabel() == "faults"
    assert_allclose(axes.lines[0].get_ydata()[[0, -1]], [2, 60], rtol=1e-4)


def test_a_standardised_path_shows_the_penalised_slopes():
    fit = po.fit(models.Ridge("faults ~ hours", penalty=1, standardize=True), TABLE)
    penalties, sd = np.array([1.0, 10.0]), TABLE.hours.std()
    unit = (TABLE.hours - TABLE.hours.mean()) / sd
    expected = unit @ TABLE.faults / (unit @ unit + penalties)
    for scaled, divisor in ((None, 1), (False, sd)):
        (axes,) = plots.path(fit, penalties, scaled=scaled).axes
        assert_allclose(axes.lines[0].get_ydata(), expected / divisor)
