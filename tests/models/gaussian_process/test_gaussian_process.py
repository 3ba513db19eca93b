import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer
from tolerances import (
    CLOSE_MEAN,
    assert_average,
    assert_evidence,
    assert_moments,
    assert_within_error,
)

import posterity as po
from posterity import priors
from posterity.cli.settings import build_model
from posterity.densities.pymc.density import INTERPRETED
from posterity.fitting.arguments import pose
from posterity.kernels import RBF, Linear, Matern32, Matern52, Periodic
from posterity.models import GaussianProcess, LinearRegression
from posterity.numerics.jit import jit

NEW = pd.DataFrame({"x": [-0.5, 2.2, 5.1], "z": [0.0, 1.0, -1.0]})


def wave(rows=25, noise=0.2):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 5, rows), rng.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(2 * x) + rng.normal(0, noise, rows)})


def rbf(a, b, lengthscale):
    return np.exp(-(np.subtract.outer(np.asarray(a), np.asarray(b)) ** 2) / (2 * lengthscale**2))


def fixed(formula="y ~ x", kernel=None, **settings):
    return GaussianProcess(
        formula, kernel=kernel or RBF(0.8, 1), noise_sd=0.2, mean=0.0, **settings
    )


def test_two_rows_at_one_input_give_the_known_prediction_and_evidence():
    fit = po.fit(
        GaussianProcess("y ~ x", kernel=RBF(1, 1), noise_sd=1, mean=0.0), {"x": [0, 0], "y": [1, 3]}
    )
    found = fit.predict({"x": [0]}).iloc[0]
    assert found[["mean", "mean_sd", "sd"]].tolist() == pytest.approx(
        [4 / 3, 0.577350, 1.154701], abs=1e-6
    )
    assert (fit.method, fit.evidence.log_value) == ("exact", pytest.approx(-4.720517, abs=1e-6))


@pytest.mark.parametrize(
    ("columns", "ours", "theirs"),
    [
        (["x", "z"], RBF([0.7, 2], 1.5), 2.25 * peer.RBF([0.7, 2])),
        (["x", "z"], Matern32([0.7, 2], 1), peer.Matern([0.7, 2], nu=1.5)),
        (
            ["x", "z"],
            Matern52(0.7, 1) + Linear(1, 2),
            peer.Matern(0.7, nu=2.5) + peer.DotProduct(2),
        ),
        (["x"], Periodic(0.9, 1, 3.1) * RBF(4), peer.ExpSineSquared(0.9, 3.1) * peer.RBF(4)),
    ],
)
def test_fixed_kernels_match_scikit_learn(columns, ours, theirs):
    table = wave()
    fit = po.fit(fixed("y ~ " + " + ".join(columns), ours), table)
    other = GaussianProcessRegressor(theirs, alpha=0.04, optimizer=None).fit(
        table[columns], table.y
    )
    np.testing.assert_allclose(
        fit.predict(NEW)[["mean", "mean_sd"]].T, other.predict(NEW[columns], True), atol=1e-7
    )
    assert fit.evidence.log_value == pytest.approx(other.log_marginal_likelihood_value_)


def test_a_fixed_kernel_matches_pymcs_marginal_gp():
    table = wave()
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.Matern52(1, 0.8))
        gp.marginal_likelihood("y", table[["x"]].to_numpy(), table.y.to_numpy(), 0.2, jitter=0)
        moments = gp._predict_at(NEW[["x"]].to_numpy(), diag=True, pred_noise=True, jitter=0)
    mean, variance = pm.draw(moments, mode=INTERPRETED)
    fit = po.fit(fixed(kernel=Matern52(0.8, 1)), table)
    np.testing.assert_allclose(
        fit.predict(NEW)[["mean", "sd"]].T, [mean, np.sqrt(variance)], atol=1e-7
    )
    assert fit.evidence.log_value == pytest.approx(model.logp().eval(mode=INTERPRETED))


def test_the_linear_kernel_is_bayesian_linear_regression():
    line = LinearRegression(
        "y ~ x + z", coef=priors.Normal(0, 0.5), intercept=priors.Normal(0, 3), noise_sd=0.2
    )
    first, second = po.fit(line, wave()), po.fit(fixed("y ~ x + z", Linear(0.5, 3)), wave())
    pd.testing.assert_frame_equal(first.predict(NEW), second.predict(NEW), atol=1e-8)
    assert first.evidence.log_value == pytest.approx(second.evidence.log_value)


