"""Group terms and smooths for the contract suite. A family joins by existing."""

import numpy as np
import pandas as pd
from examples import EVERY_FAMILY

from posterity import priors as p
from posterity.models import LinearRegression, LogisticRegression, PoissonRegression, Regression

VARIANTS = [
    *(Regression("y ~ a + (1 + b | g)", each) for each in EVERY_FAMILY),
    LinearRegression(
        "y ~ b + s(a, k=5) + offset(b) + (a || g) + (1 | C(b > 0):g)",
        weights="w",
        weights_are="counts",
    ),
    LinearRegression("y ~ a + (b || g)", group_sd=0.7, noise_sd=1.5),
    LogisticRegression("y ~ s(a, k=4, by=g) + b", prior_scale=p.HalfNormal(1)),
    Regression("y ~ s(a, period=2.5, k=4, by=g) + b", "poisson"),
    LinearRegression("y ~ s(a, b, k=[3, 4])"),
    LinearRegression("y ~ s(a, b, k=3, by=g)", smooth_sd={"s(a, b, by=g)[a]": 0.5}),
    LogisticRegression("y ~ s(a, b, k=3, by=g)"),
    PoissonRegression(
        "y ~ a + (a + b | g)",
        exposure="w",
        coef=p.Laplace(0, 1),
        group_sd={"a | g": 0.5, "b | g": p.Beta(2, 3)},
        group_corr=p.LKJ(1),
    ),
    Regression("y ~ a + ar1(b | g)", "poisson"),
    Regression("y ~ rw(I(a // 0.5)) + rw(I(b // 0.5) | g, order=2)"),
    Regression("y ~ a + bym2(g)", "bernoulli", neighbours={"g": {"u": ["v"], "w": []}}),
    Regression("y ~ (a | g)", group_cov={"g": pd.DataFrame(np.eye(3) + 1, [*"uvw"], [*"uvw"])}),
]
