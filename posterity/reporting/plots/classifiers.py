"""Where a classifier changes its mind, and whether its probabilities come true."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.core.weights import copies_of, is_survey, simple_sample, weights_of
from posterity.evaluation.counted_rows import WeightedTable
from posterity.fitting import Fit, prediction
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import Figure, colour, short
from posterity.reporting.plots.input_columns import Columns, check_finite, dated, training_rows
from posterity.reporting.plots.surfaces import Plane
from posterity.tables import TableSource, read_table

_STEPS = 80
_DRAWS = 500
_MOST_ROWS = 5000
_OUTCOMES, _BINS, _FEW_CHANCES = 500, 500, 10
_MOST_PANELS = 6
_MOST_IN_LEGEND = 16


def probabilities(
    fit: Fit, x: str | None = None, y: str | None = None, *, at: Mapping[str, Any] | None = None
) -> Figure:
    """Contours of the class probabilities over two inputs, with the others held as in `curve`."""
    result = result_of(fit)
    classes = _classes(result)
    columns = Columns(result)
    x, y, across, up, plane, held_note = Plane.of(result, x, y, at, _STEPS)
    shares = _predicted(result, plane.typical).T.reshape(-1, *across.shape)
    figure, (axes,) = canvas.panels(height=4.2)
    shown, areas, row_note = canvas.sampled_by_weight(columns.data.weights, len(columns.rows))
    labels, rows = columns.data.y[shown], columns.rows.iloc[shown]
    colours = canvas.class_colours(len(classes), columns.data.layout.ordered)
    steps = [0.5, 0.75, 0.9]
    for k, share in enumerate(shares):
        tints = [(colours[k], alpha) for alpha in (0.08, 0.17, 0.28)]
        edges = [*steps, max(share.max(), 1) + 0.01]
        axes.contourf(across, up, share, edges, colors=tints)
        if crossed := [step for step in steps if share.min() < step < share.max()]:
            axes.contour(across, up, share, crossed, colors=[colours[k]], linewidths=0.7)
        own, sizes = rows[labels == k], areas[shown][labels == k]
        canvas.dots(axes, own[x], own[y], colours[k], len(shown), sizes, zorder=3, clip_on=False)
    axes.set(xlabel=short(x), ylabel=short(y, 45))
    dated(axes)
    entries = dict(zip(classes[:_MOST_IN_LEGEND], colours, strict=False))
    canvas.legend(figure, entries, columns.data.layout.response)
    note = "Shaded where a class has probability over 0.5, 0.75 and 0.9."
    return canvas.finished(figure, note, plane.note, held_note, row_note, of=result)


def reliability(fit: Fit, data: TableSource | None = None) -> Figure:
    """How often a class occurs, against the probability predicted for it: a calibration curve.

    The training rows flatter a classifier, so give held-out `data` if you have it.
    """
    result = result_of(fit)
    classes = _classes(result)
    check_finite(result)
    problem, table = result.ready_made("This plot")
    design = table.design
    if data is None:
        frame, weights = training_rows(result), weights_of(problem.data)
    else:
        frame = read_table(data)
        weights = WeightedTable.of(frame, design.weights).weights * ~design.lacking(frame)
    thinning = ""
    if is_survey(problem.data):
        weights = np.bincount(kept := simple_sample(weights), minlength=len(weights))
        thinning = f"The survey is thinned by its weights to a simple sample of {len(kept):,} rows."
    shown, row_note = _sampled_copies(weights)
    frame = frame.iloc[shown]
    shares, labels = _predicted(result, design.rows(frame)), design.response(frame)
    if shares.min() < 0 or shares.max() > 1 + 1e-9:
        raise InputError("This model's scores leave [0, 1], so they are not probabilities.")
    drawn = [1] if len(classes) == 2 else list(range(len(classes)))[:_MOST_PANELS]
    figure, places = canvas.panels(len(drawn), 2, 3.6 if len(drawn) == 1 else 2.3)
    for k, axes in zip(drawn, places, strict=True):
        _calibration_curve(axes, shares[:, k].clip(max=1), np.asarray(labels) == k)
        axes.plot([0, 1], [0, 1], color=canvas.GREY, linestyle="--", linewidth=1)
        axes.set_title(f"{short(design.layout.response, 16)} = {short(classes[k], 16)}", size=10)
        axes.set(xlabel="predicted probability", ylabel="observed share")
    notes = [
        "At each point, a calibrated classifier stays in the band 95% of the time.",
        "These are the training rows, which flatter it." if data is None else "",
        f"Shows {len(drawn)} of {len(classes)} classes." if len(classes) > _MOST_PANELS else "",
    ]
    return canvas.finished(figure, *notes, thinning, row_note, of=result)


def _calibration_curve(axes: Any, chances: Array, occurs: Array) -> None:
    """Isotonic regression, among those of outcomes simulated from the chances.

    It is the diagram of Dimitriadis, Gneiting and Jordan (2021). Equal chances share a bin.
    """
    from scipy.optimize import isotonic_regression

    ranks = np.searchsorted(np.sort(chances), chances - 1e-12) * _BINS // len(chances)
    _, bins, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    x = np.bincount(bins, chances) / counts
    simulated = np.random.default_rng(0).binomial(counts, x, (_OUTCOMES, len(x)))
    seen, *others = (
        isotonic_regression(each / counts, weights=counts).x
        for each in (np.bincount(bins, occurs), *simulated)
    )
    ends = np.quantile(others, [0.025, 0.975], axis=0)
    axes.fill_between(x, *ends, color=colour(0), alpha=0.2, linewidth=0)
    axes.plot(x, seen, color=colour(0), marker="o" * (len(x) < _FEW_CHANCES))


def _sampled_copies(weights: Array) -> tuple[Array, str]:
    """The rows that would be drawn of the repeated table, which is never built."""
    copies_of(weights)  # refuses a total too large to count
    ends = np.cumsum(weights)
    if (count := round(weights.sum())) < 2:
        raise InputError(
            "A calibration curve needs at least two rows with inputs and a class. If they have "
            "weights, those count rows and must add up to 2 or more."
        )
    shown, note = canvas.sampled(count, _MOST_ROWS)
    note += " Weights are rounded to whole rows." * bool((weights % 1).any())
    return np.searchsorted(ends, (shown + 0.5) * ends[-1] / count), note.strip()


def _classes(result: Result) -> tuple[Any, ...]:
    if not (classes := result.ready_made("This plot")[0].data.layout.classes):
        raise InputError("This plot is for classifiers, and this model predicts no class.")
    return classes


def _predicted(result: Result, rows: Rows) -> Array:
    """(rows, classes)"""
    thinned = result.thinned(_DRAWS)
    table = prediction.by_block(thinned, rows, lambda forecast, _: forecast.table(0.5))
    return np.asarray(table[[f"p[{label}]" for label in _classes(result)]], dtype=float)