def on_grid(table, lengthscale, noise_sd):
    """The posterior over (lengthscale, noise) with amplitude 1, by one eigendecomposition each."""
    ells, sds = np.exp(np.arange(-6, 5, 0.04)), np.exp(np.arange(-7, 2, 0.02))
    masses, means, variances = [], [], []
    for ell in ells:
        values, vectors = np.linalg.eigh(rbf(table.x, table.x, ell))
        total = np.maximum(values, 0) + sds[:, None] ** 2
        y, cross = table.y.to_numpy() @ vectors, rbf([2.2], table.x, ell)[0] @ vectors
        masses.append(-(y**2 / total + np.log(2 * np.pi * total)).sum(axis=1) / 2)
        means.append((cross * y / total).sum(axis=1))
        variances.append(1 - (cross**2 / total).sum(axis=1) + sds**2)
    ell, sd = (axis.ravel() for axis in np.meshgrid(ells, sds, indexing="ij"))
    masses = (
        np.ravel(masses) + lengthscale.logpdf(ell) + noise_sd.logpdf(sd) + np.log(ell * sd * 0.0008)
    )
    grid = pd.DataFrame(
        {
            "lengthscale": ell,
            "noise_sd": sd,
            "mean": np.ravel(means),
            "variance": np.ravel(variances),
        }
    )
    return grid, special.softmax(masses), special.logsumexp(masses)


def assert_grid(fit, grid, weights):
    for name in ("lengthscale", "noise_sd"):
        mean = weights @ grid[name]
        assert_moments(fit, name, mean, np.sqrt(weights @ (grid[name] - mean) ** 2))


def two_unknowns(**settings):
    kernel = RBF(priors.LogNormal(0, 1), 1)
    return GaussianProcess(
        "y ~ x", kernel=kernel, noise_sd=priors.LogNormal(-1, 1), mean=0.0, **settings
    )


GRID_PRIORS = stats.lognorm(1), stats.lognorm(1, scale=np.exp(-1))


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_hyperparameter_posterior_and_the_mixtures_interval_match_a_grid(method):
    grid, weights, log_evidence = on_grid(wave(), *GRID_PRIORS)
    fit = po.fit(two_unknowns(), wave(), method, seed=1)
    assert_grid(fit, grid, weights)
    assert_evidence(fit, log_evidence)
    below = stats.norm.cdf(
        fit.predict({"x": [2.2]})["upper"].item(), grid["mean"], np.sqrt(grid["variance"])
    )
    assert_within_error(weights @ below, 0.975, np.sqrt(weights @ (below - 0.975) ** 2 / 500))


def test_auto_weighs_a_short_lengthscale_against_mostly_noise():
    x = np.linspace(0, 5, 16)
    table = pd.DataFrame({"x": x, "y": 0.7 * np.sin(5.2 * x) + 0.55 * (x - 2.5)})
    grid, weights, log_evidence = on_grid(table, *GRID_PRIORS)
    assert 0.1 < weights[grid["lengthscale"] < 0.7].sum() < 0.9
    fit = po.fit(two_unknowns(), table, seed=1)
    assert_grid(fit, grid, weights)
    assert_evidence(fit, log_evidence)


def test_maximum_evidence_matches_scikit_learn_and_keeps_its_intervals():
    table = wave(60)
    other = GaussianProcessRegressor(1.0 * peer.RBF() + peer.WhiteKernel(0.1)).fit(
        table[["x"]], table.y
    )
    fit = po.fit(GaussianProcess("y ~ x", mean=0.0), table, "ml")
    amplitude, lengthscale, noise = np.exp(other.kernel_.theta)
    np.testing.assert_allclose(
        fit.summary()["mean"], [lengthscale, amplitude**0.5, noise**0.5], rtol=1e-3
    )
    assert fit.log_marginal_likelihood() >= other.log_marginal_likelihood_value_ - 1e-8
    np.testing.assert_allclose(
        fit.predict(NEW)["sd"], other.predict(NEW[["x"]], True)[1], rtol=1e-3
    )


