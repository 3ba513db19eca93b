"""Which peaks Laplace's approximation accepts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")


def has_peak(fit):
    return next(check.passed for check in fit.checks if check.name == "Hessian definite")


def test_a_peak_between_steep_walls_gets_its_own_curvature():
    # One success at x = 1 and one at x = −1 hold the slope between two walls.
    table = pd.DataFrame({"x": [1.0, -1.0], "y": 1, "lift": 20.0})
    table.loc[2] = 0.0, 0, 0.0
    model = po.models.LogisticRegression("y ~ 0 + x + offset(lift)", coef=po.priors.Normal(0, 100))
    fit = po.fit(model, table, "laplace", seed=1)
    curvature = 100.0**-2 + 2 * special.expit(20) * special.expit(-20)
    assert has_peak(fit)
    assert fit.summary()["sd"].item() == pytest.approx(curvature**-0.5, rel=1e-3)
    assert not fit.ok  # the Gaussian reaches far past the walls


def test_a_flat_top_is_no_peak():
    with pm.Model() as model:
        pm.Potential("quartic", -(pm.Flat("x", initval=0.7) ** 4))
    assert not has_peak(po.fit(model, method="laplace", seed=1))


@pytest.mark.slow
def test_laplace_finds_the_peak_of_a_softmax_on_the_digits():
    digits = load_digits(as_frame=True).frame
    x = digits.drop(columns="target")
    x = x.loc[:, x.std() > 0]
    # A prior of N(0, 1) is scikit-learn's default ridge penalty.
    scaled = 2.5 * ((x - x.mean()) / x.std()).assign(one=1.0)
    model = po.models.SoftmaxRegression("target ~ 0 + .", coef=po.priors.Normal(0, 1))
    fit = po.fit(model, scaled.assign(target=digits["target"]), "laplace", seed=1)
    assert has_peak(fit)
    ridge = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    expected = ridge.fit(scaled, digits["target"]).predict_proba(scaled)
    found = fit.predict(scaled, using="mean").filter(like="p[")
    np.testing.assert_allclose(found, expected, atol=2e-3)
