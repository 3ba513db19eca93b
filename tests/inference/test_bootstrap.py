"""Bagging."""

import numpy as np
import pandas as pd
import pytest
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po
from posterity import models
from posterity.inference import NUTS, Bootstrap


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    y = 1 + 2 * x + rng.normal(size=120)
    g = ["a"] + ["b", "c"] * 59 + ["rare"]
    return pd.DataFrame({"x": x, "y": y, "g": g, "up": y > 1, "z": y + 20 * (x > 0)})


def test_bagged_means_have_the_bootstrap_variance_and_the_leave_one_out_error(table):
    y, count = table["y"], len(table)
    fit = po.fit(models.LeastSquares("y ~ 1"), table, Bootstrap(1000), seed=1)
    means = draws_of(fit, "coef")[:, 0]
    assert_average(means, y.mean())
    assert_average((means - y.mean()) ** 2, y.var(ddof=0) / count)
    # The fits that lack a row average to the mean of the others.
    left_out = (y - y.mean()) * count / (count - 1)
    error = y.std() / np.sqrt(count * 1000 / np.e)
    assert_within_error(np.sqrt(fit.records["out_of_bag_loss"]), left_out.abs(), error)
    assert fit.predict(table[:1])["mean"].item() == pytest.approx(means.mean())


@pytest.mark.parametrize(
    "model",
    [
        models.LeastSquares("y ~ x + g"),
        models.LinearRegression("y ~ x + g", coef=po.priors.Flat()),
        models.LogisticRegression("up ~ x + g"),
        models.NaiveBayes("up ~ x + g"),
    ],
    ids=str,
)
def test_a_level_with_one_row_breaks_no_resample(table, model, tmp_path):
    fit = po.fit(model, table, Bootstrap(20), seed=1)
    assert fit.checks[0].value == 0
    assert fit.summary()["sd"].isna().all()
    assert np.isnan(fit.records["out_of_bag_loss"][[0, -1]]).all()
    predicted = fit.predict(table)
    assert predicted.iloc[:, 0].notna().all()
    assert "lower" not in predicted or predicted["lower"].isna().all()
    fit.save(tmp_path / "bag.nc")
    assert str(po.load(tmp_path / "bag.nc")) == str(fit)


def test_bagged_mixtures_keep_their_components_apart(table):
    fit = po.fit(models.GaussianMixture(["z"]), table, Bootstrap(12), seed=1)
    assert (np.diff(draws_of(fit, "means")[..., 0]) > 15).all()


def test_one_core_and_two_give_the_same_bag(table, monkeypatch):
    def bag():
        return draws_of(po.fit(models.LeastSquares("y ~ x"), table, "bootstrap", seed=1), "coef")

    both = bag()
    monkeypatch.setattr("posterity.numerics.threads.cores", lambda: 1)
    np.testing.assert_array_equal(bag(), both)


def test_a_sampler_cannot_be_bagged(table):
    with pytest.raises(po.InputError, match="point fits"):
        po.fit(models.LinearRegression("y ~ x"), table, Bootstrap(engine=NUTS()))