def test_a_distant_row_changes_neither_the_lengthscale_nor_the_other_rows_predictions():
    table = wave(40)
    far = pd.concat([table, pd.DataFrame({"x": [1e6], "y": [0.0]})])
    plain, found = (po.fit(GaussianProcess("y ~ x"), each, seed=1) for each in (table, far))
    expected = plain.summary().loc["lengthscale"]
    assert expected["lower"] < found.summary().loc["lengthscale", "mean"] < expected["upper"]
    ours, theirs = (each.predict(table) for each in (found, plain))
    assert (abs(ours["mean"] - theirs["mean"]) < theirs["mean_sd"]).all()


def test_a_linear_kernel_follows_least_squares_on_raw_powers_of_the_year():
    rng = np.random.default_rng(0)
    x = rng.uniform(1990, 2020, 60)
    table = {"x": x, "y": rng.normal(-((x - 2005) ** 2) / 20)}
    fit = po.fit(GaussianProcess("y ~ x + I(x**2)", kernel=Linear()), table, "map", seed=1)
    found = fit.predict(table)
    expected = np.polynomial.Polynomial.fit(x, table["y"], 2)(x)
    leverages = (np.linalg.qr(np.vander(x - 2005, 3)).Q ** 2).sum(axis=1)
    errors = np.std(table["y"] - expected) * np.sqrt(leverages)
    assert (abs(found["mean"] - expected) < CLOSE_MEAN * errors).all()


def test_default_priors_follow_the_datas_units_and_origin():
    table = pd.concat([wave(), wave(3)])  # with repeated inputs
    raw = table.assign(x=1.7e9 + 3600 * table.x, y=1e6 * table.y)
    plain, scaled = (po.fit(GaussianProcess("y ~ x"), each, seed=1) for each in (table, raw))
    np.testing.assert_allclose(
        scaled.summary()["mean"], plain.summary()["mean"] * [3600, 1e6, 1e6], rtol=1e-4
    )
    np.testing.assert_allclose(scaled.predict(raw), 1e6 * plain.predict(table), atol=100)


def test_dates_are_days_and_an_unknown_period_is_found():
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(400, 90, replace=False))
    y = np.sin(2 * np.pi * days / 28) + rng.normal(0, 0.2, 90)
    table = {"day": np.datetime64("2024-01-01") + days, "y": y}
    period = (
        po.fit(GaussianProcess("y ~ day", kernel=Periodic()), table, seed=1).summary().loc["period"]
    )
    # A sine's frequency is known to σ·√(2/Σ(t − mean t)²), by Cramér and Rao.
    error = 28**2 / (2 * np.pi) * 0.2 * np.sqrt(2 / (90 * days.var()))
    assert_within_error(period["mean"], 28, error)
    assert period["sd"] < 1


def test_jitter_is_reported_when_it_outweighs_the_noise():
    with pytest.warns(po.FitWarning, match="jitter"):
        fit = po.fit(GaussianProcess("y ~ x", kernel=RBF(1, 1), noise_sd=1e-9), wave(noise=0))
    assert np.isfinite(fit.predict(NEW)).all(axis=None)


@pytest.mark.parametrize("prior", [True, False])
def test_joint_draws_have_the_textbook_mean_and_covariance(prior):
    table, x = wave(), [1.0, 1.0, 1.3, 6.0]
    gain = np.linalg.solve(
        rbf(table.x, table.x, 0.8) + 0.04 * np.eye(25), rbf(table.x, x, 0.8)
    ).T * (not prior)
    centred = (
        po.fit(fixed(), table).function_draws({"x": x}, 4000, prior=prior, seed=1) - gain @ table.y
    )
    assert_average(centred, 0)
    assert_average(
        centred[:, :, None] * centred[:, None], rbf(x, x, 0.8) - gain @ rbf(table.x, x, 0.8)
    )


def test_prior_draws_take_their_hyperparameters_from_the_prior():
    model = GaussianProcess("y ~ x", kernel=RBF(1, priors.HalfNormal(5)), noise_sd=0.2, mean=0.0)
    assert_average(
        po.fit(model, wave(), seed=1).function_draws({"x": [0]}, 2000, True, seed=1) ** 2, 25
    )


