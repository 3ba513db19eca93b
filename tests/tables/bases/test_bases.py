import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.preprocessing import PolynomialFeatures

import posterity as po
from posterity import models
from posterity.core.layout import Inputs
from posterity.tables import learn_design
from posterity.tables.formulas.saved import design_from_json, design_to_json

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"])
LEARNED = ["poly(a, b, 3)", "radial(a, 5)", "radial(a, b, 7)", "sigmoid(a, 4)", "sigmoid(a, b, 6)"]


def basis(term, table=TABLE):
    design, _ = learn_design(Inputs(f"y ~ 0 + {term}"), table)
    return design.rows(table).x


def test_raw_polynomials_are_all_the_monomials():
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(TABLE[["a", "b"]])
    assert_allclose(basis("poly(a, b, degree=3, raw=True)"), expected)


def test_degree_15_on_raw_years_recovers_a_polynomial_of_that_degree():
    u, v = (each.ravel() for each in np.meshgrid(*[np.linspace(-1, 1, 31)] * 2))
    y = special.eval_chebyt(15, u) + special.eval_chebyt(8, u) * special.eval_chebyt(7, v)
    table = {"year": 2000 + 15 * u, "born": 1950 + 30 * v, "y": y}
    fit = po.fit(models.LeastSquares("y ~ poly(year, born, degree=15)"), table)
    assert_allclose(fit.predict(table)["mean"], y, atol=1e-9)
    assert "coef[poly(year, born, degree=15)[8.7]]" in fit.summary().index


def test_the_squared_width_is_inside_the_radial_exponent():
    found = basis("radial(a, b, centers=[[0, 0], [1, -2]], width=3)")
    assert_allclose(found[:, 1], np.exp(-((TABLE.a - 1) ** 2 + (TABLE.b + 2) ** 2) / 9))


def test_a_sigmoid_rises_along_its_direction():
    expected = 1 / (1 + np.exp(-(TABLE.a - 1) / 2))
    assert_allclose(basis("sigmoid(a, centers=[1], width=2)")[:, 0], expected)
    found = basis("sigmoid(a, b, centers=[[1, 0]], width=1, directions=[[2, -3]])")
    assert_allclose(found[:, 0], special.expit(2 * TABLE.a - 3 * TABLE.b - 2))


@pytest.mark.parametrize("term", LEARNED)
def test_a_learned_basis_ignores_units_and_row_order_and_is_stored(term):
    expected = basis(term)
    moved = TABLE.assign(a=1e6 * TABLE.a + 1e9, b=TABLE.b / 50)[::-1]
    assert_allclose(basis(term, moved)[::-1], expected, atol=1e-9)
    design, _ = learn_design(Inputs(f"y ~ 0 + {term}"), TABLE)
    loaded = design_from_json(json.loads(json.dumps(design_to_json(design))))
    assert_allclose(loaded.rows(TABLE[5:6]).x, expected[5:6])


@pytest.mark.parametrize("term", ["radial(a, b, 40)", "sigmoid(a, b, 60)"])
def test_a_learned_basis_follows_a_smooth_surface(term):
    table = TABLE.assign(y=np.sin(TABLE.a) * np.cos(TABLE.b))
    x = np.column_stack([np.ones(len(table)), basis(term, table)])
    residual = table.y - x @ np.linalg.lstsq(x, table.y)[0]
    assert residual.var() < 0.05 * table.y.var()


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("poly(a, b, log(a), exp(b), degree=30)", "46,375 columns"),
        ("radial(a, 100000)", "from 1 to 5000"),
        ("radial(a, 301)", "distinct rows"),
        ("sigmoid(a)", "how many centres"),
        ("radial(a, b, [1, 2])", "2 number"),
        ("radial(a, 3, width=-1)", "above 0"),
        ("sigmoid(a, 3, directions=[1])", "3 entries"),
    ],
)
def test_bad_settings_are_refused(term, cause):
    with pytest.raises(po.InputError, match=cause):
        basis(term)
