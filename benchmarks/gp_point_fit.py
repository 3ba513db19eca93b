"""A Gaussian process's whole posterior, beside scikit-learn's point fit.

The two give different kinds of answer, so each is judged by its error on held-out rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import Answer, FitCall, Target, Workload

LOG_RMSE_UNIT = 0.2  # the tolerance of 0.15 units is then 3% of the error


def workload(
    title: str, data: Callable[[], pd.DataFrame], rows: int, targets: list[Target]
) -> Workload:
    """The first `rows` are fitted, and the others held out."""

    def posterity_fit(data: pd.DataFrame, seed: int) -> Any:
        import posterity as po

        return po.fit(po.models.GaussianProcess("y ~ ."), data[:rows], seed=seed)

    def sklearn_fit(data: pd.DataFrame, seed: int) -> Any:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

        x, y = data[:rows].drop(columns="y"), data["y"][:rows]
        kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel()
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)

    def held_out(predicted: Any, data: pd.DataFrame, ok: bool = True) -> Answer:
        errors = np.asarray(predicted) - data["y"][rows:].to_numpy()
        return Answer.point(np.log(np.mean(errors**2)) / 2, ok, LOG_RMSE_UNIT)

    def read_posterity(fit: Any, data: pd.DataFrame) -> Answer:
        return held_out(fit.predict(data[rows:])["mean"], data, fit.ok)

    def read_sklearn(fit: Any, data: pd.DataFrame) -> Answer:
        return held_out(fit.predict(data[rows:].drop(columns="y")), data)

    own = FitCall("posterity auto", posterity_fit, read_posterity, is_peer=False)
    peer = FitCall("scikit-learn", sklearn_fit, read_sklearn, own_environment=True)
    return Workload(
        title=title,
        data=data,
        reference=lambda data: read_sklearn(sklearn_fit(data, 0), data).summary,
        contenders=[own, peer],
        targets=targets,
        counts_ess=False,
    )
