"""Regressions for the contract suite. A family joins by existing, with each kind of term."""

from examples import ONE_PREDICTOR

from posterity import families as f
from posterity import priors as p
from posterity.models import LinearRegression, Regression

SPREAD = f.Predictor("~ b", coef=p.Normal(0, 0.2))
PRECISE = {"weights": "w", "weights_are": "precision"}
VARIANTS = [
    Regression("y ~ a + (1 | g)", **PRECISE),
    Regression("y ~ a", f.Gamma(SPREAD), **PRECISE),
    LinearRegression("y ~ a + offset(b)", prior=p.NormalInverseGamma(0, 4, 3, 2), **PRECISE),
    *(
        Regression("y ~ a + offset(b / 9)", each, weights="w", weights_are="counts")
        for each in ONE_PREDICTOR
    ),
    *(Regression("y ~ a + b", each, prior_scale=p.HalfNormal(1)) for each in ONE_PREDICTOR[:3]),
    Regression("y ~ a", f.Gaussian("~ s(b, k=4) + (1 | g)", lower=0, event="seen")),
    Regression("y ~ a + (1 | g)", f.Gaussian(known_sd="w")),
    Regression("y ~ a", f.StudentT(SPREAD, lower=0, upper="n")),
    Regression("y ~ a", f.Weibull(lower=1.5, event="seen")),
    Regression(
        "y ~ a", f.NegativeBinomial(zero_inflation=SPREAD), weights="w", weights_are="counts"
    ),
    Regression("y ~ a", f.Binomial("n", link="cloglog")),
    Regression("y ~ a", f.NegativeBinomial(hurdle=SPREAD), weights="w", weights_are="counts"),
    Regression("y ~ a", f.Bernoulli(p.Beta(1, 9), link="probit")),
    Regression("y ~ 1 + (1 | g)", f.Ordinal(p.StudentT(4, 0, 2), link="probit")),
    LinearRegression("y ~ a + offset(b)", prior=p.NormalInverseGamma(0, 4, 3, 2)),
    LinearRegression("y ~ 0 + a + g", prior_scale=p.HalfCauchy(1), noise_variance=p.Gamma(2, 1)),
]
SLOW_VARIANTS = [
    Regression("y ~ a", f.Cox(event="seen", strata="g")),
    Regression("I(y + 2 * w) ~ a + (1 | g)", f.Cox(event="seen", entry="w")),
    Regression("y ~ a", f.StudentT(lower=0), **PRECISE),
    Regression("y ~ a + (1 | g)", f.LogNormal(SPREAD, upper=6), **PRECISE),
    Regression("y ~ a + (1 | g)", f.Gaussian(noise_variance=p.Gamma(2, 1)), **PRECISE),
    Regression("y ~ a", "negative-binomial", weights="w", weights_are="sampling"),
    Regression("y ~ a", f.Gaussian("~ b", event="seen"), weights="w", weights_are="counts"),
    *(Regression("y ~ a + b", each, prior_scale=p.HalfNormal(1)) for each in ONE_PREDICTOR[3:]),
    Regression("y ~ a + (1 | g)", f.LogNormal(SPREAD, lower=1.5, upper=6)),
    Regression("y ~ s(a, k=4)", "zero-inflated-poisson"),
    Regression("y ~ a", f.Gamma(SPREAD)),
    Regression("y ~ s(a, k=4)", f.Poisson(hurdle="~ b + (1 | g)")),
    Regression("I(y + 1) ~ a", "truncated-poisson"),
    Regression("I(y + 1) ~ a", f.NegativeBinomial(SPREAD, truncated=True)),
    Regression("y ~ a", f.NegativeBinomial(SPREAD, variance="linear", hurdle=True)),
    Regression("y ~ a", f.NegativeBinomial(variance="linear", zero_inflation=True)),
    Regression("I(9 * y) ~ a + (1 | g)", f.NegativeBinomial(variance="linear")),
    Regression("y ~ a + (1 | g)", f.Gamma(hurdle=SPREAD), **PRECISE),
    Regression("y ~ a + (1 | g)", f.LogNormal(SPREAD, hurdle=0.3)),
    Regression("I((n - y) / 3) ~ a", f.Beta(hurdle=True, ones=SPREAD)),
    Regression("y ~ a + (1 | g)", f.BetaBinomial("n", SPREAD, link="probit")),
    Regression("y ~ a", f.Beta(SPREAD)),
    Regression("y ~ a + g", f.Ordinal(link="cloglog", levels=range(12))),
    LinearRegression("y ~ a", prior_scale=p.HalfNormal(1), intercept=p.Gamma(2, 1), noise_sd=1),
]
