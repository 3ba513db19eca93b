"""From draws of some quantities to the table that every call returns."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from posterity.core.errors import FitWarning
from posterity.fitting.expected import is_single_point
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.pareto import is_set_by_few


def summarised(
    result: Result, draws: Array, index: pd.Index, prob: float, bounded: bool = False
) -> pd.DataFrame:
    """`draws` is (S, rows). A point fit has no intervals.

    A mean that a few draws dominate is NaN, and the table then has the `median`. No draw of a
    `bounded` quantity lies far enough out for that.
    """
    if not result.posterior.ok:
        message = "Do not trust these figures: the fit failed a check."
        warnings.warn(message, FitWarning, skip_file_prefixes=(str(Path(__file__).parent),))
    columns = np.full((4, len(index)), np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        columns[0] = draws.mean(axis=0)
        if len(draws) > 1 and not is_single_point(result):
            columns[1] = draws.std(axis=0, ddof=1)
            columns[2:] = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    table = pd.DataFrame(columns.T, index, ["mean", "sd", "lower", "upper"])
    if not bounded and (unsettled := is_set_by_few(draws)).any():
        table.loc[unsettled, ["mean", "sd"]] = np.nan
        table["median"] = np.median(draws, axis=0)
    return table
