"""A row of weight k is k rows. The contract suite holds every model to that; here are the edges."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po
from posterity import models, priors
from posterity.estimators import Regressor
from posterity.evaluation.loo import leave_one_out
from posterity.inference import Bootstrap

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=24), "z": RNG.normal(size=24)})
TABLE["y"] = 1 + TABLE.x + RNG.normal(size=24)
TABLE["w"], TABLE["site"] = RNG.integers(1, 7, 24), np.arange(24) // 3
TABLE["up"] = TABLE.y > 1
COUNTS = pd.DataFrame({"g": list("aabb"), "k": [0, 1, 0, 1], "w": [70, 30, 40, 60]})
FIXED = {"coef": priors.Normal(0, 2), "intercept": priors.Normal(0, 10)}
LINE = models.LinearRegression("y ~ x", weights="w", weights_are="counts")


def repeated(table):
    return table.loc[table.index.repeat(table.w)]


def on_counts(table):
    return {f: models.LogisticRegression(f, weights="w") for f in ("k ~ 1", "k ~ g")}, table


@pytest.mark.parametrize("outlier", [0, 200])
@pytest.mark.parametrize(
    "model",
    [
        replace(LINE, **FIXED, noise_sd=0.5),
        replace(LINE, **FIXED, noise_sd=priors.HalfCauchy(1)),
        replace(LINE, prior=priors.NormalInverseGamma(0, 9, 2, 1)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
def test_exact_leave_one_out_is_a_refit_with_up_to_one_copy_less(model, outlier):
    table = TABLE.assign(
        w=np.r_[1, 0.3, 2.5, 4, TABLE.w[4:]], y=TABLE.y + outlier * (TABLE.index == 0)
    )
    found = leave_one_out(po.fit(model, table)._result)
    assert np.isnan(found.pareto_k).all()
    for row in range(4):
        rest = table.w - min(table.w[row], 1) * (table.index == row)
        one_more, without = (
            po.fit(model, table.assign(w=w)).evidence.log_value
            for w in (rest + (table.index == row), rest)
        )
        assert_allclose(found.log_densities[row], one_more - without, rtol=1e-6)


@pytest.mark.parametrize("times", [1, 5_000_000])
def test_a_count_table_is_ranked_by_its_rows(times):
    candidates, table = on_counts(COUNTS.assign(w=COUNTS.w * times))
    found = po.compare({name: po.fit(model, table, seed=1) for name, model in candidates.items()})
    assert list(found.index) == ["k ~ g", "k ~ 1"]
    assert found["ok"].all()
    # To first order, the maximised likelihood less one for each parameter.
    best = table.w @ np.log([[0.7, 0.55], [0.3, 0.45], [0.4, 0.55], [0.6, 0.45]])
    assert_allclose(found["elpd"], best - [2, 1], atol=0.25)


def test_a_billion_rows_are_evaluated_without_being_built():
    found = po.evaluate(*on_counts(COUNTS.assign(w=COUNTS.w * 5_000_000)), method="map", seed=1)
    shares, scores = COUNTS.w / 200, np.log([0.7, 0.3, 0.4, 0.6])
    mean = shares @ scores
    error = np.sqrt(shares @ (scores - mean) ** 2 / 1e9)
    assert_within_error(found.table.loc["k ~ g", "log_density"], mean, error)
    assert_allclose(found.table.loc["k ~ g", "log_density_se"], error, rtol=1e-3)
    assert "1,000,000,000 held-out rows" in str(found)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": "site"},
        {"time": "site"},
        {"stratify": "up"},
        {"test": TABLE[:9]},
        {"grid": {"prior_scale": [0.02, 0.03, 1]}, "inner_folds": 2},
        {"prepare": models.PCA(["x", "z"], 1)},
    ],
    ids=lambda options: next(iter(options), "folds"),
)
def test_every_way_to_evaluate_gives_the_result_of_the_repeated_table(options):
    model = replace(LINE, formula="y ~ `score[0]`") if "prepare" in options else LINE
    found = po.evaluate(model, TABLE, folds=3, seed=1, **options)
    if "test" in options:
        options = {"test": repeated(options["test"])}
    expected = po.evaluate(
        replace(model, weights=None, weights_are=None), repeated(TABLE), folds=3, seed=1, **options
    )
    assert_frame_equal(found.table, expected.table)
    assert str(found) == str(expected)
    assert [m.weights for m in found.chosen["model"]] == ["w"] * len(expected.chosen["model"])


def test_a_column_of_weights_that_is_also_an_input_keeps_its_values():
    table, options = TABLE[["x", "y", "w"]], {"folds": 2, "seed": 1}
    found = po.evaluate(models.LinearRegression("y ~ . + log(w)", weights="W"), table, **options)
    expected = po.evaluate(models.LinearRegression("y ~ x + log(w)"), repeated(table), **options)
    assert_frame_equal(found.table, expected.table)


def test_held_out_rows_count_by_weights_that_are_not_whole_or_once_without_any():
    model, test = replace(LINE, noise_sd=1), TABLE.assign(w=TABLE.w / 4)
    p = po.fit(model, TABLE).predict(test)
    each = stats.norm(p["mean"], p.sd).logpdf(test.y)
    for table, weights in ((test, test.w), (test.drop(columns="w"), None)):
        found = po.evaluate(model, TABLE, test=table, baselines=False).table["log_density"]
        assert_allclose(found, np.average(each, weights=weights))


def test_folds_hold_out_all_of_each_weight_once():
    table = TABLE.assign(w=np.r_[0, TABLE.w[1:] / 2.5])
    with pytest.warns(po.DataWarning, match="1 of 24 rows, which have a weight of 0"):
        found = po.evaluate(LINE, table, baselines=False, seed=1)
    assert_allclose(found.weights.groupby(level=0).sum(), table.w[1:])


@pytest.mark.parametrize(("times", "cause"), [(0.5, "no whole number"), (1e9, "past its limit")])
@pytest.mark.parametrize(
    "call",
    [
        po.calibrate,
        po.check_prior,
        lambda model, table: po.check_posterior(po.fit(model, table)),
        lambda model, table: po.evaluate(model, table, prepare=models.PCA(["x", "z"])),
    ],
)
def test_what_needs_each_copy_refuses_parts_and_multitudes(call, times, cause):
    with pytest.raises(po.InputError, match=cause):
        call(LINE, TABLE.assign(w=TABLE.w * times))


def test_models_with_different_weights_are_not_evaluated_together():
    with pytest.raises(po.InputError, match="same weights="):
        po.evaluate({"a": LINE, "b": models.Ridge("y ~ x")}, TABLE)


@pytest.mark.parametrize("times", [1, 1_000_000])
def test_the_bootstrap_draws_copies(times):
    table, y = TABLE.assign(w=TABLE.w * times), repeated(TABLE).y
    model = models.LinearRegression(
        "y ~ 1", intercept=priors.Flat(), noise_sd=1, weights="w", weights_are="counts"
    )
    fit = po.fit(model, table, Bootstrap(150), seed=1)
    means = draws_of(fit, "coef")[:, 0]
    assert_average((means - y.mean()) ** 2, y.var(ddof=0) / table.w.sum())
    # The fits that lack a copy average to the mean of the other copies.
    left_out = (TABLE.y - y.mean()).abs() * table.w.sum() / (table.w.sum() - 1)
    error = y.std() / np.sqrt(table.w.sum() * 150 / np.e)
    assert_within_error(np.sqrt(fit.records["out_of_bag_loss"]), left_out, error)
    losses = np.repeat(fit.records["out_of_bag_loss"], TABLE.w)
    assert_allclose(fit.records["out_of_bag_error"], losses.mean())


def test_an_estimator_is_scored_by_its_weights():
    rows = repeated(TABLE)
    found = Regressor(LINE).fit(TABLE[["x", "w"]], TABLE.y).score(TABLE[["x", "w"]], TABLE.y)
    plain = Regressor(replace(LINE, weights=None, weights_are=None)).fit(rows[["x"]], rows.y)
    assert_allclose(found, plain.score(rows[["x"]], rows.y))


def test_arviz_leaves_out_one_copy():
    import arviz as az

    counts = pd.DataFrame({"g": list("aabb"), "k": [0, 1, 0, 1], "n": [7, 3, 4, 6]})
    fit = po.fit(models.LinearRegression("k ~ g", weights="n"), counts, seed=1)
    rows = counts.loc[counts.index.repeat(counts["n"])]
    plain = po.fit(models.LinearRegression("k ~ g"), rows, seed=1)
    assert az.loo(fit.idata).elpd == pytest.approx(az.loo(plain.idata).elpd)
    huge = po.fit(fit.model, counts.assign(n=10**9), seed=1)
    assert "log_likelihood" not in huge.idata.children
    with pytest.raises(po.InputError, match=r"po\.compare"):
        huge.to_idata(log_likelihood=True)
