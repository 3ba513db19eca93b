"""Least squares against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression

import posterity as po
from posterity.models import LeastSquares

FIVE_ROWS = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}


@pytest.mark.parametrize("using", ["posterior", "mean", "maximum_likelihood"])
def test_a_numeric_response_gets_a_line_and_never_an_interval(using):
    fit = po.fit(LeastSquares("y ~ x"), FIVE_ROWS)
    assert fit.summary().loc["coef[x]", "mean"] == pytest.approx(0.8)
    found = fit.predict({"x": [90, 0]}, using=using)
    np.testing.assert_allclose(found["mean"], [3, -69])
    assert found[["mean_sd", "sd", "lower", "upper"]].isna().all(axis=None)


def test_one_hot_scores_are_those_of_scikit_learn_and_may_leave_the_unit_interval():
    x, k = load_iris(return_X_y=True)
    names = np.array(["p", "q", "r"])
    table = pd.DataFrame(x, columns=list("abcd")).assign(y=names[k])
    fit = po.fit(LeastSquares("y ~ a + b + c + d", one_hot=True), table)
    expected = LinearRegression().fit(x, np.eye(3)[k]).predict(x)
    found = fit.predict(table)
    np.testing.assert_allclose(found[["p[p]", "p[q]", "p[r]"]], expected, atol=1e-10)
    assert found["label"].tolist() == names[expected.argmax(axis=1)].tolist()
    assert found["p[p]"].min() < 0
    assert "may leave [0, 1]" in str(fit)


def test_dependent_columns_are_named():
    with pytest.raises(po.InputError, match=r"rank-deficient.*x, z"):
        po.fit(LeastSquares("y ~ x + z"), FIVE_ROWS | {"z": FIVE_ROWS["x"]})


def test_verify_says_that_it_does_not_apply():
    assert po.fit(LeastSquares("y ~ x"), FIVE_ROWS).pymc_model is None
    with pytest.raises(po.InputError, match="verify do not apply"):
        po.verify(LeastSquares("y ~ x"), FIVE_ROWS)