@pytest.mark.parametrize("basis", [None, 120])
def test_each_additive_part_has_its_own_textbook_prediction(basis):
    table = wave()
    parts = po.fit(fixed(kernel=RBF(0.5, 1) + RBF(2, 1), basis=basis, boundary=5), table).parts(NEW)
    inverse = np.linalg.inv(
        rbf(table.x, table.x, 0.5) + rbf(table.x, table.x, 2) + 0.04 * np.eye(25)
    )
    for name, lengthscale in {"rbf": 0.5, "rbf2": 2}.items():
        cross = rbf(NEW.x, table.x, lengthscale)
        np.testing.assert_allclose(parts[f"mean[{name}]"], cross @ inverse @ table.y, atol=1e-6)
        np.testing.assert_allclose(
            parts[f"sd[{name}]"] ** 2, 1 - np.diag(cross @ inverse @ cross.T), atol=1e-6
        )


@pytest.mark.parametrize("settings", [{}, {"basis": 80, "boundary": 3}])
def test_leave_one_out_equals_fitting_without_the_row(settings):
    table = wave()
    found = po.fit(fixed(**settings), table).leave_one_out().loc[7]
    whole, rest = po.fit(fixed(), table), po.fit(fixed(), table.drop(7))
    np.testing.assert_allclose(
        found[["mean", "sd"]], rest.predict(table.loc[[7]]).iloc[0][["mean", "sd"]], atol=1e-6
    )
    assert found["log_density"] == pytest.approx(
        whole.evidence.log_value - rest.evidence.log_value, abs=1e-5
    )


def test_arviz_loo_is_the_ratio_of_evidences_with_and_without_the_row():
    table = wave()
    fit = po.fit(two_unknowns(), table, seed=1)
    expected = on_grid(table, *GRID_PRIORS)[2] - on_grid(table.drop(3), *GRID_PRIORS)[2]
    weights = np.exp(-fit.idata.log_likelihood["y"].to_numpy()[..., 3])
    error = weights.std() / weights.mean() / np.sqrt(fit.summary()["ess_bulk"].min())
    assert_within_error(az.loo(fit.idata, pointwise=True).elpd_i[3], expected, error)


@pytest.mark.parametrize(
    ("formula", "kernel", "basis", "within"),
    [
        ("y ~ x", RBF(0.8, 1), 60, 1e-6),
        ("y ~ x", Matern52(0.8, 1), 600, 1e-4),
        ("y ~ x + z", RBF([1, 1.2], 1), 32, 1e-5),
    ],
)
def test_a_large_enough_basis_gives_the_dense_answer(formula, kernel, basis, within):
    dense, approximate = (
        po.fit(fixed(formula, kernel, basis=each, boundary=3), wave(200)) for each in (None, basis)
    )
    np.testing.assert_allclose(approximate.predict(NEW), dense.predict(NEW), atol=within)
    assert approximate.evidence.log_value == pytest.approx(
        dense.evidence.log_value, abs=200 * within
    )


def test_a_basis_gives_the_dense_hyperparameter_posterior_and_predicts_without_rows(tmp_path):
    grid, weights, _ = on_grid(wave(), *GRID_PRIORS)
    fit = po.fit(two_unknowns(basis=100, boundary=3), wave(), seed=1)
    assert_grid(fit, grid, weights)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    pd.testing.assert_frame_equal(po.load(tmp_path / "fit.nc").predict(NEW), fit.predict(NEW))
    with pytest.raises(po.InputError, match="boundary"):
        fit.predict({"x": [11]})


@pytest.mark.parametrize(
    ("model", "check"),
    [
        (fixed(kernel=RBF(0.2, 1), basis=15), "detail beyond"),
        (fixed(kernel=RBF(5, 1), basis=30, boundary=1.2), "reflection"),
        (
            GaussianProcess("I(np.sin(40 * x)) ~ x", kernel=RBF(1, 1), noise_sd=0.7, basis=30),
            "residuals",
        ),
    ],
)
def test_a_basis_that_is_too_small_fails_a_check(model, check):
    with pytest.warns(po.FitWarning, match=check):
        po.fit(model, wave(500))


