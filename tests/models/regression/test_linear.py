"""Linear regression as a user meets it: known answers, units, and bad or thin data."""

import numpy as np
import pandas as pd
import pytest
from tolerances import assert_average, assert_moments, draws_of

import posterity as po
from posterity import priors
from posterity.models import LinearRegression

FIVE = pd.DataFrame({"x": [88.0, 89, 90, 91, 92], "y": [1.0, 3, 2, 5, 4]})
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}
UNIT = {"coef": priors.Normal(0, 1), "noise_sd": 1}
RNG = np.random.default_rng(3)
TABLE = pd.DataFrame({"x": RNG.integers(0, 60, 30) * 1.0, "g": list("abc") * 10})
TABLE["y"] = 0.1 * TABLE.x + (TABLE.g == "b") + RNG.normal(size=30)


def fitted(formula, table, method="auto", **settings):
    return po.fit(LinearRegression(formula, **settings), table, method, seed=1)


def close(found, expected, rtol=2e-6):
    np.testing.assert_allclose(found, expected, rtol=rtol)


def test_five_rows_give_the_known_line_and_predictions():
    fit = fitted("y ~ x", FIVE, **FLAT, noise_sd=1)
    close(fit.summary()[["mean", "sd"]], [[-69, 28.464012], [0.8, 0.316228]])
    expected = [[3, 0.447214, 1.095445], [-69, 28.464012, 28.481573]]
    close(fit.predict({"x": [90, 0]})[["mean", "mean_sd", "sd"]], expected)
    assert fit.evidence is None


@pytest.mark.parametrize("method", ["nuts", "laplace", "advi", "importance"])
def test_every_engine_gives_the_five_row_line(method):
    fit = fitted("y ~ x", FIVE, method, **FLAT, noise_sd=1)
    mean, sd = np.array([-69, 0.8]), np.array([28.464012, 0.316228])
    if method in ("nuts", "importance"):
        assert_moments(fit, "coef", mean, sd)
    else:  # their draws are independent
        assert_average(draws_of(fit, "coef"), mean)
        assert_average((draws_of(fit, "coef") - mean) ** 2, sd**2)
    assert fit.evidence is None


def test_one_row_has_a_posterior_for_two_columns():
    fit = fitted("y ~ 0 + a + b", {"a": [1], "b": [1], "y": [2]}, **UNIT)
    close(fit.summary()[["mean", "sd"]], [[2 / 3, (2 / 3) ** 0.5]] * 2)
    close(fit.predict({"a": [1, 1], "b": [1, -1]})["mean_sd"] ** 2, [2 / 3, 2])
    close(fit.evidence.log_value, -2.134911)


def test_a_duplicated_column_shares_its_effect():
    fit = fitted("y ~ 0 + a + b", {"a": [1, 1], "b": [1, 1], "y": [1, 3]}, **UNIT)
    close(fit.summary()[["mean", "sd"]], [[0.8, 0.774597]] * 2)


def test_a_centre_is_learned_once():
    fit = fitted("y ~ center(x)", FIVE, **FLAT, noise_sd=1)
    close([fit.predict({"x": x})["mean"][0] for x in ([92], [92, 0, 5])], 4.6)


def test_an_unseen_level_is_named():
    fit = fitted("y ~ g", TABLE[TABLE.g != "c"])
    with pytest.raises(po.InputError, match=r"(?s)(?=.*\bg\b).*'c'"):
        fit.predict({"g": ["c"]})


def test_only_rows_that_lack_a_used_column_are_dropped():
    holed = TABLE.assign(unused=np.nan)
    holed.loc[2, "y"] = holed.loc[5, "x"] = np.nan
    with pytest.warns(po.DataWarning, match="2 of 30"):
        fit = fitted("y ~ x", holed)
    assert (fit.rows_used, fit.rows_dropped) == (28, 2)
    close(fit.summary(), fitted("y ~ x", TABLE.drop([2, 5])).summary())


