"""Updating a fit with new rows, and rows that count several times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tolerances import assert_moments

import posterity as po
from posterity import models, priors

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": np.linspace(0, 5, 90), "b": RNG.normal(size=90), "g": list("uvw") * 30})
TABLE["y"] = TABLE.a + TABLE.b + RNG.normal(size=90)
TABLE["up"] = TABLE.b + RNG.logistic(size=90) > 0
TABLE["w"] = RNG.integers(1, 4, 90)
OLD, NEW = TABLE[:30], TABLE[30:]
REPEATED = TABLE.loc[TABLE.index.repeat(TABLE.w)]


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-8, atol=1e-10)
    pd.testing.assert_frame_equal(found.predict(TABLE), expected.predict(TABLE), rtol=1e-8)
    if expected.evidence:
        assert_allclose(found.evidence.log_value, expected.evidence.log_value, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (models.LinearRegression("y ~ a + g"), "auto"),
        (models.LinearRegression("y ~ a", weights="w"), "auto"),
        (models.GaussianBayes("g ~ a + b"), "auto"),
        (models.NaiveBayes("up ~ b + g"), "auto"),
        (models.ProbabilisticPCA(["a", "b", "y"], components=1), "ml"),
        (models.Ridge("y ~ a + b", penalty=2), "auto"),
    ],
    ids=str,
)
def test_statistics_alone_update_a_loaded_fit(model, method, tmp_path):
    first = po.fit(model, OLD, method, seed=1)
    first.save(tmp_path / "fit.nc", keep_data=False)
    updated = po.load(tmp_path / "fit.nc").update(NEW[:1]).update(NEW[1:])
    assert (updated.rows_used, first.rows_used) == (90, 30)
    assert updated.priors == first.priors
    assert_same(updated, po.fit(first.model, TABLE, method, seed=1))


def test_an_update_keeps_the_first_formula_state():
    flat = {"coef": priors.Flat(), "intercept": priors.Flat()}
    updated = po.fit(models.LinearRegression("y ~ center(a)", **flat), OLD).update(NEW)
    slope, level = np.polyfit(TABLE.a - OLD.a.mean(), TABLE.y, 1)
    assert_allclose(updated.summary()["mean"][:2], [level, slope])


@pytest.mark.parametrize(
    "model", [models.LogisticRegression("up ~ b"), models.GaussianProcess("y ~ a")], ids=str
)
def test_other_models_are_refitted_to_the_kept_rows(model, tmp_path):
    first = po.fit(model, OLD, "map", seed=1)
    assert_same(first.update(NEW), po.fit(first.model, TABLE, "map", seed=1))
    first.save(tmp_path / "fit.nc", keep_data=False)
    with pytest.raises(po.InputError, match="needs its old rows"):
        po.load(tmp_path / "fit.nc").update(NEW)
    assert po.load(tmp_path / "fit.nc", data=OLD).update(NEW).rows_used == 90


def test_a_new_level_in_an_update_is_named():
    with pytest.raises(po.InputError, match="'new' of g"):
        po.fit(models.LinearRegression("y ~ g"), OLD).update(NEW.assign(g="new"))


@pytest.mark.parametrize(
    ("kind", "formula", "method"),
    [
        (models.LinearRegression, "y ~ scale(a) + poly(b, 2) + g", "auto"),
        (models.LinearRegression, "y ~ bs(a, df=5)", "ml"),
        (models.LogisticRegression, "up ~ b + g", "map"),
        (models.LogisticRegression, "up ~ scale(b)", "auto"),
    ],
)
def test_a_weight_of_two_is_a_repeated_row(kind, formula, method):
    weighted = po.fit(kind(formula, weights="w"), TABLE, method, seed=1)
    assert_same(weighted, po.fit(kind(formula), REPEATED, method, seed=1))


def test_nuts_counts_weights_too():
    expected = po.fit(models.LogisticRegression("up ~ b"), REPEATED, "quadrature", 1, 100_000)
    found = po.fit(models.LogisticRegression("up ~ b", weights="w"), TABLE, "nuts", seed=1)
    assert_moments(found, "coef", *expected.summary()[["mean", "sd"]].to_numpy().T)


def test_a_weight_of_zero_drops_its_row_and_a_negative_one_is_refused():
    model = models.LinearRegression("y ~ .", weights="w")
    table = TABLE[["y", "a"]].assign(w=1 * (TABLE.index >= 30))
    with pytest.warns(po.DataWarning, match="Dropped 30"):
        assert_same(po.fit(model, table), po.fit(models.LinearRegression("y ~ a"), NEW))
    with pytest.raises(po.InputError, match="negative in row 1 "):
        po.fit(model, table.assign(w=table.w - 0.5))
