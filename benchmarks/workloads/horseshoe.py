"""A regularised horseshoe on ten times more columns than rows, of which ten matter."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH
from benchmarks.workload import CHAINS, Target, Workload

ROWS, COLUMNS, EFFECTS = 100, 1000, 10
DF, SLAB_WIDTH = 4.0, 2.0
GLOBAL_WIDTH = 2 * np.tan(np.pi / 2 * EFFECTS / COLUMNS) / np.sqrt(ROWS)  # in noise sds
REFERENCE_DRAWS = 4000  # of each chain


def generate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, COLUMNS))
    y = x[:, :EFFECTS] @ np.resize([1.0, -1.0], EFFECTS) + rng.normal(size=ROWS)
    return pd.DataFrame(x, columns=[f"x{column}" for column in range(COLUMNS)]).assign(y=y)


def standardised(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, float]:
    """The columns, the response and its sd."""
    x = data.drop(columns="y")
    return ((x - x.mean()) / x.std()).to_numpy(), data["y"].to_numpy(), data["y"].std()


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models, priors

    return models.LinearRegression("y ~ .", coef=priors.Horseshoe(expected=EFFECTS))


def pymc_model(data: pd.DataFrame) -> Any:
    """Non-centred, as Piironen and Vehtari write it."""
    import pymc as pm

    x, y, sd = standardised(data)
    with pm.Model() as model:
        noise = pm.Exponential("noise_sd", 1 / sd)
        overall = pm.HalfStudentT("overall", DF, sigma=GLOBAL_WIDTH * noise)
        slab = pm.InverseGamma("slab", DF / 2, DF / 2 * (SLAB_WIDTH * sd) ** 2)
        scales = overall * pm.HalfCauchy("local", 1.0, shape=COLUMNS)
        slopes = pm.Normal("z", shape=COLUMNS) * scales / pm.math.sqrt(1 + scales**2 / slab)
        pm.Deterministic("effects", slopes[:EFFECTS])
        level = pm.Normal("level", y.mean(), PRIOR_WIDTH * sd)
        pm.Normal("y", level + pm.math.dot(x, slopes), noise, observed=y)
    return model


def numpyro_model(data: pd.DataFrame) -> None:
    import jax.numpy as jnp
    from numpyro import deterministic, sample
    from numpyro import distributions as d

    x, y, sd = standardised(data)
    noise = sample("noise_sd", d.Exponential(1 / sd))
    overall = sample("overall", d.FoldedDistribution(d.StudentT(DF, 0.0, GLOBAL_WIDTH * noise)))
    slab = sample("slab", d.InverseGamma(DF / 2, DF / 2 * (SLAB_WIDTH * sd) ** 2))
    scales = overall * sample("local", d.HalfCauchy(np.ones(COLUMNS)))
    slopes = sample("z", d.Normal(np.zeros(COLUMNS))) * scales / jnp.sqrt(1 + scales**2 / slab)
    deterministic("effects", slopes[:EFFECTS])
    level = sample("level", d.Normal(y.mean(), PRIOR_WIDTH * sd))
    sample("y", d.Normal(level + jnp.dot(x, slopes), noise), obs=y)


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    """The other slopes are left out. They mix faster, and rare far draws set their sds."""
    effects = draws["effects"] / data.std().to_numpy()[:EFFECTS]
    return {
        **{f"coef[x{column}]": effects[..., column] for column in range(EFFECTS)},
        "global_scale": draws["overall"],
        "noise_sd": draws["noise_sd"],
    }


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """A long run of nutpie with short steps."""
    import nutpie

    trace = nutpie.sample(
        nutpie.compile_pymc_model(pymc_model(data)),
        draws=REFERENCE_DRAWS,
        chains=CHAINS,
        seed=0,
        target_accept=0.9,
        progress_bar=False,
    )
    draws = label({name: values.to_numpy() for name, values in trace.posterior.items()}, data)
    return pd.DataFrame({n: {"mean": v.mean(), "sd": v.std()} for n, v in draws.items()}).T


WORKLOAD = Workload(
    title=f"Horseshoe, {ROWS} × {COLUMNS:,}, with {EFFECTS} real effects",
    data=generate,
    reference=reference,
    contenders=[
        contenders.posterity(posterity_model, "auto"),
        *(contenders.pymc_nutpie(pymc_model, label, low_rank=choice) for choice in (False, True)),
        contenders.numpyro_nuts(numpyro_model, label, "", dense=False),
    ],
    best_peers=["PyMC nutpie", "NumPyro diagonal"],
    targets=[Target("posterity auto", 30)],
    leeway=2.0,
)
