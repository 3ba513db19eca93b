"""What a fit predicts along a slice: a mean with its bands, and whole plausible curves.

A line is a table. It has `mean`, and may have `low` and `high` for that mean, and `lower` and
`upper` for a new observation.
"""

from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.fitting import Fit, bagging, prediction
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots.canvas import BAND_DRAWS, LATENT_DRAWS
from posterity.reporting.plots.input_columns import Slice
from posterity.reporting.plots.series import Series


def response_line(result: Result, along: Slice, prob: float) -> pd.DataFrame:
    if result.posterior.is_bagged:
        found = bagging.over_members(result, along.typical, prob)
        return pd.DataFrame({"mean": found["mean"], "low": found["lower"], "high": found["upper"]})

    def columns(forecast: Forecast, _: Array) -> dict[str, Array]:
        table = prediction.table_with_medians(result, forecast, prob)
        if "median" in table:  # a few draws dominate the curves' mean, so their median is drawn
            table["mean"] = forecast.mean_interval(0)[0]
        # As in `predict`, a point fit has intervals only if it integrates the function out.
        if result.posterior.kind == "point" and "lower" in forecast.intervals:
            return {"mean": table["mean"]}
        low, high = forecast.mean_interval(prob)
        return {n: table[n] for n in ("mean", "lower", "upper")} | {"low": low, "high": high}

    if result.ready_made("This plot")[0].has_latent_function:
        result = result.thinned(LATENT_DRAWS)
    line = prediction.by_block(result, along.typical, columns)
    if along.others and "lower" in line:  # the dots scatter by their groups' effects too
        wider = prediction.by_block(
            result.thinned(BAND_DRAWS), along.unseen, lambda f, _: f.table(prob)
        )
        line[["lower", "upper"]] = wider[["lower", "upper"]]
    return line.dropna(axis="columns", how="all")


def class_lines(result: Result, rows: Rows, prob: float) -> dict[Any, pd.DataFrame]:
    problem, _ = result.ready_made("This plot")
    table = prediction.by_block(result, rows, lambda forecast, _: forecast.table(prob))
    lines = {c: pd.DataFrame({"mean": table[f"p[{c}]"]}) for c in problem.data.layout.classes}
    if result.posterior.kind != "point" or result.posterior.is_bagged:
        draws = result.posterior.thinned(BAND_DRAWS).draws
        each = problem.predictive(draws, rows).expected
        ends = np.quantile(each, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        for k, line in enumerate(lines.values()):
            line["low"], line["high"] = ends[..., k]
    return lines


def plausible(fit: Fit, series: list[Series], count: int, seed: int) -> list[Array]:
    """For each series, (count, places) or (count, places, classes). A draw is shared by all."""
    result = result_of(fit)
    problem, posterior = result.ready_made("This plot")[0], result.posterior
    if not count:
        shape = (classes,) if (classes := len(problem.data.layout.classes)) else ()
        return [np.empty((0, len(each.places), *shape)) for each in series]
    # A Gaussian process's parameters alone do not fix its function.
    if "function_draws" in result_of(fit).offers and not posterior.is_bagged:
        joint = fit.function_draws(pd.concat([each.new for each in series]), count, seed=seed)
        return np.split(joint, len(series), axis=1)
    if posterior.kind == "point" and not posterior.is_bagged:
        raise InputError(
            f"This {posterior.method} fit has only one curve. Leave out draws, or fit a posterior, "
            "or use method 'bootstrap'."
        )
    chosen = np.random.default_rng(seed).permutation(posterior.size)[:count]
    draws = {name: values[chosen] for name, values in posterior.draws.items()}
    return [problem.predictive(draws, each.along.typical).expected for each in series]
