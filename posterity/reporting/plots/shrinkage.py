"""The slopes of a horseshoe, in order of how far they are shrunk."""

import numpy as np

from posterity.core.errors import InputError
from posterity.core.spec import whole_number
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short
from posterity.reporting.plots.estimates import slope_units

_MOST_NAMED = 60


def shrinkage(fit: Fit, most: int = 20, *, prob: float = 0.95) -> Figure:
    """The `most` slopes that a horseshoe shrinks least, from `fit.shrinkage`, beside their sizes.

    If there are more, a last panel has every slope's mean shrinkage by its rank.
    """
    result, most = result_of(fit), whole_number("most", most, most=_MOST_NAMED)
    if "shrinkage" not in result.offers:
        raise InputError("This plot needs a regression with coef=priors.Horseshoe(expected=…).")
    table = fit.shrinkage(prob)
    named, has_more = table[:most], len(table) > most
    sizes = fit.summary(prob).loc[named.index].mul(slope_units(result)[named.index], axis="index")
    heights = [0.2 * len(named) + 0.7, *[1.5] * has_more]
    figure, places = canvas.panels(2 + has_more, 2, heights)
    ranks = np.arange(len(named))
    for axes, own in zip(places, (named, sizes), strict=False):
        axes.hlines(ranks, own["lower"], own["upper"], color=colour(5), linewidth=1.6)
        axes.plot(own["mean"], ranks, "o", color=colour(0), markersize=4)
        axes.set(ylim=(len(named) - 0.4, -0.6), yticks=[])
    labels = [short(name.removeprefix("coef[")[:-1], 24) for name in named.index]
    places[0].set_yticks(ranks, labels, fontsize=8.5)
    places[0].set(xlabel="shrinkage", xlim=(-0.03, 1.03))
    places[1].axvline(0, color=GREY, linewidth=0.8, zorder=0)
    places[1].set_xlabel("slope for one sd of the column")
    notes = [
        f"Means and {100 * prob:.4g}% intervals.",
        "A shrinkage of 0 leaves a slope to the data, and one of 1 takes it to zero.",
    ]
    if has_more:
        whole, means = places[2], table["mean"].to_numpy()
        whole.set_subplotspec(whole.get_gridspec()[1, :])
        whole.plot(np.arange(len(means)) + 1, means, color=GREY)
        whole.plot(ranks + 1, means[:most], "o", color=colour(0), markersize=3)
        whole.set(xscale="log", xlabel="rank of the slope", ylabel="shrinkage", ylim=(-0.05, 1.05))
        whole.xaxis.set_major_formatter("{x:,.0f}")
        whole.xaxis.set_minor_formatter("")
        notes.append(f"The {most} least shrunk of {len(table):,} slopes are named.")
    return canvas.finished(figure, *notes, of=result)
