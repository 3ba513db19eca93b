"""Maximum evidence for a Gaussian process, from the same two starts as scikit-learn."""

from typing import Any

import pandas as pd

from benchmarks.workload import Answer, FitCall, Target, Workload
from benchmarks.workloads.gp import NAMES, generate

ROWS = 2000
STARTS = (1.0, 1.0, 0.5), (3.0, 1.0, 0.1)


def posterity_fit(data: pd.DataFrame, seed: int) -> Any:
    import posterity as po

    starts = [dict(zip(NAMES, start, strict=True)) for start in STARTS]
    return po.fit(po.models.GaussianProcess("y ~ x", mean=0.0, starts=starts), data, "ml", seed)


def sklearn_fit(data: pd.DataFrame, seed: int) -> float:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    kernels = [amplitude**2 * RBF(length) + WhiteKernel(sd**2) for length, amplitude, sd in STARTS]
    fits = (GaussianProcessRegressor(kernel).fit(data[["x"]], data["y"]) for kernel in kernels)
    return max(fit.log_marginal_likelihood_value_ for fit in fits)


WORKLOAD = Workload(
    title=f"Gaussian process, {ROWS:,} rows, maximum evidence from {len(STARTS)} starts",
    data=lambda: generate(ROWS),
    reference=lambda data: Answer.point(sklearn_fit(data, 0)).summary,
    contenders=[
        FitCall(
            "posterity ml",
            posterity_fit,
            lambda fit, _: Answer.point(fit.log_marginal_likelihood(), fit.ok),
            is_peer=False,
        ),
        FitCall(
            "scikit-learn", sklearn_fit, lambda value, _: Answer.point(value), own_environment=True
        ),
    ],
    targets=[Target("posterity ml", 2)],
    counts_ess=False,
)
