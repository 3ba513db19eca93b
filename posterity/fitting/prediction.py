"""Predictions for new rows, in blocks so that memory never holds rows × draws."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES, Posterior
from posterity.core.predictive import Forecast, Forecaster, Predictive
from posterity.core.rows import Rows
from posterity.core.spec import one_of
from posterity.fitting import expected, response_scale
from posterity.fitting.arguments import engine_for
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters, side_by_side
from posterity.numerics.buffers import keep_freed_memory
from posterity.numerics.pareto import is_set_by_few
from posterity.numerics.threads import blocks, parallel_map, single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.problems.problem import run_engine
from posterity.system.progress import tracked
from posterity.tables import Blocks, Groups, TableSource, open_table, read_table
from posterity.tables.writing import write_table

_QUADRATURE_NODES = 64  # roughly how many normals a closed form averages, in place of draws
_OF_THE_MEAN = "mean_lower", "mean_upper", "p_lower[", "p_upper["

type Scale = Literal["formula", "response"]


@dataclass(frozen=True)
class PredictOptions:
    """The settings of `Fit.predict`."""

    prob: float
    using: str = "posterior"
    groups: Groups = "fitted"
    mean_interval: bool = False
    scale: Scale = "formula"

    def __post_init__(self) -> None:
        one_of("scale", self.scale, "formula", "response")


def _is_own(result: Result, coords: object, groups: Groups) -> bool:
    """With no formula to read the new table, its columns go to the model's `pm.Data`."""
    own = result.table is None
    if own:
        one_of("groups, for your own PyMC model,", groups, "fitted")
    if coords is not None and not own:
        raise InputError(
            "coords= is for your own PyMC model. Here the new table's index labels the rows, "
            "so leave it out."
        )
    return own