@pytest.mark.parametrize(
    ("build", "rows", "cause"),
    [
        (lambda: GaussianProcess("y ~ x", exact=True), 5001, "5,000 rows.*exact="),
        (lambda: GaussianProcess("y ~ x", kernel=Periodic(), basis=20), 20, "RBF or Matérn"),
        (lambda: GaussianProcess("y ~ x + z", basis=100), 20, "2,500"),
        (lambda: GaussianProcess("y ~ x", kernel=RBF([1, 2])), 20, "2 values"),
        (lambda: GaussianProcess("y ~ x", kernel=RBF(inputs="xx")), 20, "'xx'"),
        (lambda: GaussianProcess("y ~ x", kernel=RBF(-1)), 20, "lengthscale"),
        (lambda: GaussianProcess("y ~ x", kernel=RBF() * 2), 20, "amplitude"),
        (lambda: GaussianProcess("y ~ x", starts=[{"width": 1}]), 20, "lengthscale, amplitude"),
        (lambda: GaussianProcess("I(0 * y) ~ x"), 20, "constant"),
    ],
)
def test_bad_input_is_refused_with_the_cause(build, rows, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(build(), wave(rows))


def test_the_command_line_spells_kernels():
    for text, kernel in {
        "matern32": Matern32(),
        "rbf + periodic(period=1) * rbf": RBF() + Periodic(period=1) * RBF(),
    }.items():
        assert build_model("gp", "y ~ x", [], {"kernel": text}, []).kernel == kernel


@pytest.mark.slow
def test_verify_holds_every_engine_to_quadrature():
    result = po.verify(GaussianProcess("y ~ x"), wave(40), seed=1)
    assert (result.ok, result.reference) == (True, "quadrature")


def many_points(kind, noise_sd):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 80)
    table = {"x": x, "y": np.sin(2 * x) + rng.normal(0, noise_sd, 80)}
    density = pose(GaussianProcess("y ~ x", kernel=kind()), table)[0].density
    return density, rng.normal(np.log([1, 1, noise_sd]), 0.6, (1000, 3))


@pytest.mark.parametrize("kind", [RBF, Matern32])
@pytest.mark.parametrize("noise_sd", [0.3, 0.01, 1e-3, 1e-6])
def test_many_points_at_once_have_the_values_of_each_alone(kind, noise_sd):
    density, points = many_points(kind, noise_sd)
    with np.errstate(all="ignore"):
        together = density.values(points)
    # A new density, since the first now holds series that would serve single points too.
    fresh = many_points(kind, noise_sd)[0]
    alone = [fresh.values(point[None])[0] for point in points]
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(together, alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("kind", "noise_sd"), [(RBF, 0.3), (Matern32, 0.3), (Matern32, 1e-6)])
def test_series_serve_many_points_where_the_matrix_is_well_conditioned(kind, noise_sd):
    density, points = many_points(kind, noise_sd)
    with np.errstate(all="ignore"):
        assert np.isfinite(density.likelihood.shortcut(np.exp(points))).mean() > 0.3


@pytest.mark.parametrize("rows", [2, 37, 250])
@pytest.mark.parametrize(("kind", "order"), [(RBF, np.inf), (Matern32, 1.5), (Matern52, 2.5)])
def test_the_compiled_evidence_has_scikit_learns_value_and_gradient(kind, order, rows):
    table, theta = wave(rows), np.array([0.7, 1.9, 1.3, 0.3])
    model = GaussianProcess("y ~ x + z", kernel=kind(), mean=0.0)
    kernel, gradient = pose(model, table)[0].density.likelihood.compiled_form(), np.zeros(4)
    value = jit(kernel.function)(theta, gradient, kernel.x, kernel.y, kernel.settings)

    theirs = peer.Matern([1, 1], nu=order) * peer.ConstantKernel() + peer.WhiteKernel()
    theirs = GaussianProcessRegressor(theirs, alpha=0, optimizer=None)
    powers = np.array([1, 1, 2, 2])  # scikit-learn takes the logs of lengths and of variances
    expected, by_log = theirs.fit(table[["x", "z"]], table["y"]).log_marginal_likelihood(
        powers * np.log(theta), eval_gradient=True
    )
    assert value == pytest.approx(expected)
    assert gradient == pytest.approx(by_log * powers / theta)
