"""Regressions for the contract suite. A family joins by existing, with each kind of term."""

from posterity import families
from posterity import priors as p
from posterity.models import LinearRegression, Regression

EVERY_FAMILY = [getattr(families, name)() for name in families.__all__]

VARIANTS = [
    *(Regression("y ~ a + offset(b / 9)", each, weights="w") for each in EVERY_FAMILY),
    *(Regression("y ~ a + b", each, prior_scale=p.HalfNormal(1)) for each in EVERY_FAMILY),
    LinearRegression("y ~ a + offset(b)", prior=p.NormalInverseGamma(0, 4, 3, 2)),
    LinearRegression("y ~ 0 + a + g", prior_scale=p.HalfCauchy(1), noise_variance=p.Gamma(2, 1)),
]
SLOW_VARIANTS = [
    LinearRegression("y ~ a", prior_scale=p.HalfNormal(1), intercept=p.Gamma(2, 1), noise_sd=1),
]
