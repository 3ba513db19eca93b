import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, priors
from posterity.core.layout import Inputs
from posterity.tables import learn_design

X = np.random.default_rng(0).gamma(3, size=50)


def columns(term, fitted, new):
    design, _ = learn_design(Inputs(f"y ~ {term}"), pd.DataFrame({"x": fitted, "y": 0.0}))
    return design.rows(pd.DataFrame({"x": new})).x


def truncated_powers(x, knots):
    """Hastie, Tibshirani and Friedman's (5.4) and (5.5), which are straight past the ends."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, d[:, :-1] - d[:, -1:]])


@pytest.mark.parametrize(
    ("term", "inner"),
    [
        ("ns(x)", []),
        ("ns(x, 2)", [np.median(X)]),
        ("ns(x, df=4)", np.quantile(X, [0.25, 0.5, 0.75])),
        ("ns(x, knots=[4, 2])", [2, 4]),
    ],
)
def test_the_span_is_the_textbooks_inside_the_range_and_past_it(term, inner):
    x = np.linspace(-10, 25, 200)
    found, expected = columns(term, X, x), truncated_powers(x, np.r_[X.min(), inner, X.max()])
    assert found.shape == expected.shape
    assert_allclose(found @ np.linalg.lstsq(found, expected)[0], expected, atol=1e-8)


def test_the_coefficients_are_those_of_r():
    """lm(weight ~ ns(height, df = 5), data = women)"""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    model = models.LinearRegression(
        "weight ~ ns(height, df = 5)", coef=priors.Flat(), intercept=priors.Flat()
    )
    found = po.fit(model, {"height": range(58, 73), "weight": weight}).summary()["mean"]
    expected = [114.74466, 15.94736, 25.16949, 33.25822, 50.78938, 45.03633]
    assert_allclose(found[:6], expected, atol=1e-5)


def test_the_columns_ignore_the_unit_and_the_origin():
    seconds = 1.7e9 + 86400 * X
    assert_allclose(columns("ns(x, 5)", seconds, seconds), columns("ns(x, 5)", X, X), atol=1e-9)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("ns(x, df=0)", "df"),
        ("ns(x, df=3, knots=[2])", "either df, or knots"),
        ("ns(x, knots=[99])", "strictly between"),
        ("ns(x, degree=2)", "and then df, knots"),
    ],
)
def test_bad_settings_are_refused(term, cause):
    with pytest.raises(po.InputError, match=cause):
        columns(term, X, X)
