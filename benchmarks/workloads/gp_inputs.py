"""A Gaussian process with ten inputs, on real data."""

import pandas as pd

from benchmarks import gp_point_fit
from benchmarks.workload import Target

ROWS = 300


def diabetes() -> pd.DataFrame:
    from sklearn.datasets import load_diabetes

    return load_diabetes(as_frame=True).frame.rename(columns={"target": "y"})


WORKLOAD = gp_point_fit.workload(
    f"Gaussian process, {ROWS} rows of the diabetes data, ten inputs",
    diabetes,
    ROWS,
    [Target("posterity auto", 0.1)],
)
