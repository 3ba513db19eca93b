"""PCA and probabilistic PCA for the contract suite."""

from posterity import priors as p
from posterity.models import PCA, ProbabilisticPCA

VARIANTS = [
    PCA(("a", "b"), components=2, center=False, standardize=True),
    ProbabilisticPCA(("a", "b", "y"), components=2, standardize=True, mean={"a": p.Normal(2, 1)}),
]
SLOW_VARIANTS = [
    ProbabilisticPCA(("a", "b", "y"), loadings=p.Normal(0, 0.5), noise_sd=0.7),
]
