"""Poisson models for the contract suite."""

from posterity import priors as p
from posterity.models import PoissonRegression

VARIANTS = [
    PoissonRegression("y ~ a + g", exposure="w", coef=p.StudentT(4, 0, 1)),
    PoissonRegression("y ~ a", exposure="w", weights="w", weights_are="counts"),
]
