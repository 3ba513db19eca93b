"""Rows among a mixture's components, or along a projection's."""

import itertools
from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import one_of, probability, whole_number
from posterity.distributions.components import typical_draw, unsettled
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array, Parameters
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import check_finite, training_rows
from posterity.tables import TableSource, read_table

_FAINT_DRAWS, _LABELLING_DRAWS, _AVERAGED_DRAWS = 20, 100, 500
_MOST_IN_LEGEND = 16


def ellipses(fit: Fit, x: str | None = None, y: str | None = None, *, prob: float = 0.95) -> Figure:
    """For each Gaussian component, the ellipse that holds `prob` of it, over two columns.

    Faint ellipses are posterior draws. Where components differ between modes, the bold ones are
    one typical draw, not an average. One column gives densities over a histogram instead.
    """
    result, prob = result_of(fit), probability("prob", prob)
    problem, table = result.ready_made("This plot")
    dims = {variable.name: variable.dims for variable in result.variables}
    if not all("component" in dims.get(name, ()) for name in ("weights", "means", "sds")):
        raise InputError("This plot is for mixtures, and this fit has no Gaussian components.")
    check_finite(result)
    names = list(problem.data.layout.columns)
    chosen = _chosen_columns(names, x, y)
    at = [names.index(name) for name in chosen]
    draws = result.posterior.draws
    weights, means, sds = draws["weights"], draws["means"][..., at], draws["sds"][..., at]
    one_draw = len(unsettled(draws)) > 0
    bold = [typical_draw(draws)] if one_draw else slice(None)
    figure, (axes,) = canvas.panels(height=4.2 if len(at) == 2 else 3.4)
    shown, row_note = canvas.sampled(problem.data.count if table.rows is not None else 0)
    points = problem.data.x[shown][:, at] if len(shown) else np.empty((0, len(at)))
    if len(at) == 1:
        _densities(axes, points[:, 0], weights, means[..., 0], sds[..., 0], bold)
        axes.set(xlabel=short(chosen[0]), ylabel="density")
        note = "Each component's density times its weight. Dashes show the mixture's density."
    else:
        if table.rows is not None:
            rows = problem.data.rows.take(shown)
            some = bold if one_draw else slice(None, None, len(means) // _LABELLING_DRAWS + 1)
            parameters = {name: values[some] for name, values in draws.items()}
            labels = problem.predictive(parameters, rows).table(0.95)["label"]
            canvas.dots(axes, points[:, 0], points[:, 1], list(map(colour, labels)), len(shown))
        _ellipses(axes, points, means, _covariances(draws, at), bold, prob)
        axes.set(xlabel=short(chosen[0]), ylabel=short(chosen[1], 45))
        note = f"Each ellipse holds {100 * prob:.4g}% of its component."
        note += " Faint ones are posterior draws." if len(means) > 1 else ""
    if one_draw:
        note += " The components differ between draws, so one typical draw is shown in full."
    shares = weights[bold].mean(axis=0)[:_MOST_IN_LEGEND]
    entries = {f"{k} ({share:.0%})": colour(k) for k, share in enumerate(shares)}
    canvas.legend(figure, entries, "component (weight)")
    return canvas.finished(figure, note, row_note, of=result)


def _chosen_columns(names: list[str], x: str | None, y: str | None) -> list[str]:
    """The given columns, filled up to two from the first of the others."""
    if x is not None:
        one_of("x", x, *names)
    if y is not None:
        one_of("y", y, *(name for name in names if name != x))
    spare = [name for name in names if name not in (x, y)]
    return [name or spare.pop(0) for name in (x, y) if name or spare]


def _covariances(draws: Parameters, at: list[int]) -> Array:
    """(draws, components, 2, 2), between the two columns `at` these positions."""
    sds, width = draws["sds"][..., at], draws["sds"].shape[-1]
    covariances: Array = sds[..., :, None] * sds[..., None, :] * np.eye(2)
    if "correlations" in draws:
        pair = list(itertools.combinations(range(width), 2)).index((min(at), max(at)))
        cross = draws["correlations"][..., pair] * sds.prod(axis=-1)
        covariances[..., 0, 1] = covariances[..., 1, 0] = cross
    return covariances


def _ellipses(
    axes: Any, points: Array, means: Array, covariances: Array, bold: list[int] | slice, prob: float
) -> None:
    """A few draws faintly, then the average of the `bold` ones. The axes span it and `points`."""
    faint = np.unique(np.linspace(0, len(means) - 1, _FAINT_DRAWS).astype(int))
    for k in range(means.shape[1]):
        for draw in faint if len(means) > 1 else ():
            outline = _outline(means[draw, k], covariances[draw, k], prob)
            # An empty component's draws follow the prior, and would swamp the axes.
            axes.plot(*outline, color=colour(k), lw=0.5, alpha=0.25, scalex=False, scaley=False)
    axes.ignore_existing_data_limits = True
    axes.update_datalim(points)
    for k in range(means.shape[1]):
        outline = _outline(means[bold, k].mean(axis=0), covariances[bold, k].mean(axis=0), prob)
        axes.plot(*outline, color=colour(k), linewidth=1.8)
    axes.margins(0.1)


def _outline(mean: Array, covariance: Array, prob: float) -> Array:
    """(2, points). In two dimensions, P(r² ≤ c) = 1 − exp(−c/2)."""
    angles, sds = np.linspace(0, 2 * np.pi, 97), np.sqrt(np.diag(covariance))
    lag = np.arccos(np.clip(covariance[0, 1] / sds.prod(), -1, 1))
    unit = np.sqrt(-2 * np.log1p(-prob)) * np.cos([angles, angles - lag])
    return np.asarray(mean[:, None] + sds[:, None] * unit)


def _densities(
    axes: Any, values: Array, weights: Array, means: Array, sds: Array, bold: list[int] | slice
) -> None:
    """The components at the average of the `bold` draws, and the mixture averaged over all."""
    if len(values):
        axes.hist(values, _bins(values), density=True, color=GREY, alpha=0.4)
    weight, mean, sd = (each[bold].mean(axis=0) for each in (weights, means, sds))
    grid = np.unique(mean + sd * np.linspace(-3.5, 3.5, 141)[:, None])

    def each(weight: Array, mean: Array, sd: Array) -> Array:
        heights = weight / sd / np.sqrt(2 * np.pi)
        return np.asarray(heights * np.exp(-0.5 * ((grid[:, None] - mean) / sd) ** 2))

    for k, density in enumerate(each(weight, mean, sd).T):
        axes.plot(grid, density, color=colour(k))
    some = range(0, len(means), len(means) // _AVERAGED_DRAWS + 1)
    whole = np.mean([each(weights[s], means[s], sds[s]).sum(axis=1) for s in some], axis=0)
    axes.plot(grid, whole, color="black", linewidth=0.8, linestyle="--")


def _bins(values: Array) -> Array | int:
    """Rounded values get whole steps in each bin, or uneven bins would show as false peaks."""
    count, extent = min(int(2 * np.sqrt(len(values))), 60), np.ptp(values)
    step = np.diff(np.unique(values)).min(initial=extent)
    if not extent / (10 * count) < step < extent:
        return count
    width = step * np.ceil(extent / count / step)
    return np.asarray(values.min() - step / 2 + width * np.arange((extent + step) / width + 1))


def scores(
    fit: Fit,
    data: TableSource | None = None,
    *,
    by: str | None = None,
    components: tuple[int, int] | None = None,
) -> Figure:
    """The rows along two components of a PCA or an autoencoder, by default the first two.

    `data` replaces the training rows, and may hold a further column to colour them `by`.
    """
    result = result_of(fit)
    if "transform" not in result_of(fit).offers:
        raise InputError("This fit has no transform, as PCA and autoencoders have, so no scores.")
    check_finite(result)
    frame = training_rows(result) if data is None else read_table(data).rename(columns=str)
    if by is not None:
        if data is None and by not in frame:
            raise InputError(f"A fit keeps only its own columns. Pass the table that has {by!r}.")
        one_of("by", by, *frame.columns)
    shown, row_note = canvas.sampled(len(frame))
    frame = frame.iloc[shown]
    found = fit.transform(frame).to_numpy()
    if components is not None and not (isinstance(components, Sized) and len(components) == 2):
        raise InputError(f"components must be a pair such as (0, 1), not {components!r:.80}.")
    wanted = range(min(found.shape[1], 2)) if components is None else components
    chosen = [whole_number("A component", k, 0, found.shape[1] - 1) for k in wanted]
    figure, (axes,) = canvas.panels(height=4.2 if len(chosen) == 2 else 3.2)
    complete = np.isfinite(found).all(axis=1)
    if not complete.any():
        raise InputError("No row has a value in every fitted column, so there are no scores.")
    groups = {} if by is None else _groups(frame[by])
    bins = np.histogram_bin_edges(found[complete, chosen[0]], 30)
    for k, member in enumerate(groups.values() or [complete]):
        points = found[member & complete][:, chosen].T
        if len(chosen) == 2:
            canvas.dots(axes, points[0], points[1], colour(k), len(shown))
        else:
            axes.hist(points[0], bins, color=colour(k), alpha=0.6)
    titles = [_component(fit, k) for k in chosen]
    axes.set(xlabel=titles[0], ylabel=titles[1] if len(chosen) == 2 else "rows")
    canvas.legend(figure, {label: colour(k) for k, label in enumerate(groups)}, by)
    return canvas.finished(figure, row_note, of=result)


def _groups(column: pd.Series) -> dict[object, Array]:
    """Groups to colour the rows by: common levels and the rest, or quarters of a number."""
    if column.dtype.kind in "iuf" and column.nunique() > len(COLOURS):
        column = pd.qcut(column, 4, duplicates="drop")
    counts = column.value_counts(sort=False)
    kept = counts.index[counts.rank(method="first", ascending=False) < len(COLOURS)]
    kept = sorted(kept, key=str) if kept.dtype == object else kept.sort_values()
    groups = {level: column.isin([level]).to_numpy() for level in kept}
    rest = ~column.isin(kept).to_numpy()
    return groups | ({"(other or missing)": rest} if rest.any() else {})


def _component(fit: Fit, k: int) -> str:
    """Its share of the variance and its heaviest column, where the fit knows them."""
    result, title = result_of(fit), f"score[{k}]"
    if "explained_variance" in result_of(fit).offers:
        title += f" ({fit.explained_variance()['share'].iloc[k]:.1%} of the variance)"
    if (loadings := result.posterior.draws.get("loadings")) is not None:
        columns = result.ready_made("This plot")[0].data.layout.columns
        heaviest = columns[np.abs(loadings[..., k].mean(axis=0)).argmax()]
        title += f"\nlargest loading: {short(heaviest, 30)}"
    return title
