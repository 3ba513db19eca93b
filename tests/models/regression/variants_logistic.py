"""Logistic and softmax models for the contract suite."""

from posterity import priors as p
from posterity.models import LogisticRegression, SoftmaxRegression

VARIANTS = [
    LogisticRegression("y ~ a * g", label_noise=p.Beta(1, 9), coef=p.StudentT(4, 0, 1)),
    LogisticRegression("y ~ a", label_noise=0.1, prior=p.MultivariateNormal(0, [4, 1])),
    LogisticRegression("y ~ a", weights="w", weights_are="counts"),
    LogisticRegression("y ~ a", weights="w", weights_are="counts", label_noise=0.1),
    SoftmaxRegression("g ~ a + b", coef=p.Normal(1, 2), intercept=p.Flat()),
    SoftmaxRegression("g ~ a + b", coef=p.Laplace(0, 2)),
    SoftmaxRegression("g ~ a + b", baseline="v", intercept=p.CentredNormal(1, 2)),
    SoftmaxRegression("g ~ a", baseline="w", coef=p.Laplace(1, 2), intercept=p.Flat()),
    SoftmaxRegression("g ~ a + b", coef=p.Laplace(0, 2), weights="w", weights_are="counts"),
    SoftmaxRegression("g ~ s(a, k=4) + (b | seen)", baseline="v"),
]
SLOW_VARIANTS = [
    SoftmaxRegression("g ~ b + gp(a)"),
    SoftmaxRegression("g ~ a + rw(n) + ar1(n | seen)", prior=p.MultivariateNormal(0, [4, 1])),
    SoftmaxRegression("g ~ a", weights="w", weights_are="sampling"),
]
