"""Means, contrasts and slopes, as dots with intervals or as curves."""

import re
from typing import Any

import numpy as np
import pandas as pd

from posterity import effects
from posterity.core.errors import InputError
from posterity.effects.group_levels import GroupEffects, GroupLevels
from posterity.effects.inputs import At, By, InputColumns
from posterity.effects.marginal_effects import Scale, is_per_unit, posed
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import dated

_LEAST_FOR_CURVE, _MOST_DOTS = 11, 60
_LEAST_STEPS, _MOST_STEPS, _PREDICTED_ROWS = 30, 80, 50_000
_OF_GROUPS = {
    "population": " and the population of {}",
    "fitted": ", with the fitted effects of {}",
    "new": ", for one new level of {}",
    "none": ", with the effects of {} at 0",
}


def means(
    fit: Fit,
    column: str = "",
    by: By = None,
    at: At = None,
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> Figure:
    """`po.means`. A column of many numbers gives a curve over its range."""
    result = result_of(fit)
    table = effects.means(
        fit, column, by, _along(result, column, at), within=within, groups=groups, prob=prob
    )
    label, note = described(result, column, within, by, at, groups)
    return _drawn(result, table, column, label, None, note, prob)


def contrasts(
    fit: Fit,
    column: str = "",
    by: By = None,
    at: At = None,
    scale: Scale = "difference",
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> Figure:
    """`po.contrasts`, against the line of no difference."""
    table = effects.contrasts(fit, column, by, at, scale, within=within, groups=groups, prob=prob)
    result = result_of(fit)
    kind = {"difference": "difference in", "ratio": "ratio of", "odds": "odds ratio of"}[scale]
    varied = [name for name in table.index.names if name in (at or {})]
    ranges = (n for n in varied if _is_range(result, n, table.index.get_level_values(n)))
    along = next(ranges, "contrast")
    label, note = described(result, column, within, by, at, groups)
    note, null = f"Contrasts of {short(column)}. {note}", float(scale != "difference")
    return _drawn(result, table, along, f"{kind} {label}", null, note, prob)


def slopes(
    fit: Fit,
    column: str = "",
    by: By = None,
    at: At = None,
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> Figure:
    """`po.slopes`, along the column's own range, or along another that `at` varies."""
    result = result_of(fit)
    fixed = InputColumns(result, "This plot").fixed(at)
    varied = [name for name, values in fixed.items() if len(values) > 1]
    spread = at if varied else _along(result, column, at)
    table = effects.slopes(fit, column, by, spread, within=within, groups=groups, prob=prob)
    along = column if column in table.index.names else [table.index.names[0], *varied][-1]
    label, note = described(result, column, within, by, at, groups)
    label = f"change in {label} per {short(column, 20)}"
    return _drawn(result, table, along, label, 0.0, note, prob)


def described(
    result: Result,
    column: str | None = None,
    within: By = None,
    by: By = None,
    at: At = None,
    groups: GroupEffects = "population",
) -> tuple[str, str]:
    """What the figures are of, and a sentence on what they are averaged over."""
    inputs = InputColumns(result, "This plot")
    question, layout = posed(inputs, within, by, at, groups), inputs.design.layout
    label = f"P({short(layout.response, 28)})" if layout.classes else short(layout.response, 32)
    if len(layout.classes) == 2:
        label = f"P({short(layout.response, 20)} = {short(layout.classes[1], 16)})"
    elif inputs.units.name and is_per_unit(inputs, question, column):
        label = f"{short(layout.response, 22)} / {short(inputs.units.name, 24)}"
    split = " and ".join(short(name, 24) for name in question.within)
    note = f"Averaged over the rows of each {split}" if split else "Averaged over the fitted rows"
    given = [*filter(None, [column]), *question.by, *question.at]
    named = GroupLevels(inputs, given, question.within, groups).named
    terms = enumerate(inputs.design.groups)
    if others := dict.fromkeys(group.grouping.name for t, group in terms if t not in named):
        note += _OF_GROUPS[groups].format(short(" and ".join(others), 60))
    held = [f"{short(n, 24)} = {_text(v[0])}" for n, v in question.at.items() if len(v) == 1]
    return label, f"{note}{', at ' * bool(held)}{', '.join(held)}."


def _along(result: Result, column: str, at: At) -> At:
    """With an even grid for a column of many numbers, unless the user gave its values."""
    inputs = InputColumns(result, "This plot")
    if inputs.checked("column", column) in inputs.fixed(at) or column in inputs.categories:
        return at
    if len(seen := inputs.levels(column)) < _LEAST_FOR_CURVE:
        return at
    steps = int(np.clip(_PREDICTED_ROWS / len(inputs.weights), _LEAST_STEPS, _MOST_STEPS))
    grid = [seen[0] + (seen[-1] - seen[0]) * share for share in np.linspace(0, 1, steps)[:-1]]
    return {**(at or {}), column: [*grid, seen[-1]]}


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short(value, 28)


def _tick(value: object) -> str:
    """A long contrast takes two lines, so that its sign stays."""
    parts = re.split(r" (?=[-/] )", value, maxsplit=1) if isinstance(value, str) else [value]
    return ("\n" if len(str(value)) > 28 else " ").join(map(_text, parts))


def _is_range(result: Result, name: str, values: pd.Index) -> bool:
    """Levels that are written as numbers are no range."""
    has_many = values.dtype.kind in "ifM" and values.nunique() >= _LEAST_FOR_CURVE
    return has_many and name not in InputColumns(result, "This plot").categories


def _drawn(
    result: Result,
    table: pd.DataFrame,
    along: str,
    label: str,
    null: float | None,
    note: str,
    prob: float,
) -> Figure:
    """`along` is the level of the index that goes on an axis. The others get colours."""
    position, centre = list(table.index.names).index(along), "mean"
    if "median" in table:  # a few draws set some of the means
        table, centre = table.assign(mean=table["median"]), "median"
    keys = [key if isinstance(key, tuple) else (key,) for key in table.index]
    others = np.array([", ".join(map(_text, k[:position] + k[position + 1 :])) for k in keys])
    places, series = table.index.get_level_values(position), list(dict.fromkeys(others))
    is_range = _is_range(result, along, places)
    if len(series) > len(COLOURS) or (not is_range and len(table) > _MOST_DOTS):
        raise InputError(
            f"That is too many to draw: up to {len(COLOURS)} colours and {_MOST_DOTS} intervals. "
            "Choose some values with at=, or read the table."
        )
    height = 3.6 if is_range else 0.9 + 0.2 * len(table) + 0.2 * places.nunique()
    figure, (axes,) = canvas.panels(height=height)
    if is_range:
        for k, name in enumerate(series):
            own = table[others == name].set_axis(places[others == name]).sort_index()
            axes.plot(own.index, own["mean"], color=colour(k))
            axes.fill_between(
                own.index, own["lower"], own["upper"], color=colour(k), alpha=0.2, lw=0
            )
        axes.set(xlabel=short(along), ylabel=label)
        dated(axes)
    else:
        _dots(axes, table, places, pd.Index(series).get_indexer(others))
        axes.set(xlabel=label, ylabel="" if along in ("contrast", "slope") else short(along, 30))
    if null is not None:
        line = axes.axhline if is_range else axes.axvline
        line(null, color=GREY, linewidth=0.8, zorder=0)
    if null == 1 and table["upper"].max() > 4 * table["lower"].min() > 0:
        _logarithmic(axes, "y" if is_range else "x")
    if len(keys[0]) > 1:
        title = ", ".join(str(name) for i, name in enumerate(table.index.names) if i != position)
        canvas.legend(figure, {name: colour(k) for k, name in enumerate(series)}, title)
    shown = f"{centre.title()}s and {100 * prob:.4g}% intervals."
    shown = "A point fit has no intervals." if table["lower"].isna().all() else shown
    return canvas.finished(figure, f"{note} {shown}", of=result)


def _logarithmic(axes: Any, side: str) -> None:
    """So that doubling and halving lie equally far from 1."""
    from matplotlib import ticker

    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _dots(axes: Any, table: pd.DataFrame, places: pd.Index, series: np.ndarray) -> None:
    ranks, names = pd.factorize(places)
    count = series.max() + 1
    heights = ranks + (series - (count - 1) / 2) * 0.7 / count
    tints = list(map(colour, series))
    axes.hlines(heights, table["lower"], table["upper"], color=tints, linewidth=1.6)
    axes.scatter(table["mean"], heights, color=tints, s=22, zorder=3)
    axes.set_yticks(range(len(names)), list(map(_tick, names)))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=6)
