"""Logistic regression on correlated columns, where every gradient costs a pass over the rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.linear_reference import PRIOR_WIDTH
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS = 10_000
INPUTS = [f"x{column}" for column in range(20)]
CORRELATION = 0.9


def generate(rows: int = ROWS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(rows, 1)), rng.normal(size=(rows, len(INPUTS)))
    x = np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * own
    chance = special.expit(0.5 + x @ rng.normal(0, 0.5, len(INPUTS)))
    return pd.DataFrame(x, columns=INPUTS).assign(y=rng.binomial(1, chance))


def centred(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The design with a column of ones first, and each coefficient's prior sd."""
    x = data.drop(columns="y").to_numpy()
    sds = PRIOR_WIDTH / np.append(1, x.std(0, ddof=1))
    return np.column_stack([np.ones(len(x)), x - x.mean(0)]), sds


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models

    return models.LogisticRegression("y ~ .")


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    x, sds = centred(data)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.math.dot(x, pm.Normal("w", 0.0, sds)), observed=data["y"])
    return model


def numpyro_model(data: pd.DataFrame) -> None:
    import jax.numpy as jnp
    from numpyro import sample
    from numpyro.distributions import Bernoulli, Normal

    x, sds = centred(data)
    sample(
        "y", Bernoulli(logits=jnp.dot(x, sample("w", Normal(0.0, sds)))), obs=data["y"].to_numpy()
    )


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    w, inputs = draws["w"], data.drop(columns="y")
    return {
        "coef[Intercept]": w[..., 0] - w[..., 1:] @ inputs.mean().to_numpy(),
        **{f"coef[{name}]": w[..., column] for column, name in enumerate(inputs, 1)},
    }


def reference(data: pd.DataFrame) -> pd.DataFrame:
    x, sds = centred(data)
    signed = x * (2 * data[["y"]].to_numpy() - 1)
    return sampled_reference(
        lambda w: special.log_expit(signed @ w).sum() - ((w / sds) ** 2).sum() / 2,
        np.zeros(len(sds)),
        lambda w: label({"w": w}, data),
    )


def bambi_priors(data: pd.DataFrame) -> dict[str, Any]:
    sds = zip(["Intercept", *data.drop(columns="y")], centred(data)[1], strict=True)
    return {name: ("Normal", {"mu": 0, "sigma": sd}) for name, sd in sds}


WORKLOAD = Workload(
    title=f"Logistic regression, {ROWS:,} × {len(INPUTS)}, columns correlated at {CORRELATION}",
    data=generate,
    reference=reference,
    contenders=[
        *contenders.everyone(posterity_model, pymc_model, numpyro_model, label),
        contenders.bambi("bernoulli", bambi_priors),
    ],
    best_peers=["NumPyro dense"],
    targets=[Target("posterity auto", 30), Target("posterity nuts", 6)],
)
