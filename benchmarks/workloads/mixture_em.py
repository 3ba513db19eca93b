"""A fixed number of EM steps towards the maximum likelihood, from one start."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import Answer, FitCall, Target, Workload

ROWS, WIDTH, K, STEPS = 100_000, 10, 8, 30


def generate() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.7, (K, WIDTH))[rng.integers(K, size=ROWS)] + rng.normal(size=(ROWS, WIDTH))
    return pd.DataFrame(x).add_prefix("x")


def start(data: pd.DataFrame) -> dict[str, np.ndarray]:
    covariances = np.tile(np.eye(WIDTH), (K, 1, 1))
    return {"weights": np.full(K, 1 / K), "means": data[:K].to_numpy(), "covariances": covariances}


def posterity_fit(data: pd.DataFrame, seed: int) -> Any:
    import posterity as po

    engine = po.inference.EM(iterations=STEPS, tolerance=0, priors=False, start=start(data))
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):
        return po.fit(po.models.GaussianMixture(list(data), K), data, engine, seed)


def sklearn_fit(data: pd.DataFrame, seed: int) -> Any:
    from sklearn.mixture import GaussianMixture

    weights, means, precisions = start(data).values()
    given = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    with warnings.catch_warnings(action="ignore"):
        return GaussianMixture(K, tol=0, reg_covar=0, max_iter=STEPS, **given).fit(data)


def sklearn_answer(fit: Any, data: pd.DataFrame) -> Answer:
    return Answer.point(fit.score(data) * ROWS)


WORKLOAD = Workload(
    title=f"EM, {ROWS:,} × {WIDTH}, K = {K}, {STEPS} steps",
    data=generate,
    reference=lambda data: sklearn_answer(sklearn_fit(data, 0), data).summary,
    contenders=[
        FitCall(
            "posterity em",
            posterity_fit,
            lambda fit, _: Answer.point(fit.records["objective"][-1]),
            is_peer=False,
        ),
        FitCall("scikit-learn", sklearn_fit, sklearn_answer, own_environment=True),
    ],
    targets=[Target("posterity em", 2)],
    counts_ess=False,
)
