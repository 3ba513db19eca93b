"""How a computation went: chains, training, and each engine beside the reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.variables import reported_draws, reported_rows
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.summary import Names, picked
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short
from posterity.verification import Verification

_MOST_PANELS = 6
_MOST_STEPS = 1000
_DASHES = "-", "-", "--", "-.", ":"


def chains(fit: Fit, parameters: Names = None) -> Figure:
    """Each chain's draws in order. Of many parameters, those with the worst R-hat are shown."""
    result = result_of(fit)
    posterior = result.posterior.summarised
    result.refuse_pooled("A plot of chains", "Plot those of one copy's fit.")
    if posterior.kind != "chains":
        raise InputError(f"The method {fit.method!r} runs no chains. Fit with method='nuts'.")
    positions, names = picked(result.variables, parameters), reported_rows(result.variables)
    r_hat = posterior.diagnostics["r_hat"]
    worst = sorted(positions, key=lambda at: -np.nan_to_num(r_hat[at]))[:_MOST_PANELS]
    length = posterior.size // posterior.chains
    steps = np.arange(0, length, -(-length // _MOST_STEPS))
    draws = reported_draws(result.variables, posterior.draws).reshape(posterior.chains, length, -1)
    diverged = np.flatnonzero(posterior.stats.get("diverging", np.empty(0)))
    figure, places = canvas.panels(len(worst), 2, 1.6 if len(worst) > 1 else 2.6)
    for axes, at in zip(places, sorted(worst), strict=True):
        for k, chain in enumerate(draws[:, steps, at]):
            axes.plot(steps, chain, color=colour(k), linewidth=0.4, alpha=0.7, rasterized=True)
        marks = np.unique(diverged % length * _MOST_STEPS // length) * length / _MOST_STEPS
        axes.vlines(marks, 0, 0.07, color="black", lw=0.7, transform=axes.get_xaxis_transform())
        # Chains that never move have an R-hat of hundreds of digits.
        shown = "over 100" if r_hat[at] > 100 else f"{r_hat[at]:.3f}"
        axes.set_title(f"{short(names[at], 34)}\nR-hat {shown}", size=9)
        axes.set_xlabel("draw" if axes in places[-2:] else "")
    notes = [
        "One colour for each chain. They should overlap, with no drift.",
        f"Black ticks mark {len(diverged):,} divergences." if len(diverged) else "",
        _some(len(worst), len(positions), "with the worst R-hat"),
    ]
    return canvas.finished(figure, *notes, of=result)


def engines(verification: Verification, parameters: Names = None) -> Figure:
    """Each engine's marginal posteriors over the reference's, from `po.verify`.

    Of many parameters, those on which an engine is furthest from the reference are shown.
    """
    if not isinstance(verification, Verification):
        raise InputError(f"This needs the result of po.verify, not {type(verification).__name__}.")
    variables = verification._problem.variables
    positions, names = picked(variables, parameters), reported_rows(variables)
    draws = _draws_by_engine(verification)
    reference = draws.pop(verification.reference)
    with np.errstate(all="ignore"):
        own = np.quantile(reference, [0.16, 0.5, 0.84], axis=0)
        gaps = [np.quantile(each, [0.16, 0.5, 0.84], axis=0) - own for each in draws.values()]
        distance = np.nan_to_num(np.abs(gaps)).max(axis=(0, 1)) / (own[2] - own[0])
    varying = [at for at in positions if own[2, at] > own[0, at]]
    if not varying:
        raise InputError("These parameters do not vary, so they have no density to draw.")
    worst = sorted(sorted(varying, key=lambda at: -distance[at])[:_MOST_PANELS])
    figure, places = canvas.panels(len(worst), 2, 1.7 if len(worst) > 1 else 3)
    entries = {}
    for axes, at in zip(places, worst, strict=True):
        low, high = np.quantile(reference[:, at], [0.005, 0.995])
        window = 1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low
        grid, height = _density(reference[:, at], *window)
        entries[verification.reference] = axes.fill_between(grid, height, color=GREY, alpha=0.4)
        for k, (name, values) in enumerate(draws.items()):
            ends = np.nan_to_num(np.quantile(values[:, at], [0.1, 0.9]), nan=low)
            line = _density(values[:, at], min(window[0], ends[0]), max(window[1], ends[1]))
            style = {"color": colour(k), "linestyle": _DASHES[k % len(_DASHES)], "linewidth": 1.2}
            label = f"{name}: {verification.table.loc[name, 'verdict']}"
            entries[label] = axes.plot(*line, **style)[0]
        axes.set(xlabel=short(names[at], 34), yticks=[])
        # A far too narrow engine runs off the top, rather than flatten all the others.
        axes.set_ylim(0, min(axes.get_ylim()[1], 2.5 * height.max()))
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=4)
    canvas.legend(figure, entries)
    note = _some(len(worst), len(positions), "where the engines differ most")
    return canvas.finished(figure, "Densities are smoothed from draws.", note)


def _draws_by_engine(verification: Verification) -> dict[str, Array]:
    problem = verification._problem
    posteriors = {name: each.summarised for name, each in verification._posteriors.items()}
    joined = {
        v.name: np.concatenate([each.draws[v.name] for each in posteriors.values()])
        for v in problem.variables
        if v.reported or "component" in v.dims
    }
    # The draws are arranged together, so that every engine numbers the components alike.
    pooled = replace(posteriors[verification.reference], draws=joined, diagnostics={})
    joined = dict(problem.arranged(pooled).draws)
    ends = np.cumsum([each.size for each in posteriors.values()])
    return dict(zip(posteriors, np.split(problem.reported(joined), ends[:-1]), strict=True))


def _density(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Inside a window, since far tails would use up the grid."""
    inside = values[(values >= low) & (values <= high)]
    if not len(inside):
        return np.empty(0), np.empty(0)
    if np.ptp(inside) == 0:  # a collapsed engine is a spike
        return inside[:1].repeat(2), np.array([0, 10 / (high - low)])
    grid, height = canvas.density(inside)
    return grid, height * len(inside) / len(values)


def training(fit: Fit) -> Figure:
    """The objective at each step of an optimiser or of EM, and any loss on held-out rows."""
    result = result_of(fit)
    records: dict[str, Any] = fit.records
    if "objective" not in records:
        raise InputError(
            f"This {fit.method} fit kept no objective by step. Networks keep one, and so do "
            "method='em' and MAP with an optimiser."
        )
    titles = {"objective": "objective", "validation": "loss on held-out rows"}
    kept = [name for name in titles if name in records]
    figure, places = canvas.panels(len(kept), 2, 2.8)
    for k, (axes, name) in enumerate(zip(places, kept, strict=True)):
        values = records[name]
        # A diverging run reaches sizes at which matplotlib's own arithmetic overflows.
        finite = np.where(np.abs(values) < 1e300, values, np.nan)
        axes.plot(finite, color=colour(k), marker="o" if len(values) < 30 else "", markersize=3)
        axes.set(xlabel="epoch" if "best_epoch" in records else "step", ylabel=titles[name])
        axes.locator_params(axis="x", integer=True, nbins=5)
        if "validation" in records:
            axes.axvline(records["best_epoch"], color="black", linestyle="--", linewidth=0.9)
    note = "The dashed line marks the epoch whose weights were kept." if len(kept) > 1 else ""
    return canvas.finished(figure, note, of=result)


def _some(shown: int, count: int, which: str) -> str:
    return f"Shows the {shown} of {count:,} parameters {which}." if shown < count else ""
