"""The table of estimates."""

import numpy as np
import pandas as pd

from posterity.core.variables import reported_draws, reported_rows
from posterity.fitting.result import Result
from posterity.numerics.threads import single_threaded_blas


def summarise(result: Result, prob: float) -> pd.DataFrame:
    posterior = result.posterior.summarised
    tails = (1 - prob) / 2, (1 + prob) / 2
    draws = reported_draws(result.variables, posterior.draws)
    with single_threaded_blas(), np.errstate(all="ignore"):
        if (exact := posterior.closed_form) is not None:
            columns = [*exact.moments(), *map(exact.quantile, tails)]
        elif posterior.kind == "point":
            columns = [draws.mean(axis=0), *np.full((3, draws.shape[1]), np.nan)]
        else:
            columns = [draws.mean(axis=0), draws.std(axis=0, ddof=1), *np.quantile(draws, tails, 0)]
    estimates = dict(zip(("mean", "sd", "lower", "upper"), columns, strict=True))
    index = pd.Index(reported_rows(result.variables), name="parameter")
    return pd.DataFrame({**estimates, **posterior.diagnostics}, index)
