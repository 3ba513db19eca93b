"""Logistic regression on real, unscaled columns: Fair's 1978 survey, through statsmodels."""

from dataclasses import replace

import pandas as pd

from benchmarks.workload import Target
from benchmarks.workloads import logistic


def load() -> pd.DataFrame:
    from statsmodels.datasets import fair

    survey = fair.load_pandas()
    return survey.exog.assign(y=1 * (survey.endog > 0))


WORKLOAD = replace(
    logistic.WORKLOAD,
    title="Logistic regression, Fair's survey, 6,366 × 8",
    data=load,
    targets=[Target("posterity auto", None)],
)
