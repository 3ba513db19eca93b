"""A singular value decomposition that is accurate whatever the columns' units."""

import numpy as np
from scipy import linalg

from posterity.models.common.least_squares import column_lengths
from posterity.models.penalised.base import DEPENDENT
from posterity.numerics.arrays import Array

_GRADED = 1e4


def decomposed(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """V, s and Uᵀy of x = U·diag(s)·Vᵀ, less the directions that are only rounding."""
    lengths = np.linalg.norm(x, axis=0)
    if not lengths.any():
        return np.empty((len(lengths), 0)), np.empty(0), np.empty(0)
    left, s, right = np.linalg.svd(x / column_lengths(x), full_matrices=False)
    rank = np.count_nonzero(s > DEPENDENT)
    order = np.argsort(-lengths, kind="stable")
    rotation, rows = np.linalg.qr((s[:rank, None] * right[:rank])[:, order])
    # Rounding in a copy of a long column would otherwise pass for the signal of a short one.
    rows[np.abs(rows) < 1e-14] = 0
    tall = (rows * lengths[order]).T
    if lengths.max() < _GRADED * lengths[lengths > 0].min():
        axes, s, across = np.linalg.svd(tall, full_matrices=False)
    else:  # Jacobi's method is slower, but keeps the digits of small singular values.
        s, axes, back, scale, *_ = linalg.lapack.dgejsv(tall, joba=2, jobr=0, jobp=1)
        s, across = s * (scale[0] / scale[1]), back.T
        axes = _sharing(rows.T, lengths[order]) @ axes
    return axes[np.argsort(order)], s, across @ (y @ left[:, :rank] @ rotation)


def _sharing(directions: Array, lengths: Array) -> Array:
    """The projection under which parallel columns share a slope, in proportion to their lengths.

    Rounding is relative to the largest slope, so it would swamp the tiny ones of long columns.
    """
    from scipy.spatial.distance import cdist

    same, opposite = (cdist(directions, side * directions) < 1e-14 for side in (1, -1))
    signs = same * 1.0 - opposite
    totals = np.abs(signs) @ lengths**2
    return np.asarray(signs * np.outer(lengths, lengths) / np.where(totals, totals, 1)[:, None])
