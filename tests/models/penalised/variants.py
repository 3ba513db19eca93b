"""Penalised and support vector regression for the contract suite."""

from posterity.models import BestSubset, Lasso, Ridge, SupportVectorRegression

VARIANTS = [
    Ridge("y ~ a + b + g", bound=0.1, standardize=True),
    Lasso("y ~ 0 + a + b + g", penalty=3),
    BestSubset("y ~ a * b + g", bound=2),
    SupportVectorRegression("y ~ a + b + g", kernel="rbf", cost=2, epsilon=0.3),
]
