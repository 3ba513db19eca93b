"""Estimates with their intervals, and how a penalty moves them."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.fitting.summary import Names, idle_intercept, logarithms, picked
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.marginal_effects import logarithmic

_MOST_ROWS = 30
_MOST_PANELS = 8
_MOST_GREY_PATHS = 200


def coefficients(
    fit: Fit,
    parameters: Names = None,
    *,
    prob: float = 0.95,
    scaled: bool = False,
    exp: bool = False,
) -> Figure:
    """Each estimate with its interval, as in `fit.summary(prob)`: a forest plot.

    With `scaled`, slopes are for one sd of their column, so that their sizes compare. With `exp`,
    coefficients are ratios of odds, rates or hazards.
    """
    result = result_of(fit)
    positions = picked(result.variables, parameters)
    table = fit.summary(prob)[["mean", "sd", "lower", "upper"]]
    units = slope_units(result).reindex(table.index)
    if scaled and units.isna().all():
        raise InputError("This model has no slopes to scale. Leave out scaled.")
    # Intervals show which estimates matter. A point has only its effect on the response.
    weight = (table["mean"] / table["sd"]).fillna(table["mean"] * units.fillna(1)).abs()
    table = table.mul(units.fillna(1), axis="index") if scaled else table
    ratios = table.index[logarithms(result) if exp else []]
    table.loc[ratios] = np.exp(table.loc[ratios])
    if exp and parameters is None:
        hidden = idle_intercept(result)
        positions = [at for at in positions if at not in hidden]
    table = table.assign(weight=weight, panel=_panel_names(result)).iloc[positions]
    table = table[np.isfinite(table["mean"]) | np.isfinite(table["lower"])]
    if table.empty:
        raise InputError("This fit's estimates are not finite. Follow its checks' advice.")
    groups = [group for _, group in table.groupby("panel", sort=False)][:_MOST_PANELS]
    most = _MOST_ROWS
    while sum(min(len(group), most) for group in groups) > _MOST_ROWS:
        most -= 1
    groups = [
        g[g["weight"].fillna(0).rank(method="first", ascending=False) <= most] for g in groups
    ]
    figure, places = canvas.panels(len(groups), 1, [0.22 * len(g) + 0.15 for g in groups])
    figure.set_figheight(figure.get_figheight() + 0.42 * len(groups) - 0.3)
    for axes, group in zip(places, groups, strict=True):
        _forest(axes, group)
        is_ratio = group.index[0] in ratios
        if units[group.index].notna().any():
            axes.axvline(float(is_ratio), color=GREY, linewidth=0.8, zorder=0)
            axes.set_xlabel("for one sd of the column" if scaled else "for one unit of the column")
        if is_ratio:
            logarithmic(axes, "x")
    point, drawn = result.posterior.kind == "point", sum(map(len, groups))
    notes = [
        "A point fit has no intervals." if point else f"Means and {100 * prob:.4g}% intervals.",
        "Coefficients are shown as ratios, with their geometric means." * exp,
        f"Shows {drawn} of {len(positions):,} parameters: in each panel, those furthest from zero."
        if drawn < len(positions)
        else "",
    ]
    return canvas.finished(figure, *notes, of=result)


def slope_units(result: Result) -> pd.Series:
    units = result.problem.slope_units()
    for name, own in _predictors(result).items():
        sds = result.ready_made("This plot")[0].data.of_predictor(name).statistics.sd
        slopes = ((at, column) for at, column in enumerate(own.columns) if at != own.intercept)
        units = units | {f"{name}_coef[{column}]": float(sds[at]) for at, column in slopes}
    return pd.Series(units, dtype=float)


def _predictors(result: Result) -> Mapping[str, Layout]:
    return result.table.design.layout.predictors if result.table else {}


def _panel_names(result: Result) -> list[str]:
    """Rows share an axis if they may share a unit: not slopes and intercept, nor two columns."""
    slopes, names = slope_units(result), []
    for variable in filter(lambda variable: variable.reported, result.variables):
        columns = variable.dims.get("column", ())
        apart = 0 < len(columns) <= 4 and variable.name != "loadings"
        cells = itertools.product(*variable.dims.values())
        for row, cell in zip(variable.rows, cells, strict=True):
            column = cell[list(variable.dims).index("column")] if apart else None
            formula = [name for name in _predictors(result) if f"{name}: " in row]
            names.append(repr((variable.name, row in slopes.index, column, formula)))
    return names


def _forest(axes: Any, rows: pd.DataFrame) -> None:
    heights = np.arange(len(rows))
    axes.plot(rows[["lower", "upper"]].to_numpy().T, [heights] * 2, color=colour(0), linewidth=2)
    axes.scatter(rows["mean"], heights, color=colour(0), zorder=3)
    axes.set_yticks(heights, [short(name, 40) for name in rows.index], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)


def path(
    fit: Fit, penalties: Iterable[float] | None = None, *, scaled: bool | None = None
) -> Figure:
    """Each slope of `fit.path(penalties)` against the penalty, or against a subset's size.

    Slopes are `scaled` to one sd of their column if the penalty is, unless this says otherwise.
    """
    result = result_of(fit)
    if "path" not in result_of(fit).offers:
        raise InputError("This fit has no path, as ridge, lasso and best subset have.")
    units = slope_units(result)
    if units.empty:
        raise InputError("This model has no slopes, so it has no path.")
    table = fit.path(penalties)
    if scaled is None:
        scaled = getattr(fit.model, "standardize", False)
    along = "penalty" if table["bound"].dtype.kind == "f" else "bound"
    table = table.sort_values(along)
    slopes = table[units.index] * (units if scaled else 1)
    largest = (table[units.index] * units).abs().mean().sort_values(ascending=False).index
    figure, (axes,) = canvas.panels()
    marks = {"marker": "o", "markersize": 3} if len(table) < 30 else {}
    if len(others := largest[len(COLOURS) :][:_MOST_GREY_PATHS]):
        axes.plot(table[along], slopes[others].to_numpy(), color=GREY, linewidth=0.5, alpha=0.6)
    entries = {
        name: axes.plot(table[along], slopes[name], color=colour(k), **marks)[0]
        for k, name in enumerate(largest[: len(COLOURS)])
    }
    notes = []
    if along == "bound":
        axes.locator_params(axis="x", integer=True)
    elif (table["penalty"] > 0).all():
        axes.set_xscale("log")
    own = float(result.posterior.records.get(along, np.nan))
    if np.isfinite(own) and (own > 0 or axes.get_xscale() != "log"):
        axes.axvline(own, color="black", linestyle="--", linewidth=0.9)
        notes.append("The dashed line marks this fit.")
    if len(others):
        notes.append(f"The {len(COLOURS)} strongest of {len(units):,} slopes are named.")
    axes.set_xlabel("penalty" if along == "penalty" else "number of slopes")
    axes.set_ylabel("slope for one sd of the column" if scaled else "slope")
    canvas.legend(figure, entries)
    return canvas.finished(figure, *notes, of=result)
