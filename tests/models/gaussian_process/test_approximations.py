"""Inducing points, nearest neighbours and emulation, against exact algebra."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer
from tolerances import CLOSE_MEAN, CLOSE_SD

import posterity as po
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.fitting.arguments import pose
from posterity.kernels import RBF, Linear, Matern32, Periodic, RationalQuadratic
from posterity.models import GaussianProcess
from posterity.models.gaussian_process.approximation import Approximation
from posterity.numerics.arrays import as_matrix

NEW = 500
LOSS = 0.01  # in log density for each row


def table_of(rows, function, noise, inputs=1):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (rows, inputs))
    return pd.DataFrame(x).add_prefix("x").assign(y=function(*x.T) + rng.normal(0, noise, rows))


def walk(x):
    return np.interp(
        x, np.linspace(0, 10, 1500), np.random.default_rng(1).normal(0, 0.1, 1500).cumsum()
    )


CASES = {
    "smooth": (RBF(), np.inf, "inducing", (1100, lambda x: np.sin(2 * x), 0.3)),
    "quiet": (RBF(), np.inf, "inducing", (1100, lambda x: np.sin(2 * x), 1e-3)),
    "idle input": (RBF(), np.inf, "inducing", (700, lambda x, z, _: np.sin(x) * np.cos(z), 0.1, 3)),
    "rough": (Matern32(), 1.5, "neighbours", (1100, walk, 0.03)),
}


@cache
def fitted(case):
    kernel, *_, (rows, *rest) = CASES[case]
    table = table_of(rows + NEW, *rest)
    model = GaussianProcess("y ~ .", kernel=kernel, mean=0.0)
    return po.fit(model, table[:rows], seed=1), table[:rows], table[rows:]


def exact(table, order, theta):
    """scikit-learn's process at θ: the lengthscales, the amplitude and the noise."""
    kernel = peer.Matern(theta[:-2], nu=order) * theta[-2] ** 2 + peer.WhiteKernel(theta[-1] ** 2)
    model = GaussianProcessRegressor(kernel, alpha=0, optimizer=None)
    return model.fit(table.drop(columns="y"), table["y"])


def medians(fit):
    problem, posterior = fit._result.problem, fit._result.posterior
    return np.median(problem.reported(posterior.draws), axis=0)


def log_density(y, mean, sd):
    return np.mean(-(((y - mean) / sd) ** 2) / 2 - np.log(sd) - np.log(2 * np.pi) / 2)


@pytest.mark.parametrize("case", CASES)
def test_the_default_predicts_new_and_left_out_rows_as_the_exact_process_does(case):
    (fit, table, new), (_, order, name, _) = fitted(case), CASES[case]
    assert name in str(fit).splitlines()[2]
    theirs = exact(table, order, medians(fit))
    ours, (mean, sd) = fit.predict(new), theirs.predict(new.drop(columns="y"), return_std=True)
    found = log_density(new["y"], ours["mean"], ours["sd"])
    assert found == pytest.approx(log_density(new["y"], mean, sd), abs=LOSS)
    precisions = (np.linalg.inv(theirs.L_) ** 2).sum(axis=0)
    expected = log_density(theirs.alpha_ / precisions, 0, precisions**-0.5)
    assert fit.leave_one_out()["log_density"].mean() == pytest.approx(expected, abs=LOSS)
    assert fit.log_marginal_likelihood() == pytest.approx(
        theirs.log_marginal_likelihood_value_, abs=LOSS * len(table) / 10
    )


@pytest.mark.parametrize("case", ["idle input", "rough"])
def test_an_approximate_fit_is_saved_whole_and_predicts_each_row_alone(case, tmp_path):
    fit, _, new = fitted(case)
    fit.save(tmp_path / "fit.nc")
    loaded, together = po.load(tmp_path / "fit.nc"), fit.predict(new[:20])
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.predict(new[3:5]), together[3:5])


def test_emulation_gives_the_posterior_of_importance_sampling():
    fit, table, _ = fitted("idle input")
    other = po.fit(fit.model, table, "importance", seed=1)
    assert fit.method == "emulation"
    ours, theirs = (
        np.log(each._result.problem.reported(each._result.posterior.draws)) for each in (fit, other)
    )
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) < CLOSE_MEAN * theirs.std(axis=0)).all()
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=CLOSE_SD)
    assert fit.evidence.log_value == pytest.approx(other.evidence.log_value, abs=0.5)


@pytest.mark.parametrize("case", ["smooth", "rough"])
def test_maximum_evidence_ends_where_the_exact_evidence_is_flat(case):
    (fit, table, _), order = fitted(case), CASES[case][1]
    theirs = exact(table, order, po.fit(fit.model, table, "ml").summary()["mean"].to_numpy())
    slopes = theirs.log_marginal_likelihood(theirs.kernel_.theta, eval_gradient=True)[1]
    assert abs(slopes).max() < 1  # for a factor of e


