"""Every release must open the files in format_1/. Never write them again.

Both are fits of TABLE by `y ~ center(x) + g`, with Normal(0, 10) on every coefficient and
noise_sd=0.5: one exact with 8 draws, the other by NUTS with 400, too few to pass its checks.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_moments, draws_of

import posterity as po

FOLDER = Path(__file__).with_name("format_1")
TABLE = {"x": [1, 2, 3, 4, 5, 9], "g": list("ababab"), "y": [1.0, 3.5, 2.5, 5.0, 4.5, 9.5]}
DESIGN = np.column_stack([np.ones(6), np.array(TABLE["x"]) - 4, [0, 1] * 3])
COV = np.linalg.inv(np.eye(3) / 10**2 + DESIGN.T @ DESIGN / 0.5**2)
MEAN = COV @ DESIGN.T @ TABLE["y"] / 0.5**2
NEW, NEW_ROW = {"x": [10], "g": ["b"]}, np.array([1, 6, 1])


def test_the_exact_fit_gives_the_conjugate_posterior():
    fit = po.load(FOLDER / "exact.nc")
    assert fit.summary().index.tolist() == ["coef[Intercept]", "coef[center(x)]", "coef[g[T.b]]"]
    assert_allclose(fit.summary()[["mean", "sd"]].T, [MEAN, np.sqrt(np.diag(COV))])
    expected = NEW_ROW @ MEAN, np.sqrt(NEW_ROW @ COV @ NEW_ROW + 0.5**2)
    assert_allclose(fit.predict(NEW).loc[0, ["mean", "sd"]], expected)
    marginal = stats.multivariate_normal(cov=10**2 * DESIGN @ DESIGN.T + 0.5**2 * np.eye(6))
    assert_allclose(fit.evidence.log_value, marginal.logpdf(TABLE["y"]))


def test_the_nuts_fit_keeps_its_chains():
    fit = po.load(FOLDER / "nuts.nc")
    assert (fit.method, fit.ok) == ("nuts", False)
    assert fit.idata.sample_stats["diverging"].shape == (4, 100)
    assert_moments(fit, "coef", MEAN, np.sqrt(np.diag(COV)))
    assert_allclose(fit.predict(NEW)["mean"], (draws_of(fit, "coef") @ NEW_ROW).mean())


@pytest.mark.parametrize("name", ["exact.nc", "nuts.nc"])
def test_the_stored_rows_give_the_log_likelihood(name):
    fit = po.load(FOLDER / name)
    expected = stats.norm.logpdf(TABLE["y"], draws_of(fit, "coef") @ DESIGN.T, 0.5)
    assert_allclose(fit.idata.log_likelihood["y"].to_numpy().reshape(-1, 6), expected)
