"""The data, with what a fit predicts along one input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import probability, whole_number
from posterity.core.weights import weights_of
from posterity.fitting import Fit
from posterity.fitting.arguments import checked_seed
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import Columns, dated
from posterity.reporting.plots.lines import class_lines, plausible, response_line
from posterity.reporting.plots.response_axis import Response
from posterity.reporting.plots.series import FEW_LEVELS, STEPS, Arrangement, dodge

_MOST_ORDERED = 12
_MOST_DRAWS = 200
_FEW_DOTS, _RUG_STEP = 150, 0.025
_OUTER, _INNER = 0.13, 0.32  # opacity


class _Drawn(NamedTuple):
    """What the legend and the notes need to know."""

    title: str | None
    entries: dict[Any, str]
    line: pd.DataFrame
    """Any one of the lines, since all have the same bands."""
    notes: tuple[str, ...]


def curve(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    prob: float = 0.95,
    draws: int = 0,
    seed: int | None = None,
) -> Figure:
    """The data, the fitted curve, and bands for the curve and for a new observation.

    There is one curve for each level of `by`. Other inputs are held `at` the given values, or
    else at their median or commonest level. A classifier's curve is a class probability,
    successes are shown as a share of their trials, and counts under an exposure as rates.
    A group's effects are 0, unless `x`, `by` or `at` names its column.
    `draws` adds so many plausible curves: from the posterior, or from a bagged fit's members.
    """
    result, prob = result_of(fit), probability("prob", prob)
    draws = whole_number("draws", draws, least=0, most=_MOST_DRAWS)
    seed = result.seed if seed is None else checked_seed(seed)
    columns = Columns(result)
    if columns.data.layout.response is None:
        raise InputError("This model has no response to draw a curve of. Try ellipses or scores.")
    plan = Arrangement(columns, x, by, at, span)
    response = Response.of(columns, plan.x)
    samples = plausible(fit, plan.series, draws, seed)
    figure, (axes,) = canvas.panels()
    draw = _each_class if len(columns.data.layout.classes) > 2 else _each_level
    drawn = draw(axes, result, plan, response, samples, prob)
    if plan.ticks:
        canvas.name_ticks(axes, plan.ticks)
    axes.set(xlabel=short(plan.x), ylabel=response.label)
    dated(axes)
    canvas.legend(figure, drawn.entries, drawn.title)
    along = plan.series[-1].along
    others = along.note + " The light band is for a new level." * bool(
        along.others and "lower" in drawn.line
    )
    bands, thin = _band_note(result, drawn.line, prob), _draws_note(result, len(samples[0]))
    return canvas.finished(figure, bands, thin, others, response.note, *drawn.notes, of=result)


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
    result, draws = result_of(fit), whole_number("draws", draws, most=_MOST_DRAWS)
    if "function_draws" not in result_of(fit).offers:
        raise InputError(
            "This fit has no function_draws, as a Gaussian process has. Try curve(fit, draws=10)."
        )
    columns = Columns(result)
    x = columns.chosen("x", x, columns.numbers)
    held, held_note = columns.held([x], at)
    grid = columns.steps(columns.rows[x], STEPS, span)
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


def _each_level(
    axes: Any,
    result: Result,
    plan: Arrangement,
    response: Response,
    samples: list[Array],
    prob: float,
) -> _Drawn:
    """For a number, or the later of two classes: a curve for each level of `by`."""
    columns, count = plan.columns, len(plan.series)
    classes = columns.data.layout.classes
    is_crowded = plan.ticks and len(plan.shown) > _FEW_DOTS  # they would hide the bars
    faint = {"alpha": 0.3, "s": 6} if is_crowded else {}
    for k, series in enumerate(plan.series):
        thin = samples[k]
        if classes:
            line, thin = class_lines(result, series.along.typical, prob)[classes[-1]], thin[..., -1]
        else:
            line = response_line(result, series.along, prob)
        if (divisor := response.divisor(series.along.typical)) is not None:
            line, thin = line.div(divisor, axis="index"), thin / divisor
        if plan.by in columns.groups and count > FEW_LEVELS:  # so many would hide the curves
            line = line.drop(columns=["lower", "upper"], errors="ignore")
        dots = response
        if classes and not plan.ticks:  # outcomes of 0 and 1 would hide those of other levels
            apart = (2 * response.values - 1) * _RUG_STEP * k
            dots = replace(response, values=response.values + apart)
        dots.scatter(
            axes, series.across, series.rows, colour(k), len(plan.shown), plan.areas, **faint
        )
        _draw(axes, series.places, line, thin, colour(k), len(plan.ticks) * count, count)
    entries = {each.level: colour(k) for k, each in enumerate(plan.series) if plan.by is not None}
    notes = plan.held_note, plan.level_note, plan.tick_note, plan.row_note
    return _Drawn(plan.by, entries, line, notes)


def _each_class(
    axes: Any,
    result: Result,
    plan: Arrangement,
    response: Response,
    samples: list[Array],
    prob: float,
) -> _Drawn:
    """For three classes or more: a curve for each."""
    layout, (series,), (thin,) = plan.columns.data.layout, plan.series, samples
    lines = class_lines(result, series.along.typical, prob)
    count = min(len(lines), _MOST_ORDERED if layout.ordered else len(COLOURS))
    entries = dict(zip(lines, canvas.class_colours(count, layout.ordered), strict=False))
    for k, (label, tint) in enumerate(entries.items()):
        places = series.places + dodge(k, count) if plan.ticks else series.places
        bars, curves = len(plan.ticks) * count, count * (1 + layout.ordered)
        _draw(axes, places, lines[label], thin[..., k], tint, bars, curves)
        if plan.ticks:
            shares = _shares(plan, k)
            axes.scatter(places, shares, s=22, marker="x", color=tint, linewidths=1, zorder=3)
        else:
            _rug(axes, plan, response.values[series.rows] == k, -0.04 - 0.03 * k, tint)
    held, rows = plan.held_note, plan.row_note
    if plan.ticks:
        held = held.replace("the dots", "those rows")
        rows = "Crosses are the shares among a level's rows."
    else:
        axes.set_yticks([y for y in axes.get_yticks() if 0 <= y <= axes.get_ylim()[1]])
    some = f"Shows the first {count} of {len(lines)} classes." * (count < len(lines))
    notes = held, some, plan.tick_note, rows
    return _Drawn(layout.response, entries, lines[layout.classes[0]], notes)


def _shares(plan: Arrangement, label: int) -> Array:
    """The share of one class among the rows at each tick."""
    data, wanted, count = plan.columns.data, plan.wanted, len(plan.ticks)
    at = pd.Index(plan.ticks).get_indexer(plan.columns.rows[plan.x][wanted])
    weights = weights_of(data)[wanted]
    totals = np.bincount(at, weights, count)
    own = np.bincount(at, weights * (data.y[wanted] == label), count)
    return np.asarray(own / np.where(totals, totals, np.nan))


def _rug(axes: Any, plan: Arrangement, mine: Array, height: float, tint: str) -> None:
    (series,) = plan.series
    style = {"marker": "|", "linewidths": 1} if plan.columns.data.weights is None else {}
    heights, areas = np.full(mine.sum(), height), plan.areas[series.rows][mine]
    canvas.dots(axes, series.across[mine], heights, tint, len(plan.shown), areas, **style)


def _draw(
    axes: Any, x: Array, line: pd.DataFrame, thin: Array, tint: str, bars: int, curves: int
) -> None:
    """A line with bands and `thin` curves, or if the plot has `bars`, marks and bars at each x."""
    for low, high, alpha in (("lower", "upper", _OUTER), ("low", "high", _INNER)):
        if low in line and bars:
            width = min(8, 200 / bars)
            axes.vlines(x, line[low], line[high], color=tint, alpha=1.5 * alpha, linewidth=width)
        elif low in line:
            faint = alpha if curves <= FEW_LEVELS else alpha * 2.5 / curves  # they pile up
            axes.fill_between(x, line[low], line[high], color=tint, alpha=faint, linewidth=0)
    marks = {"linestyle": "", "marker": "o", "mec": "black"} if bars else {"linewidth": 1.6}
    axes.plot(x, line["mean"], color=tint, **marks)
    if len(thin):
        dashes = {"linestyle": "", "marker": "_", "markersize": 16} if bars else {}
        alpha = min(0.7, 3 / len(thin) ** 0.5)
        axes.plot(x, thin.T, color=tint, linewidth=0.6, alpha=alpha, zorder=1.5, **dashes)


def _band_note(result: Result, line: pd.DataFrame, prob: float) -> str:
    share = f"{100 * prob:.4g}%"
    if result.posterior.is_bagged:
        return f"Band: {share} of the fits to resamples."
    if "lower" in line:
        return f"Dark band: {share} for the mean. Light band: {share} for a new observation."
    return f"Band: {share} for the mean." if "low" in line else "A point fit has no bands."


def _draws_note(result: Result, count: int) -> str:
    source = "the fits to resamples" if result.posterior.is_bagged else "the posterior"
    return f"Thin lines: {count} drawn from {source}." * bool(count)
