"""Fit monthly Mauna Loa CO₂ with a quadratic trend and a season, and score five-year forecasts."""

import numpy as np
import pandas as pd
from statsmodels.datasets import co2

import posterity as po
from benchmarks.markdown import table
from posterity.kernels import RBF, Linear, Matern32, Periodic
from posterity.priors import LogNormal

YEARS_AHEAD = 5
# Months in a row miss together, so one period alone says little. The data end with 2001.
TRIALS = (1997, "auto"), (1987, "map"), (1977, "map")
SEASON = Periodic(period=1, inputs="year") * RBF(LogNormal(np.log(50), 1), inputs="year")
MODEL = po.models.GaussianProcess(
    "co2 ~ year + I((year - 1980)**2)", kernel=Linear() + SEASON + Matern32(inputs="year")
)


def trial(months: pd.DataFrame, start: int, method: str) -> dict[str, str]:
    train = months[months["year"] < start]
    test = months[months["year"].between(start, start + YEARS_AHEAD)]
    fit = po.fit(MODEL, train, method, seed=1)
    found = fit.predict(test)
    return {
        "forecast from": str(start),
        "months fitted": str(len(train)),
        "method": method,
        "checks": "pass" if fit.ok else "fail",
        "RMSE, ppm": f"{np.sqrt(((found['mean'] - test['co2']) ** 2).mean()):.2f}",
        "mean width, ppm": f"{(found['upper'] - found['lower']).mean():.1f}",
        "95% intervals cover": f"{test['co2'].between(found['lower'], found['upper']).mean():.0%}",
    }


def main() -> None:
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    years = monthly.index.year + (monthly.index.month - 0.5) / 12
    months = pd.DataFrame({"year": years, "co2": monthly.to_numpy()})
    print(table([trial(months, start, method) for start, method in TRIALS]))


if __name__ == "__main__":
    main()
