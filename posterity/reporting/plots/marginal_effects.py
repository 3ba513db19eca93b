"""Means, contrasts and slopes, as dots with intervals, or as lines along a time or a number."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from posterity import effects
from posterity.core.errors import InputError
from posterity.effects.group_levels import GroupLevels
from posterity.effects.inputs import At, By, InputColumns
from posterity.effects.marginal_effects import Scale, is_per_unit, posed, transformed_column
from posterity.fitting import Fit, expected
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import dated

_LEAST_FOR_CURVE, _MOST_DOTS, _LONG_LIST = 11, 60, 21
_LEAST_STEPS, _MOST_STEPS, _PREDICTED_ROWS = 30, 80, 50_000
_STEPS_OF_CLASSES, _COST_OF_A_LINK, _DRAWS = 16, 8, 500
_OF_GROUPS = {
    "population": " and the population of {}",
    "fitted": ", with the fitted effects of {}",
    "new": ", for one new level of {}",
    "none": ", with the effects of {} at 0",
}


def means(
    fit: Fit, column: str | None = None, by: By = None, at: At = None, **settings: Any
) -> Figure:
    """`po.means`, with its settings. A column of many numbers gives a curve over its range."""
    result = result_of(fit)
    is_split = column is None and (by or settings.get("within"))
    drawn, grid = (fit, at) if is_split else _along(fit, column, at)
    table = effects.means(drawn, column, by, grid, **settings)
    label, note = described(result, [column] if column else [], by, at, **settings)
    dots = column or table.index.names[0]
    along = _horizontal(result, table, [dots, *table.index.names], dots)
    return _drawn(result, table, along or dots, bool(along), label, None, note, settings)


def contrasts(
    fit: Fit,
    column: str | Sequence[str] = "",
    by: By = None,
    at: At = None,
    scale: Scale = "difference",
    **settings: Any,
) -> Figure:
    """`po.contrasts`, with its settings, against the line of no difference."""
    table, result = effects.contrasts(fit, column, by, at, scale, **settings), result_of(fit)
    columns = [column] if isinstance(column, str) else list(dict.fromkeys(column))
    kind = {"ratio": "ratio of", "odds": "odds ratio of"}.get(scale, "difference in")
    along = _horizontal(result, table, [n for n in table.index.names if n not in columns])
    label, note = described(result, columns, by, at, scale=scale, **settings)
    note = f"Contrasts of {', between those of '.join(map(short, columns))}. {note}"
    dots, null = columns[-1] if len(columns) > 1 else "contrast", float(scale in ("ratio", "odds"))
    return _drawn(
        result, table, along or dots, bool(along), f"{kind} {label}", null, note, settings
    )


def slopes(fit: Fit, column: str = "", by: By = None, at: At = None, **settings: Any) -> Figure:
    """`po.slopes`, with its settings, along the column's range or another that `at` varies."""
    result = result_of(fit)
    fixed = InputColumns(result, "This plot").fixed(at)
    varied = [name for name, values in fixed.items() if len(values) > 1]
    drawn, grid = (fit, at) if varied else _along(fit, column, at)
    table = effects.slopes(drawn, column, by, grid, **settings)
    dots = column if column in table.index.names else [table.index.names[0], *varied][-1]
    along = _horizontal(result, table, [dots, *table.index.names], dots)
    label, note = described(result, [column], by, at, **settings)
    label = f"change in {label} per {short(column, 20)}"
    return _drawn(result, table, along or dots, bool(along), label, 0.0, note, settings)


