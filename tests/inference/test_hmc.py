"""Hamiltonian chains in lockstep, for concave log posteriors."""

import numpy as np
import pandas as pd
import pytest
from tolerances import assert_average, assert_evidence, assert_moments, smallest_ess

import posterity as po
from posterity import priors
from posterity.fitting.arguments import pose
from posterity.models import LogisticRegression, PoissonRegression, Regression, SoftmaxRegression


def table(rows, columns, classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = (3 * x[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return pd.DataFrame(x + 50).add_prefix("x").assign(y=y, w=rng.integers(1, 4, rows))


@pytest.mark.parametrize(
    "model",
    [
        SoftmaxRegression("y ~ x0 + x1 * x2"),
        SoftmaxRegression("y ~ x0 + x1", baseline=1, weights="w", coef=priors.Normal(1, 2)),
        LogisticRegression("I(y > 0) ~ x0 + x1", weights="w", intercept=priors.Flat()),
        PoissonRegression("y ~ x0 + x1", exposure="w"),
    ],
    ids=str,
)
def test_the_concave_form_has_the_densitys_gradient_and_hessian(model):
    density = pose(model, table(60, 3, 3))[0].density
    frame, z = density.preconditioner(), np.random.default_rng(0).normal(size=(3, density.size))

    def gradients(z):
        return frame.pull_back(density.values_and_gradients(frame.place(z))[1])

    found = density.concave.rough_gradients(frame)(z)
    np.testing.assert_allclose(found, gradients(z), atol=1e-3)
    steps = 1e-4 * np.eye(density.size)
    bends = [(gradients(each - steps) - gradients(each + steps)) / 2e-4 for each in z]
    found = density.concave.precision(frame.place(z), frame.axes)
    np.testing.assert_allclose(found, np.mean(bends, axis=0), atol=1e-4)


def test_a_skewed_posterior_has_the_moments_and_evidence_of_quadrature():
    found = pd.DataFrame({"x": [-2.0, -1, 1, 2], "y": [0, 0, 1, 1]})
    fit = po.fit(LogisticRegression("y ~ 0 + x", coef=priors.Normal(0, 2)), found, "hmc", seed=1)
    grid, step = np.linspace(-15, 15, 3001, retstep=True)
    masses = np.exp(-(grid**2) / 8) / (1 + np.exp(-grid)) ** 2 / (1 + np.exp(-2 * grid)) ** 2
    assert_evidence(fit, np.log(masses.sum() * step / np.sqrt(8 * np.pi)))
    mean = np.average(grid, weights=masses)
    assert_moments(fit, "coef", mean, np.average((grid - mean) ** 2, weights=masses) ** 0.5)


def test_auto_takes_it_for_many_classes_that_are_nearly_separated():
    """By parts, E[∇log p] = 0 and E[(u − mean)·∇log p] = −1."""
    fit = po.fit(SoftmaxRegression("y ~ . - w"), table(150, 15, 6), seed=1)
    assert (fit.method, fit.ok) == ("hmc", True)
    points = fit._result.posterior.draws["free_coef"]
    gradients = fit._result.problem.density.values_and_gradients(points)[1]
    assert_average(gradients, 0, smallest_ess(fit))
    assert_average((points - points.mean(axis=0)) * gradients, -1, smallest_ess(fit))


@pytest.mark.parametrize(
    "model", [Regression("y ~ x0"), PoissonRegression("y ~ x0", coef=priors.Laplace(0, 1))], ids=str
)
def test_it_refuses_what_may_not_be_concave_and_smooth(model):
    with pytest.raises(po.InputError, match="Normal or flat priors"):
        po.fit(model, table(30, 3, 3), "hmc")
