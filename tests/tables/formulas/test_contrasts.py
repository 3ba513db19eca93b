"""Contrasts and declared levels. test_formulas.py holds their columns to formulaic's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import posterity as po
from posterity import families, models, priors
from posterity.core.layout import Inputs
from posterity.tables import learn_design

RNG = np.random.default_rng(0)
DOSES = ["low", "mid", "high"]
TABLE = pd.DataFrame({"g": RNG.choice(list("abc"), 90), "dose": RNG.choice(DOSES, 90)})
TABLE["x"], TABLE["y"] = RNG.normal(size=(2, 90))
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}
FORMULA = f"y ~ C(g, Sum) * C(dose, Poly, levels={DOSES})"


def layout(formula, table=TABLE, **inputs):
    return learn_design(Inputs(formula, **inputs), table)[0].layout


def test_coefficients_are_those_of_statsmodels():
    expected = smf.ols(FORMULA, TABLE).fit().params
    names = expected.index.str.replace(".Linear", "[.L]").str.replace(".Quadratic", "[.Q]")
    found = po.fit(models.LinearRegression(FORMULA, **FLAT), TABLE).summary()["mean"]
    assert_allclose(found["coef[" + names + "]"], expected, atol=1e-9)


def test_streamed_saved_and_updated_fits_keep_the_coding(tmp_path):
    model = models.LinearRegression(FORMULA + " + ns(x, df=3)", **FLAT)
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    po.fit(model, po.scan_table(tmp_path / "t.csv")).save(tmp_path / "fit.nc")
    new = TABLE.head(30).assign(y=1.0)
    found = po.load(tmp_path / "fit.nc", data=TABLE).update(new).predict(TABLE)["mean"]
    low, a, b, high = np.quantile([*TABLE["x"], *new["x"]], [0, 1 / 3, 2 / 3, 1])
    spline = f"cr(x, knots=[{a}, {b}], lower_bound={low}, upper_bound={high}, constraints='center')"
    expected = smf.ols(f"y ~ g * dose + {spline}", pd.concat([TABLE, new])).fit().predict(TABLE)
    assert_allclose(found, expected, atol=1e-8)


def test_polynomial_contrasts_stay_exact_for_many_levels():
    table = pd.DataFrame({"y": 0.0, "k": np.tile(np.arange(120), 2)})
    x = learn_design(Inputs("y ~ C(k, Poly)"), table)[0].rows(table.head(120)).x
    # Only the highest difference is orthogonal to every polynomial of a lower degree.
    highest = special.comb(119, np.arange(120)) * (-1.0) ** np.arange(119, -1, -1)
    assert_allclose(x[:, -1], highest / np.linalg.norm(highest), atol=1e-12)


def test_an_ordered_categorical_gives_polynomial_contrasts_their_order():
    table = pd.DataFrame({"y": 0.0, "dose": pd.Categorical(DOSES, DOSES, ordered=True)})
    x = learn_design(Inputs("y ~ C(dose, Poly)"), table)[0].rows(table).x
    assert_allclose(x[:, 1], np.array([-1, 0, 1]) / 2**0.5, atol=1e-12)


def test_a_contrasts_name_is_not_taken_for_a_column():
    found = layout("y ~ . - g - dose + C(g, Sum)").columns
    assert found == ("Intercept", "x", "C(g, Sum)[S.a]", "C(g, Sum)[S.b]")


def test_a_level_with_no_rows_keeps_its_prior_until_an_update_has_it():
    model = models.LinearRegression(
        "y ~ 0 + C(g, levels=['z', 'a', 'b', 'c'])", coef=priors.Normal(5, 2), noise_sd=2
    )
    with pytest.warns(po.DataWarning, match="No usable row has these levels .*: 'z'"):
        fit = po.fit(model, TABLE)
    assert_allclose(fit.summary().iloc[0][["mean", "sd"]].astype(float), [5, 2])
    assert fit.update({"g": ["z"], "y": [9]}).predict({"g": ["z"]})["mean"].item() == pytest.approx(
        7
    )
    with pytest.raises(po.InputError, match=r"level 'd' .* Use one of z, a, b, c"):
        fit.predict({"g": ["d"]})


@pytest.mark.parametrize("order", [None, ()], ids=["classes", "ordinal"])
def test_levels_order_a_responses_classes(order):
    found = layout(f"C(dose, levels={DOSES}) ~ x", response="label", order=order)
    assert found.classes == tuple(DOSES)


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("y ~ C(g, levels=['a', 'b'])", "gaussian", "holds 'c', which is not among levels"),
        ("y ~ C(g, levels=['a', 'b', 'c', 'a'])", "gaussian", "each level once"),
        ("y ~ C(g, levels=['a', 'b', 'c', 'c'])", "gaussian", "each level once"),
        ("y ~ C(g, levels='abc')", "gaussian", "must be a list"),
        ("y ~ C(g, levels=[])", "gaussian", "must be a list"),
        ("y ~ C(g, levels=[a, b, c])", "gaussian", "quoted string"),
        ("y ~ C(dose, Poly)", "gaussian", "no declared order. Add levels="),
        ("y ~ C(g, Sum, baseline='b')", "gaussian", "The contrasts are"),
        ("y ~ C(g, contr.sum(3))", "gaussian", "The contrasts are"),
        ("y ~ Sum(g)", "gaussian", "not allowed"),
        ("y ~ (1 | C(g, Sum))", "gaussian", "column alone after the bar"),
        ("C(g, Sum) ~ x", "ordinal", "Contrasts are for predictors"),
        (f"C(dose, levels={DOSES}) ~ x", families.Ordinal(levels=DOSES), "Give them once"),
    ],
)
def test_what_cannot_be_honoured_is_refused(formula, family, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(models.Regression(formula, family=family), TABLE)