def described(
    result: Result,
    columns: Sequence[str] = (),
    by: By = None,
    at: At = None,
    scale: str = "formula",
    prob: float = 0.95,
    **settings: Any,
) -> tuple[str, str]:
    """What the figures are of, and a sentence on what they are averaged over."""
    inputs = InputColumns(result, "This plot")
    question, layout = posed(inputs, by=by, at=at, **settings), inputs.design.layout
    response = (scale in ("response", "ratio") and transformed_column(inputs)) or layout.response
    label = f"P({short(response, 28)})" if layout.classes else short(response, 32)
    if len(layout.classes) == 2:
        label = f"P({short(response, 20)} = {short(layout.classes[1], 16)})"
    elif inputs.units.name and is_per_unit(inputs, question, *columns):
        label = f"{short(response, 22)} / {short(inputs.units.name, 24)}"
    split = " and ".join(short(name, 24) for name in question.within)
    note = f"Averaged over {question.population}{' within each ' * bool(split)}{split}"
    given, kinds = [*columns, *question.by, *question.at], dict[str, dict[str, None]]()
    levels = GroupLevels(inputs, given, question.within, question.groups, question.population)
    for t, group in enumerate(inputs.design.groups):
        if t not in levels.named:
            kind = "fitted" if t in levels.kept else question.groups or "population"
            kinds.setdefault(kind, {})[group.grouping.name] = None
    for each in (each for each in _OF_GROUPS if each in kinds):
        note += _OF_GROUPS[each].format(short(" and ".join(kinds[each]), 60))
    held = [f"{short(n, 24)} = {_text(v[0])}" for n, v in question.at.items() if len(v) == 1]
    return label, f"{note}{', at ' * bool(held)}{', '.join(held)}."


def _along(fit: Fit, column: str | None, at: At) -> tuple[Fit, At]:
    """An even grid for a column of many numbers, and fewer draws if each row needs them all."""
    inputs = InputColumns(result := result_of(fit), "This plot")
    column = inputs.checked("column", column)
    if column in inputs.fixed(at) or column in inputs.categories:
        return fit, at
    if len(seen := inputs.levels(column)) < _LEAST_FOR_CURVE:
        return fit, at
    adds_up = expected.mean_link(result) == "identity" and not inputs.design.calls
    adds_up &= not result.ready_made("This plot")[0].has_latent_function
    cost = len(inputs.weights) * (1 if adds_up else _COST_OF_A_LINK)
    least = _STEPS_OF_CLASSES if len(inputs.design.layout.classes) > 2 else _LEAST_STEPS
    steps = int(np.clip(_PREDICTED_ROWS / cost, least, _MOST_STEPS))
    grid = [seen[0] + (seen[-1] - seen[0]) * share for share in np.linspace(0, 1, steps)[:-1]]
    drawn = fit if adds_up else Fit(result.thinned(_DRAWS))
    return drawn, {**(at or {}), column: [*grid, seen[-1]]}


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short(value, 28)


def _tick(value: object) -> str:
    """A long contrast takes two lines, so that its sign stays."""
    parts = re.split(r" (?=[-/] )", value, maxsplit=1) if isinstance(value, str) else [value]
    return ("\n" if len(str(value)) > 28 else " ").join(map(_text, parts))


def _horizontal(result: Result, table: pd.DataFrame, names: list[Any], own: str = "") -> str | None:
    """The column to draw lines along: a range of numbers, a time, or a few numbers of the `own`."""
    inputs = InputColumns(result, "This plot")
    varied = (name for name in names if table.index.names.count(name) == 1)
    counts = {name: table.index.get_level_values(name).nunique() for name in varied}
    numbers = [name for name in counts if name in {*inputs.names} - inputs.categories]
    found = [name for name in numbers if counts[name] >= _LEAST_FOR_CURVE]
    found += [name for name in counts if inputs.is_time(name) and counts[name] > 1]
    return next(iter(found + [name for name in numbers if name == own and counts[own] > 2]), None)


