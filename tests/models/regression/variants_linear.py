"""Linear models for the contract suite: every prior family, on every kind of parameter."""

from posterity import priors as p
from posterity.models import LinearRegression

FAMILIES = [
    p.Normal(1, 2),
    p.StudentT(3, 1, 2),
    p.Laplace(1, 2),
    p.Flat(),
    p.HalfNormal(2),
    p.HalfCauchy(2),
    p.HalfStudentT(4, 2),
    p.Exponential(2),
    p.Gamma(3, 2),
    p.InverseGamma(3, 2),
    p.LogNormal(0.5, 0.7),
    p.Beta(2, 3),
]
FORMULA, COV = "y ~ a + b", [[4, 1, 0], [1, 2, -0.5], [0, -0.5, 1]]
SLOPES = ["a", "b", "a:b"]
SLOPES += [f"{by}g[T.{level}]" for by in ("", "a:", "b:", "a:b:") for level in "vw"]

VARIANTS = [
    LinearRegression(
        "y ~ a * b * g",
        intercept=FAMILIES[0],
        coef=dict(zip(SLOPES, FAMILIES[1:], strict=True)),
        noise_sd=p.HalfCauchy(2),
    ),
    LinearRegression(FORMULA, prior=p.NormalInverseGamma([1, 0, -1], COV, 3, 2)),
    LinearRegression(FORMULA, prior=p.MultivariateNormal([1, 0, -1], COV), noise_sd=2),
    LinearRegression(
        "y ~ a + b + g",
        coef={"a": p.Gamma(3, 2), "b": p.Beta(2, 3), "g": p.Laplace(1, 2)},
        noise_variance=p.InverseGamma(3, 2),
    ),
    LinearRegression("y ~ a", weights="w", weights_are="counts"),
]
SLOW_VARIANTS = [
    *(LinearRegression(FORMULA, coef=f, intercept=f, noise_variance=2) for f in FAMILIES),
    *(LinearRegression(FORMULA, coef=f) for f in FAMILIES),
    *(LinearRegression(FORMULA, intercept=f, noise_sd=f) for f in FAMILIES[3:]),
    *(LinearRegression("y ~ 1", noise_variance=f) for f in FAMILIES[3:]),
]
