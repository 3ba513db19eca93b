"""Updating a fit with new rows, and rows that count several times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tolerances import assert_moments

import posterity as po
from posterity import models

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
    assert_same(updated, po.fit(model, TABLE, method, seed=1))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(a) + b", "gaussian"),
        ("wave ~ s(a)", "gaussian"),
        ("y ~ ns(a, df=4) + center(b)", "gaussian"),
        ("jump ~ late + b", "gaussian"),
        ("y ~ C(a > 2) + C(a // 2, baseline=0) : b + (b | g)", "gaussian"),
        ("w ~ late * b", "ordinal"),
    ],
)
def test_an_update_learns_defaults_knots_and_levels_again(formula, family, tmp_path):
    table = TABLE.eval("late = 1.0 * (a > 3)").eval("jump = y + 400 * late")
    table["wave"] = table.b + 9 * np.sin(14 * table.a)
    model = models.Regression(formula, family)
    po.fit(model, table[:30], "map", seed=1).save(tmp_path / "fit.nc")
    updated, whole = po.load(tmp_path / "fit.nc").update(table[30:]), po.fit(model, table, "map", 1)
    pd.testing.assert_frame_equal(updated.summary(), whole.summary(), rtol=1e-6)
    pd.testing.assert_frame_equal(updated.predict(table), whole.predict(table), rtol=1e-6)


def test_without_the_old_rows_knots_are_refused_and_a_shift_changes_no_prediction(tmp_path):
    def updated(formula):
        po.fit(models.LinearRegression(formula), OLD).save(tmp_path / "fit.nc", keep_data=False)
        return po.load(tmp_path / "fit.nc").update(NEW)

    with pytest.raises(po.InputError, match=r"ns\(a, df=3\) was learned.*data=old_rows"):
        updated("y ~ ns(a, df=3)")
    for formula in ("y ~ poly(a, 2) + scale(b)", "y ~ radial(a, centers=[1, 4], width=2)"):
        whole = po.fit(models.LinearRegression(formula), TABLE)
        pd.testing.assert_frame_equal(updated(formula).predict(TABLE), whole.predict(TABLE))


@pytest.mark.parametrize(
    "model", [models.LogisticRegression("up ~ b"), models.GaussianProcess("y ~ a")], ids=str
)
def test_other_models_are_refitted_to_the_kept_rows(model, tmp_path):
    first = po.fit(model, OLD, "map", seed=1)
    assert_same(first.update(NEW), po.fit(model, TABLE, "map", seed=1))
    first.save(tmp_path / "fit.nc", keep_data=False)
    with pytest.raises(po.InputError, match="needs its old rows"):
        po.load(tmp_path / "fit.nc").update(NEW)
    assert po.load(tmp_path / "fit.nc", data=OLD).update(NEW).rows_used == 90


def test_a_new_level_is_named_if_the_old_rows_are_gone(tmp_path):
    po.fit(models.LinearRegression("y ~ g"), OLD).save(tmp_path / "fit.nc", keep_data=False)
    with pytest.raises(po.InputError, match="'new' of g"):
        po.load(tmp_path / "fit.nc").update(NEW.assign(g="new"))


def test_a_file_that_lacks_its_given_priors_refuses_rows_that_outgrow_them():
    folder = Path(__file__).with_name("format_1") / "regressions"
    fit, table = po.load(folder / "gamma.nc"), pd.read_csv(folder / "table.csv")
    assert fit.update(table, "map").rows_used == 2 * len(table)
    with pytest.raises(po.InputError, match="Fit all the rows at once"):
        fit.update(table.eval("a = 100 * a"))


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
