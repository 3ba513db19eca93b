"""The general model: families by name or object, offsets, and the presets over it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import posterity as po
from posterity import families, models, priors
from posterity.densities.tuned import TunedDensity
from posterity.fitting.arguments import pose


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=300), rng.uniform(0.5, 4, 300)  # more than two tiles
    eta = 0.3 + 0.5 * x + np.log(t)
    responses = {
        "gaussian": eta + rng.normal(size=300),
        "bernoulli": 1 * (eta + rng.logistic(size=300) > 1),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return pd.DataFrame({"x": x, "t": t, **responses})


GLM = {
    "gaussian": sm.families.Gaussian,
    "bernoulli": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}


@pytest.mark.parametrize("name", GLM)
def test_the_maximum_likelihood_with_an_offset_is_that_of_statsmodels(table, name):
    model = models.Regression(f"{name} ~ . + offset(log(t))", name)
    fit = po.fit(model, table[[name, "x", "t"]], "ml")
    peer = sm.GLM(table[name], sm.add_constant(table["x"]), GLM[name](), offset=np.log(table["t"]))
    peer = peer.fit(tol=1e-12)
    assert_allclose(fit.summary()["mean"][:2], peer.params, rtol=1e-5)
    predicted = fit.predict(table).filter(["mean", "p[1]"]).squeeze()
    assert_allclose(predicted, peer.fittedvalues, rtol=1e-4, atol=1e-6)
    with pytest.raises(po.InputError, match="no column 't'"):
        fit.predict({"x": [0]})


@pytest.mark.parametrize("name", GLM)
def test_the_compiled_driver_agrees_with_pymc_over_several_tiles(table, name):
    from posterity.densities.pymc.density import INTERPRETED, PyMCDensity

    model = models.Regression(f"{name} ~ x + offset(log(t))", name)
    problem, rng = pose(model, table)[0], np.random.default_rng(0)
    points = problem.density.starts(rng)[0].place(rng.normal(size=(2, problem.density.size)))
    expected = PyMCDensity(problem.pymc_model, mode=INTERPRETED).values_and_gradients(points)
    for found, true in zip(problem.density.values_and_gradients(points), expected, strict=True):
        assert_allclose(found, true, rtol=1e-8)


@pytest.mark.parametrize("prior", [None, priors.NormalInverseGamma(0, 9, 2, 1)])
def test_a_gaussian_offset_is_subtracted_from_the_response(table, prior, tmp_path):
    table.to_parquet(tmp_path / "t.parquet")
    model = models.Regression("gaussian ~ x + offset(t) + offset(2 * x)", prior=prior)
    shift = table["t"] + 2 * table["x"]
    shifted = table.assign(gaussian=table["gaussian"] - shift)
    plain = po.fit(models.LinearRegression("gaussian ~ x", prior=prior), shifted, seed=1)
    for source in (po.scan_table(tmp_path / "t.parquet"), table):
        fit = po.fit(model, source, seed=1)
        assert fit.method == "exact"
        pd.testing.assert_frame_equal(fit.summary(), plain.summary())
        assert fit.evidence.log_value == pytest.approx(plain.evidence.log_value)
        assert_allclose(fit.predict(table)["upper"], plain.predict(table)["upper"] + shift)
    elpd = [po.compare({"a": each, "b": each})["elpd"].iloc[0] for each in (fit, plain)]
    assert elpd[0] == pytest.approx(elpd[1])


@pytest.mark.parametrize(
    ("preset", "general"),
    [
        (
            models.LinearRegression("gaussian ~ x", noise_sd=2),
            models.Regression("gaussian ~ x", families.Gaussian(noise_sd=2)),
        ),
        (
            models.LogisticRegression("bernoulli ~ x", label_noise=0.1),
            models.Regression("bernoulli ~ x", families.Bernoulli(label_noise=0.1)),
        ),
        (
            models.PoissonRegression("poisson ~ x", exposure="t"),
            models.Regression("poisson ~ x + offset(log(t))", "poisson"),
        ),
    ],
    ids=["linear", "logistic", "poisson"],
)
def test_a_preset_is_the_general_model(table, preset, general):
    found, expected = (po.fit(model, table, seed=1) for model in (preset, general))
    pd.testing.assert_frame_equal(found.summary(), expected.summary())
    assert found.priors == expected.priors


def test_an_inferred_prior_scale_has_a_tuned_density(table):
    model = models.Regression("poisson ~ x", "poisson", prior_scale=priors.HalfNormal(1))
    assert isinstance(pose(model, table)[0].density, TunedDensity)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: models.Regression("poisson ~ x", "poison"), "Did you mean 'poisson'"),
        (lambda: models.Regression("poisson ~ x", families.Poisson), "family must be one of"),
        (lambda: models.Regression("gaussian ~ x:offset(t)"), "cannot be in an interaction"),
        (lambda: models.Regression("gaussian ~ offset(C(poisson))"), "one column of numbers"),
        (lambda: models.Regression("gaussian ~ I(offset(t))"), "not allowed"),
        (lambda: models.Ridge("gaussian ~ x + offset(t)"), "takes no offset"),
        (lambda: models.SoftmaxRegression("poisson ~ x + offset(t)"), "takes no offset"),
    ],
)
def test_what_cannot_be_meant_is_refused(table, build, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(build(), table)


def test_the_default_is_exact_and_common_families_compile_nothing():
    script = """
import sys, numpy as np, posterity as po
assert po.fit(po.models.Regression("y ~ x"), {"x": [1, 2, 3], "y": [1, 3, 2]}).method == "exact"
rng = np.random.default_rng(0)
table = {"x": rng.normal(size=400), "y": rng.geometric(0.4, 400).clip(max=6) - 1}
for family in "negative-binomial", "ordinal":
    po.fit(po.models.Regression("y ~ x", family), table, "importance", seed=1)
po.fit(po.models.Regression("x ~ y", "student-t"), table, "laplace", seed=1)
assert not {"numba", "pymc", "pytensor"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_command_line_takes_a_family_and_its_settings(table):
    def fitted(formula, *options):
        command = [sys.executable, "-m", "posterity", "fit", "-", formula, "--json", *options]
        return json.loads(subprocess.check_output(command, input=table.to_csv(), text=True))

    counts = fitted("poisson ~ 1 + offset(log(t))", "--family", "poisson", "--method", "ml")
    rate = table["poisson"].sum() / table["t"].sum()
    assert counts["summary"]["coef[Intercept]"]["mean"] == pytest.approx(np.log(rate))
    known = fitted("gaussian ~ 1", "--family", "gaussian", "--noise-sd", "3", "--intercept", "flat")
    assert known["summary"]["coef[Intercept]"]["sd"] == pytest.approx(3 / np.sqrt(300))


def test_a_baseline_has_the_family_and_the_offset(table):
    found = po.evaluate(models.Regression("poisson ~ x + offset(log(t))", "poisson"), table, seed=1)
    assert found.chosen["constant baseline"][0] == models.Regression(
        "poisson ~ 1 + offset(log(t))", "poisson"
    )
