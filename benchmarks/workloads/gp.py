"""A Gaussian process with three hyperparameters, where every step costs a factorisation."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from benchmarks import contenders
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS = 200
NAMES = "lengthscale", "amplitude", "noise_sd"


def generate(rows: int = ROWS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    return pd.DataFrame({"x": x, "y": np.sin(2 * x) + np.cos(x / 2) + rng.normal(0, 0.3, rows)})


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import kernels, models, priors

    kernel = kernels.RBF(priors.InverseGamma(3, 3), priors.HalfNormal(2))
    return models.GaussianProcess("y ~ x", kernel=kernel, noise_sd=priors.Exponential(1), mean=0.0)


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.InverseGamma("lengthscale", 3, 3))
        gp = pm.gp.Marginal(cov_func=pm.HalfNormal("amplitude", 2) ** 2 * kernel)
        gp.marginal_likelihood(
            "y", data[["x"]].to_numpy(), data["y"].to_numpy(), pm.Exponential("noise_sd", 1)
        )
    return model


def squares(data: pd.DataFrame) -> np.ndarray:
    return np.subtract.outer(data["x"].to_numpy(), data["x"].to_numpy()) ** 2


def numpyro_model(data: pd.DataFrame) -> None:
    import jax.numpy as jnp
    from numpyro import distributions, sample

    lengthscale = sample("lengthscale", distributions.InverseGamma(3.0, 3.0))
    amplitude = sample("amplitude", distributions.HalfNormal(2.0))
    noise_sd = sample("noise_sd", distributions.Exponential(1.0))
    cov = amplitude**2 * jnp.exp(-squares(data) / (2 * lengthscale**2)) + noise_sd**2 * jnp.eye(
        ROWS
    )
    sample("y", distributions.MultivariateNormal(jnp.zeros(ROWS), cov), obs=data["y"].to_numpy())


def reference(data: pd.DataFrame) -> pd.DataFrame:
    distances, y = squares(data), data["y"].to_numpy()

    def log_density(u: np.ndarray) -> float:
        lengthscale, amplitude, noise_sd = np.exp(u)
        cov = amplitude**2 * (np.exp(-distances / (2 * lengthscale**2)) + 1e-12 * np.eye(ROWS))
        root = np.linalg.cholesky(cov + noise_sd**2 * np.eye(ROWS))
        z = linalg.solve_triangular(root, y, lower=True)
        prior = stats.invgamma.logpdf(lengthscale, 3, scale=3) - amplitude**2 / 8 - noise_sd
        return prior + u.sum() - z @ z / 2 - np.log(np.diag(root)).sum()

    return sampled_reference(
        log_density, np.log([1, 1, 0.3]), lambda u: dict(zip(NAMES, np.exp(u.T), strict=True))
    )


WORKLOAD = Workload(
    title=f"Gaussian process, {ROWS} rows, three hyperparameters",
    data=generate,
    reference=reference,
    contenders=contenders.everyone(
        posterity_model, pymc_model, numpyro_model, lambda draws, _: {n: draws[n] for n in NAMES}
    ),
    best_peers=["NumPyro dense"],
    targets=[Target("posterity auto", 150), Target("posterity nuts", 5)],
)
