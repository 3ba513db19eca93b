"""Linear regression on nearly collinear columns, where plain NUTS takes long trajectories."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH, linear_reference
from benchmarks.workload import Target, Workload

ROWS = 5000
INPUTS = [f"x{column}" for column in range(25)]
CORRELATION = 0.99


def generate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(ROWS, 1)), rng.normal(size=(ROWS, len(INPUTS)))
    x = np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * own
    y = 1 + x @ rng.normal(size=len(INPUTS)) + rng.normal(size=ROWS)
    return pd.DataFrame(x, columns=INPUTS).assign(y=y)


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models

    return models.LinearRegression("y ~ " + " + ".join(INPUTS))


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    x, y = data[INPUTS].to_numpy(), data["y"].to_numpy()
    with pm.Model() as model:
        level = pm.Normal("level", y.mean(), PRIOR_WIDTH * y.std(ddof=1))
        slopes = pm.Normal("slopes", 0.0, PRIOR_WIDTH * y.std(ddof=1) / x.std(0, ddof=1))
        noise_sd = pm.Exponential("noise_sd", 1 / y.std(ddof=1))
        pm.Normal("y", level + pm.math.dot(x - x.mean(0), slopes), noise_sd, observed=y)
    return model


def numpyro_model(data: pd.DataFrame) -> None:
    import jax.numpy as jnp
    from numpyro import sample
    from numpyro.distributions import Exponential, Normal

    x, y = data[INPUTS].to_numpy(), data["y"].to_numpy()
    level = sample("level", Normal(y.mean(), PRIOR_WIDTH * y.std(ddof=1)))
    slopes = sample("slopes", Normal(0.0, PRIOR_WIDTH * y.std(ddof=1) / x.std(0, ddof=1)))
    noise_sd = sample("noise_sd", Exponential(1 / y.std(ddof=1)))
    sample("y", Normal(level + jnp.dot(x - x.mean(0), slopes), noise_sd), obs=y)


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    return {
        "coef[Intercept]": draws["level"] - draws["slopes"] @ data[INPUTS].mean().to_numpy(),
        **{f"coef[{name}]": draws["slopes"][..., column] for column, name in enumerate(INPUTS)},
        "noise_sd": draws["noise_sd"],
    }


def bambi_priors(data: pd.DataFrame) -> dict[str, Any]:
    """Its default for the slopes is already the same."""
    y = data["y"]
    return {
        "Intercept": ("Normal", {"mu": y.mean(), "sigma": PRIOR_WIDTH * y.std()}),
        "sigma": ("Exponential", {"lam": 1 / y.std()}),
    }


WORKLOAD = Workload(
    title=f"Linear regression, {ROWS:,} × {len(INPUTS)}, columns correlated at {CORRELATION}",
    data=generate,
    reference=lambda data: linear_reference(data[INPUTS], data["y"]),
    contenders=[
        *contenders.everyone(posterity_model, pymc_model, numpyro_model, label),
        contenders.bambi("gaussian", bambi_priors),
    ],
    best_peers=["NumPyro dense", "PyMC nutpie low-rank"],
    targets=[
        Target("posterity auto", 60),
        Target("posterity nuts", 20),
    ],
)
