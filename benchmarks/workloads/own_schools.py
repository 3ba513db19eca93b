"""A user's own PyMC model: Rubin's eight schools, non-centred."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import contenders
from benchmarks.workload import Target, Workload

PRIOR_SCALE = 5.0


def load() -> pd.DataFrame:
    return pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]})


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, PRIOR_SCALE), pm.HalfCauchy("tau", PRIOR_SCALE)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=len(data)))
        pm.Normal("y", theta, data["se"].to_numpy(), observed=data["y"].to_numpy())
    return model


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """A grid over μ and log τ. Given those, each θ is Gaussian."""
    y, se = data["y"].to_numpy(), data["se"].to_numpy()
    mu, tau = (
        g.reshape(-1, 1)
        for g in np.meshgrid(np.linspace(-20, 30, 201), np.geomspace(1e-4, 300, 401))
    )
    prior = stats.norm.pdf(mu, 0, PRIOR_SCALE) * stats.halfcauchy.pdf(tau, 0, PRIOR_SCALE) * tau
    weights = prior[:, 0] * stats.norm.pdf(y, mu, np.hypot(se, tau)).prod(axis=1)
    weights /= weights.sum()
    pull = tau**2 / (tau**2 + se**2)
    means = np.hstack([mu, tau, mu + pull * (y - mu)])
    variances = np.hstack([0 * mu, 0 * tau, pull * se**2])
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    names = ["mu", "tau", *(f"theta[{school}]" for school in range(len(y)))]
    return pd.DataFrame({"mean": mean, "sd": sd}, names)


WORKLOAD = Workload(
    title="Your own PyMC model: non-centred eight schools",
    data=load,
    reference=reference,
    contenders=contenders.own_pymc_model(pymc_model),
    targets=[Target("posterity auto", 3)],
)
