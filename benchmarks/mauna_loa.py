"""Fit monthly Mauna Loa CO₂ with a trend and a season, and score the last five years."""

import time

import numpy as np
import pandas as pd
from statsmodels.datasets import co2

import posterity as po
from posterity.kernels import RBF, Matern32, Periodic
from posterity.priors import LogNormal

HELD_OUT_MONTHS = 60


def main() -> None:
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    years = monthly.index.year + (monthly.index.month - 0.5) / 12
    table = pd.DataFrame({"year": years, "co2": monthly.to_numpy()})
    train, test = table[:-HELD_OUT_MONTHS], table[-HELD_OUT_MONTHS:]
    decades = LogNormal(np.log(50), 1)
    kernel = RBF(decades) + Periodic(period=1) * RBF(decades) + Matern32()
    start = time.perf_counter()
    fit = po.fit(po.models.GaussianProcess("co2 ~ year", kernel=kernel), train, seed=1)
    print(f"{fit}\n\nFitted in {time.perf_counter() - start:.0f} s")
    found = fit.predict(test)
    print(f"RMSE {np.sqrt(((found['mean'] - test['co2']) ** 2).mean()):.2f} ppm")
    print(f"95% intervals cover {test['co2'].between(found['lower'], found['upper']).mean():.0%}")


if __name__ == "__main__":
    main()
