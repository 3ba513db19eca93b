"""The effects of a group's levels, in order of size."""

from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import one_of
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import check_finite
from posterity.reporting.plots.marginal_effects import logarithmic
from posterity.reporting.plots.term_scale import scale_of

_MOST_PANELS = 6
_MOST_NAMED = 60
_MOST_BARS = 200


def group_names(result: Result) -> list[str]:
    terms = result.table.design.layout.random if result.table else ()
    return [term.name for term in terms if term.is_group] + [
        term.name
        for term in terms
        if term.has_labelled_effects and not (term.levels or "clock" in term.state)
    ]


def group_effects(
    fit: Fit,
    group: str | None = None,
    term: str | None = None,
    *,
    prob: float = 0.95,
    exp: bool = False,
) -> Figure:
    """Each level's effect and interval from `fit.group_effects`, sorted: a caterpillar plot.

    It shows the formula's first group by default, with a panel for each term or only for `term`.
    A group in a parameter's formula is named like "noise_sd: g". Classes have a panel each.
    `exp` shows ratios, such as the relative risks of the areas of `bym2(area)`.
    """
    result = result_of(fit)
    if not (names := group_names(result)):
        raise InputError(
            "This fit has no group term such as (1 | g) or bym2(area). Try coefficients."
        )
    wanted = names[0] if group is None else str(group).replace("`", "")
    if not (found := [name for name in names if name == wanted or name.endswith(f"({wanted})")]):
        fit.group_effects(group)  # it names any slip
        raise InputError(f"{group} holds a series or several. Draw those with forecast.")
    check_finite(result)
    group = wanted if wanted in found else found[0]
    table = fit.group_effects(group, prob, exp=exp).rename(columns={"median": "mean"})
    if "term" not in table.index.names:
        table = table.assign(term="").set_index("term", append=True).swaplevel(1, -1)
    count = len(table.index.unique("level"))
    if term is not None:
        one_of("term", term, *table.index.unique("term"))
        table = table.xs(term, level="term", drop_level=False)
    terms = list(table.groupby(table.index.names[1:], sort=False))
    drawn = terms[:_MOST_PANELS]
    height = min(0.16 * count, 7.5) + 0.6 if count <= _MOST_NAMED else 3.2
    figure, places = canvas.panels(len(drawn), 2, height)
    for axes, ((name, *label), rows) in zip(places, drawn, strict=True):
        own = rows.droplevel(rows.index.names[1:]).sort_values("mean", kind="stable")
        if count <= _MOST_NAMED:
            _named(axes, own, 30 if len(drawn) == 1 else 16)
        else:
            _ranked(axes, own)
        axes.axvline(float(exp), color=GREY, linewidth=0.8, zorder=0)
        title = ", ".join(map(str, [f"{name} | {group}".removeprefix(" | "), *label]))
        axes.set_xlabel("ratio: " * exp + short(title, 60 if len(drawn) == 1 else 30))
        axes.locator_params(axis="x", nbins=5)
        if exp:
            logarithmic(axes, "x")
    point = result.posterior.kind == "point"
    random = result.ready_made("This plot")[1].design.layout.random
    parameter = next((each.parameter for each in random if each.name == group), None)
    column = short(str(group).removeprefix(f"{parameter}: "))
    centres = "Medians of their exponentials," if exp else "Means"
    notes = [
        f"Effects of the {count:,} levels of {column}, on {scale_of(result, parameter)}.",
        "A point fit has no intervals." if point else f"{centres} and {100 * prob:.4g}% intervals.",
    ]
    if "p_above" in table and count <= _MOST_NAMED and not point:
        notes.append(f"At the right is the probability of lying above {exp:d}, a typical level.")
    if count > _MOST_BARS and not point:
        notes.append(f"Shows every mean, and the intervals at {_MOST_BARS} evenly spaced ranks.")
    if len(drawn) < len(terms):
        notes.append(f"Shows the first {len(drawn)} of {len(terms)} terms.")
    return canvas.finished(figure, *notes, of=result)


def _named(axes: Any, effects: pd.DataFrame, letters: int) -> None:
    ranks = np.arange(len(effects))
    axes.hlines(ranks, effects["lower"], effects["upper"], color=colour(0), linewidth=1.4)
    axes.plot(effects["mean"], ranks, "o", color=colour(0), markersize=4)
    axes.set_yticks(ranks, [short(level, letters) for level in effects.index], fontsize=8.5)
    axes.set_ylim(-0.7, len(effects) - 0.3)
    if "p_above" in effects and effects["p_above"].notna().all():
        canvas.right_column(axes, ranks, [f"{each:.2f}" for each in effects["p_above"]])


def _ranked(axes: Any, effects: pd.DataFrame) -> None:
    """Too many levels to name. More bars would merge into a blot as wide as the widest."""
    count = len(effects)
    at = np.linspace(0, count - 1, min(count, _MOST_BARS)).round().astype(int)
    bars, width = effects.iloc[at], min(120 / len(at), 1.4)
    axes.hlines(at + 1, bars["lower"], bars["upper"], color=colour(5), linewidth=width)
    style = {"linestyle": "", "marker": "o", "markersize": 2} if count <= _MOST_BARS else {}
    axes.plot(effects["mean"], np.arange(count) + 1, color=colour(0), **style)
    axes.set_ylabel("rank of the level")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.margins(y=0.02)
