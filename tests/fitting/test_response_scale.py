"""A response such as log(y), predicted and compared in y's units."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from posterity import kernels, models
from posterity import priors as p

KNOWN = {"prior": p.MultivariateNormal(0, 4), "noise_sd": 0.5}


@pytest.fixture(scope="module")
def table():
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    return pd.DataFrame({"x": x, "y": np.exp(1 + x / 2 + noise / 2)})


@pytest.mark.parametrize(
    "model",
    [
        models.LinearRegression("log(y) ~ x", **KNOWN),
        models.GaussianProcess("log(y) ~ x", kernel=kernels.RBF(1.0, 1.0), noise_sd=0.5),
    ],
    ids=["linear", "gp"],
)
def test_a_normal_on_the_log_scale_is_a_lognormal(table, model):
    fit, new = po.fit(model, table, seed=1), {"x": [0, 4]}
    logs, found = fit.predict(new), fit.predict(new, scale="response", mean_interval=True)
    y = stats.lognorm(logs["sd"], scale=np.exp(logs["mean"]))
    mean = stats.lognorm(logs["mean_sd"], scale=np.exp(logs["mean"] + 0.5**2 / 2))
    expected = {"mean": y.mean(), "mean_sd": mean.std(), "sd": y.std(), "lower": y.ppf(0.025)}
    expected |= {"upper": y.ppf(0.975), "median": y.median()}
    expected |= {"mean_lower": mean.ppf(0.025), "mean_upper": mean.ppf(0.975)}
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), rtol=0.005)


@pytest.mark.parametrize(
    ("response", "forward", "slope"),
    [
        ("log(y)", np.log, lambda y: 1 / y),
        ("log10(y + 2)", lambda y: np.log10(y + 2), lambda y: 1 / (y + 2) / np.log(10)),
        ("I(1 - y ** (1 / 3) / 2)", lambda y: 1 - np.cbrt(y) / 2, lambda y: y ** (-2 / 3) / 6),
        ("scale(y)", lambda y: stats.zscore(y, ddof=1), lambda y: 0 * y + 1 / y.std(ddof=1)),
    ],
)
def test_a_transformed_fit_is_compared_by_its_jacobian(table, response, forward, slope):
    fits = {
        name: po.fit(models.LinearRegression(f"{name} ~ x", **KNOWN), table, seed=1)
        for name in ("y", response)
    }
    found, y = po.compare(fits).loc[response], table["y"].to_numpy()
    cov = 4 + 4 * np.outer(table["x"], table["x"]) + 0.25 * np.eye(30)
    jacobian, precision = np.log(slope(y)).sum(), np.linalg.inv(cov)
    evidence = stats.multivariate_normal(cov=cov).logpdf(forward(y))
    assert found["log_evidence"] == pytest.approx(evidence + jacobian)
    errors = precision @ forward(y) / np.diag(precision)
    left_out = stats.norm.logpdf(errors, 0, np.diag(precision) ** -0.5).sum()
    assert found["elpd"] == pytest.approx(left_out + jacobian)
    ends = fits[response].predict(table, scale="response")
    assert ((ends["lower"] <= ends["median"]) & (ends["median"] < ends["upper"])).all()


def test_what_cannot_be_undone_is_refused(table):
    fit = po.fit(models.LinearRegression("sin(y) ~ x"), table, seed=1)
    with pytest.raises(po.InputError, match="cannot be undone"):
        fit.predict(table, scale="response")
    with pytest.raises(po.InputError, match="different scales"):
        po.compare({"sine": fit, "plain": po.fit(models.LinearRegression("y ~ x"), table, seed=1)})


def test_compare_says_when_a_vague_prior_turns_the_evidence(table):
    def fit(formula, sd):
        return po.fit(models.LinearRegression(formula, coef=p.Normal(0, sd)), table, seed=1)

    level = po.fit(models.LinearRegression("log(y) ~ 1"), table, seed=1)
    assert not po.compare({"line": fit("log(y) ~ x", 1), "level": level}).attrs["notes"]
    with pytest.warns(po.DataWarning, match="prefers 'line'.*evidence prefers 'level'.*Vague"):
        po.compare({"line": fit("log(y) ~ x", 1e9), "level": level})


def test_compare_names_its_unreliable_rows():
    rows = pd.DataFrame({"x": [*np.linspace(0, 1, 20), 6], "n": [2, 3] * 10 + [60]})
    rows.index = [f"r{i}" for i in range(21)]
    fits = {f: po.fit(models.PoissonRegression(f), rows, seed=1) for f in ("n ~ x", "n ~ I(x**2)")}
    with pytest.warns(po.FitWarning, match="rows of 'n ~ x': r20"):
        assert po.compare(fits).attrs["unreliable"]["n ~ x"] == ["r20"]