def test_faint_detail_under_a_broad_curve_is_found():
    table = table_of(30_000, lambda x: np.sin(x) + 0.1 * np.sin(20 * x), 0.3)
    fit = po.fit(GaussianProcess("y ~ x0"), table, "map")
    assert fit.summary().loc["lengthscale", "mean"] < 2 * np.pi / 20


def test_a_smooth_kernel_on_rough_rows_reaches_the_exact_maximum():
    table = table_of(1500, walk, 0.05)
    model = GaussianProcess("y ~ x0", mean=0.0)
    theirs = exact(table, np.inf, po.fit(model, table, "ml").summary()["mean"].to_numpy())
    for step in -0.1, 0.1:  # of the log lengthscale
        beside = theirs.log_marginal_likelihood(theirs.kernel_.theta + np.array([step, 0, 0]))
        assert beside < theirs.log_marginal_likelihood_value_


@pytest.mark.parametrize("count", [1, 8])
def test_repeated_inputs_are_one_point_each(count):
    table = table_of(2000, np.sin, 0.3).assign(x0=np.arange(2000) % count)
    model = pose(GaussianProcess("y ~ x0", kernel=RBF(0.5)), table)[0].model
    assert sorted(model.approximation.points) == [(x,) for x in range(count)]


def approximated(kernel, table, **settings):
    """The exact problem, a θ, and the problem with an approximation whose reference is that θ."""
    problem = pose(GaussianProcess("y ~ .", kernel=kernel), table)[0]
    theta = np.linspace(3, 0.5, problem.density.size)
    chosen = Approximation(
        tuple(theta), mode=tuple(np.log(theta)), axes=as_matrix(np.eye(len(theta))), **settings
    )
    return problem, theta, replace(problem.model, approximation=chosen).bind(problem.data)


MIXED = RationalQuadratic() * Periodic(inputs="x0") + Linear() + Matern32(shared=True)


def test_a_point_at_each_distinct_input_or_all_rows_as_neighbours_are_exact():
    table = table_of(90, np.hypot, 0.3, 2).round({"x0": -1, "x1": 0})
    points = as_matrix(np.unique(table[["x0", "x1"]], axis=0))
    for settings in {"points": points}, {"neighbours": 90}:
        problem, theta, other = approximated(MIXED, table, **settings)
        ours, theirs = (p.density.value_and_gradient(np.log(theta) + 0.3) for p in (other, problem))
        np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-6)


def test_inducing_points_have_pymcs_value_and_gradient():
    table = table_of(60, np.hypot, 0.3, 2)
    points = as_matrix(table[["x0", "x1"]][:15].to_numpy())
    _, theta, problem = approximated(RBF() + Linear(), table, points=points, omitted=0.1)
    textbook, point = PyMCDensity(problem.pymc_model, mode=INTERPRETED), np.log(theta) + 0.3
    ours, theirs = problem.density.value_and_gradient(point), textbook.value_and_gradient(point)
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-6)


def test_the_gradient_over_many_blocks_is_the_slope_of_their_value():
    _, theta, problem = approximated(MIXED, table_of(300, np.hypot, 0.3, 2), neighbours=256)
    point, steps, density = np.log(theta), 1e-5 * np.eye(len(theta)), problem.density
    slopes = (density.values(point + steps) - density.values(point - steps)) / 2e-5
    np.testing.assert_allclose(density.value_and_gradient(point)[1], slopes, rtol=1e-4, atol=1e-4)


def test_sums_under_nearest_neighbours_have_the_exact_covariance():
    table, x = table_of(400, walk, 0.1), np.linspace(-1, 11, 40)[:, None]
    problem, theta, other = approximated(Matern32(), table, neighbours=128)
    theta = theta * [0.1, 1, 0.2]
    ours, theirs = (each._solver().condition(theta).joint(x) for each in (other, problem))
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_too_few_points_fail_the_check_and_are_replaced():
    table = table_of(300, lambda x: np.sin(2 * x), 0.1)
    problem = approximated(RBF(0.7), table, points=((1.0,), (5.0,), (9.0,)))[2]
    draws = {"amplitude": np.ones(1), "noise_sd": np.full(1, 0.1)}
    posterior = po.fit(problem.model, table, "map")._result.posterior
    posterior = replace(posterior, draws=draws)
    assert not (failed := replace(posterior, checks=problem.checks(posterior))).ok
    assert all(check.passed for check in problem.refined(failed).checks(posterior))