def _drawn(
    result: Result,
    table: pd.DataFrame,
    along: str,
    as_lines: bool,
    label: str,
    null: float | None,
    note: str,
    settings: dict[str, Any],
) -> Figure:
    """`along` is the level of the index that goes on an axis. The others get colours."""
    position, centre = list(table.index.names).index(along), "mean"
    if "median" in table:  # a few draws set some of the means
        table, centre = table.assign(mean=table["median"]), "median"
    is_long = not as_lines and table.index.nlevels == 1 and len(table) > _LONG_LIST
    if is_long and table.index.dtype.kind == "O":
        table = table.sort_values("mean", ascending=False, kind="stable")
    keys = [key if isinstance(key, tuple) else (key,) for key in table.index]
    others = np.array([", ".join(map(_text, k[:position] + k[position + 1 :])) for k in keys])
    places, series = table.index.get_level_values(position), list(dict.fromkeys(others))
    members = pd.Index(series).get_indexer(others)
    marks = places.nunique() * (places.dtype.kind not in "ifM") if as_lines else len(table)
    if len(series) > len(COLOURS) or marks > _MOST_DOTS:
        raise InputError(
            f"That is too many to draw: up to {len(COLOURS)} colours and {_MOST_DOTS} intervals. "
            "Choose some values with at=, or read the table."
        )
    height = 3.6 if as_lines else 0.9 + 0.2 * len(table) + 0.2 * places.nunique()
    figure, (axes,) = canvas.panels(height=0.9 + 0.15 * len(table) if is_long else height)
    if as_lines:
        _lines(axes, table, places, members)
        axes.set(xlabel=short(along), ylabel=label)
        dated(axes)
    else:
        _dots(axes, table, places, members)
        axes.set(xlabel=label, ylabel="" if along in ("contrast", "slope") else short(along, 30))
    if null is not None:
        line = axes.axhline if as_lines else axes.axvline
        line(null, color=GREY, linewidth=0.8, zorder=0)
    if null == 1 and table["upper"].max() > 4 * table["lower"].min() > 0:
        logarithmic(axes, "y" if as_lines else "x")
    if len(keys[0]) > 1:
        title = ", ".join(str(name) for i, name in enumerate(table.index.names) if i != position)
        canvas.legend(figure, {name: colour(k) for k, name in enumerate(series)}, title)
    shown = f"{centre.title()}s and {100 * settings.get('prob', 0.95):.4g}% intervals."
    shown = "A point fit has no intervals." if table["lower"].isna().all() else shown
    return canvas.finished(figure, f"{note} {shown}", of=result)


def logarithmic(axes: Any, side: str) -> None:
    """So that doubling and halving lie equally far from 1."""
    from matplotlib import ticker

    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    low, high = axis.get_view_interval()
    decades = ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
    axis.set_major_locator(decades if high > 5 * low else ticker.MaxNLocator(5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _lines(axes: Any, table: pd.DataFrame, places: pd.Index, series: np.ndarray) -> None:
    """With bands. At a few places they have bars, which are set a little apart."""
    ranks, names = pd.factorize(places)
    is_text, count = places.dtype.kind not in "ifM", series.max() + 1
    x = ranks if is_text else places.to_numpy()
    has_bars, step = is_text or len(names) < _LEAST_FOR_CURVE, np.diff(np.unique(x)).min()
    for k in range(count):
        own = table[series == k].set_axis(x[series == k]).sort_index()
        at = own.index + has_bars * (k - (count - 1) / 2) * 0.25 / count * step
        axes.plot(at, own["mean"], color=colour(k), marker="o" * has_bars, markersize=4.5)
        if has_bars:
            axes.vlines(at, own["lower"], own["upper"], color=colour(k), linewidth=1.6)
        else:
            axes.fill_between(at, own["lower"], own["upper"], color=colour(k), alpha=0.2, lw=0)
    if is_text:
        canvas.name_ticks(axes, list(names))
    elif has_bars and places.dtype.kind != "M" and np.ptp(x) < 15 * step:
        axes.set_xticks(names, list(map(_text, names)))
    elif places.dtype.kind != "M":
        axes.locator_params(axis="x", integer=np.ptp(x) >= 5)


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
