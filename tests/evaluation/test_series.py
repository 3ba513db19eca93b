"""Scoring models whose rows depend on each other."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posterity as po
from posterity import models

T = np.arange(40)
LAGS = np.abs(T[:, None] - T)
KNOWN = {"process_sd": 1, "process_corr": 0.8}
CHAIN = {"area": {a: [a + 1] for a in range(39)}}


def drawn(cov):
    y = np.linalg.cholesky(cov) @ np.random.default_rng(0).standard_normal(len(cov))
    return pd.DataFrame({"t": T, "area": T, "y": y, "se": 0.05})


def test_each_fold_is_forecast_from_its_past():
    table = drawn(cov := 0.8**LAGS + 0.09 * np.eye(40))
    model = models.LinearRegression("y ~ 0 + ar1(t)", noise_sd=0.3, **KNOWN)
    found = po.evaluate(model, table[::-1], time="t", folds=3, horizon=4, baselines=False, seed=1)
    expected = []
    for t in range(28, 40):
        past = slice(t - t % 4)
        gain = np.linalg.solve(cov[past, past], cov[past, t])
        forecast = stats.norm(gain @ table["y"][past], (cov[t, t] - gain @ cov[past, t]) ** 0.5)
        expected.append(forecast.logpdf(table["y"][t]))
    assert_allclose(found.rows["model"]["log_density"].sort_index(), expected, atol=1e-6)
    by_fold = np.reshape(expected, (3, 4)).mean(axis=1)
    assert_allclose(found.table["log_density_se"], stats.sem(by_fold), atol=1e-6)


def test_a_horizon_needs_a_time_and_room():
    table, model = drawn(np.eye(40)), models.LinearRegression("y ~ t")
    with pytest.raises(po.InputError, match="in time="):
        po.evaluate(model, table, horizon=2)
    with pytest.raises(po.InputError, match="need 50 later times, and there are 39"):
        po.evaluate(model, table, time="t", horizon=10)


def test_the_baselines_pool_a_maps_areas():
    model = models.LinearRegression(
        "y ~ t + bym2(area)", neighbours=CHAIN, process_sd=1, spatial_share=0.5, noise_sd=1
    )
    found = po.evaluate(model, drawn(np.eye(40)), folds=2, seed=1)
    assert found.chosen["linear baseline"][0].formula == "y ~ t"
    assert len(found.rows["model"]) == 40
