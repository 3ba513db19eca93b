"""Survival curves, beside Kaplan and Meier's."""

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import probability
from posterity.core.weights import weights_of
from posterity.distributions.survival import KaplanMeier
from posterity.effects.averages import Averages
from posterity.effects.group_levels import GroupEffects
from posterity.effects.inputs import At, By, InputColumns
from posterity.effects.marginal_effects import posed
from posterity.effects.survival_curves import Moments, checked_times, curves, has_censored_times
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, Figure, colour, short
from posterity.tables import TableSource

_STEPS, _FEW_LEVELS = 120, 4


def survival(
    fit: Fit,
    by: By = None,
    at: At = None,
    times: Moments = None,
    *,
    within: By = None,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
    prob: float = 0.95,
) -> Figure:
    """The curves of `po.survival`, up to the last of `times`.

    Steps show the Kaplan–Meier curve of the rows that have each value of `by` and `within`.
    """
    result, prob = result_of(fit).thinned(canvas.BAND_DRAWS), probability("prob", prob)
    last, inputs = checked_times(result, times)[-1], InputColumns(result, "This plot")
    question = posed(inputs, within, by, at, groups, data, weights, balanced)
    averages = Averages(result, inputs, question, per_unit=False)
    keys = averages.keys[question.shown]
    if len(keys) > len(COLOURS):
        raise InputError(f"Up to {len(COLOURS)} curves are drawn. Choose some values with at=.")
    figure, (axes,) = canvas.panels()
    grid = last * np.linspace(0, 1, _STEPS) ** 1.5
    for k, curve in curves(result, averages):
        shares = np.column_stack(list(map(curve, grid)))
        axes.plot(grid, shares.mean(axis=0), color=colour(k))
        ends = np.quantile(shares, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        axes.fill_between(grid, *ends, color=colour(k), alpha=0.18, linewidth=0)

    notes = [f"Means and {100 * prob:.4g}% intervals, averaged over the rows."]
    split = [name for name in question.shown if name in (*question.within, *question.by)]
    if inputs.rows is not None and set(split) <= set(inputs.rows):
        for k, key in keys[split].drop_duplicates().iterrows() if split else [(0, pd.Series())]:
            own = (inputs.rows[split] == key).all(axis=1).to_numpy()
            tint = colour(k) if split == question.shown else "black"
            if steps := _kaplan_meier(result, own, last):
                axes.step(*steps, where="post", color=tint, linewidth=0.9)
        whose = f"the rows of each {short(' and '.join(split))}" if split else "all the rows"
        notes.append(f"Steps are Kaplan–Meier's, for {whose}.")
        if question.by or question.at:
            notes.append("They are not adjusted for the other inputs, as the curves are.")
    axes.set(xlabel=short(inputs.design.layout.response), ylabel="share surviving")
    axes.set(xlim=(0, last), ylim=(-0.02, 1.02))
    if question.shown:
        texts = (
            ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in key)
            for key in keys.itertuples(index=False)
        )
        canvas.legend(figure, dict(zip(texts, COLOURS, strict=False)), ", ".join(question.shown))
    return canvas.finished(figure, " ".join(notes), of=result)


def _kaplan_meier(result: Result, own: Array, last: float) -> tuple[Array, Array] | None:
    problem = result.ready_made("This")[0]
    rows = problem.data.rows.take(np.flatnonzero(own))
    y, sides, entry = rows.response, np.zeros(len(rows)), None
    if censoring := problem.censoring(rows):
        y, sides, entry = censoring.values(y), censoring.sides(y), censoring.entry
    if not len(y):
        return None
    curve = KaplanMeier.of(y, sides > 0, entry, weights_of(problem.data)[own])
    times = np.r_[0, curve.times[canvas.sampled(len(curve.times))[0]].clip(max=last)]
    return times, curve.past(times)


def overview(fit: Fit) -> Figure:
    """For the report of a fit to times, split by its first category with few levels."""
    if not has_censored_times(result := result_of(fit)):
        raise InputError("This is no fit to survival times.")
    inputs = InputColumns(result, "This plot")
    few = (name for name in inputs.names if 1 < len(inputs.levels(name)) <= _FEW_LEVELS)
    return survival(fit, within=next(few, None))
