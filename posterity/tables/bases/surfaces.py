"""A surface: the products of two natural cubic splines, with a penalty for each input (Wood, 2006).

An input's penalty is ∫f″² along it, averaged over the other's knots. Each spline basis is
orthonormal at its knots and in its second derivatives, so both penalties are diagonal.
"""

from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases import curves
from posterity.tables.bases.samples import Sample


def learn(sample: Sample, counts: tuple[int, ...]) -> dict[str, Any]:
    """The columns have no trend along x, z or their product over the sample."""
    x, roots = sample.x, np.sqrt(sample.weights[:, :1])
    if len(x) * counts[0] * counts[1] > limits.SURFACE_CELLS:
        raise InputError(
            f"{len(x):,} rows × {counts[0]} × {counts[1]} knots are over the limit of "
            f"{limits.SURFACE_CELLS:,}. Lower k, or fit a sample of the rows"
        )
    knots = [curves.knots_among(np.unique(own), k) for own, k in zip(x.T, counts, strict=True)]
    heights, penalties = zip(*map(_margin, knots), strict=True)
    state: dict[str, Any] = {
        "low": x.min(axis=0),
        "span": np.ptp(x, axis=0),
        "first": np.column_stack([knots[0], heights[0]]),
        "second": np.column_stack([knots[1], heights[1]]),
    }
    first, second = _splines(x, **state)
    is_wiggle = _is_wiggle(*counts)
    solver = np.linalg.pinv(roots * _products(first[:, :2], second[:, :2]), rtol=1e-8) * roots.T
    state["trend"] = np.array([((first.T * row) @ second).ravel()[is_wiggle] for row in solver])
    state["penalties"] = np.reshape(np.meshgrid(*penalties, indexing="ij"), (2, -1))[:, is_wiggle]
    return {name: values.tolist() for name, values in state.items()}


def apply(x: Array, trend: list[list[float]], penalties: object, **margins: Any) -> Array:
    first, second = _splines(x, **margins)
    wiggles = _products(first, second)[:, _is_wiggle(first.shape[1], second.shape[1])]
    wiggles -= _products(first[:, :2], second[:, :2]) @ trend
    return wiggles


def _margin(knots: Array) -> tuple[Array, Array]:
    """The heights of a level, a slope and ever finer wiggles, and the penalty on each.

    Under that penalty alone, the wiggles on a surface's level and slope have a variance of 1.
    """
    line, wiggles = np.linalg.qr(np.vander(knots, 2, increasing=True)).Q, curves.wiggles_at(knots)
    shapes, sds, _ = np.linalg.svd(wiggles - line @ (line.T @ wiggles), full_matrices=False)
    heights = np.hstack([line, shapes]) * len(knots) ** 0.5
    return heights * np.where(heights[0] < 0, -1, 1), np.pad(2 * (sds @ sds) / sds**2, (2, 0))


def _splines(x: Array, low: Any, span: Any, first: Any, second: Any) -> list[Array]:
    """`first` and `second` have a row for each knot: its place, and then the heights there."""
    each = zip(((x - low) / span).T, map(np.array, (first, second)), strict=True)
    return [curves.spline(places, own[:, 0], own[:, 1:]) for places, own in each]


def _products(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None]).reshape(-1, first.shape[1] * second.shape[1])


def _is_wiggle(first: int, second: int) -> Array:
    """Of the products, all but the four of a level or a slope with a level or a slope."""
    return np.asarray(np.indices((first, second)).max(axis=0).ravel() > 1)
