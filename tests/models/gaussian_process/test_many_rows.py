"""The low-rank factor and the compiled series, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

from posterity.fitting.arguments import pose
from posterity.kernels import RBF, Matern32
from posterity.models import GaussianProcess
from posterity.models.gaussian_process import low_rank
from posterity.numerics.jit import jit

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": 2000 + RNG.uniform(0, 5, 500).round(2), "z": RNG.uniform(size=500)})
TABLE["y"] = np.sin(2 * TABLE["x"]) + RNG.normal(0, 0.2, 500)


def expected(table, inputs, order, theta):
    """θ holds the lengthscales, the amplitude and the noise's sd."""
    kernel = peer.Matern(np.ones(len(theta) - 2), nu=order) * peer.ConstantKernel()
    theirs = GaussianProcessRegressor(kernel + peer.WhiteKernel(), alpha=0, optimizer=None)
    powers = np.append(np.ones(len(theta) - 2), [2, 2])
    value, by_log = theirs.fit(table[inputs], table["y"]).log_marginal_likelihood(
        powers * np.log(theta), eval_gradient=True
    )
    return pytest.approx(value), pytest.approx(by_log * powers / theta, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    ("inputs", "theta", "is_low"),
    [
        (["x"], [0.7, 1.3, 0.3], True),
        (["x"], [40, 3, 0.01], True),
        (["x"], [0.05, 1.3, 0.3], False),
        (["x", "z"], [3, 20, 1.3, 0.3], True),
        (["x", "z"], [5, 1.3, 0.3], True),
        (["x", "z"], [0.5, 0.2, 1.3, 0.3], False),
    ],
)
def test_the_evidence_and_its_gradient_hold_at_any_rank(inputs, theta, is_low):
    theta, kernel = np.array(theta, float), RBF(shared=len(theta) < len(inputs) + 2)
    model = GaussianProcess("y ~ " + " + ".join(inputs), kernel=kernel, mean=0.0)
    likelihood = pose(model, TABLE)[0].density.likelihood
    assert (low_rank.factor(TABLE[inputs].to_numpy() / theta[:-2]) is not None) == is_low
    value, gradient = expected(TABLE, inputs, np.inf, theta)
    assert likelihood.value_and_gradient(theta) == (value, gradient)
    assert likelihood.values(theta[None])[0] == value


@pytest.mark.parametrize(("kind", "order", "rows"), [(RBF, np.inf, 500), (Matern32, 1.5, 100)])
@pytest.mark.parametrize("known", [{}, {"noise_sd": 0.2}])
def test_a_samplers_gradients_hold_on_the_series_and_off_them(kind, order, rows, known):
    model = GaussianProcess("y ~ x", kernel=kind(), mean=0.0, **known)
    size, centre = 3 - len(known), np.array([0.8, 1.1, 0.2])
    typical = centre * np.exp(np.random.default_rng(1).normal(0, 0.2, (1000, 3)))
    likelihood = pose(model, TABLE[:rows])[0].density.likelihood
    kernel = likelihood.near(typical[:, :size]).compiled_form()
    for theta, is_served in (centre, True), (centre * [20, 1, 1], False):
        assert np.isfinite(likelihood.shortcut(theta[None, :size])[0]) == is_served
        found = np.zeros(size)
        value = jit(kernel.function)(
            theta[:size].copy(), found, kernel.x, kernel.y, kernel.settings
        )
        their_value, their_gradient = expected(TABLE[:rows], ["x"], order, theta)
        assert value == their_value
        assert np.append(found, their_gradient.expected[size:]) == their_gradient
