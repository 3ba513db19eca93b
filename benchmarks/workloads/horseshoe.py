"""A regularised horseshoe on ten times more columns than rows, of which ten matter."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH
from benchmarks.workload import Target, Workload

ROWS, COLUMNS, EFFECTS = 100, 1000, 10
DF, SLAB_WIDTH = 4.0, 2.0
REFERENCE_SWEEPS = 200_000


def generate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, COLUMNS))
    y = x[:, :EFFECTS] @ np.resize([1.0, -1.0], EFFECTS) + rng.normal(size=ROWS)
    return pd.DataFrame(x, columns=[f"x{column}" for column in range(COLUMNS)]).assign(y=y)


def standardised(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, float]:
    """The columns, the response and its sd."""
    x = data.drop(columns="y")
    return ((x - x.mean()) / x.std()).to_numpy(), data["y"].to_numpy(), data["y"].std()


def global_width(data: pd.DataFrame) -> float:
    """Of the global scale's prior, in noise sds. Centring takes one singular value away."""
    values = linalg.svdvals(standardised(data)[0])[:-1]
    inflation = np.sqrt(np.mean(values**2)) / np.exp(np.log(values).mean())
    return float(2 * np.tan(np.pi / 2 * EFFECTS / COLUMNS) * inflation / np.sqrt(ROWS))


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models, priors

    return models.LinearRegression("y ~ .", coef=priors.Horseshoe(expected=EFFECTS))


def pymc_model(data: pd.DataFrame) -> Any:
    """Non-centred, as Piironen and Vehtari write it."""
    import pymc as pm

    x, y, sd = standardised(data)
    with pm.Model() as model:
        noise = pm.Exponential("noise_sd", 1 / sd)
        overall = pm.HalfStudentT("overall", DF, sigma=global_width(data) * noise)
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
    overall = sample(
        "overall", d.FoldedDistribution(d.StudentT(DF, 0.0, global_width(data) * noise))
    )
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


def reference(data: pd.DataFrame, sweeps: int = REFERENCE_SWEEPS) -> pd.DataFrame:
    """Johndrow, Orenstein and Bhattacharya's sampler, since NUTS often diverges here."""
    (x, y, sd), rng, width = standardised(data), np.random.default_rng(0), global_width(data)
    y = y - y.mean()

    def variances(scales: np.ndarray, slab: float) -> np.ndarray:
        return 1 / (scales**-2 + slab**-2)

    def marginal(logs: np.ndarray, local: np.ndarray) -> tuple[float, Any]:
        """The log density of the logs of the three scales, and the factor of y's covariance."""
        noise, overall, slab = np.exp(logs)
        scaled = x * np.sqrt(variances(overall * local, slab))
        cov = scaled @ scaled.T + noise**2 * np.eye(ROWS) + (PRIOR_WIDTH * sd) ** 2
        factor = linalg.cho_factor(cov, check_finite=False)
        value = -np.log(np.diag(factor[0])).sum() - y @ linalg.cho_solve(factor, y) / 2
        value += logs[1] - noise / sd - (DF + 1) / 2 * np.log1p((overall / width / noise) ** 2 / DF)
        return value - DF * logs[2] - DF / 2 * (SLAB_WIDTH * sd / slab) ** 2, factor

    def given_slopes(local: np.ndarray) -> np.ndarray:
        own = variances(overall * local, slab)
        return np.log(local / (1 + local**2) / np.sqrt(own)) - slopes**2 / own / 2

    logs, local, kept = (
        np.log([1.0, width, sd]),
        np.where(np.arange(COLUMNS) < EFFECTS, 300, 1.0),
        [],
    )
    for _ in range(sweeps):
        tried = logs + rng.normal(0, [0.12, 0.15, 0.4])
        (old, factor), (new, tried_factor) = marginal(logs, local), marginal(tried, local)
        if np.log(rng.random()) < new - old:
            logs, factor = tried, tried_factor
        noise, overall, slab = np.exp(logs)
        own = variances(overall * local, slab)
        slopes = rng.normal(0, np.sqrt(own))
        made = x @ slopes + rng.normal(0, noise, ROWS) + rng.normal(0, PRIOR_WIDTH * sd)
        slopes += own * (linalg.cho_solve(factor, y - made) @ x)
        for _ in range(4):
            moved = local * np.exp(rng.normal(0, 1.5, COLUMNS))
            gains = given_slopes(moved) - given_slopes(local)
            local = np.where(np.log(rng.random(COLUMNS)) < gains, moved, local)
        kept.append([noise, overall, *slopes[:EFFECTS]])
    table = np.array(kept[sweeps // 10 :])
    draws = label({"noise_sd": table[:, 0], "overall": table[:, 1], "effects": table[:, 2:]}, data)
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