@pytest.mark.parametrize("name", ["dose (mg/kg)", "C", "noise_sd", "chain", "größe"])
def test_a_columns_name_does_not_matter(name):
    term = name if name.isidentifier() else f"`{name}`"
    fit = fitted(f"y ~ {term}", FIVE.rename(columns={"x": name}), coef={name: priors.Normal(0, 1)})
    assert list(fit.summary().index) == ["coef[Intercept]", f"coef[{name}]", "noise_sd"]
    close(fit.summary(), fitted("y ~ x", FIVE, coef=priors.Normal(0, 1)).summary())


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x + g", "y ~ x * g"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-9), (1, 1e12), (1e-9, 1e12), (1e12, 1e-9)])
def test_units_change_the_answer_only_by_the_unit(formula, x_unit, y_unit):
    scaled = TABLE.assign(x=TABLE.x * x_unit, y=TABLE.y * y_unit)
    plain, fit = fitted(formula, TABLE), fitted(formula, scaled)
    units = y_unit / np.where(plain.summary().index.str.contains("x"), x_unit, 1)
    close(fit.summary().iloc[:, :4] / units[:, None], plain.summary().iloc[:, :4])
    close(fit.predict(scaled) / y_unit, plain.predict(TABLE))
    close(fit.evidence.log_value + 30 * np.log(y_unit), plain.evidence.log_value)


@pytest.mark.parametrize("settings", [{}, {"coef": priors.Flat()}], ids=["default", "flat"])
@pytest.mark.parametrize(("x_origin", "y_origin"), [(1.7e9, 0), (0, 1.7e9), (1.7e9, 1.7e9)])
def test_seconds_since_1970_move_only_the_intercept(x_origin, y_origin, settings):
    moved = TABLE.assign(x=TABLE.x + x_origin, y=TABLE.y + y_origin)
    plain, fit = fitted("y ~ x + g", TABLE, **settings), fitted("y ~ x + g", moved, **settings)
    # Floats near 1.7e9 are 2e-7 apart.
    np.testing.assert_allclose(fit.summary()[1:], plain.summary()[1:], atol=1e-5)
    shift = y_origin * np.array([1, 0, 0, 1, 1])
    np.testing.assert_allclose(fit.predict(moved) - shift, plain.predict(TABLE), atol=1e-5)


def test_a_given_intercept_prior_is_on_the_reported_intercept():
    summary = fitted("y ~ x", FIVE, intercept=priors.Normal(7, 1e-6)).summary()
    close(summary.loc["coef[Intercept]", ["mean", "sd"]], [7, 1e-6])


def test_a_terms_prior_covers_all_its_columns():
    fit = fitted("y ~ x + g", TABLE, coef={"g": priors.Normal(3, 1e-8)})
    close(fit.summary().loc[["coef[g[T.b]]", "coef[g[T.c]]"], "mean"], 3)


@pytest.mark.parametrize("value", [0, 0.1, 1e6])
def test_a_constant_column_keeps_its_prior(value):
    fit = fitted("y ~ x + k", FIVE.assign(k=value), coef={"k": priors.Normal(1, 2)})
    close(fit.summary().loc["coef[k]", ["mean", "sd"]], [1, 2])
    close(fit.predict(FIVE.assign(k=value)), fitted("y ~ x", FIVE).predict(FIVE))


def test_a_design_of_zeros_leaves_the_prior():
    fit = fitted("y ~ 0 + x", FIVE.assign(x=0), **UNIT)
    close(fit.summary()[["mean", "sd"]], [[0, 1]])
    close(fit.evidence.log_value, -(55 + 5 * np.log(2 * np.pi)) / 2)


def test_one_row_leaves_a_default_slope_at_its_prior():
    fit = fitted("y ~ x", FIVE[:1])
    close(fit.summary().loc["coef[x]", "sd"], fit.priors["coef[x]"].sd)
    close(fit.predict(FIVE[:1])["mean"], 1)


def test_more_columns_than_rows_give_the_kernel_form():
    x, y = np.random.default_rng(4).normal(size=(4, 12)), np.arange(4.0)
    table = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ 0 + " + " + ".join(table)
    gain = x.T @ np.linalg.inv(x @ x.T + np.eye(4))
    summary = fitted(formula, table.assign(y=y), **UNIT).summary()
    close(summary[["mean", "sd"]].T, [gain @ y, np.sqrt(1 - np.diag(gain @ x))])
    assert np.isfinite(fitted(formula, table.assign(y=y)).summary()).all(axis=None)


def test_a_perfect_fit_works_under_a_prior_that_vanishes_at_zero():
    fit = fitted("y ~ x", FIVE.assign(y=2 * FIVE.x), **FLAT, noise_sd=priors.LogNormal(0, 1))
    # σ⁻³ times LogNormal(0, 1) is LogNormal(−3, 1).
    close(fit.summary()["mean"][1:], [2, np.exp(-3 + 0.5)])


