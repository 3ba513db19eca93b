"""A large linear regression in memory. At this size the priors no longer matter."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import Answer, FitCall, Target, Workload

ROWS, WIDTH = 2_000_000, 20
SD = ROWS**-0.5  # of each coefficient


def generate(rows: int = ROWS, width: int = WIDTH, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(width, rows)).T
    y = x @ np.linspace(-1, 1, width) + rng.normal(size=rows)
    return pd.DataFrame(x, copy=False).add_prefix("x").assign(y=y)


def posterity_fit(data: pd.DataFrame, seed: int) -> Any:
    import posterity as po

    return po.fit(po.models.LinearRegression("y ~ ."), data, seed=seed)


def sklearn_fit(data: pd.DataFrame, seed: int) -> Any:
    from sklearn.linear_model import BayesianRidge

    return BayesianRidge().fit(data.iloc[:, :-1], data["y"])


def reference(data: pd.DataFrame) -> pd.DataFrame:
    cov = data.cov().to_numpy()
    return Answer.point(np.linalg.solve(cov[:-1, :-1], cov[:-1, -1]), unit=SD).summary


WORKLOAD = Workload(
    title=f"Linear regression, {ROWS:,} × {WIDTH}, in memory",
    data=generate,
    reference=reference,
    contenders=[
        FitCall(
            "posterity auto",
            posterity_fit,
            lambda fit, _: Answer.point(fit.summary()["mean"][1:-1], fit.ok, SD),
            is_peer=False,
        ),
        FitCall(
            "scikit-learn BayesianRidge",
            sklearn_fit,
            lambda fit, _: Answer.point(fit.coef_, unit=SD),
            own_environment=True,
        ),
    ],
    targets=[Target("posterity auto", 4)],
    counts_ess=False,
)
