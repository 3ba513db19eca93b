import subprocess
import sys

import numpy as np
import preliz as pz
import pytest

import posterity as po
from posterity import families, kernels, models, priors
from posterity.models.regression.predictor import Predictor
from posterity.priors.from_preliz import converted


@pytest.mark.slow  # PreliZ compiles each density
@pytest.mark.parametrize(
    "given",
    [
        pz.Normal(1, 2),
        pz.Normal(mu=1, tau=4),
        pz.StudentT(3, -1, 2),
        pz.StudentT(nu=3, mu=-1, lam=4),
        pz.Cauchy(1, 2),
        pz.Laplace(0.5, 3),
        pz.HalfNormal(2),
        pz.HalfNormal(tau=4),
        pz.HalfCauchy(2),
        pz.HalfStudentT(3, 2),
        pz.HalfStudentT(nu=3, lam=4),
        pz.Exponential(4),
        pz.Exponential(scale=4),
        pz.Gamma(2.5, 4),
        pz.Gamma(mu=2, sigma=0.5),
        pz.ChiSquared(5),
        pz.InverseGamma(3, 2),
        pz.InverseGamma(mu=2, sigma=0.5),
        pz.LogNormal(1, 0.5),
        pz.Beta(0.5, 3),
        pz.Beta(mu=0.3, sigma=0.1),
        pz.Beta(mu=0.3, nu=7),
    ],
    ids=lambda given: "-".join([type(given).__name__, *given.param_names]),
)
def test_the_density_and_the_support_are_those_of_preliz(given):
    x, own = np.array([0.01, 0.3, 0.95]), converted(given)
    np.testing.assert_allclose(own.log_density(x), given.logpdf(x), rtol=1e-9)
    np.testing.assert_allclose(own.support.bounds, given.support, atol=1e-12)


@pytest.mark.parametrize(
    "made",
    [
        lambda p: models.LinearRegression(
            "y ~ x", coef={"x": p.Laplace(1, 2)}, intercept=p.Normal(3, 4), noise_sd=p.Gamma(2, 3)
        ),
        lambda p: models.LinearRegression("y ~ x", noise_variance=p.InverseGamma(2, 3)),
        lambda p: models.LogisticRegression(
            "y ~ x", label_noise=p.Beta(1, 9), prior_scale=p.HalfCauchy(2)
        ),
        lambda p: models.SoftmaxRegression("y ~ x", coef=p.StudentT(3, 1, 2)),
        lambda p: models.Regression(
            "y ~ s(x) + (1 | g)", group_sd={"g": p.Exponential(2)}, smooth_sd=p.HalfNormal(3)
        ),
        lambda p: families.Ordinal(cutpoints=p.Normal(1, 2)),
        lambda p: families.NegativeBinomial(zero_inflation=p.Beta(1, 3)),
        lambda p: Predictor("~ x", coef=p.Normal(1, 2)),
        lambda p: kernels.RBF(lengthscale=[p.LogNormal(1, 2), p.LogNormal(3, 4)]),
        lambda p: models.GaussianProcess("y ~ x", noise_sd=p.HalfStudentT(3, 2)),
        lambda p: models.GaussianMixture(["a"], 2, means={"a": p.Normal(1, 2)}, sds=p.Gamma(2, 3)),
        lambda p: models.ProbabilisticPCA(
            ["a", "b"], 1, mean=p.Normal(1, 2), loadings=p.Normal(0, 2), noise_sd=p.Gamma(2, 3)
        ),
        lambda p: models.NeuralNetwork("y ~ x", noise_sd=p.HalfNormal(2)),
    ],
)
def test_every_setting_holds_our_equal_prior(made):
    assert made(pz) == made(priors)


def test_a_saved_fit_opens_without_preliz(tmp_path):
    model = models.LinearRegression("y ~ 0 + x", coef=pz.Normal(mu=1, tau=4), noise_sd=1)
    po.fit(model, {"x": [2], "y": [6]}).save(tmp_path / "fit.nc")
    code = (
        "import sys; sys.modules['preliz'] = None; import posterity as po; "
        "print(po.load('fit.nc').summary()['mean'].item())"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(found) == pytest.approx((4 * 1 + 2 * 6) / (4 + 2**2))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (pz.Weibull(1, 2), "Weibull has no equal.*HalfNormal"),
        (pz.Truncated(pz.Normal(1, 2), lower=0), "Truncated has no equal"),
        (pz.Gamma(), "not set"),
        (pz.Gamma(alpha=2), "not set"),
        (pz.HalfNormal([1, 2]), "holds arrays"),
        (pz.Normal(0, 1), "allows negative values"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_cannot_be_matched_is_refused(given, cause):
    with pytest.raises(po.InputError, match=cause):
        models.LinearRegression("y ~ x", noise_sd=given)
