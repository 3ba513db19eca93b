"""How far `fit.predict` is from the plain average over every draw, in Monte Carlo errors."""

from typing import Any

import numpy as np
import pandas as pd

_ROUNDING = 1e-6  # relative. Where all draws agree to six digits, so need the answers only


def errors(fit: Any, new: pd.DataFrame, prob: float = 0.95) -> pd.DataFrame:
    """A row for each of `new`, and a column for each number that `predict` gives."""
    from posterity.fitting.fit_object import result_of
    from posterity.numerics.threads import single_threaded_blas

    found, result = fit.predict(new, prob), result_of(fit)
    with single_threaded_blas():
        each = result.problem.predictive(result.posterior.draws, result.rows(new))

    def in_errors(missed: np.ndarray, values: np.ndarray, size: Any) -> np.ndarray:
        own = result.posterior.monte_carlo_error(values)
        return np.abs(missed) / (own + _ROUNDING * np.abs(size) + 1e-150)

    def of_average(answer: Any, values: np.ndarray, size: Any = None) -> np.ndarray:
        return in_errors(answer - values.mean(axis=0), values, answer if size is None else size)

    expected, table = each.expected, {}
    for k, name in enumerate(found.filter(like="p[")):
        table[name] = of_average(found[name], expected[..., k])
    if "log_density" in found:
        ratios = np.exp(each.log_likelihood(None) - found["log_density"].to_numpy())
        table["log_density"] = of_average(1, ratios)
    if "mean" in found:
        squares = (expected - expected.mean(axis=0)) ** 2 + getattr(each, "function_variance", 0)
        table["mean"] = of_average(found["mean"], expected, found["mean_sd"])
        table["mean_sd"] = of_average(found["mean_sd"] ** 2, squares)
        finite = np.isfinite(noise := each.residual_variance).all(axis=0)
        whole = np.where(finite, squares + noise, 0)
        table["sd"] = of_average(found["sd"].where(finite, 0) ** 2, whole)
        goals = {"lower": (1 - prob) / 2, "upper": (1 + prob) / 2}
        for name, goal in (goals | {"median": 0.5} if "median" in found else goals).items():
            # An end is right if the cdf steps over the goal there: at a count, or between floats.
            end = found[name].to_numpy()
            step = (1e-14 * np.abs(end) + 1e-300) * (each.measure == "density")
            below, up_to = each.masses(end - step)[0], each.masses(end + step)[:2].sum(axis=0)
            sides = (below.mean(axis=0) - goal, below), (goal - up_to.mean(axis=0), up_to)
            table[name] = np.maximum(*(in_errors(gap.clip(0), v, 1 - prob) for gap, v in sides))
    if "median" in found:  # a row has either its moments or its median
        has_median, median = found["median"].notna(), table.pop("median")
        table |= {n: np.where(has_median, median, table[n]) for n in ("mean", "mean_sd", "sd")}
    return pd.DataFrame(table)
