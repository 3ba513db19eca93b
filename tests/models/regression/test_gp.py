"""The term gp(), against scikit-learn's exact Gaussian process and the textbook's formulas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import gaussian_process
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern
from sklearn.metrics import log_loss
from tolerances import assert_average, assert_close, assert_within_error

import posterity as po
from posterity import estimators
from posterity import kernels as k
from posterity import priors as p
from posterity.core.layout import Layout
from posterity.families import Gaussian
from posterity.fitting.arguments import pose
from posterity.models import GaussianProcess, Regression
from posterity.models.regression.gaussian_terms.parts.covariance import Covariance

LAYOUT = Layout(("a", "b"), ("a", "b"), (False, False))
KERNELS = [
    k.RBF([0.7, 2], 1.5),
    k.Matern32([0.7], 1.5, shared=True),
    k.Matern52([0.7], 1.5, inputs="b"),
    k.RationalQuadratic([0.7, 2], 1.5, 0.8),
    k.Linear([0.5, 2], 0.3, centre=(1, -1)) * k.RBF([1, 3], 1) + k.Periodic(0.8, 1.5, 1.3),
]


def waves(rows, noise=0.3, fine=0.0):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    return pd.DataFrame(
        {"x": x, "y": np.sin(x) + fine * np.sin(25 * x) + rng.normal(0, noise, rows)}
    )


def rings(rows, seed, inputs=2):
    """The class depends on the first two inputs."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    inside = 3 * (1.4 - (x[:, :2] ** 2).sum(axis=1)) + rng.logistic(size=rows) > 0
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(inside, "in", "out"))


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_compiled_values_and_prior_draws_have_the_kernels_covariance(kernel):
    rng, covariance = np.random.default_rng(0), Covariance(kernel, LAYOUT)
    theta = np.array([[value for slot in covariance.slots for value in slot.priors]])
    x = rng.normal(size=(4, 2))
    expected = kernel(pd.DataFrame(x, columns=LAYOUT.columns))
    assert_allclose(covariance.average(theta, x, x), expected, rtol=1e-11)
    assert_allclose(covariance.variances(theta, x), np.diag(expected), rtol=1e-11)
    draws = covariance.prior_draws(theta.repeat(4000, axis=0), rng)(x)
    assert_average(draws[:, :, None] * draws[:, None], expected)


@pytest.mark.parametrize("rows", [20, 900])
@pytest.mark.parametrize(
    ("own", "theirs"), [(k.RBF(1.2, 2), RBF(1.2)), (k.Matern52(1.2, 2), Matern(1.2, nu=2.5))]
)
def test_known_settings_give_the_exact_process_near_the_rows_and_far_from_them(rows, own, theirs):
    table, new = waves(rows), pd.DataFrame({"x": [-40, -1, 0.5, 5, 10.3, 11, 13, 1e6]})
    fit = po.fit(Regression("y ~ 0 + gp(x)", Gaussian(noise_sd=0.3), kernel=own), table)
    exact = gaussian_process.GaussianProcessRegressor(
        ConstantKernel(4) * theirs, alpha=0.09, optimizer=None
    ).fit(table[["x"]], table["y"])
    (mean, sd), found = exact.predict(new, return_std=True), fit.predict(new)
    assert fit.method == "exact"
    assert fit.evidence.log_value == pytest.approx(exact.log_marginal_likelihood_value_, abs=0.01)
    assert_allclose((found["mean"] - mean) / sd, 0, atol=0.01)
    assert_allclose(found["mean_sd"], sd, rtol=0.01)

    ends, cov = exact.predict(
        pd.concat([table[["x"]] - 1e-4, table[["x"]] + 1e-4]), return_cov=True
    )
    average = np.repeat([-1, 1], rows) / (2e-4 * rows)
    slope, spread = po.slopes(fit, "x").iloc[0], np.sqrt(average @ cov @ average)
    expected = [average @ ends, spread]
    assert_within_error(slope[["mean", "sd"]], expected, spread / np.sqrt([4000, 8000]))

    paths = np.asarray(fit.mean_draws(new)) - mean
    assert_average(paths[:, :, None] * paths[:, None], exact.predict(new, return_cov=True)[1])


@pytest.mark.parametrize(("method", "rows"), [("auto", 300), ("one-block", 20)])
def test_inferred_settings_give_the_posterior_of_the_dense_process(method, rows):
    table, new = waves(rows), {"x": [-1, 3, 12]}
    kernel, noise = k.Matern52(p.LogNormal(1, 0.5), p.HalfNormal(2)), p.Exponential(1)
    fit = po.fit(Regression("y ~ 0 + gp(x)", Gaussian(noise), kernel=kernel), table, method, 1)
    dense = po.fit(GaussianProcess("y ~ x", kernel=kernel, noise_sd=noise, mean=0), table, seed=1)
    assert ("inducing points" in str(fit)) == (rows > 50)
    assert_close(fit, *dense.summary()[["mean", "sd"]].to_numpy().T)
    found, expected = fit.predict(new), dense.predict(new)
    assert_close(found.assign(sd=found["mean_sd"]), expected["mean"], expected["mean_sd"])


def test_the_points_grow_until_they_resolve_a_faint_fine_wave():
    table = waves(4000, fine=0.12)
    points = pose(Regression("y ~ gp(x)"), table)[0].model.inducing["gp(x)"].points
    assert len(points) > 2 * 25 * 10 / (2 * np.pi)  # two for each of its cycles


