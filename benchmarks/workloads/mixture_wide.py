"""A mixture of ten columns, which has 197 parameters. Its weights and means are judged."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH
from benchmarks.workload import Target, Workload
from benchmarks.workloads.softmax import NO_YNN_FUSION

ROWS, WIDTH, K, GAP = 2000, 10, 3, 6.0
DF = WIDTH + 2
LABELS = np.arange(ROWS) % K


def generate() -> pd.DataFrame:
    noise = np.random.default_rng(0).normal(size=(ROWS, WIDTH))
    return pd.DataFrame(noise + GAP * LABELS[:, None]).add_prefix("x")


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models, priors

    return models.GaussianMixture(list(data), K, covariances=priors.InverseWishart(DF, 1.0))


def numpyro_model(data: pd.DataFrame) -> None:
    """By the precisions' Cholesky factors, which need no solve. Chains start near the truth."""
    import jax
    import jax.numpy as jnp
    from numpyro import deterministic, factor, sample
    from numpyro.distributions import Dirichlet, ImproperUniform, Normal, constraints

    x, (rows, columns) = data.to_numpy(), np.tril_indices(WIDTH, -1)

    def free(name: str, size: int) -> Any:
        return sample(name, ImproperUniform(constraints.real, (), (K, size))) / 10

    weights = sample("weights", Dirichlet(np.ones(K)))
    means = deterministic("means", GAP * np.arange(K)[:, None] + free("shifts", WIDTH))
    logs = free("logs", WIDTH)
    roots = (
        (jnp.exp(logs)[..., None] * np.eye(WIDTH))
        .at[:, rows, columns]
        .set(free("below", len(rows)))
    )
    prior = (logs @ (DF - np.arange(WIDTH))).sum() - (roots**2).sum() / 2
    prior += Normal(x.mean(0), PRIOR_WIDTH * x.std(0, ddof=1)).log_prob(means).sum()
    each = -(((x - means[:, None]) @ roots) ** 2).sum(-1).T / 2 + logs.sum(1) + jnp.log(weights)
    factor("y", jax.nn.logsumexp(each, axis=1).sum() + prior)


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    found = {f"weights[{k}]": draws["weights"][..., k] for k in range(K)}
    for i, column in enumerate(data):
        found |= {f"means[{k}, {column}]": draws["means"][..., k, i] for k in range(K)}
    return found


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """No row's component is in doubt, and the means' prior moves them by under 0.001 sd."""
    groups, counts = data.groupby(LABELS), np.bincount(LABELS)[:, None]
    squares = 1 + groups.var().to_numpy() * (counts - 1)
    shares = stats.dirichlet(counts[:, 0] + 1)
    mean = {"weights": shares.mean(), "means": groups.mean().to_numpy()}
    sd = {
        "weights": shares.var() ** 0.5,
        "means": np.sqrt(squares / counts / (DF + counts - WIDTH - 2)),
    }
    return pd.DataFrame({"mean": label(mean, data), "sd": label(sd, data)}).astype(float)


OWN = contenders.posterity(posterity_model, "auto")
WORKLOAD = Workload(
    title=f"Gaussian mixture, {ROWS:,} × {WIDTH}, K = {K}, full covariances",
    data=generate,
    reference=reference,
    contenders=[
        OWN,
        contenders.numpyro_nuts(numpyro_model, label, NO_YNN_FUSION, dense=False),
    ],
    targets=[Target(OWN.name, None)],
)
