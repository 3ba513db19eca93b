"""The optimisers of `map`, and stochastic ADVI."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression as Peer
from tolerances import assert_close

import posterity as po
from posterity import models, priors
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.densities.trail import Trail
from posterity.fitting.arguments import pose
from posterity.inference import ADVI, MAP, SGD, GradientDescent, Newton
from posterity.models.regression.multilevel.route import Multilevel

NAMES = ["gradient-descent", "sgd", "newton", "lbfgs"]
UNIT = priors.Normal(0, 1)
QUADRATIC = models.LinearRegression("y ~ a + b", coef=UNIT, intercept=UNIT, noise_sd=2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    y = 1 + a - 2 * b + rng.logistic(size=200)
    return pd.DataFrame({"a": a, "b": a + 3 * b, "y": y, "up": y > 0, "g": np.digitize(y, [0, 2])})


def ridge(table):
    x = np.column_stack([np.ones(len(table)), table[["a", "b"]]])
    covariance = np.linalg.inv(np.eye(3) + x.T @ x / 4)
    return covariance @ x.T @ table["y"] / 4, np.sqrt(np.diag(covariance))


def test_newton_solves_a_quadratic_in_one_step(table):
    fit = po.fit(QUADRATIC, table, MAP(Newton(steps=1)), seed=1)
    before, after = fit.records["objective"]
    assert after > before
    np.testing.assert_allclose(fit.summary()["mean"], ridge(table)[0], rtol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_all_agree_with_scikit_learn_on_a_convex_problem(table, name):
    model = models.LogisticRegression("up ~ 0 + a + b", coef=UNIT)
    fit = po.fit(model, table, MAP(name), seed=1)
    peer = Peer(fit_intercept=False, tol=1e-10).fit(table[["a", "b"]], table["up"])
    np.testing.assert_allclose(fit.summary()["mean"], peer.coef_[0], atol=0.005)
    assert fit.records["objective"][-1] > fit.records["objective"][0]


@pytest.mark.parametrize("name", NAMES)
def test_defaults_work_on_raw_scales(table, name):
    raw, model = table.assign(a=table["a"] * 1e4 + 1e6), models.LinearRegression("y ~ a + b")
    found, mode = (po.fit(model, raw, method, seed=1).summary() for method in (MAP(name), "map"))
    assert (abs(found["mean"] - mode["mean"]) < 0.05 * po.fit(model, raw).summary()["sd"]).all()


@pytest.mark.parametrize("optimiser", [GradientDescent(1, scaled=False), SGD(rate=50)], ids=str)
def test_divergence_fails_a_check(table, optimiser):
    with pytest.warns(po.FitWarning, match="diverged"):
        assert not po.fit(QUADRATIC, table, MAP(optimiser), seed=1).ok


def test_too_few_steps_fail_a_check(table):
    with pytest.warns(po.FitWarning, match="stopped short"):
        po.fit(QUADRATIC, table, MAP(GradientDescent(0.01, steps=3)), seed=1)


@pytest.mark.parametrize(
    "model",
    [
        models.LinearRegression("y ~ a", noise_variance=priors.Exponential(1)),
        models.LogisticRegression("up ~ a"),
        models.SoftmaxRegression("g ~ a"),
    ],
    ids=str,
)
def test_batch_gradients_are_pymcs_and_average_to_the_whole(table, model):
    problem, rng = pose(model, table)[0], np.random.default_rng(0)
    density, parts = problem.density, np.split(rng.permutation(len(table)), 4)
    points = density.starts(rng)[0].place(rng.normal(size=(2, density.size)))
    found = [density.on_batch(points, rows) for rows in parts]
    textbook = PyMCDensity(problem.pymc_model, mode=INTERPRETED)
    np.testing.assert_allclose(found[0], textbook.on_batch(points, parts[0]))
    np.testing.assert_allclose(np.mean(found, axis=0), density.values_and_gradients(points)[1])


@pytest.mark.parametrize("engine", [ADVI(stochastic=True), ADVI(batch=25)], ids=["draws", "rows"])
def test_stochastic_advi_is_close_to_a_skewed_posterior(table, engine):
    model = models.LinearRegression("y ~ a + b")
    exact = po.fit(model, table[:50]).summary()
    assert_close(po.fit(model, table[:50], engine, seed=1), exact["mean"], exact["sd"])


def test_a_gaussian_process_has_no_mini_batches(table):
    with pytest.raises(po.InputError, match="not a product over rows"):
        po.fit(models.GaussianProcess("y ~ a"), table[:20], MAP("sgd"))


@pytest.mark.parametrize("formula", ["y ~ a + (1 | g)", "y ~ s(a)"])
def test_a_multilevel_model_refuses_an_optimiser_before_it_searches(table, formula, monkeypatch):
    monkeypatch.delattr(Multilevel, "mode")
    with pytest.raises(po.InputError, match="has its own search"):
        po.fit(models.Regression(formula), table, MAP("newton"))


@pytest.mark.parametrize(
    "build", [lambda: MAP("adam"), lambda: SGD(batch=0), lambda: GradientDescent(-1)]
)
def test_bad_settings_are_refused(build):
    with pytest.raises(po.InputError):
        build()


def test_the_path_of_gradient_descent_follows_its_recurrence(table):
    rate, x = 0.001, np.column_stack([np.ones(len(table)), table[["a", "b"]]])
    fit = po.fit(QUADRATIC, table, MAP(GradientDescent(rate, scaled=False)), seed=1)
    path = fit.records["unconstrained_path"]
    gradients = (table["y"].to_numpy() - path @ x.T) @ x / 4 - path
    assert len(path) == len(fit.records["objective"]) > 10
    np.testing.assert_allclose(path[1:], (path + rate * gradients)[:-1])


@pytest.mark.parametrize("name", NAMES)
def test_a_path_holds_the_points_of_the_objective_and_ends_at_the_answer(table, name):
    fit = po.fit(QUADRATIC, table, MAP(name), seed=1)
    path, objective = fit.records["unconstrained_path"], fit.records["objective"]
    x = np.column_stack([np.ones(len(table)), table[["a", "b"]]])
    heights = -((table["y"].to_numpy() - path @ x.T) ** 2).sum(1) / 8 - (path**2).sum(1) / 2
    np.testing.assert_allclose(np.diff(heights[: len(objective)]), np.diff(objective), atol=1e-8)
    np.testing.assert_allclose(path[-1], fit.summary()["mean"])


def test_a_long_trail_keeps_evenly_spaced_points_and_every_value():
    trail = Trail()
    for step in range(100):
        trail.visit(step, np.full(10_000, step))
    assert trail.values == list(range(100))
    assert trail.path(np.full(10_000, 99))[:, 0].tolist() == [*range(0, 100, 16), 99]
