"""Families compare where they score the same events, and censored values are never the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_within_error, draws_of

import posterity as po
from posterity import families, models, priors

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
LEVELS = ["low", "mid", "high"]
TABLE = pd.DataFrame({"x": X, "n": RNG.integers(8, 12, 60), "se": RNG.uniform(0.5, 1, 60)})
TABLE["count"] = RNG.binomial(TABLE.n, 1 / (1 + np.exp(1.5 - X / 2)))
TABLE["time"] = RNG.gamma(6, np.exp(X / 4) / 6)
TABLE["seen"] = 1 * (RNG.uniform(size=60) < 0.7)
TABLE["stars"] = np.digitize(X + RNG.logistic(size=60), [-0.7, 0.7])
TABLE["grade"] = np.array(LEVELS)[TABLE.stars]
NEW = pd.DataFrame({"x": [-1.0, 0.3, 1.0], "n": [5, 10, 40]})


def regression(response, family, side="x", **settings):
    return models.Regression(f"{response} ~ {side}", family=family, **settings)


def fitted(response, family, table=TABLE):
    return po.fit(regression(response, family), table, seed=1)


def test_count_families_compare_and_their_average_has_whole_ends():
    kinds = "poisson", "negative-binomial", "zero-inflated-poisson", families.Binomial(trials="n")
    fits = {str(kind): fitted("count", kind) for kind in kinds}
    assert po.compare(fits, "evidence")["probability"].sum() == pytest.approx(1)
    mixed = po.average(fits, "evidence")
    ends = mixed.predict(NEW)[["lower", "upper"]]
    assert (ends % 1 == 0).all(axis=None)
    assert (po.decide(mixed, NEW, "absolute", seed=1)["action"] % 1 == 0).all()
    with pytest.raises(po.InputError, match="'n'"):
        po.decide(mixed, NEW[["x"]])


@pytest.mark.filterwarnings("ignore:Do not trust the figures")  # a tail may suit one row badly
def test_densities_of_one_amount_compare_and_average():
    kinds = "gaussian", "student-t", "gamma", "lognormal", "weibull"
    fits = {kind: fitted("time", kind) for kind in kinds}
    assert np.isfinite(po.compare(fits, "evidence")[["elpd", "log_evidence"]]).all(axis=None)
    mixed = po.average(fits, "evidence")
    ends, draws = mixed.predict(NEW, 0.8), mixed.predictive_draws(NEW, seed=1)
    for name, share in (("lower", 0.1), ("upper", 0.9)):
        below = (draws < ends[name].to_numpy()).mean(axis=0)
        assert_within_error(below, share, (0.09 / len(draws)) ** 0.5)


def test_known_sds_stay_with_their_rows():
    """Under a flat prior the mode is the precision-weighted mean."""
    model = regression("time", families.Gaussian(known_sd="se"), "1", intercept=priors.Flat())
    train, test = TABLE[:40], TABLE[40:]
    mean = np.average(train.time, weights=train.se**-2)
    found = po.evaluate(model, train, test=test, method="map", baselines=False, seed=1)
    expected = stats.norm(mean, test.se).logpdf(test.time)
    assert_allclose(found.rows["model"]["log_density"], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Do not trust the figures")
def test_the_same_censoring_compares_however_it_is_written():
    clipped = TABLE.assign(time=TABLE.time.clip(upper=1.5), seen=1 * (TABLE.time < 1.5))
    fits = {
        "limit": fitted("time", families.LogNormal(upper=1.5)),
        "event": fitted("time", families.Weibull(event="seen"), clipped),
    }
    assert np.isfinite(po.compare(fits)[["elpd", "log_evidence"]]).all(axis=None)
    idle = {"idle": fitted("time", families.Weibull(upper=99)), "none": fitted("time", "gamma")}
    assert po.compare(idle)["ok"].all()


@pytest.mark.parametrize("other", [{}, {"upper": 1.4}, {"event": "seen"}, {"lower": 0.5}], ids=str)
def test_other_censoring_is_refused(other):
    kinds = {"a": families.LogNormal(upper=1.5), "b": families.Weibull(**other)}
    fits = {name: fitted("time", kind) for name, kind in kinds.items()}
    both = {name: regression("time", kind) for name, kind in kinds.items()}
    for call in (
        lambda: po.compare(fits),
        lambda: po.average(fits, "evidence"),
        lambda: po.evaluate(both, TABLE, method="map", baselines=False, seed=1),
        lambda: po.evaluate({"c": [*both.values()]}, TABLE, method="map", baselines=False, seed=1),
    ):
        with pytest.raises(po.InputError, match=r"differ in their censoring.*the same event="):
            call()


def test_a_censored_row_is_scored_by_its_tail_alone():
    model = regression("time", families.LogNormal(event="seen"), "x + se")
    found = po.evaluate(model, TABLE, test=TABLE, method={"model": "map"}, seed=1)
    point = po.fit(model, TABLE, "map", seed=1)
    coef, sd = draws_of(point, "coef")[0], draws_of(point, "noise_sd")[0]
    each = stats.lognorm(sd, scale=np.exp(coef[0] + TABLE[["x", "se"]] @ coef[1:]))
    expected = np.where(TABLE.seen, each.logpdf(TABLE.time), each.logsf(TABLE.time))
    assert_allclose(found.rows["model"]["log_density"], expected)
    assert all(list(rows) == ["log_density"] for rows in found.rows.values())
    assert f"{(TABLE.seen == 0).sum()} are censored" in str(found)


@pytest.mark.parametrize(
    ("response", "family", "side"),
    [
        ("count", families.Binomial(trials="n", link="probit"), "x + log(n)"),
        ("time", families.Weibull(event="seen", lower=0.01), "x"),
        ("time", families.Gaussian(known_sd="se"), "x + se"),
        ("grade", families.Ordinal(levels=LEVELS), "x"),
    ],
)
def test_baselines_keep_the_family_and_leave_its_columns_out(response, family, side):
    found = po.evaluate(regression(response, family, side), TABLE, folds=2, seed=1)
    assert found.chosen["constant baseline"][0] == regression(response, family, "1")
    assert found.chosen["linear baseline"][0] == regression(response, family)


def test_a_baseline_takes_no_offset_from_another_family():
    binomial = regression("count", families.Binomial(trials="n"))
    both = {"rate": regression("count", "poisson", "x + offset(log(n))"), "share": binomial}
    found = po.evaluate(both, TABLE, test=TABLE, method="map", seed=1)
    assert found.chosen["linear baseline"][0] == binomial


def test_an_ordinal_level_that_a_fold_lacks_is_still_scored():
    table = TABLE.assign(stars=np.r_[10, TABLE.stars[1:]])
    model, options = regression("stars", "ordinal"), {"baselines": False, "seed": 1}
    assert len(po.evaluate(model, table, folds=2, **options).rows["model"]) == 60
    assert len(po.evaluate(model, table[1:], test=table[:5], **options).rows["model"]) == 5
    with pytest.warns(po.DataWarning, match="1 row"):  # with no prior, its cutpoint is infinite
        po.evaluate(model, table, folds=2, method="ml", **options)


def test_labels_compare_and_average_in_any_order():
    fits = {
        "softmax": po.fit(models.SoftmaxRegression("grade ~ x"), TABLE, seed=1),
        "probit": fitted("grade", families.Ordinal(levels=[*LEVELS, "top"], link="probit")),
        "reversed": fitted("grade", families.Ordinal(levels=LEVELS[::-1])),
    }
    assert po.compare(fits)["ok"].all()
    mixed, columns = po.average(fits, "evidence"), [f"p[{x}]" for x in (*LEVELS, "top")]
    expected = sum(
        mixed.weights[name] * fit.predict(NEW).reindex(columns=columns, fill_value=0)
        for name, fit in fits.items()
    )
    assert_allclose(mixed.predict(NEW).drop(columns="label"), expected)
    costs = {"bet": {"top": 0, "high": 0, "mid": 0, "low": 1}}
    assert_allclose(po.decide(mixed, NEW, costs)["expected_loss"], expected["p[low]"])


def test_numbered_levels_compare_with_counts_but_not_with_a_density():
    ordinal = fitted("stars", "ordinal")
    assert po.compare({"a": ordinal, "b": fitted("stars", families.Binomial(trials=2))})["ok"].all()
    with pytest.raises(po.InputError, match="classifier"):
        po.compare({"a": ordinal, "b": fitted("stars", "gaussian")})
