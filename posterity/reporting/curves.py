"""The data, with what a fit predicts along one input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.core.spec import whole_number
from posterity.core.weights import weights_of
from posterity.fitting import Fit, prediction
from posterity.fitting.front import checked_probability, result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.problems.offers import offers
from posterity.reporting import canvas
from posterity.reporting.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.columns import Columns, Slice, dated
from posterity.reporting.response import Response

_STEPS = 600  # enough for forty years of a yearly cycle
_LEAST_STEPS = 150
_MOST_TICKS = 20
_FEW_LEVELS = 4
_MOST_ORDERED = 12
_CLASS_DRAWS = 1000
_OUTER, _INNER = 0.13, 0.32  # opacity


def curve(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    prob: float = 0.95,
) -> Figure:
    """The data, the fitted curve, and bands for the curve and for a new observation.

    There is one curve for each level of `by`. Other inputs are held `at` the given values, or
    else at their median or commonest level. A classifier's curve is a class probability,
    and successes are shown as a share of their trials.
    A group's effects are 0, unless `x`, `by` or `at` names its column.
    """
    result, prob = result_of(fit), checked_probability(prob)
    columns = Columns(result)
    layout, rows = columns.data.layout, columns.rows
    if layout.response is None:
        raise InputError("This model has no response to draw a curve of. Try ellipses or scores.")
    x = columns.chosen(
        "x", x, list(dict.fromkeys(columns.numbers + columns.names + columns.groups))
    )
    by = _splitter(columns, x, by, at)
    held, held_note = columns.held([x] if by is None else [x, by], at)
    levels, level_note = ([None], "") if by is None else columns.levels(by, len(COLOURS))
    ticks, tick_note = ([], "") if x in columns.numbers else columns.levels(x, _MOST_TICKS)
    if ticks and span is not None:
        raise InputError(f"{x!r} has levels, not a range, so leave out span.")
    alone = {name: columns.level_of(name, held[name]) for name in columns.groups if name in held}
    shown, areas, row_note = _dotted(columns, [(x, ticks), (by, levels), *alone.items()])
    if any(alone.values()):
        row_note = f"Only the rows of that {short(' and '.join(alone))} are shown. {row_note}"
    response = Response.of(columns)
    figure, (axes,) = canvas.panels()
    entries: dict[Any, Any] = {}
    for group, level in enumerate(levels):
        member = np.full(len(rows), True) if by is None else (rows[by] == level).to_numpy()
        own = shown[member[shown]]
        if ticks:
            shift = 0.7 * ((group + 0.5) / len(levels) - 0.5)
            grid, places = ticks, np.arange(len(ticks)) + shift
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(own)) / len(levels)
            across = pd.Index(ticks).get_indexer(rows[x].iloc[own]) + shift + jitter
        else:
            count = max(_STEPS // len(levels), _LEAST_STEPS)
            # A group's level may have one row, and borrows the rest of its curve from the others.
            places = columns.steps(
                rows[x] if by in columns.groups else rows[x][member], count, span
            )
            grid, across = list(places), rows[x].to_numpy()[own]
        new = pd.DataFrame({x: grid, **held, **({} if by is None else {by: level})})
        along = columns.slice(new, at)
        if len(layout.classes) > 2:
            lines = _class_lines(result, along.typical, prob)
            line, count = (
                lines[layout.classes[0]],
                _MOST_ORDERED if layout.ordered else len(COLOURS),
            )
            drawn = list(lines.values())[:count]
            tints = canvas.class_colours(len(drawn), layout.ordered)
            entries = dict(zip(lines, tints, strict=False))
            if ticks:
                _classes_by_level(axes, columns, x, ticks, drawn, tints, alone)
                row_note = "Crosses are the shares among a level's rows."
                held_note = held_note.replace("the dots", "those rows")
            else:
                for k, (each, tint) in enumerate(zip(drawn, tints, strict=True)):
                    _draw(axes, places, each, tint, 0, len(drawn) * (1 + layout.ordered))
                    mine = response.values[own] == k
                    height = np.full(mine.sum(), -0.04 - 0.03 * k)
                    rug = {"marker": "|", "linewidths": 1} if columns.data.weights is None else {}
                    sizes = areas[own][mine]
                    canvas.dots(axes, across[mine], height, tint, len(shown), sizes, **rug)
                axes.set_yticks([y for y in axes.get_yticks() if 0 <= y <= axes.get_ylim()[1]])
            if len(lines) > count:
                level_note = f"Shows the first {count} of {len(lines)} classes."
        else:
            if layout.classes:
                line = _class_lines(result, along.typical, prob)[layout.classes[-1]]
            else:
                line = _response_line(result, along, prob)
            if (trials := columns.observations.trials(along.typical)) is not None:
                line = line.div(trials, axis="index")
            if by in columns.groups and len(levels) > _FEW_LEVELS:  # so many would hide the curves
                line = line.drop(columns=["lower", "upper"], errors="ignore")
            faint = {"alpha": 0.3, "s": 6} if ticks else {}  # so that dots do not hide the bars
            response.scatter(axes, across, own, colour(group), len(shown), areas, **faint)
            _draw(axes, places, line, colour(group), len(ticks) * len(levels), len(levels))
            entries |= {} if by is None else {level: colour(group)}
    if ticks:
        canvas.name_ticks(axes, ticks)
    axes.set(xlabel=short(x), ylabel=response.label)
    dated(axes)
    canvas.legend(figure, entries, layout.response if len(layout.classes) > 2 else by)
    notes = _bands(line, prob), _others(along, line), response.note, held_note
    return canvas.finished(figure, *notes, level_note, tick_note, row_note, of=result)


def function_draws(
    fit: Fit,
    x: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    draws: int = 10,
    prior: bool = False,
    seed: int | None = None,
) -> Figure:
    """Whole functions from a Gaussian process's posterior, or its `prior`, over the data."""
    result, draws = result_of(fit), whole_number("draws", draws, most=200)
    if "function_draws" not in offers(fit.model):
        raise InputError("This fit has no function_draws, as a Gaussian process has. Try curve.")
    columns = Columns(result)
    x = columns.chosen("x", x, columns.numbers)
    held, held_note = columns.held([x], at)
    grid = columns.steps(columns.rows[x], _STEPS, span)
    seed = result.seed if seed is None else seed
    functions = fit.function_draws(pd.DataFrame({x: grid, **held}), draws, prior, seed)
    shown, row_note = canvas.sampled(len(columns.rows))
    figure, (axes,) = canvas.panels()
    canvas.dots(axes, columns.rows[x].to_numpy()[shown], columns.data.y[shown], GREY, len(shown))
    axes.plot(grid, functions.T, color=colour(0), linewidth=0.9, alpha=0.6)
    axes.set(xlabel=short(x), ylabel=short(columns.data.layout.response, 40))
    dated(axes)
    note = f"{draws} functions from the {'prior' if prior else 'posterior'}, without noise."
    return canvas.finished(figure, note, held_note, row_note, of=result)


