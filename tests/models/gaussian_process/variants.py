"""Gaussian processes for the contract suite."""

from posterity import priors as p
from posterity.kernels import RBF, Linear, Matern32, Matern52, Periodic, RationalQuadratic
from posterity.models import GaussianProcess

VARIANTS = [
    GaussianProcess("y ~ a", kernel=Matern32(amplitude=2), noise_variance=p.HalfNormal(1)),
    GaussianProcess("y ~ a + b", kernel=Matern52(), noise_sd=0.5),
    GaussianProcess(
        "y ~ a + b",
        kernel=(Matern32(inputs="a") + Linear()) * Matern52(2.0)
        + Periodic(period=p.LogNormal(1, 0.1)),
        noise_variance=p.HalfNormal(1),
    ),
    GaussianProcess(
        "y ~ a + b", kernel=RBF(1.5) + Matern32(p.Gamma(9, 6)), basis=(7, 8), boundary=3
    ),
    GaussianProcess("y ~ a + b", kernel=RationalQuadratic()),
    GaussianProcess("y ~ a + b", kernel=RBF(shared=True)),
]
SLOW_VARIANTS = [
    GaussianProcess("y ~ a", kernel=Matern52() + RBF(), basis=30, noise_sd=1, boundary=4),
    GaussianProcess("y ~ a + b", kernel=Matern52(shared=True), basis=(7, 8), boundary=3),
]
