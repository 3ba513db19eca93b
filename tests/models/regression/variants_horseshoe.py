"""Horseshoes for the contract suite. Their density is PyMC's, which is slow to compile."""

from posterity.models import LinearRegression, Regression, SoftmaxRegression
from posterity.priors import Horseshoe

VARIANTS = []
SLOW_VARIANTS = [
    LinearRegression("y ~ a * b + (1 | g)", coef=Horseshoe(1)),
    SoftmaxRegression("g ~ a + b", coef=Horseshoe()),
    Regression("y ~ a + b", "ordinal", coef=Horseshoe()),
]