def _splitter(columns: Columns, x: str, by: str | None, at: Mapping[str, Any] | None) -> str | None:
    """The user's category, or else the first that has few levels."""
    if len(columns.data.layout.classes) > 2:
        if by is not None:
            raise InputError("There is already a curve for each class. Choose a level with at=.")
        return None
    categories = [name for name in columns.names if name != x and name not in columns.numbers]
    if by is not None:
        return columns.chosen("by", by, categories + [name for name in columns.groups if name != x])
    free = [name for name in categories if not (isinstance(at, Mapping) and name in at)]
    return next((name for name in free if columns.rows[name].nunique() <= _FEW_LEVELS), None)


def _wanted(columns: Columns, levels: list[tuple[str | None, list[Any]]]) -> Array:
    wanted = np.full(len(columns.rows), True)
    for name, own in levels:
        if name is not None and own:
            wanted &= columns.rows[name].isin(own).to_numpy()
    return wanted


def _dotted(
    columns: Columns, levels: list[tuple[str | None, list[Any]]]
) -> tuple[Array, Array, str]:
    """As `sampled_by_weight`, among the rows of the levels that are drawn."""
    weights = columns.data.weights
    among, areas = np.flatnonzero(_wanted(columns, levels)), np.ones(len(columns.rows))
    if not len(among):
        return among, areas, ""
    shown, areas[among], note = canvas.sampled_by_weight(
        None if weights is None else weights[among], len(among)
    )
    return among[shown], areas, note


