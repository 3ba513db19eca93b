"""The note on residuals that are alike from one time to the next."""

import numpy as np

from posterity.core.layout import Layout
from posterity.core.posterior import Posterior
from posterity.core.weights import is_survey
from posterity.fitting.intake import Table
from posterity.fitting.time_order import TimeOrder, time_orders
from posterity.numerics.arrays import Array
from posterity.problems.model import BoundModel
from posterity.tables.reading.source import Source, quoted

AUTOCORRELATED = "The residuals are autocorrelated"
_CLEAR = 3.0  # standard errors, which independent rows pass about once in 1,000
_HARMLESS = 0.1  # below this correlation, sds are less than a tenth too small
_LONG_SERIES, _DRAWS = 20, 200


def autocorrelation_notes(
    problem: BoundModel, table: Table, posterior: Posterior
) -> tuple[str, ...]:
    if (head := table.head) is None or is_survey(problem.data):
        return ()
    if not problem.autocorrelation_cure("", is_shared=False):
        return ()
    if table.dropped:
        head = head.iloc[table.design.usable(Source(head, table.design.dates))]
    residuals = None
    for order in time_orders(table.design, head):
        if _has_own_trends(order, problem.layout):
            continue
        with np.errstate(all="ignore"):  # a failed fit may have run off
            if residuals is None:
                residuals = _residuals(problem, table, posterior, len(head))
            correlation, error = _of_neighbours(order, residuals)
        # Rows that all lie well within a known noise leave no interval too narrow.
        if correlation > max(_HARMLESS, _CLEAR * error) and np.abs(residuals).max() > 0.5:
            return _note(problem, order, correlation)
    return ()


def _has_own_trends(order: TimeOrder, layout: Layout) -> bool:
    """Whether short series have slopes as in (t | g), which widen the intervals already."""
    own = (term for term in layout.random if term.name == ":".join(order.series))
    is_short = len(order.codes) < _LONG_SERIES * (order.codes.max() + 1)
    return is_short and any(str(order.time) in name for term in own for name in term.columns[1:])


def _residuals(problem: BoundModel, table: Table, posterior: Posterior, count: int) -> Array:
    """P(Y < y) − P(Y > y) in the first rows. It is bounded, and has mean 0 in every family."""
    assert table.rows is not None
    data, point = problem.data, posterior.thinned(_DRAWS).mean
    rows = (
        data.rows.take(slice(count)) if data.built else table.design.fitted(table.rows.iloc[:count])
    )
    below, _, above = problem.predictive(point, rows).masses(rows.response)[:, 0]
    return rows.weighted(below - above)


def _of_neighbours(order: TimeOrder, residuals: Array) -> tuple[float, float]:
    codes, times, sums = order.by_cell(residuals)
    if not len(later := np.flatnonzero(np.diff(codes) == 0) + 1):
        return 0.0, 0.0
    gaps = times[later] - times[later - 1]
    later = later[gaps < 1.5 * np.median(gaps)]
    return paired_correlation(codes, sums, later - 1, later)


def paired_correlation(
    codes: Array, values: Array, earlier: Array, later: Array
) -> tuple[float, float]:
    """Of pairs within the series that `codes` give, and its standard error if there is none.

    That error comes from the pairs themselves, so uneven noise does not disturb it.
    """
    sizes = np.bincount(codes)[codes]
    values = values - np.bincount(codes, values)[codes] / sizes
    squares = (values[earlier] ** 2 + values[later] ** 2) / 2
    # Centring a series of T values gives independent ones a correlation of −1/(T − 1).
    products = values[earlier] * values[later] + squares / (sizes[later] - 1)
    scale = squares @ (sizes[later] / (sizes[later] - 1))
    return products.sum() / scale, np.linalg.norm(products) / scale


def _note(problem: BoundModel, order: TimeOrder, correlation: float) -> tuple[str, ...]:
    time = quoted(order.time or "t")
    series = ":".join(map(quoted, order.series))
    arguments = f"({time} | {series})" if series else f"({time})"
    if not (cure := problem.autocorrelation_cure(arguments, is_shared=order.has_ties)):
        return ()
    along = f"along {time}" if order.time else "in the order of the rows"
    along += f" within each {series}" if series else ""
    unnamed = "" if order.time else ", where t is each row's time, if they have one"
    note = (
        f"{AUTOCORRELATED} {along}: neighbours have a correlation of about "
        f"{correlation:.2f}, so the intervals are too narrow. {cure}{unnamed}. Give any trend or "
        "cycle its own term too."
    )
    return (note,)