def table(
    result: Result, new: TableSource, asked: PredictOptions, coords: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    if _is_own(result, coords, asked.groups):
        from posterity.fitting.own import prediction as own_prediction

        one_of("using, for your own PyMC model,", asked.using, "posterior")
        return own_prediction.table(result, new, coords, asked.prob, asked.mean_interval)
    if asked.mean_interval:
        expected.with_response(result, "mean_interval")
        one_of("using, with mean_interval,", asked.using, "posterior")
    back = response_scale.response_inverse(result) if asked.scale == "response" else None
    frame = read_table(new)
    rows = result.rows(frame, asked.groups)
    blank = result.posterior.kind == "point" and asked.using == "posterior"

    def columns(forecast: Forecast, at: Array) -> dict[str, Array]:
        if back is not None:
            found = response_scale.back_transformed(forecast, back, asked.prob, asked.mean_interval)
        else:
            found = table_with_medians(result, forecast, asked.prob)
            if asked.mean_interval:
                found |= _mean_interval(result, forecast, rows.take(at), asked.prob)
        unknown = [*forecast.intervals] if blank else []
        if expected.is_single_point(result):
            unknown += [name for name in found if name.startswith(_OF_THE_MEAN)]
        return found | {name: np.full_like(found[name], np.nan) for name in unknown}

    return by_block(result, rows, columns, asked.using).set_axis(frame.index)


def table_with_medians(result: Result, forecast: Forecast, prob: float) -> dict[str, Array]:
    """The forecast's table. Where a few draws dominate a row's moments, it has a `median`."""
    table = forecast.table(prob)
    if expected.mean_link(result) != "log" or result.posterior.kind == "point":
        return table
    if not (marks := ~(table["mean_sd"] < table["mean"])).any():
        return table
    with np.errstate(over="ignore"):
        marks[marks] = is_set_by_few(cast(Predictive, forecast).expected[:, marks])
    if not marks.any():
        return table
    moments = {name: np.where(marks, np.nan, table[name]) for name in ("mean", "mean_sd", "sd")}
    return table | moments | {"median": np.where(marks, forecast.table(1e-9)["lower"], np.nan)}


def _mean_interval(result: Result, forecast: Forecast, rows: Rows, prob: float) -> dict[str, Array]:
    problem = result.ready_made("Prediction")[0]
    if not (classes := problem.data.layout.classes):
        return dict(zip(_OF_THE_MEAN[:2], forecast.mean_interval(prob), strict=True))
    # A closed form knows only the average probabilities.
    ends = problem.predictive(result.posterior.draws, rows).mean_interval(prob)
    return {
        f"{name}{label}]": end[:, k]
        for k, label in enumerate(classes)
        for name, end in zip(_OF_THE_MEAN[2:], ends, strict=True)
    }


def in_blocks(result: Result, new: TableSource, asked: PredictOptions) -> Iterator[pd.DataFrame]:
    """All blocks have the same columns and types. Labels get one that holds missing values."""
    source, classes = open_table(new), result.ready_made("Streaming")[0].data.layout.classes
    columns = None
    for frame in source.each() if isinstance(source, Blocks) else [source]:
        found = table(result, frame, asked).reindex(columns=columns)
        columns = found.columns
        if "label" in found:
            found["label"] = found["label"].astype(pd.array(list(classes) or [0]).dtype)
        yield found


def write(result: Result, parts: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    write_table(parts, path, result.ready_made("Streaming")[1].design.reads)


def by_block(
    result: Result,
    rows: Rows,
    work: Callable[[Forecast, Array], dict[str, Array]],
    using: str = "posterior",
) -> pd.DataFrame:
    """Columns from `work(forecast, positions)` on the complete rows, with NaN in the others."""
    problem, _ = result.ready_made("Prediction")
    complete = np.flatnonzero(rows.complete)
    components = _QUADRATURE_NODES if result.posterior.closed_form else result.posterior.size
    tasks = blocks(len(complete), problem.rows_per_forecast(components)) or [slice(0)]
    keep_freed_memory()
    with single_threaded_blas():
        forecaster = _forecaster(result, using)
        results = parallel_map(
            lambda at: work(forecaster(rows.take(complete[at])), complete[at]), tasks
        )
        parts = list(tracked("Predicting", results, len(tasks)))
    joined = {
        name: np.concatenate(
            [
                part[name] if name in part else np.full(at.stop - at.start, np.nan)
                for part, at in zip(parts, tasks, strict=True)
            ]
        )
        for name in max(parts, key=len)
    }
    return pd.DataFrame(joined, complete).reindex(range(len(rows)))


def _forecaster(result: Result, using: str) -> Forecaster:
    problem, _ = result.ready_made("Prediction")
    posterior = result.posterior
    if using == "posterior":
        return problem.forecaster(posterior)
    shortcuts = problem.shortcuts(posterior)
    one_of("using", using, "posterior", "mean", "mode", "maximum_likelihood", *shortcuts)
    if using in shortcuts:
        return shortcuts[using]
    return problem.forecaster(Posterior(using, _point(problem, result, using), "point"))


def _point(problem: BoundModel, result: Result, using: str) -> Parameters:
    posterior = result.posterior
    if using != "mean":
        result.refuse_pooled(f"The {using}", "Plug in the mean.")
        engine = engine_for("map" if using == "mode" else "ml")
        point = run_engine(problem, engine, 1, np.random.default_rng(result.seed))
        if not point.ok:
            raise InputError(f"The search found no {using} to plug in. Plug in the mean.")
        return problem.arranged(point).draws
    means = dict(posterior.mean)
    if posterior.closed_form is not None:
        exact = iter(posterior.closed_form.moments()[0])
        for variable in filter(lambda variable: variable.reported, result.variables):
            shape = means[variable.name].shape
            means[variable.name] = np.fromiter(exact, float, len(variable.rows)).reshape(shape)
    return means


def mean_draws(
    result: Result, new: TableSource, seed: int, coords: Mapping[str, Any] | None, groups: Groups
) -> Array | Parameters:
    if _is_own(result, coords, groups):
        from posterity.fitting.own import prediction as own_prediction

        return own_prediction.draws(result, new, coords, seed, expected=True)
    return expected.at_rows(result, result.rows(read_table(new), groups, seed), seed)


def draws(
    result: Result,
    new: TableSource,
    seed: int,
    coords: Mapping[str, Any] | None,
    groups: Groups = "fitted",
) -> Array | Parameters:
    if _is_own(result, coords, groups):
        from posterity.fitting.own import prediction as own_prediction

        return own_prediction.draws(result, new, coords, seed)
    rng = np.random.default_rng(seed)
    problem, _ = result.ready_made("Drawing predictions")
    frame = read_table(new)
    if (size := result.posterior.size) * len(frame) > MOST_DRAWN_VALUES:
        raise InputError(
            f"{size:,} draws for {len(frame):,} rows are past the limit of "
            f"{MOST_DRAWN_VALUES:,} values. Pass the rows in smaller batches."
        )
    if not problem.is_bayesian:
        raise InputError("A point model has no predictive distribution to draw from.")
    rows, layout = result.rows(frame, groups, seed), problem.data.layout

    def drawn(some: Rows) -> Array:
        found = problem.predictive(result.posterior.draws, some).draw(rng)
        if rows.lacking is not None and layout.response is not None:
            found = np.where(some.complete, found, np.nan)
        if not layout.classes:
            return found
        labels, gaps = np.array(layout.classes)[np.nan_to_num(found).astype(int)], np.isnan(found)
        if gaps.any():
            labels = labels.astype(object)
            labels[gaps] = None
        return np.asarray(labels)

    # Correlated noise is drawn as a path, so a series stays in one block.
    series = rows.series.codes if rows.series else np.arange(len(rows))
    order = np.argsort(series, stable=True)
    block = series[order].searchsorted(series[order]) // problem.rows_per_block(size)
    tasks = np.split(order, np.flatnonzero(np.diff(block)) + 1)
    with single_threaded_blas():
        parts = ((at, drawn(rows.take(at))) for at in tracked("Drawing", tasks, len(tasks)))
        return side_by_side(parts, len(rows))
