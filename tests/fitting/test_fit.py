"""What a fit tells its user. Least squares on the five rows gives y = 3 + 0.8 (x − 90)."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_average

import posterity as po
from posterity.models import LinearRegression
from posterity.priors import Flat, Normal

FIVE = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
FLAT = LinearRegression("y ~ x", coef=Flat(), intercept=Flat(), noise_sd=1)


@pytest.fixture(scope="module")
def five():
    return po.fit(FLAT, FIVE, seed=1)


def test_an_exact_summary_is_analytic(five):
    summary = five.summary(prob=0.8)
    mean, sd = [-69, 0.8], np.sqrt([1 / 5 + 90**2 / 10, 1 / 10])
    assert summary.index.tolist() == ["coef[Intercept]", "coef[x]"]
    expected = np.transpose([mean, sd, *stats.norm.interval(0.8, mean, sd)])
    assert_allclose(summary[["mean", "sd", "lower", "upper"]], expected, rtol=1e-6)
    assert (five.method, five.ok, five.evidence) == ("exact", True, None)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_every_kind_of_table_fits_and_predicts_alike(container):
    found = po.fit(FLAT, container(FIVE)).predict(container({"x": [90, 0]}))
    expected = [[3, 0.447214, 1.095445], [-69, 28.464012, 28.481573]]
    assert_allclose(found[["mean", "mean_sd", "sd"]], expected, rtol=2e-6)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["b", "a", "b"], name="id"),
        pd.date_range("2024-01-01", periods=3, tz="UTC"),
        pd.MultiIndex.from_tuples([(1, "a"), (1, "a"), (0, "b")]),
    ],
)
def test_predictions_keep_the_index_and_incomplete_rows(five, index):
    found = five.predict(pd.DataFrame({"x": [92, None, 90]}, index))
    pd.testing.assert_index_equal(found.index, index)
    assert_allclose(found["mean"], [4.6, np.nan, 3])
    assert found.iloc[1].isna().all()


@pytest.mark.parametrize("method", ["exact", "importance", "map"])
@pytest.mark.parametrize("x", [[], [None, None]])
def test_no_usable_rows_give_the_usual_columns(method, x):
    fit = po.fit(FLAT, FIVE, method, seed=1)
    found = fit.predict({"x": x})
    assert found.columns.tolist() == ["mean", "mean_sd", "sd", "lower", "upper"]
    assert len(found) == len(x)
    assert found.isna().all(axis=None)
    assert fit.predictive_draws({"x": x}).shape[1] == len(x)


def test_predictive_draws_follow_the_predictive_distribution(five):
    draws = five.predictive_draws({"x": [92, None]}, seed=2)
    assert draws.shape == (4000, 2)
    assert_average(draws[:, 0], 4.6)
    assert_average((draws[:, 0] - 4.6) ** 2, 1 + 1 / 5 + 4 / 10)
    assert np.isnan(draws[:, 1]).all()
    np.testing.assert_array_equal(draws, five.predictive_draws({"x": [92, None]}, seed=2))


def test_printing_says_what_was_fitted_and_whether_to_trust_it():
    with pytest.warns(po.DataWarning, match="Dropped 1 of 6"):
        fit = po.fit(FLAT, {"x": [*FIVE["x"], 1], "y": [*FIVE["y"], None]})
    for part in ("y ~ x", "Rows: 5 (1 dropped", "exact", "All checks passed", "0.316", "(known)"):
        assert part in str(fit)
    assert fit.priors["noise_sd"] == 1


def test_a_failed_check_warns_at_the_callers_line_and_is_printed():
    model = LinearRegression("y ~ 0 + a + b", coef=Normal(0, 1), noise_sd=1)
    table = {"a": [1, 1], "b": [1, 1], "y": [1, 3]}
    with pytest.warns(po.FitWarning, match="Do not trust this advi fit") as caught:
        fit = po.fit(model, table, po.inference.ADVI(rank="diagonal"), seed=1)
    assert caught.pop(po.FitWarning).filename == __file__
    assert not fit.ok
    assert "DO NOT TRUST" in str(fit)
    assert next(check for check in fit.checks if not check.passed).advice in str(fit)


def test_the_recorded_seed_repeats_a_fit():
    first = po.fit(FLAT, FIVE, draws=8)
    again = po.fit(FLAT, FIVE, draws=8, seed=first.seed)
    assert first.idata.posterior.equals(again.idata.posterior)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.summary(95), "between 0 and 1"),
        (lambda fit: fit.predict({"xx": [1]}), "'xx'"),
        (lambda fit: fit.predict(FIVE, using="median"), "using must be"),
        (lambda fit: po.fit(FLAT), "needs data"),
        (lambda fit: po.fit("y ~ x", FIVE), "posterity.models"),
        (lambda fit: po.fit(FLAT, FIVE, "nut"), "Did you mean 'nuts'"),
        (lambda fit: po.fit(FLAT, FIVE, draws=10**9), "draws must be"),
        (lambda fit: po.fit(FLAT, FIVE, seed=-1), "seed must be"),
    ],
)
def test_a_bad_argument_is_named(five, call, cause):
    with pytest.raises(po.InputError, match=cause):
        call(five)


def test_nothing_heavy_loads_before_it_is_needed(tmp_path):
    script = f"""
import sys
import posterity as po
from posterity.cli.commands import app
app(["--help"], standalone_mode=False)
app(["fit", "--help"], standalone_mode=False)
assert not {{"pymc", "arviz", "pandas", "numpy"}} & set(sys.modules)
fit = po.fit(po.models.LinearRegression("y ~ x"), {FIVE})
unused = "nuts importance tuned density poisson bernoulli fitting.prediction markup own writing"
own = [name for name in sys.modules if name.startswith("posterity.")]
assert not [name for name in own if name.endswith(tuple(unused.split()))]
str(fit), fit.predict({FIVE}), fit.save("fit.nc"), po.load("fit.nc").summary()
assert not {{"pymc", "arviz", "numba", "pytensor"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("slip", ["Zürich.", "\uff3aürich"])
def test_a_level_typed_two_ways_warns(slip):
    table = {"site": ["Zürich", slip, "Bern", "Bern", "Zürich"], "y": FIVE["y"]}
    with pytest.warns(po.DataWarning, match="kept apart"):
        po.fit(LinearRegression("y ~ site"), table, draws=8)