def test_a_fit_that_had_too_few_points_is_made_again_with_more():
    table, model = waves(200), Regression("y ~ gp(x)", kernel=k.RBF(1, 1))
    model = pose(model, table)[0].model
    enough = model.inducing["gp(x)"]
    coarse = replace(enough, points=((1.0,), (5.0,), (9.0,)), reach=1.0)
    fit = po.fit(replace(model, inducing={"gp(x)": coarse}), table, seed=1)
    assert fit.ok
    assert len(fit.model.inducing["gp(x)"].points) > 10
    assert_within_error(fit.summary()["mean"]["noise_sd"], 0.3, 0.3 / np.sqrt(2 * 200))


def test_units_and_origins_change_no_prediction():
    table, new = rings(120, 0), rings(20, 1)

    def chances(change):
        fit = po.fit(GaussianProcess("y ~ .", "bernoulli"), change(table), "map", seed=1)
        return fit.predict(change(new)).select_dtypes(float)

    moved = chances(lambda t: t.assign(x0=1e4 * (t.x0 + 300), x1=1e-3 * (t.x1 - 50)))
    assert_allclose(moved, chances(lambda t: t), atol=0.01)


def test_the_summary_has_the_rows_of_a_gaussian_process_and_names_several_terms():
    def rows(formula, kernel=None):
        variables = pose(Regression(formula, "bernoulli", kernel=kernel), rings(12, 0, 3))[
            0
        ].variables
        return {row for variable in variables if variable.reported for row in variable.rows}

    assert rows("y ~ 0 + gp(x0)") == {"lengthscale", "amplitude"}
    assert rows("y ~ 0 + gp(x0, x1)") == {"lengthscale[x0]", "lengthscale[x1]", "amplitude"}
    assert rows("y ~ 0 + gp(x0) + gp(x1, x2)", {"gp(x1,x2)": k.RBF(amplitude=1)}) == {
        "lengthscale[gp(x0)]",
        "amplitude[gp(x0)]",
        "lengthscale[x1 | gp(x1, x2)]",
        "lengthscale[x2 | gp(x1, x2)]",
    }


def test_the_preset_is_a_regression_on_a_gp_of_its_inputs():
    table = waves(15).assign(y=np.arange(15) % 4, t=2.0, z=np.arange(15) % 7)
    fits = [
        po.fit(model, table, "map")
        for model in (
            GaussianProcess("y ~ x + z + offset(log(t))", family="poisson", kernel=k.Matern32()),
            Regression("y ~ gp(x, z) + offset(log(t))", "poisson", kernel=k.Matern32()),
        )
    ]
    pd.testing.assert_frame_equal(*(fit.summary() for fit in fits))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Regression("y ~ gp(x | g)"), "takes no bar"),
        (lambda: Regression("y ~ gp(x, x)"), "given once"),
        (lambda: Regression("y ~ gp(C(name))"), "up to 30 inputs"),
        (lambda: Regression("y ~ x", kernel=k.RBF()), "has no gp"),
        (lambda: Regression("y ~ gp(x)", kernel="rbf"), "kernels.RBF"),
        (lambda: Regression("y ~ gp(x)", kernel={"gp(z)": k.RBF()}), "does not have"),
        (lambda: Regression("y ~ gp(x)", kernel=k.RBF(p.Flat())), "proper priors"),
        (lambda: Regression("y ~ gp(x)", kernel=k.RBF(inputs="z")), "not in the formula"),
        (lambda: Regression("y ~ gp(x)", Gaussian(0.01), kernel=k.RBF(1e-3, 1)), "500 inducing"),
        (lambda: GaussianProcess("y ~ x", "poisson", basis=20), "Gaussian response"),
        (lambda: GaussianProcess("y ~ x", "poisson", noise_sd=1), "no further noise_sd"),
        (lambda: GaussianProcess("y ~ 1", "student-t"), "no input"),
    ],
)
def test_bad_input_is_refused(make, words):
    table = waves(800).assign(g=np.arange(800) % 2, name=np.arange(800) % 40)
    with pytest.raises(po.InputError, match=words):
        po.fit(make(), table)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [2, 5])
def test_the_classifier_predicts_new_rows_as_well_as_scikit_learns(inputs):
    table, new = rings(200, 0, inputs), rings(2000, 1, inputs)
    losses = [
        log_loss(new["y"], each.fit(table.iloc[:, :-1], table["y"]).predict_proba(new.iloc[:, :-1]))
        for each in (
            estimators.GaussianProcessClassifier(random_state=1),
            gaussian_process.GaussianProcessClassifier(ConstantKernel() * RBF()),
        )
    ]
    assert losses[0] <= losses[1]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "rows"), [("poisson", 15), ("bernoulli", 80)])
def test_simulation_based_calibration(family, rows):
    table = waves(rows).assign(y=np.arange(rows) % 2)
    kernel = k.RBF(p.LogNormal(1, 0.3), p.Gamma(4, 4))
    model = Regression("y ~ gp(x)", family, intercept=p.Normal(0.5, 0.5), kernel=kernel)
    found = po.calibrate(model, table, simulations=100, seed=1, draws=1000)
    assert found.ok, found