@pytest.mark.parametrize(
    ("formula", "table", "settings", "cause"),
    [
        ("y ~ x", FIVE, {"coef": {"xx": priors.Normal(0, 1)}}, "'xx'.*terms are: x"),
        ("y ~ xx", FIVE, {}, "xx.*'x'"),
        ("y ~ x", FIVE[:0], {}, "row"),
        ("y ~ x", FIVE.assign(x=np.nan), {}, "row"),
        ("y ~ x", FIVE.assign(x=["1", "2", "oops", "4", "5"]), {}, "oops"),
        ("y ~ x", FIVE.assign(x=[1, 2, np.inf, 4, 5]), {}, "inf"),
        ("y ~ open('f')", FIVE, {}, "open"),
        ("y ~ __import__('os')", FIVE, {}, "__import__"),
        ("y ~ I(x.real)", FIVE, {}, "real"),
        ("y ~ x + z", FIVE.assign(z=2 * FIVE.x), FLAT, "rank-deficient.*x, z"),
        ("y ~ x + k", FIVE.assign(k=0.1), FLAT, "rank-deficient.*k"),
        ("y ~ x + k", FIVE.assign(k=0.1), {"coef": priors.Flat()}, "rank-deficient.*k"),
        ("y ~ x + z", FIVE.assign(z=FIVE.x + 1), {"coef": priors.Flat()}, "rank-deficient.*x, z"),
        ("y ~ x", FIVE[:1], {"coef": priors.Flat()}, "rank-deficient"),
        ("y ~ x", FIVE[:3], {**FLAT, "noise_sd": priors.Flat()}, "nothing bounds the noise"),
        ("y ~ x", FIVE.assign(y=0.1 * FIVE.x), {}, "perfectly"),
        ("y ~ x", FIVE.assign(y=0.0), {}, "perfectly"),
        ("y ~ x", FIVE.assign(y=0.1), {}, "perfectly"),
        ("y ~ x", FIVE, {"noise_sd": priors.Normal(0, 1)}, "negative"),
        ("y ~ x", FIVE, {"noise_sd": 0}, "above 0"),
        ("y ~ x", FIVE, {"noise_sd": 1e-200}, "must be between"),
        ("y ~ x", FIVE, {"noise_sd": 1, "noise_variance": 1}, "not both"),
        ("y ~ x", FIVE, {"coef": 1.0}, "must be a prior"),
        ("y ~ x", FIVE, {"prior": priors.Normal(0, 1)}, "coef="),
        ("y ~ x", FIVE, {"prior": priors.MultivariateNormal([0] * 3, 1)}, "Intercept, x"),
        ("y ~ 0 + x", FIVE, {"intercept": priors.Normal(0, 1)}, "has none"),
    ],
)
def test_bad_input_names_its_cause(formula, table, settings, cause):
    with pytest.raises(po.InputError, match=cause):
        fitted(formula, table, **settings)


@pytest.mark.parametrize("method", ["nuts", "importance"])
def test_samplers_agree_with_the_conjugate_closed_form(method):
    prior = priors.NormalInverseGamma(0, 4, 3, 2)
    exact = fitted("y ~ x + g", TABLE, prior=prior).summary()[["mean", "sd"]].to_numpy()
    fit = fitted("y ~ x + g", TABLE, method, prior=prior)
    assert_moments(fit, "coef", *exact[:-1].T)
    assert_moments(fit, "noise_sd", *exact[-1])


@pytest.mark.parametrize("method", ["nuts", "importance"])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_samplers_cope_with_extreme_units_and_origins(method, unit):
    table = TABLE.assign(x=TABLE.x + 1.7e9, y=TABLE.y * unit)
    exact = fitted("y ~ x", table).summary()[["mean", "sd"]].to_numpy()
    fit = fitted("y ~ x", table, method)
    assert_moments(fit, "coef", *exact[:-1].T)
    assert_moments(fit, "noise_sd", *exact[-1])


def test_a_column_whose_variation_is_lost_in_its_size_is_refused_until_centred():
    table = {"x": 1.7e15 + np.arange(88.0, 93), "y": [1, 3, 2, 5, 4]}
    with pytest.raises(po.InputError, match=r"x varies.*center"):
        po.fit(po.models.LinearRegression("y ~ x"), table)
    model = po.models.LinearRegression("y ~ center(x)", coef=po.priors.Flat(), noise_sd=1)
    assert po.fit(model, table).summary()["mean"].iloc[1] == pytest.approx(0.8)
