"""Mixtures for the contract suite."""

from posterity import priors as p
from posterity.models import GaussianMixture

COLUMNS = ("a", "b")
CONJUGATE = p.NormalInverseWishart([1, 0], 0.5, 3.5, [[2, 0.5], [0.5, 1]])

VARIANTS = [
    GaussianMixture(COLUMNS, 3, "spherical", standardize=True, means=p.StudentT(4, 0, 3)),
    GaussianMixture(COLUMNS, 2, "shared", prior=CONJUGATE, weights=p.Dirichlet([1, 2])),
]
SLOW_VARIANTS = [
    GaussianMixture(("a", "b", "y"), sds=p.LogNormal(0, 1)),
    GaussianMixture(COLUMNS, covariance="diagonal", sds=p.HalfNormal(2), weights=p.Dirichlet(5)),
    GaussianMixture(COLUMNS, covariance="diagonal", prior=p.NormalInverseWishart(0, 0.5, 3, 1)),
    GaussianMixture(COLUMNS, 1),
    GaussianMixture(["a"], covariance="shared"),
]
