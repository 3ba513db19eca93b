"""A meta-analysis: each study's estimate, the pooled mean, and where a new study would lie."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity import effects
from posterity.core.errors import InputError
from posterity.core.weights import weights_of
from posterity.effects.inputs import InputColumns
from posterity.effects.table import summarised
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short
from posterity.reporting.plots.marginal_effects import logarithmic

_MOST_STUDIES = 80


def forest(fit: Fit, *, exp: bool = False, prob: float = 0.95) -> Figure:
    """Of a fit with `families.Gaussian(known_sd=…)`. With `exp`, log ratios are shown as ratios.

    The pooled mean is `po.means(fit)`, and the prediction interval `po.means(fit, groups="new")`.
    """
    result = result_of(fit)
    inputs = InputColumns(result, "A forest plot")
    if "noise_sd" not in inputs.design.named or inputs.rows is None:
        raise InputError(
            'A forest plot needs the rows of a meta-analysis, such as "effect ~ 1 + (1 | study)" '
            'with families.Gaussian(known_sd="se"). For other fits, try group_effects.'
        )

    def figures(summary: Callable[[float], pd.DataFrame]) -> Array:
        """(3, rows). A ratio's centre is its median, which the narrowest interval holds."""
        found = summary(prob)[["mean", "lower", "upper"]]
        if exp:
            found = np.exp(found.assign(mean=summary(1e-9)["lower"].fillna(found["mean"])))
        return np.asarray(found).T

    overall = {"Pooled mean": figures(lambda p: effects.means(fit, prob=p))}
    if inputs.groupings and result.posterior.kind != "point":
        overall["Prediction interval"] = figures(lambda p: effects.means(fit, groups="new", prob=p))
    rows = result.ready_made("This")[0].data.rows
    at = np.sort(np.argsort(rows.named["noise_sd"], kind="stable")[:_MOST_STUDIES])
    studies, sds, heights = inputs.rows.iloc[at], rows.named["noise_sd"][at], np.arange(len(at))
    own = rows.response[at] + np.outer([0, -1, 1], special.ndtri((1 + prob) / 2) * sds)
    own, draws = np.exp(own) if exp else own, np.asarray(fit.mean_draws(studies))
    fitted = figures(lambda p: summarised(result, draws, pd.RangeIndex(len(at)), p, True))
    pooled, (shares, heterogeneity) = np.hstack([*overall.values()]), _heterogeneity(result, prob)
    figure, (axes,) = canvas.panels(height=0.27 * (len(at) + len(overall)) + 0.5)
    gap, entries = 0.17 * bool(inputs.groupings or inputs.terms), {}
    axes.hlines(heights - gap, own[1], own[2], color=colour(6), linewidth=1.2)
    sizes = sds**-2.0 if shares is None else shares[at]
    areas = 8 + 50 * sizes / sizes.max()
    entries["own estimate"] = axes.scatter(own[0], heights - gap, areas, colour(6), marker="s")
    if gap:
        axes.hlines(heights + gap, fitted[1], fitted[2], color=colour(0), linewidth=1.2)
        dots = axes.scatter(fitted[0], heights + gap, 14, colour(0))
        entries["shrunken estimate" if inputs.groupings else "fitted mean"] = dots
    below = len(at) + 0.5 + np.arange(len(overall))
    corners = np.nan_to_num(pooled[[1, 0, 2, 0], 0], nan=pooled[0, 0])
    axes.fill(corners, below[0] + np.array([0, 0.3, 0, -0.3]), color=colour(1))
    axes.hlines(below[1:], pooled[1, 1:], pooled[2, 1:], color=colour(1), linewidth=3)
    axes.axvline(pooled[0, 0], color=colour(1), linewidth=0.8, linestyle=":", zorder=0)
    axes.axvline(float(exp), color=GREY, linewidth=0.8, zorder=0)
    labels = studies[[name for name in inputs.names if name in inputs.labels]].astype(str)
    names = labels.agg(", ".join, axis="columns") if inputs.labels else studies.index
    places, response = [*heights, *below], short(inputs.design.layout.response, 40)
    axes.set_yticks(places, [short(name, 26) for name in (*names, *overall)], fontsize=8.5)
    axes.set(ylim=(below[-1] + 0.7, -0.7), xlabel="ratio" if exp else response)
    every = np.hstack([own, pooled])
    digits = max(0, 1 - int(np.floor(np.log10(np.nanmin(every[2] - every[1])))))
    texts = ["{:.{d}f} [{:.{d}f}, {:.{d}f}]".format(*each, d=digits) for each in every.T]
    for k, share in enumerate(() if shares is None else shares[at]):
        texts[k] += f"   {share:.1%}"
    canvas.right_column(axes, places, [text.removesuffix(" [nan, nan]") for text in texts])
    if exp:
        logarithmic(axes, "x")
    canvas.legend(figure, entries)
    note = f"{'Medians' if exp else 'Means'} and {100 * prob:.4g}% intervals."
    note += " A square grows with its study's weight."
    note += " The percentages are the studies' weights." * (shares is not None)
    note += " The pooled mean averages over the studies' inputs." * bool(inputs.terms)
    note += f" Shows the {len(at)} most precise of {len(rows):,} rows." * (len(at) < len(rows))
    return canvas.finished(figure, heterogeneity, note, of=result)


def _heterogeneity(result: Result, prob: float) -> tuple[Array | None, str]:
    """The rows' weights, if they are independent, and a sentence with τ and I².

    I² = τ²/(τ² + s²), where s² is Higgins and Thompson's typical variance, given any moderators.
    """
    from posterity.models.regression.prediction.group_summaries import group_variances

    problem: Any = result.bound
    data, latent = problem.data, problem._latent
    variances, counts = data.rows.named["noise_sd"] ** 2, weights_of(data)
    groups = group_variances(latent, data, result.posterior) if latent else {}
    between = np.atleast_1d(sum(groups.values()))
    weights = 1 / (variances + np.median(between))
    is_plain = data.weights is None and not problem.model.group_cov
    is_plain &= all(t.is_group and t.shape == (data.count, 1) for t in data.layout.random)
    shares = weights / weights.sum() if is_plain else None
    scaled = data.rows.x * np.sqrt(counts / variances)[:, None]
    free = counts - (scaled * np.linalg.pinv(scaled).T).sum(axis=1)
    if not groups or free.sum() < 0.5:
        return shares, ""
    typical, levels = free.sum() / (free / variances).sum(), np.array([1, 1 - prob, 1 + prob]) / 2
    tau = np.quantile(np.sqrt(between), levels)
    form = "{0:{f}} [{1:{f}}, {2:{f}}]" if np.ptp(tau) else "{0:{f}}"
    share = form.format(*tau**2 / (tau**2 + typical), f=".0%")
    return shares, f"Between studies, the median τ = {form.format(*tau, f='.2g')}, I² = {share}."
