"""A mixture with full covariances. The peers' draws are relabelled off the clock."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS = 2000
COLUMNS = ["a", "b"]
WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[-3.0, 0.0], [1.0, 3.0], [3.0, -2.0]])
ROOTS = np.array([[[1.0, 0], [0.6, 0.8]], [[0.7, 0], [-0.4, 1.0]], [[1.2, 0], [0.1, 0.6]]])
K, DF = len(WEIGHTS), 4


def generate(rows: int = ROWS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    labels = rng.choice(K, rows, p=WEIGHTS)
    noise = np.matvec(ROOTS[labels], rng.normal(size=(rows, 2)))
    return pd.DataFrame(MEANS[labels] + noise, columns=COLUMNS)


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models, priors

    spreads = priors.InverseWishart(DF, data.var().to_numpy() / K)
    return models.GaussianMixture(COLUMNS, components=K, covariances=spreads)


def log_terms(xp: Any, x: Any, means: Any, free: Any) -> tuple[Any, Any]:
    """Each component's log density (N, K), and the inverse-Wishart log prior of `free` (K, 3).

    `free` holds the Cholesky factors with a log diagonal. Writing out the 2 × 2 algebra spares
    the peers their batched factorisations.
    """
    first, cross, second = xp.exp(free[:, 0]), free[:, 1], xp.exp(free[:, 2])
    z0 = (x[:, :1] - means[:, 0]) / first
    z1 = (x[:, 1:] - means[:, 1] - cross * z0) / second
    scale = x.var(0, ddof=1) / K
    trace = scale[0] * (1 + (cross / second) ** 2) / first**2 + scale[1] / second**2
    prior = -DF * free[:, 0] - (DF + 1) * free[:, 2] - trace / 2
    return -(z0**2 + z1**2) / 2 - free[:, 0] - free[:, 2], prior.sum()


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    x = data.to_numpy()
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(K))
        means = pm.Normal("means", x.mean(0), PRIOR_WIDTH * x.std(0, ddof=1), shape=(K, 2))
        each, prior = log_terms(pm.math, x, means, pm.Flat("free", shape=(K, 3)))
        pm.Potential("y", pm.math.logsumexp(each + pm.math.log(weights), axis=1).sum() + prior)
    return model


def numpyro_model(data: pd.DataFrame) -> None:
    import jax
    import jax.numpy as jnp
    from numpyro import factor, sample
    from numpyro.distributions import Dirichlet, ImproperUniform, Normal, constraints

    x = data.to_numpy()
    weights = sample("weights", Dirichlet(np.ones(K)))
    means = sample("means", Normal(x.mean(0), PRIOR_WIDTH * x.std(0, ddof=1)).expand((K, 2)))
    free = sample("free", ImproperUniform(constraints.real, (), (K, 3)))
    each, prior = log_terms(jnp, x, means, free)
    factor("y", jax.nn.logsumexp(each + jnp.log(weights), axis=1).sum() + prior)


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    """Each draw's components are matched to the true ones. These lie far enough apart that any
    sound relabelling, posterity's included, gives the same order."""
    orders = np.array(list(itertools.permutations(range(K))))
    gaps = ((draws["means"][..., orders, :] - MEANS) ** 2).sum(axis=(-2, -1))
    order = orders[gaps.argmin(axis=-1)]
    weights = np.take_along_axis(draws["weights"], order, -1)
    means, free = (np.take_along_axis(draws[n], order[..., None], -2) for n in ("means", "free"))
    sds = np.stack([np.exp(free[..., 0]), np.hypot(free[..., 1], np.exp(free[..., 2]))], axis=-1)
    found = {}
    for k in range(K):
        found[f"weights[{k}]"] = weights[..., k]
        found[f"correlations[{k}, a:b]"] = free[..., k, 1] / sds[..., k, 1]
        for i, column in enumerate(COLUMNS):
            found[f"means[{k}, {column}]"] = means[..., k, i]
            found[f"sds[{k}, {column}]"] = sds[..., k, i]
    return found


def reference(data: pd.DataFrame) -> pd.DataFrame:
    x = data.to_numpy()

    def split(u: np.ndarray) -> Draws:
        logits = np.concatenate([u[..., : K - 1], 0 * u[..., :1]], axis=-1)
        return {
            "weights": special.softmax(logits, axis=-1),
            "means": u[..., K - 1 : 3 * K - 1].reshape(*u.shape[:-1], K, 2),
            "free": u[..., 3 * K - 1 :].reshape(*u.shape[:-1], K, 3),
        }

    def log_density(u: np.ndarray) -> float:
        weights, means, free = split(u).values()
        each, prior = log_terms(np, x, means, free)
        prior += stats.norm.logpdf(means, x.mean(0), PRIOR_WIDTH * x.std(0, ddof=1)).sum()
        return np.log(np.exp(each) @ weights).sum() + prior + np.log(weights).sum()

    start = np.concatenate([np.zeros(K - 1), MEANS.ravel(), np.zeros(3 * K)])
    return sampled_reference(log_density, start, lambda u: label(split(u), data))


WORKLOAD = Workload(
    title=f"Gaussian mixture, {ROWS:,} × 2, K = {K}, full covariances",
    data=generate,
    reference=reference,
    contenders=contenders.everyone(posterity_model, pymc_model, numpyro_model, label),
    best_peers=["NumPyro diagonal"],
    targets=[Target("posterity auto", 20)],
)
