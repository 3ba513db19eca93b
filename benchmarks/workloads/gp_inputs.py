"""A Gaussian process with ten inputs: the whole posterior, beside scikit-learn's point fit.

The two give different kinds of answer, so each is judged by its error on the held-out rows.
"""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import Answer, FitCall, Target, Workload

ROWS = 300
RMSE_UNIT = 10.0  # the tolerance of 0.15 units is then 3% of the error


def diabetes() -> pd.DataFrame:
    from sklearn.datasets import load_diabetes

    return load_diabetes(as_frame=True).frame


def posterity_fit(data: pd.DataFrame, seed: int) -> Any:
    import posterity as po

    return po.fit(po.models.GaussianProcess("target ~ ."), data[:ROWS], seed=seed)


def sklearn_fit(data: pd.DataFrame, seed: int) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    x, y = data[:ROWS].drop(columns="target"), data["target"][:ROWS]
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel()
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)


def held_out(predicted: Any, data: pd.DataFrame, ok: bool = True) -> Answer:
    errors = np.asarray(predicted) - data["target"][ROWS:].to_numpy()
    return Answer.point(np.sqrt(np.mean(errors**2)), ok, RMSE_UNIT)


def read_posterity(fit: Any, data: pd.DataFrame) -> Answer:
    return held_out(fit.predict(data[ROWS:])["mean"], data, fit.ok)


def read_sklearn(fit: Any, data: pd.DataFrame) -> Answer:
    return held_out(fit.predict(data[ROWS:].drop(columns="target")), data)


WORKLOAD = Workload(
    title=f"Gaussian process, {ROWS} rows of the diabetes data, ten inputs",
    data=diabetes,
    reference=lambda data: read_sklearn(sklearn_fit(data, 0), data).summary,
    contenders=[
        FitCall("posterity auto", posterity_fit, read_posterity, is_peer=False),
        FitCall("scikit-learn", sklearn_fit, read_sklearn, own_environment=True),
    ],
    targets=[Target("posterity auto", 0.1)],
    counts_ess=False,
)
