"""How much the members of a bagged fit differ."""

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.system.progress import tracked
from posterity.tables import TableSource


def spread(result: Result, new: TableSource, prob: float) -> pd.DataFrame:
    if not result.posterior.is_bagged:
        raise InputError(
            f"spread is for a fit by method 'bootstrap', not {result.posterior.method!r}. "
            "A posterior's doubt about the mean is mean_sd, in predict."
        )
    if result.ready_made("spread")[0].layout.response is None:
        raise InputError("This model has no response whose prediction could vary. Use predict.")
    return result.fitted.by_row(new, lambda rows: over_members(result, rows, prob))


def over_members(result: Result, rows: Rows, prob: float) -> dict[str, Array]:
    """The columns of `Fit.spread`, at complete rows."""
    problem, posterior = result.ready_made("spread")[0], result.posterior
    tasks = blocks(len(rows), problem.rows_per_block(posterior.size)) or [slice(0)]
    parts = []
    with single_threaded_blas():
        for at in tracked("Predicting", tasks, len(tasks)):
            each = problem.predictive(posterior.draws, rows.take(np.arange(len(rows))[at])).expected
            ends = np.quantile(each, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            parts.append(np.array([each.mean(axis=0), each.std(axis=0, ddof=1), *ends]))
    found = np.concatenate(parts, axis=1)
    if not (classes := problem.data.layout.classes):
        return dict(zip(("mean", "sd", "lower", "upper"), found, strict=True))
    return {
        f"{name}[{label}]": values[:, k]
        for k, label in enumerate(classes)
        for name, values in zip(("p", "sd", "lower", "upper"), found, strict=True)
    }
