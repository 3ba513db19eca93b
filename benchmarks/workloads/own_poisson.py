"""A user's own PyMC model: Poisson regression."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS, WIDTH = 1000, 5


def generate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, WIDTH))])
    counts = rng.poisson(np.exp(1 + x @ rng.normal(0, 0.3, WIDTH + 1)))
    return pd.DataFrame(x).add_prefix("x").assign(y=counts)


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    x = data.drop(columns="y").to_numpy()
    with pm.Model() as model:
        rate = pm.math.exp(x @ pm.Normal("w", 0, 2.5, shape=WIDTH + 1))
        pm.Poisson("y", rate, observed=data["y"].to_numpy())
    return model


def reference(data: pd.DataFrame) -> pd.DataFrame:
    x, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
    return sampled_reference(
        lambda w: y @ x @ w - np.exp(x @ w).sum() - w @ w / (2 * 2.5**2),
        np.zeros(WIDTH + 1),
        lambda w: {f"w[{j}]": column for j, column in enumerate(w.T)},
    )


WORKLOAD = Workload(
    title=f"Your own PyMC model: Poisson regression, {ROWS:,} × {WIDTH}",
    data=generate,
    reference=reference,
    contenders=contenders.own_pymc_model(pymc_model),
    targets=[Target("posterity auto", 3)],
)
