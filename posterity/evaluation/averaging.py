"""`po.average`."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from posterity.core.errors import FitWarning, InputError
from posterity.core.layout import Label
from posterity.core.predictive import Forecast
from posterity.core.spec import one_of, probability
from posterity.distributions.classes import ClassForecast
from posterity.distributions.counts import least_count
from posterity.evaluation.comparable import comparable
from posterity.evaluation.comparison import compare, evidence_columns
from posterity.fitting import Fit
from posterity.fitting.arguments import checked_seed
from posterity.fitting.fit_object import result_of
from posterity.fitting.prediction import table_with_medians
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.tables import Groups, TableSource, read_table
from posterity.tables.reading.categories import positions_among


def average(fits: Mapping[str, Fit], by: str = "stacking") -> "Average":
    """Mix the fits' predictions, weighted by "stacking" or by "evidence" under equal odds."""
    one_of("by", by, "stacking", "evidence")
    results = comparable(fits)
    classes = _all_classes(fits)
    for layout in (each.ready_made("Averaging")[1].design.layout for each in results.values()):
        known = (positions_among(classes, layout.classes) >= 0).all()
        if layout.response is None or bool(classes) != bool(layout.classes) or not known:
            raise InputError("Averaging needs regressions, or classifiers with the same labels.")
    if by == "stacking":
        return Average(fits, compare(fits)["weight"])
    if failed := [name for name, fit in fits.items() if not fit.ok]:
        warnings.warn(f"Do not trust the weights: {failed} failed a check.", FitWarning, 2)
    shares = evidence_columns(results, required=True)["probability"]
    return Average(fits, pd.Series(shares, pd.Index(list(fits), name="name"), name="weight"))


def _all_classes(fits: Mapping[str, Fit]) -> tuple[Label, ...]:
    """The union of the fits' classes. An ordinal fit may declare a level that no row has."""
    return max((result_of(fit).problem.observations.classes for fit in fits.values()), key=len)


class Average:
    """A mixture of fits. It has their `weights`, and predicts as a fit does."""

    def __init__(self, fits: Mapping[str, Fit], weights: pd.Series) -> None:
        self.weights, self._classes = weights, _all_classes(fits)
        used = weights[weights > 0]
        self._fits, self._shares = [fits[name] for name in used.index], used.to_numpy()

    def __repr__(self) -> str:
        shares = self.weights.rename_axis(None).to_string(float_format="{:.3f}".format)
        return f"An average of fits, with these weights:\n{shares}"

    def predict(
        self, new: TableSource, prob: float = 0.95, *, groups: Groups = "fitted"
    ) -> pd.DataFrame:
        """The columns of `Fit.predict`. Intervals are the mixture's own."""
        frame, prob = read_table(new), probability("prob", prob)
        results = [result_of(fit) for fit in self._fits]
        problems, tables = zip(*(each.ready_made("Averaging") for each in results), strict=True)
        inputs = [table.design.rows(frame, groups) for table in tables]
        complete = np.flatnonzero(np.all([rows.complete for rows in inputs], axis=0))
        labels, parts = [problem.data.layout.classes for problem in problems], []
        with single_threaded_blas():
            forecasters = [
                problem.forecaster(result.posterior)
                for problem, result in zip(problems, results, strict=True)
            ]
            pairs = zip(problems, results, strict=True)
            size = min(problem.rows_per_forecast(each.posterior.size) for problem, each in pairs)
            for at in blocks(len(complete), size) or [slice(0)]:
                each = [
                    f(rows.take(complete[at])) for f, rows in zip(forecasters, inputs, strict=True)
                ]
                if self._classes:
                    mixed = _mixed_classes(each, self._shares, labels, self._classes).table(prob)
                else:
                    mixed = _mixed(results, each, self._shares, prob)
                parts.append(pd.DataFrame(mixed))
        return pd.concat(parts).set_axis(complete).reindex(range(len(frame))).set_axis(frame.index)

    def predictive_draws(
        self, new: TableSource, seed: int | None = None, *, groups: Groups = "fitted"
    ) -> Array:
        """(draws, rows). Each draw comes from one fit, picked by its weight."""
        frame, rng = read_table(new), np.random.default_rng(checked_seed(seed))
        count = min(result_of(fit).posterior.size for fit in self._fits)
        parts = [
            rng.permutation(fit.predictive_draws(frame, checked_seed(rng), groups=groups))[:share]
            for fit, share in zip(self._fits, rng.multinomial(count, self._shares), strict=True)
        ]
        return rng.permutation(np.concatenate(parts))


def _mixed_classes(
    forecasts: Sequence[Forecast],
    shares: Array,
    labels: Sequence[tuple[Label, ...]],
    classes: tuple[Label, ...],
) -> ClassForecast:
    """`labels` are each forecast's own classes."""
    tables = [forecast.table(0.5) for forecast in forecasts]
    chances = np.zeros((len(tables[0]["label"]), len(classes)))
    for table, share, own in zip(tables, shares, labels, strict=True):
        for label, position in zip(own, positions_among(classes, own), strict=True):
            chances[:, position] += share * table[f"p[{label}]"]
    return ClassForecast(chances, classes)


def _mixed(
    results: Sequence[Result], forecasts: Sequence[Forecast], shares: Array, prob: float
) -> dict[str, Array]:
    tables = [table_with_medians(*pair, prob) for pair in zip(results, forecasts, strict=True)]
    names = "mean", "mean_sd", "sd", "lower", "upper"
    each = {name: np.array([table[name] for table in tables]) for name in names}
    mean = shares @ each["mean"]
    found = {"mean": mean}
    for name in ("mean_sd", "sd"):
        found[name] = np.sqrt(shares @ (each[name] ** 2 + (each["mean"] - mean) ** 2))
    goals = {"lower": (1 - prob) / 2, "upper": (1 + prob) / 2}
    goals |= {"median": 0.5} if np.isnan(mean).any() else {}
    for name, goal in goals.items():
        low, high = (
            each.get(name, each["lower"]).min(axis=0),
            each.get(name, each["upper"]).max(axis=0),
        )
        found[name] = _quantile(forecasts, shares, low, high, goal)
    return found


def _quantile(
    forecasts: Sequence[Forecast], shares: Array, low: Array, high: Array, goal: float
) -> Array:
    """Of the mixture. It lies between the lowest and the highest of the forecasts' own."""
    from scipy.optimize.elementwise import find_root

    tried, apart = low.copy(), np.flatnonzero(low < high)

    def cdf(y: Array, rows: Array) -> Array:
        tried[at := apart[rows.astype(int)]] = y
        return np.asarray(shares @ [forecast.cdf(tried)[at] for forecast in forecasts])

    ends, close = (low[apart], high[apart]), {"fatol": 1e-7 * min(goal, 1 - goal)}
    if forecasts[0].measure == "probability":
        high[apart] = least_count(cdf, ends[0] - 1, ends[1], goal)
    elif len(apart):
        rows = (np.arange(len(apart)),)
        root = find_root(lambda *at: cdf(*at) - goal, ends, args=rows, tolerances=close)
        # The forecasts' own quantiles are rounded, so the root may lie just outside them.
        high[apart] = np.where(root.success, root.x, np.where(root.f_bracket[0] > 0, *ends))
    return high
