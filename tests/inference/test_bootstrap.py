"""Bagging."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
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
    assert predicted.filter(["lower", "upper"]).isna().all(axis=None)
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


def test_the_spread_of_a_bagged_mean_is_its_standard_error(table, tmp_path):
    y, members = table["y"], 1000
    po.fit(models.LeastSquares("y ~ 1"), table, Bootstrap(members), seed=1).save(tmp_path / "b.nc")
    found = po.load(tmp_path / "b.nc").spread(table[:1], prob=0.5).iloc[0]
    sd = y.std(ddof=0) / np.sqrt(len(y))
    assert_within_error(found["sd"], sd, sd / np.sqrt(2 * members))
    quartiles = stats.norm.ppf([0.25, 0.75], y.mean(), sd)
    error = np.sqrt(0.25 * 0.75 / members) / stats.norm.pdf(quartiles, y.mean(), sd)
    assert_within_error(found[["lower", "upper"]], quartiles, error)


def test_a_bagged_classifier_has_a_spread_for_each_class_and_keeps_incomplete_rows(table):
    fit = po.fit(models.LogisticRegression("up ~ x"), table, Bootstrap(20), seed=1)
    found = fit.spread(pd.DataFrame({"x": [0.3, np.nan]}, index=["seen", "missing"]))
    each = special.expit(draws_of(fit, "coef") @ [1, 0.3])
    expected = [each.mean(), each.std(ddof=1), *np.quantile(each, [0.025, 0.975])]
    np.testing.assert_allclose(found.filter(like="[True]").loc["seen"], expected)
    assert found.loc["missing"].isna().all()
    assert fit.spread({"x": [np.nan]}).isna().all(axis=None)


def test_only_a_bagged_fit_of_a_response_has_a_spread(table):
    with pytest.raises(po.InputError, match="method 'bootstrap'"):
        po.fit(models.LeastSquares("y ~ x"), table).spread(table)
    with pytest.raises(po.InputError, match="no response"):
        po.fit(models.GaussianMixture(["z"]), table, Bootstrap(2), seed=1).spread(table)