def _response_line(result: Result, along: Slice, prob: float) -> pd.DataFrame:
    """`mean`; `low` and `high` for the curve; `lower` and `upper` for a new observation."""

    def columns(forecast: Forecast, _: Array) -> dict[str, Array]:
        table = forecast.table(prob)
        # As in `predict`, a point fit has intervals only if it integrates the function out.
        if result.posterior.kind == "point" and "lower" in forecast.intervals:
            return {"mean": table["mean"]}
        low, high = forecast.mean_interval(prob)
        return {n: table[n] for n in ("mean", "lower", "upper")} | {"low": low, "high": high}

    line = prediction.by_block(result, along.typical, columns)
    if along.others and "lower" in line:  # the dots scatter by their groups' effects too
        wider = prediction.by_block(result, along.unseen, lambda f, _: f.table(prob))
        line[["lower", "upper"]] = wider[["lower", "upper"]]
    return line.dropna(axis="columns", how="all")


def _class_lines(result: Result, rows: Rows, prob: float) -> dict[Any, pd.DataFrame]:
    problem, _ = result.ready_made("This plot")
    table = prediction.by_block(result, rows, lambda forecast, _: forecast.table(prob))
    lines = {c: pd.DataFrame({"mean": table[f"p[{c}]"]}) for c in problem.data.layout.classes}
    if result.posterior.kind != "point":
        draws = result.posterior.thinned(_CLASS_DRAWS).draws
        each = problem.predictive(draws, rows).expected
        ends = np.quantile(each, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        for k, line in enumerate(lines.values()):
            line["low"], line["high"] = ends[..., k]
    return lines


def _draw(axes: Any, x: Array, line: pd.DataFrame, tint: str, bars: int, curves: int = 1) -> None:
    """A line with bands, or if the plot has `bars`, a point and bars at each x."""
    for low, high, alpha in (("lower", "upper", _OUTER), ("low", "high", _INNER)):
        if low in line and bars:
            width = min(8, 200 / bars)
            axes.vlines(x, line[low], line[high], color=tint, alpha=1.5 * alpha, linewidth=width)
        elif low in line:
            thin = alpha if curves <= _FEW_LEVELS else alpha * 2.5 / curves  # they pile up
            axes.fill_between(x, line[low], line[high], color=tint, alpha=thin, linewidth=0)
    marks = {"linestyle": "", "marker": "o", "mec": "black"} if bars else {"linewidth": 1.6}
    axes.plot(x, line["mean"], color=tint, **marks)


def _classes_by_level(
    axes: Any,
    columns: Columns,
    x: str,
    ticks: list[Any],
    lines: list[pd.DataFrame],
    tints: list[str],
    alone: Mapping[str, list[Any]],
) -> None:
    """Side by side at each level, with the share that its rows have."""
    wanted = _wanted(columns, [(x, ticks), *alone.items()])
    at = pd.Index(ticks).get_indexer(columns.rows[x][wanted])
    weights, y = weights_of(columns.data)[wanted], columns.data.y[wanted]
    totals = np.bincount(at, weights, len(ticks))
    for k, (line, tint) in enumerate(zip(lines, tints, strict=True)):
        places = np.arange(len(ticks)) + 0.7 * ((k + 0.5) / len(lines) - 0.5)
        _draw(axes, places, line, tint, len(ticks) * len(lines))
        shares = np.bincount(at, weights * (y == k), len(ticks)) / np.where(totals, totals, np.nan)
        axes.scatter(places, shares, s=22, marker="x", color=tint, linewidths=1, zorder=3)


def _others(along: Slice, line: pd.DataFrame) -> str:
    return along.note + " The light band is for a new level." * bool(
        along.others and "lower" in line
    )


def _bands(line: pd.DataFrame, prob: float) -> str:
    share = f"{100 * prob:.4g}%"
    if "lower" in line:
        return f"Dark band: {share} for the mean. Light band: {share} for a new observation."
    return f"Band: {share} for the mean." if "low" in line else "A point fit has no bands."
