import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import posterity as po
from posterity import models, priors
from posterity.evaluation.splits import Scheme

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 3)), columns=list("abc"), index=np.arange(60) % 50)
TABLE["y"] = TABLE.a + TABLE.a**2 + 0.5 * RNG.normal(size=60)
TABLE["label"] = np.where(np.arange(60) % 3, "common", "rare")
TABLE["site"] = RNG.permutation(np.arange(60) // 5)
TABLE["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.site, "D")).astype(str)
CURVE = models.LinearRegression("y ~ a + I(a**2)")


def test_splits_keep_shares_groups_and_order():
    parts = po.split(TABLE, 0.2, 0.1, stratify="label", seed=1)
    assert [(part.label == "rare").sum() for part in parts] == [14, 2, 4]
    assert sorted(pd.concat(parts).a) == sorted(TABLE.a)
    train, test = po.split(TABLE, 0.25, group="site", seed=1)
    assert (len(test), set(train.site) & set(test.site)) == (15, set())
    assert set(po.split(TABLE, 0.25, time="day")[1].site) == {9, 10, 11}


def test_folds_keep_shares_groups_and_order():
    for _, test in Scheme(stratify="label").folds(TABLE, 5, 1):
        assert (TABLE.label.iloc[test] == "rare").sum() == 4
    for train, test in Scheme(group="site").folds(TABLE, 5, 1):
        assert not set(TABLE.site.iloc[train]) & set(TABLE.site.iloc[test])
    for train, test in Scheme(time="day").folds(TABLE, 5, 1):
        assert TABLE.site.iloc[train].max() < TABLE.site.iloc[test].min()


def test_leave_one_out_errors_of_least_squares_are_the_press_residuals():
    found = po.evaluate(models.LeastSquares("y ~ a"), TABLE, folds=60, baselines=False)
    x = np.column_stack([np.ones(60), TABLE.a])
    hat = x @ np.linalg.pinv(x)
    squares = ((TABLE.y - hat @ TABLE.y) / (1 - np.diag(hat))) ** 2
    assert_allclose(found.rows["model"]["squared_error"], squares)
    assert_allclose(found.table["squared_error_se"], stats.sem(squares))
    assert "log_density" not in found.table


def test_models_are_ranked_beside_baselines_and_compared_in_pairs():
    found = po.evaluate({"curve": CURVE}, TABLE, seed=1)
    assert list(found.table.index) == ["curve", "linear baseline", "constant baseline"]
    test = stats.ttest_rel(*(found.rows[n]["log_density"] for n in ("linear baseline", "curve")))
    assert_allclose(found.paired("linear baseline", "curve")[["t", "p_value"]], test)
    assert "60 held-out rows" in str(found)


def test_with_groups_each_group_is_one_observation():
    found = po.evaluate({"curve": CURVE}, TABLE, group="site", seed=1)
    means = found.rows["curve"]["squared_error"].groupby(TABLE.site.to_numpy()).mean()
    assert_allclose(found.table.loc["curve", "squared_error_se"], stats.sem(means))


def test_scores_on_a_test_table_follow_their_definitions():
    train, test = TABLE[:40], TABLE[40:]
    model = models.LinearRegression("y ~ a", noise_sd=1)
    p = po.fit(model, train).predict(test, 0.5)
    rows = po.evaluate(model, train, test=test, prob=0.5).rows["model"]
    assert_allclose(rows["log_density"], stats.norm(p["mean"], p.sd).logpdf(test.y))
    assert_allclose(rows["coverage"], (p.lower <= test.y) & (test.y <= p.upper))

    model = models.NaiveBayes("label ~ a + b")
    p, row = (
        po.fit(model, train).predict(test),
        po.evaluate(model, train, test=test).table.loc["model"],
    )
    assert_allclose(row["accuracy"], metrics.accuracy_score(test.label, p.label))
    assert_allclose(row["log_density"], -metrics.log_loss(test.label, p.iloc[:, 1:]))
    assert_allclose(row["brier"], 2 * metrics.brier_score_loss(test.label == "rare", p["p[rare]"]))


def test_nothing_is_learned_from_a_held_out_row():
    """A wild row changes no other score in its fold, through priors, bases, PCA or the grid."""
    model = models.LinearRegression("y ~ scale(a) + radial(a, 4) + `score[0]`")
    options = {"prepare": models.PCA(["b", "c"]), "grid": {"prior_scale": [0.01, 1]}, "seed": 1}
    wild = TABLE.copy()
    wild.iloc[0, :4] = 50.0, 80.0, -9.0, 1e4
    before, after = (
        po.evaluate(model, each, folds=3, inner_folds=2, **options) for each in (TABLE, wild)
    )
    (fold,) = [test for _, test in Scheme().folds(TABLE, 3, 1) if 0 in test]
    for name, scores in before.rows.items():
        same = (scores.to_numpy() == after.rows[name].to_numpy()).all(axis=1)
        assert np.flatnonzero(same).tolist() == fold[1:].tolist()


def test_inner_folds_choose_the_setting():
    grid = {"coef": [priors.Normal(0, 1e-3), priors.Normal(0, 2)]}
    found = po.evaluate(CURVE, TABLE, folds=3, grid=grid, baselines=False, seed=1)
    assert [model.coef for model in found.chosen["model"]] == [priors.Normal(0, 2)] * 3


def test_all_models_are_scored_on_the_same_rows():
    table = TABLE.assign(g=["only"] + ["u", "v"] * 29 + ["u"], b=[*TABLE.b[:-1], np.nan])
    with pytest.warns(po.DataWarning) as caught:
        found = po.evaluate({"g": models.LinearRegression("y ~ g + b"), "curve": CURVE}, table)
    assert [str(w.message)[:15] for w in caught] == ["Dropped 1 of 60", "No score for 1 "]
    assert {len(scores) for scores in found.rows.values()} == {58}


def test_a_model_without_a_response_is_scored_by_its_density():
    found = po.evaluate(
        models.ProbabilisticPCA(["a", "b", "y"]), TABLE[:40], test=TABLE[40:], method="ml"
    )
    fit = po.fit(models.ProbabilisticPCA(["a", "b", "y"]), TABLE[:40], "ml")
    assert_allclose(found.rows["model"]["log_density"], fit.predict(TABLE[40:])["log_density"])
    assert len(found.table) == 3


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ({"a": CURVE, "b": models.LinearRegression("exp(y) ~ a")}, {}, "different things"),
        (CURVE, {"folds": 13, "group": "site"}, "13 folds need 13 groups"),
        (CURVE, {"time": "day", "group": "site"}, "leave out"),
        (CURVE, {"grid": {"cof": [1]}}, "Did you mean 'coef'"),
        (models.LinearRegression("y ~ C(site)"), {"group": "site"}, "Leave the group"),
    ],
)
def test_bad_requests_are_refused(given, options, cause):
    with pytest.raises(po.InputError, match=cause):
        po.evaluate(given, TABLE, **options)
