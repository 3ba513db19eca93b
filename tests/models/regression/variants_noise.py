"""Correlated noise for the contract suite."""

from posterity import priors as p
from posterity.families import Gaussian
from posterity.models import Regression

VARIANTS = [Regression("y ~ a", Gaussian(correlation="unstructured(g | id)"))]
SLOW_VARIANTS = [
    Regression("y ~ gp(a)", Gaussian(correlation="ar1(id | g)")),
    Regression("y ~ a + rw(id)", Gaussian(correlation="ar1(id | g)")),
    Regression("y ~ a + (1 | g)", Gaussian(correlation="ar1(id | g)")),
    Regression(
        "y ~ s(a, k=4) + offset(b)", Gaussian(correlation="ar1(b)", noise_corr=p.Beta(3, 2))
    ),
    Regression(
        "y ~ a + (b | g)",
        Gaussian(1.5, correlation="unstructured(g | id)", noise_corr=p.LKJ(2)),
        weights="w",
        weights_are="precision",
    ),
]
