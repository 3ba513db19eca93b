import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

import posterity as po
from posterity.cli.settings import build_model
from posterity.fitting.arguments import pose
from posterity.kernels import RBF, Matern32, Matern52, RationalQuadratic
from posterity.models import GaussianProcess, SupportVectorRegression

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def friedman(rows, inputs=10, seed=0):
    """Only the first five inputs matter."""
    x, y = datasets.make_friedman1(rows, inputs, noise=1, random_state=seed)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def rmse(predicted, table):
    return np.sqrt(np.mean((predicted - table["y"]) ** 2))


def point_fit(table, kernel):
    kernel = peer.ConstantKernel() * kernel + peer.WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(table.drop(columns="y"), table.y)


def test_a_column_of_random_levels_costs_little_accuracy():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    y = np.sin(2 * x) + rng.normal(0, 0.4, 400)
    table = pd.DataFrame({"x": x, "g": rng.choice(list("abcdef"), 400), "y": y})
    train, test = table[:100], table[100:]
    fit = po.fit(GaussianProcess("y ~ x + g"), train, seed=1)
    without = point_fit(train[["x", "y"]], peer.RBF()).predict(test[["x"]])
    assert (fit.ok, fit.method) == (True, "importance")
    assert rmse(fit.predict(test)["mean"], test) < 1.03 * rmse(without, test)


def test_the_default_fit_of_friedmans_function_is_as_good_as_maximum_evidence():
    train, test = friedman(100), friedman(300, seed=1)
    fit = po.fit(GaussianProcess("y ~ ."), train, seed=1)
    best = point_fit(train, peer.RBF(np.ones(10))).predict(test.drop(columns="y"))
    assert (fit.ok, fit.method) == (True, "importance")
    assert rmse(fit.predict(test)["mean"], test) < 1.05 * rmse(best, test)


@pytest.mark.slow
def test_ten_inputs_of_the_diabetes_data_need_no_chains():
    table = datasets.load_diabetes(as_frame=True).frame[:300]
    fit = po.fit(GaussianProcess("target ~ ."), table, seed=1)
    assert (fit.ok, fit.method) == (True, "importance")


@pytest.mark.slow
def test_an_input_in_a_factor_of_its_own_can_switch_off_too():
    model = GaussianProcess("y ~ x3 + x9", kernel=RBF(inputs="x3") * RBF(inputs="x9"))
    found = po.fit(model, friedman(100).assign(y=lambda t: t.y / 50 + np.sin(9 * t.x3)), seed=1)
    assert found.summary().loc["rbf2_lengthscale", "lower"] > 3  # the input's range is 1


@pytest.mark.parametrize("seed", range(9))
def test_maximum_evidence_accepts_endless_lengthscales(seed):
    table = friedman(60, seed=seed)
    fit = po.fit(GaussianProcess("y ~ ."), table, "ml")
    *lengthscales, amplitude, noise_sd = fit.summary()["mean"]
    assert fit.ok
    assert max(lengthscales) > 1e4
    # scikit-learn's own search, started there, climbs no higher.
    wide = 1e-20, 1e20
    kernel = peer.ConstantKernel(amplitude**2, wide) * peer.RBF(lengthscales, wide)
    other = GaussianProcessRegressor(kernel + peer.WhiteKernel(noise_sd**2, wide), alpha=0)
    other.fit(table.drop(columns="y"), table.y - table.y.mean())
    assert fit.log_marginal_likelihood() == pytest.approx(
        other.log_marginal_likelihood_value_, abs=1e-4
    )


def test_a_constant_input_changes_nothing_in_maximum_evidence():
    table = friedman(60, 5)
    plain, padded = (po.fit(GaussianProcess("y ~ ."), t, "ml") for t in (table, table.assign(c=1)))
    assert padded.ok
    assert padded.log_marginal_likelihood() == pytest.approx(plain.log_marginal_likelihood())


def test_maximum_likelihood_that_fails_gives_no_advice_about_priors():
    with pytest.warns(po.FitWarning, match="no maximum") as caught:
        po.fit(
            po.models.Regression("y ~ x", "student-t"), {"x": range(9), "y": [0] * 8 + [5]}, "ml"
        )
    assert "prior" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Matern52(shared=True), peer.Matern(nu=2.5)),
        (RationalQuadratic(shared=True), peer.RationalQuadratic()),
    ],
)
def test_a_shared_lengthscale_finds_scikit_learns_maximum_and_is_saved(ours, theirs, tmp_path):
    table = friedman(80, 5)
    fit, other = (
        po.fit(GaussianProcess("y ~ .", kernel=ours), table, "ml"),
        point_fit(table, theirs),
    )
    expected = other.log_marginal_likelihood_value_ - 80 * np.log(table.y.std(ddof=0))
    assert fit.log_marginal_likelihood() == pytest.approx(expected, abs=1e-3)
    assert fit.summary().loc["lengthscale", "mean"] == pytest.approx(
        other.kernel_.k1.k2.length_scale, rel=0.01
    )
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(po.load(tmp_path / "fit.nc").predict(table), fit.predict(table))


@pytest.mark.parametrize(("kind", "order"), [(RBF, np.inf), (Matern32, 1.5), (Matern52, 2.5)])
def test_the_compiled_values_are_scikit_learns(kind, order):
    table = friedman(130, 5)
    thetas = np.random.default_rng(0).lognormal(size=(3, 7))
    likelihood = pose(GaussianProcess("y ~ .", kernel=kind(), mean=0.0), table)[
        0
    ].density.likelihood
    theirs = peer.Matern(np.ones(5), nu=order) * peer.ConstantKernel() + peer.WhiteKernel()
    theirs = GaussianProcessRegressor(theirs, alpha=0, optimizer=None).fit(
        table.drop(columns="y"), table.y
    )
    powers = np.array([1] * 5 + [2, 2])  # scikit-learn takes the logs of lengths and of variances
    expected = [theirs.log_marginal_likelihood(powers * np.log(theta)) for theta in thetas]
    assert likelihood.values(thetas) == pytest.approx(expected)


def test_the_command_line_spells_the_rational_quadratic_and_sharing():
    model = build_model(
        "gp", "y ~ x", [], {"kernel": "rationalquadratic(alpha=2, shared=true)"}, []
    )
    assert model.kernel == RationalQuadratic(alpha=2, shared=True)


def test_what_cannot_honour_a_kernel_refuses_it():
    with pytest.raises(po.InputError, match="RBF or Matérn"):
        po.fit(GaussianProcess("y ~ x0", kernel=RationalQuadratic(), basis=20), friedman(20))
    with pytest.raises(po.InputError, match="shared"):
        SupportVectorRegression("y ~ x0", kernel=RBF(shared=True))
