"""What the regressions with group terms or further families share: columns, priors and labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.contenders import Draws

COEFFICIENTS = 6
TRUE_COEFFICIENTS = np.linspace(0.5, -0.5, COEFFICIENTS)
COEF_SD = 2.5  # of the Normal prior on every coefficient
SD_RATE = 1.0  # of the Exponential prior on every sd

# `draw(name, distribution, *parameters, size=None)` adds a variable to a peer's model. PyMC and
# NumPyro agree on the names and parameters of the priors used here, so those are written once.
type Draw = Callable[..., Any]


def pymc_draw(name: str, distribution: str, *parameters: Any, size: int | None = None) -> Any:
    import pymc as pm

    return getattr(pm, distribution)(name, *parameters, shape=size)


def numpyro_draw(name: str, distribution: str, *parameters: Any, size: int | None = None) -> Any:
    from numpyro import distributions, sample

    prior = getattr(distributions, distribution)(*parameters)
    return sample(name, prior.expand([size]) if size else prior)


def names(intercept: bool = True) -> list[str]:
    return ["Intercept" if intercept else "x0", *(f"x{j}" for j in range(1, COEFFICIENTS))]


def formula(*terms: str, intercept: bool = True) -> str:
    return "y ~ " + " + ".join([*names(intercept)[intercept:], *terms])


def design(data: pd.DataFrame, intercept: bool = True) -> np.ndarray:
    return data.assign(Intercept=1.0)[names(intercept)].to_numpy()


def generate(
    rng: np.random.Generator, rows: int, columns: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Independent columns, which suit the peers best, and their part of the linear predictor."""
    data = pd.DataFrame({name: rng.normal(size=rows) for name in columns if name != "Intercept"})
    return data, data.assign(Intercept=1.0)[columns].to_numpy() @ TRUE_COEFFICIENTS[: len(columns)]


def coefficients(draw: Draw) -> Any:
    return draw("w", "Normal", 0.0, COEF_SD, size=COEFFICIENTS)


def log_prior(w: np.ndarray, log_sds: np.ndarray) -> float:
    """Over the coefficients and the logs of the sds, up to a constant."""
    return np.sum(log_sds - SD_RATE * np.exp(log_sds)) - w @ w / (2 * COEF_SD**2)


def label(w: np.ndarray, intercept: bool = True) -> Draws:
    return {f"coef[{name}]": w[..., j] for j, name in enumerate(names(intercept))}


def posterity_model(*terms: str, intercept: bool = True, **settings: Any) -> Any:
    from posterity import models, priors

    prior = priors.Normal(0, COEF_SD)
    return models.Regression(
        formula(*terms, intercept=intercept),
        coef=prior,
        intercept=prior if intercept else None,
        **settings,
    )


def bambi_model(
    data: pd.DataFrame,
    family: str,
    priors: dict[str, Any],
    *terms: str,
    intercept: bool = True,
    **settings: Any,
) -> Any:
    import bambi as bmb

    priors = {name: bmb.Prior("Normal", mu=0, sigma=COEF_SD) for name in names(intercept)} | priors
    # Centring the columns would move the intercept's prior.
    settings |= {"center_predictors": False, "auto_scale": False}
    return bmb.Model(formula(*terms, intercept=intercept), data, family, priors, **settings)


def bambi_label(draws: Draws, intercept: bool = True) -> Draws:
    return {f"coef[{name}]": draws[name] for name in names(intercept)}
