"""Hypotheses and R²."""

import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from tolerances import assert_within_error, draws_of

import posterity as po
from posterity import models
from posterity import priors as p


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 60))
    return pd.DataFrame({"a": a, "b": b, "g": ["u", "v > 1]"] * 30, "y": a + 0.8 * b + noise})


@pytest.fixture(scope="module")
def fit(table):
    flat = {"coef": p.Flat(), "intercept": p.Flat(), "noise_sd": 1.0}
    return po.fit(models.LinearRegression("y ~ a + b + g", **flat), table, seed=1)


def test_a_hypothesis_has_its_gaussians_probability(fit, table):
    peer, step = smf.ols("y ~ a + b + g", table).fit(), np.array([0, 0, 1, -1])
    gap = stats.norm(step @ peer.params, np.sqrt(step @ peer.normalized_cov_params @ step))
    texts = [
        "coef[a] - coef[b] > 0",
        "2*coef[a] <= 2*coef[b] + .2",
        "-0.1 < coef[a]-coef[b] < 1e-1",
    ]
    found = po.hypothesis(fit, texts)
    chances = np.array([gap.sf(0), gap.cdf(0.1), gap.cdf(0.1) - gap.cdf(-0.1)])
    assert_within_error(found["probability"], chances, np.sqrt(chances * (1 - chances) / 4000))
    means, sds = gap.mean() * np.array([1, 2, 1]) - [0, 0.2, 0], gap.std() * np.array([1, 2, 1])
    assert_within_error(found["mean"], means, sds / np.sqrt(4000))


def test_names_may_hold_any_character(fit):
    found = po.hypothesis(fit, "exp(coef[g[T.v > 1]]]) ^ 2").iloc[0]
    assert found["mean"] == pytest.approx(np.exp(2 * draws_of(fit, "coef")[:, 3]).mean())
    assert np.isnan(found["probability"])
    assert (
        po.hypothesis(fit, "coef[ a ]")["mean"].item()
        == po.hypothesis(fit, "coef[a]")["mean"].item()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 0", r"Did you mean 'coef\[a\]'"),
        ("coef[g[T.w]:a] > 0", r"no parameter 'coef\[g\[T.w\]:a\]'"),
        ("coef[a] = 0", "probability 0"),
        ("open('made', 'w')", "no parameter 'open'"),
        ("coef[a].real > 0", "no parameter 'real'"),
        ("coef[a] > 0; 1", "Cannot read"),
        ("coef[a](1)", "Cannot read"),
        ("p0 > 0", "no parameter"),
        ("1 > 0", "Cannot read"),
        ("log(-coef[a]) > 0", "no finite value"),
        ("9**9**9 > coef[a]", "no finite value"),
    ],
    ids=lambda text: text[:20],
)
def test_a_hypothesis_is_parsed_and_never_run(fit, text, message):
    with pytest.raises(po.InputError, match=message):
        po.hypothesis(fit, text)


def test_a_hypothesis_nested_past_pythons_limit_is_refused(fit):
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)  # importing PyTensor raises it
    try:
        with pytest.raises(po.InputError, match="Cannot read"):
            po.hypothesis(fit, "-" * 1900 + "coef[a]")
    finally:
        sys.setrecursionlimit(usual)


def test_r_squared_of_least_squares_is_the_classical_one(table):
    found = po.r_squared(po.fit(models.LinearRegression("y ~ a + b"), table, "ml"))
    assert found["mean"].item() == pytest.approx(smf.ols("y ~ a + b", table).fit().rsquared)


def test_bayesian_r_squared_follows_each_draw(fit, table):
    means = draws_of(fit, "coef") @ [np.ones(60), table["a"], table["b"], table["g"] != "u"]
    each = means.var(axis=1) / (means.var(axis=1) + (table["y"].to_numpy() - means).var(axis=1))
    expected = [each.mean(), each.std(ddof=1), *np.quantile(each, [0.05, 0.95])]
    np.testing.assert_allclose(po.r_squared(fit, prob=0.9).iloc[0], expected)
