"""What simulated data say about an engine, a prior or a fit."""

from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.evaluation.calibration import Calibration
from posterity.evaluation.predictive_checks import PredictiveCheck, are_counts
from posterity.reporting.plots import canvas, posterior_predictive
from posterity.reporting.plots.canvas import GREY, Figure, colour, short

_MOST_PANELS = 6
_MOST_COLUMNS = 4
_MOST_RANKS = 2000


def ranks(calibration: Calibration) -> Figure:
    """The ranks from `po.calibrate`, as their cumulative distribution minus the uniform one."""
    if not isinstance(calibration, Calibration):
        raise InputError(
            f"This needs the result of po.calibrate, not {type(calibration).__name__}."
        )
    from scipy import stats

    p_values = calibration.table["p_value"]
    worst = p_values[p_values.fillna(0).rank(method="first") <= _MOST_PANELS]
    count = min(len(calibration.ranks), _MOST_RANKS)
    limit = stats.kstwo(count).ppf(0.99)
    figure, places = canvas.panels(len(worst), 2, 1.8 if len(worst) > 1 else 3)
    for axes, (name, p_value) in zip(places, worst.items(), strict=True):
        shares = np.r_[0, np.sort(calibration.ranks[name].to_numpy()[:count]).repeat(2), 1]
        excess = np.arange(count + 1).repeat(2) / count - shares
        axes.plot(shares, excess, color=colour(0))
        axes.axhspan(-limit, limit, color=GREY, alpha=0.2, linewidth=0)
        reach = 1.1 * max(limit, np.abs(excess).max())
        axes.set_title(f"{short(name, 26)}, p = {p_value:.2g}", size=9)
        axes.set(xlabel="rank of the truth", ylabel="excess share", ylim=(-reach, reach))
    notes = [
        "Calibrated." if calibration.ok else "NOT CALIBRATED.",
        "A right engine's line stays in the band 99 times in 100.",
        "One hump or dip means bias; a hump then a dip, a posterior that is too narrow.",
        f"Shows the worst {len(worst)} of {len(p_values):,}." if len(worst) < len(p_values) else "",
    ]
    return canvas.finished(figure, *notes)


def predictive(check: PredictiveCheck) -> Figure:
    """The data among replicates from `po.check_prior` or `po.check_posterior`, and the statistics.

    Counts get a rootogram, levels get bars, and times with an `event` column get survival curves.
    """
    if not isinstance(check, PredictiveCheck):
        raise InputError(
            "This needs the result of po.check_posterior(fit) or po.check_prior(model, data), "
            f"not {type(check).__name__}."
        )
    names = list(check.observed)[:_MOST_COLUMNS]
    table = check.table
    # Of unsurprising statistics, one that never varies says least, as the minimum of counts.
    dull = (table["p_value"] == 1) & (table["lower"] == table["upper"])
    zeros = (table.index == "share of zeros") & ~dull
    table = table[
        (table["p_value"].fillna(1) + dull - 2 * zeros).rank(method="first") <= _MOST_PANELS
    ]
    rows = [2.8 if len(names) == 1 else 1.9] * -(-len(names) // 2) + [0.3] * -(-len(table) // 2)
    figure, places = canvas.panels(2 * len(rows), 2, rows)
    figure.set_figheight(figure.get_figheight() + 0.5 * -(-len(table) // 2))
    first = 2 * -(-len(names) // 2)
    if len(names) == 1:
        places[0].set_subplotspec(places[0].get_gridspec()[0, :])
    for spare in places[len(names) : first] + places[first + len(table) :]:
        spare.remove()
    notes = []
    for axes, name in zip(places, names, strict=False):
        notes.append(_column(axes, check, name))
        axes.set_xlabel(short(name, 60 if len(names) == 1 else 34))
    notes = [*dict.fromkeys(notes), "Bars hold 95% of the replicates' statistics."]
    for axes, (name, row) in zip(places[first:], table.iterrows(), strict=False):
        _statistic(axes, name, row)
    if len(table) < len(check.table):
        some = f"{'share of zeros and the ' * int(zeros.any())}{len(table) - zeros.sum()}"
        notes.append(f"Shows the {some} most surprising of {len(check.table)} statistics.")
    if len(check.observed) > _MOST_COLUMNS:
        notes.append(f"Shows the first {_MOST_COLUMNS} of {len(check.observed):,} columns.")
    canvas.legend(figure, {"data": "black", "replicates": colour(5)})
    return canvas.finished(figure, *notes)


def _column(axes: Any, check: PredictiveCheck, name: str) -> str:
    observed, replicated = check.observed[name], check.replicated[name]
    if check.classes:
        return posterior_predictive.levels(axes, observed, replicated, check.classes)
    if check.censored is not None:
        return posterior_predictive.survival(axes, observed, replicated, check.censored)
    if are_counts(observed, replicated):
        return posterior_predictive.rootogram(axes, observed, replicated)
    return posterior_predictive.distributions(axes, observed, replicated)


def _statistic(axes: Any, name: str, row: pd.Series) -> None:
    axes.plot([row["lower"], row["upper"]], [0, 0], color=colour(5), lw=7, solid_capstyle="butt")
    axes.plot(row["observed"], 0, marker="o", color="black")
    axes.set_title(f"{short(name, 28)}, p = {row['p_value']:.2g}", size=9)
    axes.set_yticks([])
    axes.margins(x=0.1)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=4)
