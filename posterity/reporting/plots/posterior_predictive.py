"""One column of data among its replicates, in the picture that suits it. Each returns a note."""

from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.distributions.survival import KaplanMeier
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import colour

_CURVES = 30
_MOST_BINS = 40
_MOST_LEVELS = 20
_MOST_COUNTED = 2_000_000
_DATA = {"color": "black", "linestyle": "", "marker": "o", "ms": 3.5, "clip_on": False, "zorder": 3}
_REPLICA = {"color": colour(5), "alpha": 0.5}


def _finite(replicates: Array, most: int) -> Array:
    if not len(kept := np.flatnonzero(np.isfinite(replicates).all(axis=1))[:most]):
        raise InputError("The replicates are not finite, so they cannot be drawn.")
    return replicates[kept].astype(float)


def levels(axes: Any, observed: Array, replicates: Array, classes: tuple[Any, ...]) -> str:
    own, *each = (
        np.bincount(values.astype(int), minlength=len(classes))
        for values in (observed, *_finite(replicates, _MOST_COUNTED // len(observed) + 100))
    )
    kept = np.sort(np.argsort(-own, kind="stable")[:_MOST_LEVELS])
    places, counts = np.arange(len(kept)), np.array(each)[:, kept]
    axes.bar(places, counts.mean(axis=0), 0.7, **_REPLICA)
    axes.vlines(places, *np.quantile(counts, [0.025, 0.975], axis=0), color=colour(0))
    axes.plot(places, own[kept], **_DATA)
    canvas.name_ticks(axes, [classes[k] for k in kept])
    axes.set_ylabel("rows")
    left_out = f" Shows the {len(kept)} commonest of {len(classes):,} levels."
    note = "A column is the replicates' mean, and its line holds 95% of them."
    return note + left_out * (len(kept) < len(classes))


def rootogram(axes: Any, observed: Array, replicates: Array) -> str:
    replicates = _finite(replicates, _MOST_COUNTED // len(observed) + 100)
    # A prior's replicates can be huge, so the data set the range, and the end bins are open.
    low, high = int(observed.min()), int(observed.max())
    reach, usual = (high - low) // 4 + 3, np.median([replicates.min(1), replicates.max(1)], axis=1)
    low = int(np.clip(usual[0], low - reach, low))
    high = int(np.clip(usual[1], high, high + reach))
    high = min(high, max(low + _MOST_BINS - 1, int(np.quantile(observed, 0.99))))
    width = (high - low) // _MOST_BINS + 1
    ends = np.arange(low, high + width + 1, width)  # so a 0 is never pooled
    bins = np.clip(np.ceil((np.vstack([observed, replicates]) - low) / width), 0, len(ends) - 1)
    counts = np.array([np.bincount(each, minlength=len(ends)) for each in bins.astype(int)])
    drawn, (own, each) = ends[counts.any(axis=0)], np.split(counts[:, counts.any(axis=0)], [1])
    axes.vlines(drawn, *np.quantile(each, [0.025, 0.975], axis=0), linewidth=5, **_REPLICA)
    axes.scatter(drawn, each.mean(axis=0), color=colour(0), marker="_", zorder=2.5)
    axes.plot(drawn, own[0], **_DATA)
    axes.set_yscale("function", functions=(lambda y: np.sign(y) * abs(y) ** 0.5, np.square))
    top = np.ceil(float(f"{1.08 * axes.dataLim.ymax:.2g}"))
    ticks = {float(f"{top * share**2:.1g}") // 1 for share in np.linspace(0, 0.8, 5)}
    axes.set_yticks(sorted({*ticks, top}))
    axes.set(ylabel="rows (square-root scale)", ylim=(0, top))
    axes.locator_params(axis="x", integer=True, nbins=6)
    notes = [
        "Each count has the replicates' mean and 95% range.",
        f"Counts over {low:,} are pooled in runs of {width:,}, each drawn at its end."
        * (width > 1),
        "The first takes in all smaller counts." * bool(replicates.min() < low),
        "The last takes in all larger counts."
        * bool(max(replicates.max(), observed.max()) > ends[-1]),
    ]
    return " ".join(filter(None, notes))


def survival(axes: Any, observed: Array, replicates: Array, censored: Array) -> str:
    curve, replicates = KaplanMeier.of(observed, censored), _finite(replicates, _CURVES)
    low, high = curve.times[[0, -1]]
    start = 0 if 0 < low < high / 2 else low - 0.03 * ((high - low) or 1)
    shown = canvas.sampled(len(curve.times))[0]
    times = np.union1d(np.linspace(start, high, 300), curve.times[shown])
    for each in replicates:
        past = 1 - np.searchsorted(np.sort(each), times, side="right") / len(each)
        axes.step(times, past, where="post", linewidth=0.8, **_REPLICA)
    axes.step(times, curve.past(times), where="post", color="black", linewidth=1.5)
    marks = observed[censored][canvas.sampled(int(censored.sum()), 200)[0]]
    axes.plot(marks, curve.past(marks), "|", color="black", markersize=6, markeredgewidth=0.7)
    axes.set(ylabel="share surviving", ylim=(-0.02, 1.02))
    return (
        "The data's curve is Kaplan–Meier's, with ticks at censored times. Replicates have every "
        "event seen."
    )


def distributions(axes: Any, observed: Array, replicates: Array) -> str:
    shown, note = canvas.sampled(len(observed))
    observed, replicates = observed[shown].astype(float), _finite(replicates[:, shown], _CURVES)
    # Densities mislead on ties, as at a limit, and vanish when a prior's replicates are far wider.
    spreads, own = replicates.std(axis=1), observed.std()
    smooth = (
        len(observed) >= 20
        and len(np.unique(replicates)) > 0.99 * replicates.size
        and own / 5 < spreads.min() <= spreads.max() < 5 * own
    )
    draw = (lambda y, **style: axes.plot(*canvas.density(y), **style)) if smooth else axes.ecdf
    for each in replicates:
        draw(each, linewidth=0.8, **_REPLICA)
    draw(observed, color="black")
    axes.set_ylabel("density" if smooth else "cumulative share")
    axes.set_yticks([] if smooth else [0, 0.5, 1])
    axes.locator_params(axis="x", nbins=5)
    low, high = np.quantile(replicates, [0.025, 0.975])
    low, high = min(low, observed.min()), max(high, observed.max())
    if high > low:
        axes.set_xlim(1.15 * low - 0.15 * high, 1.15 * high - 0.15 * low)
    return note
