"""Gaussian process terms for the contract suite."""

from posterity import kernels as k
from posterity import priors as p
from posterity.families import Gaussian
from posterity.models import GaussianProcess, Regression

VARIANTS = [
    GaussianProcess("y ~ a + b", "bernoulli"),
    Regression(
        "y ~ gp(a) + gp(b, g) + (1 | g)",
        kernel={"gp(a)": k.Matern32(p.Gamma(2, 4), 0.5), "gp(b, g)": k.Matern52(shared=True)},
    ),
]
SLOW_VARIANTS = [
    Regression(
        "y ~ offset(log(w)) + gp(a, b)",
        "negative-binomial",
        kernel=k.Linear(inputs="a") + k.Periodic(period=2, inputs="b") * k.RationalQuadratic(),
    ),
    Regression("y ~ a", Gaussian(noise_sd="~ gp(b)"), kernel=k.Matern32()),
    Regression("y ~ 0 + gp(a, b)", Gaussian(noise_sd=1), kernel=k.RBF([0.5, 1], 2)),
]
