"""A Gaussian process classifier, on a table like Ripley's: each class is two Gaussian clusters."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.multilevel import named
from benchmarks.workload import Target, Workload

ROWS, INPUTS = 250, ["a", "b"]
CENTRES = np.array([[-0.7, 0.3], [-0.3, 0.7], [0.3, 0.3], [0.4, 0.7]])
LOG_LENGTH_SD, AMPLITUDE_SD, JITTER = 0.7, 5.0, 1e-6
NAMES = [*(f"lengthscale[{name}]" for name in INPUTS), "amplitude"]
REFERENCE_DRAWS, FUNCTION_DRAWS = 4000, 200


def generate(rows: int = ROWS, seed: int = 0) -> pd.DataFrame:
    rng, cluster = np.random.default_rng(seed), np.arange(rows) % 4
    x = rng.normal(CENTRES[cluster], 0.03**0.5)
    return pd.DataFrame(x, columns=INPUTS).assign(y=cluster % 2)


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import kernels, models, priors

    kernel = kernels.RBF(priors.LogNormal(0, LOG_LENGTH_SD), priors.HalfNormal(AMPLITUDE_SD))
    return models.Regression("y ~ 0 + gp(a, b)", "bernoulli", kernel=kernel)


def squares(data: pd.DataFrame) -> np.ndarray:
    x = data[INPUTS].to_numpy()
    return (x[:, None] - x) ** 2


def pymc_model(data: pd.DataFrame, centred: bool) -> Any:
    import pymc as pm

    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(2, pm.LogNormal("lengthscale", 0, LOG_LENGTH_SD, shape=2))
        gp = pm.gp.Latent(cov_func=pm.HalfNormal("amplitude", AMPLITUDE_SD) ** 2 * kernel)
        f = gp.prior("f", data[INPUTS].to_numpy(), reparameterize=not centred, jitter=JITTER)
        pm.Bernoulli("y", logit_p=f, observed=data["y"])
    return model


def numpyro_model(data: pd.DataFrame, centred: bool) -> None:
    import jax.numpy as jnp
    from numpyro import distributions, sample

    lengthscale = sample("lengthscale", distributions.LogNormal(jnp.zeros(2), LOG_LENGTH_SD))
    amplitude = sample("amplitude", distributions.HalfNormal(AMPLITUDE_SD))
    cov = amplitude**2 * jnp.exp(-squares(data) @ lengthscale**-2 / 2) + JITTER * jnp.eye(ROWS)
    root, zeros = jnp.linalg.cholesky(cov), jnp.zeros(ROWS)
    if centred:
        f = sample("f", distributions.MultivariateNormal(zeros, scale_tril=root))
    else:
        f = root @ sample("z", distributions.Normal(zeros))
    sample("y", distributions.Bernoulli(logits=f), obs=data["y"].to_numpy())


def label(draws: Draws, _: pd.DataFrame) -> Draws:
    values = *np.moveaxis(draws["lengthscale"], -1, 0), draws["amplitude"]
    return dict(zip(NAMES, values, strict=True))


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """Importance sampling on the kernel's settings, and for each of those on the function."""
    rng, distances = np.random.default_rng(0), squares(data)
    signs = 2 * data[["y"]].to_numpy() - 1

    def log_density(u: np.ndarray, draws: int) -> float:
        """Of the log settings. With no draws it is Laplace's approximation."""
        values, vectors = np.linalg.eigh(np.exp(2 * u[2] - distances @ np.exp(-2 * u[:2]) / 2))
        x = signs * vectors[:, values > JITTER] * values[values > JITTER] ** 0.5
        mode = np.zeros(x.shape[1])
        for _ in range(20):
            misses = special.expit(-x @ mode)
            root = linalg.cholesky(np.eye(len(mode)) + x.T * (misses * (1 - misses)) @ x)
            mode += linalg.cho_solve((root, False), misses @ x - mode)
        z = rng.standard_normal((len(mode), draws)) if draws else 0 * mode[:, None]
        w = mode[:, None] + linalg.solve_triangular(root, z)
        logs = special.log_expit(x @ w).sum(axis=0) + (z**2 - w**2).sum(axis=0) / 2
        prior = u[2] - (u[:2] @ u[:2] / LOG_LENGTH_SD**2 + np.exp(2 * u[2]) / AMPLITUDE_SD**2) / 2
        return prior + special.logsumexp(logs) - np.log(np.diag(root)).sum()

    found = optimize.minimize(lambda u: -log_density(u, 0), np.zeros(3), options={"eps": 1e-4})
    proposal = stats.multivariate_t(found.x, 1.5 * found.hess_inv, df=8, seed=rng)
    points = proposal.rvs(REFERENCE_DRAWS)
    logs = [log_density(u, FUNCTION_DRAWS) for u in points] - proposal.logpdf(points)
    mean = (weights := special.softmax(logs)) @ np.exp(points)
    return pd.DataFrame(
        {"mean": mean, "sd": (weights @ (np.exp(points) - mean) ** 2) ** 0.5}, NAMES
    )


def peers(centred: bool) -> list[Any]:
    each = (
        contenders.pymc_nutpie(partial(pymc_model, centred=centred), label),
        contenders.numpyro_nuts(partial(numpyro_model, centred=centred), label, "", dense=False),
    )
    return [named(own, centred) for own in each]


WORKLOAD = Workload(
    title=f"Gaussian process classifier, {ROWS} × {len(INPUTS)}",
    data=generate,
    reference=reference,
    contenders=[contenders.posterity(posterity_model, "auto"), *peers(False), *peers(True)],
    best_peers=["PyMC nutpie, non-centred", "NumPyro diagonal, non-centred"],
    targets=[Target("posterity auto", 30)],
)
