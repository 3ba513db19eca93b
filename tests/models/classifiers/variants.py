"""Generative classifiers and least squares for the contract suite."""

from posterity import priors as p
from posterity.models import GaussianBayes, LeastSquares, NaiveBayes

PRIOR = p.NormalInverseWishart([1, 0], 0.5, 3.5, [[2, 0.5], [0.5, 1]])

VARIANTS = [LeastSquares("g ~ a + b", one_hot=True)]
SLOW_VARIANTS = [
    GaussianBayes("g ~ a + b", "shared", prior=PRIOR, weights=p.Dirichlet([1, 2, 3])),
    GaussianBayes("y ~ a"),
    NaiveBayes("y ~ a + g", levels=p.Dirichlet(0.5)),
    NaiveBayes("y ~ g"),
]
