"""The wiggles of a natural cubic spline, scaled so that independent coefficients penalise ∫f″²."""

from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables.bases.samples import Sample
from posterity.tables.bases.splines import continued_straight


def knots_among(distinct: Array, k: int) -> Array:
    """Quantiles of the sorted distinct values, as shares of their range."""
    if len(distinct) < 3:
        raise InputError(
            "each input needs at least 3 distinct values. Write a column with fewer as a term of "
            "its own, or as by=C(g)"
        )
    knots = np.quantile((distinct - distinct[0]) / np.ptp(distinct), np.linspace(0, 1, k))
    if np.diff(knots).min() < 1e-9:
        raise InputError("nearly all the values lie in one spot. Take their log, or lower k")
    return np.asarray(knots)


def wiggles_at(knots: Array) -> Array:
    """(k, k − 2): the heights of splines whose second derivatives are orthonormal."""
    # With second derivatives c at the inner knots, ∫f″² = cᵀBc, and Bc = the changes of slope.
    gaps = np.diff(knots)
    bends = np.diag(gaps[:-1] + gaps[1:]) / 3 + np.diag(gaps[1:-1], -1) / 6
    slopes = np.cumsum(np.linalg.cholesky(bends + np.tril(bends, -1).T), axis=0)
    return np.pad(np.cumsum(slopes * gaps[1:, None], axis=0), ((2, 0), (0, 0)))


def learn(sample: Sample, k: int) -> dict[str, Any]:
    """The columns have no mean and no trend over the sample, and their squares average to 1."""
    x, weights = sample.column()
    distinct, where = np.unique(x, return_inverse=True)
    heights = wiggles_at(knots := knots_among(distinct, k))
    low, span = distinct[0], np.ptp(distinct)
    places, shares = (distinct - low) / span, np.bincount(where, weights) / weights.sum()
    line, roots = np.vander(places, 2), np.sqrt(shares)[:, None]
    wiggles = roots * spline(places, knots, heights)
    trend = np.linalg.lstsq(roots * line, wiggles)[0]
    wiggles -= roots * line @ trend
    # Broad wiggles first. A rotation leaves the penalty as it is.
    turn = np.linalg.eigh(wiggles.T @ wiggles).eigenvectors[:, ::-1]
    heights = (heights - np.vander(knots, 2) @ trend) @ turn / np.linalg.norm(wiggles)
    heights *= np.where(heights[0] < 0, -1, 1)
    return {"low": low, "span": span, "knots": knots.tolist(), "heights": heights.tolist()}


def apply(
    x: Array, low: float, span: float, knots: list[float], heights: list[list[float]]
) -> Array:
    return spline((x - low) / span, np.array(knots), np.array(heights))


def spline(places: Array, knots: Array, heights: Array) -> Array:
    from scipy.interpolate import CubicSpline

    return continued_straight(CubicSpline(knots, heights, bc_type="natural"), places)
