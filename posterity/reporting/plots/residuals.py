"""Quantile residuals, along an input and against the normal distribution."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import counted
from posterity.core.spec import one_of, probability
from posterity.fitting import Fit
from posterity.fitting.arguments import checked_seed
from posterity.fitting.fit_object import result_of
from posterity.fitting.residuals import Residuals, quantile_residuals
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, MOST_POINTS, Figure, colour, short
from posterity.reporting.plots.input_columns import Columns, check_finite, dated
from posterity.reporting.plots.response_axis import Response

_LABEL = "quantile residual"
_QUARTILES = np.array([0.25, 0.5, 0.75])
_MOST_LEVELS, _MOST_BINS, _LEAST_IN_BIN = 20, 10, 60
_WIDE_RANGE = 100  # the ratio of fitted values past which the axis is logarithmic
_BAND_RANKS, _BAND_SAMPLES = 200, 1000
_LARGEST_AREA = 12


def residuals(fit: Fit, x: str | None = None, *, seed: int | None = None) -> Figure:
    """Quantile residuals against the fitted value, or against the column `x`.

    Under the right model they are N(0, 1) all along the axis, whatever the family.
    Each row is predicted from the other rows. `seed` redraws the residuals that are random.
    """
    result = result_of(fit)
    found, columns = _found(result, seed), Columns(result)
    if x is not None:
        one_of("x", x, *columns.names, *columns.groups, *columns.known)
    figure, (axes,) = canvas.panels()
    for height in special.ndtri(_QUARTILES):
        axes.axhline(height, color="black", linewidth=0.8, linestyle="--" if height else "-")
    alike = {len(term.levels) for term in columns.data.layout.random} == {columns.data.count}
    if x is None and alike and not columns.names:  # fitted values differ only by the row left out
        notes = _along_numbers(axes, found.rows + 1, found)
        axes.set_xlabel("row")
    elif x is None:
        notes = _along_numbers(axes, _fitted(axes, columns, found), found)
    elif x in columns.numbers + columns.known:
        notes = _along_numbers(axes, columns.rows[x].to_numpy()[found.rows], found)
    else:
        notes = _along_levels(axes, columns, x, found)
    axes.set(ylabel=_LABEL, xlabel=axes.get_xlabel() or short(x))
    dated(axes)
    return canvas.finished(figure, *notes, *_notes(result, found), of=result)


def qq(fit: Fit, *, prob: float = 0.95, seed: int | None = None) -> Figure:
    """The sorted quantile residuals against those of N(0, 1).

    Under the right model, all of them stay in the band with probability `prob`, or a little more.
    """
    result, prob = result_of(fit), probability("prob", prob)
    found = _found(result, seed)
    order = np.argsort(found.values)
    values, weights = found.values[order], found.weights[order]
    expected = special.ndtri((np.cumsum(weights) - weights / 2) / weights.sum())
    figure, (axes,) = canvas.panels()
    grid, low, high = normal_band(round(weights.sum() ** 2 / (weights @ weights)), prob)
    axes.fill_between(grid, low, high, color=GREY, alpha=0.3, linewidth=0)
    axes.plot(expected[[0, -1]], expected[[0, -1]], color="black", linewidth=0.8)
    canvas.dots(axes, expected, values, colour(0), len(values), weights / weights.max(), zorder=3)
    axes.set(xlabel="normal quantile", ylabel=_LABEL)
    note = f"Under the right model, all dots lie in the band at least {100 * prob:g}% of the time."
    return canvas.finished(figure, note, *_notes(result, found), of=result)


def normal_band(count: int, prob: float) -> tuple[Array, Array, Array]:
    """Normal quantiles, and limits that hold a whole sorted sample with probability `prob`.

    Each rank has its own beta interval, at a common level that is found by simulation.
    """
    reach = special.ndtri(0.5 / count)
    ranks = np.unique(np.ceil(count * special.ndtr(np.linspace(reach, -reach, _BAND_RANKS))))
    steps = np.diff(ranks, prepend=0, append=count + 1)
    sums = np.random.default_rng(0).gamma(steps, size=(_BAND_SAMPLES, len(steps))).cumsum(axis=1)
    tails = special.betainc(ranks, count + 1 - ranks, sums[:, :-1] / sums[:, -1:])
    level = np.quantile(np.minimum(tails, 1 - tails).min(axis=1), 1 - prob)
    low, high = special.betaincinv(ranks, count + 1 - ranks, [[level], [1 - level]])
    return special.ndtri((ranks - 0.5) / count), special.ndtri(low), special.ndtri(high)


def _found(result: Result, seed: int | None) -> Residuals:
    check_finite(result)
    seed = result.seed if seed is None else checked_seed(seed)
    return quantile_residuals(result, MOST_POINTS, seed)


def _fitted(axes: Any, columns: Columns, found: Residuals) -> Array:
    """The fitted values. It also labels and scales their axis."""
    layout, response = columns.data.layout, Response.of(columns, x="")
    fitted, label = found.fitted, response.label
    if layout.ordered:
        label = f"level of {short(layout.response, 36)}, counted from 1"
    elif layout.classes:
        label = f"P({short(layout.response, 24)} = {short(layout.classes[-1], 18)})"
    elif (divisor := response.divisor(columns.data.rows)) is not None:
        fitted = fitted / np.where(divisor, divisor, np.nan)[found.rows]
    elif 0 < _WIDE_RANGE * fitted.min() < fitted.max() and columns.data.y.min() >= 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(f"fitted {label}")
    return fitted


def _along_numbers(axes: Any, x: Array, found: Residuals) -> tuple[str, ...]:
    kept = np.flatnonzero(np.isfinite(x))
    note = _dots(axes, x, found, kept)
    if (count := min(len(kept) // _LEAST_IN_BIN, _MOST_BINS)) < 2:
        return "Under the right model, half of the dots lie between the dashed lines.", note
    # Equal values share a bin, or the order of the table would show as a trend.
    ranks = np.searchsorted(np.sort(x[kept]), x[kept]) * count // len(kept)
    bins = [kept[ranks == rank] for rank in np.unique(ranks)]
    middles = np.array([np.sort(x[each])[len(each) // 2] for each in bins])
    axes.plot(middles, _quartiles(found, bins), color=colour(1), marker="o", ms=3, zorder=3)
    return "Orange lines join the quartiles. Under the right model they follow the black.", note


def _along_levels(axes: Any, columns: Columns, x: str, found: Residuals) -> tuple[str, ...]:
    levels, left_out = columns.levels(x, _MOST_LEVELS)
    places = pd.Index(levels).get_indexer(pd.Index(columns.rows[x].iloc[found.rows]))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(columns.rows))[found.rows]
    note = _dots(axes, places + jitter, found, np.flatnonzero(places >= 0))
    seen = np.unique(places[places >= 0])
    for heights in _quartiles(found, [np.flatnonzero(places == at) for at in seen]).T:
        axes.hlines(heights, seen - 0.35, seen + 0.35, color=colour(1), zorder=3)
    canvas.name_ticks(axes, levels)
    return "Orange bars are quartiles. Under the right model they follow the black.", left_out, note


def _quartiles(found: Residuals, bins: list[Array]) -> Array:
    each = [
        np.quantile(found.values[at], _QUARTILES, weights=found.weights[at], method="inverted_cdf")
        for at in bins
    ]
    return np.reshape(each, (-1, len(_QUARTILES)))


def _dots(axes: Any, x: Array, found: Residuals, kept: Array) -> str:
    """Copies of a row with one residual would hide one another, so they make one larger dot."""
    keys = np.array([found.rows, found.values])[:, kept]
    _, first, which = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    weights, shown = np.bincount(which, found.weights[kept]), kept[first]
    unit = max(weights.min(initial=np.inf), weights.max(initial=0) / _LARGEST_AREA)
    canvas.dots(axes, x[shown], found.values[shown], colour(0), len(shown), weights / unit)
    return "A dot's area shows its weight." * (len(np.unique(weights)) > 1)


def _notes(result: Result, found: Residuals) -> list[str]:
    rough = len(np.unique(found.rows[found.is_rough]))
    observations = result.problem.observations
    has_copies = observations.weights is not None and not observations.are_a_survey
    return [
        "A count, a class or a censored value has a range of residuals, and one is drawn."
        * bool(found.is_random.any()),
        f"The residual may be too small in {counted(rough, 'row')} with much sway over the fit."
        * bool(rough),
        f"Shows {len(found.rows):,} of {found.total:,} {'copies of ' * has_copies}rows."
        * (len(found.rows) < found.total),
    ]
