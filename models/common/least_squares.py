"""Least squares from sufficient statistics, with a rank that ignores the columns' units."""

from functools import lru_cache

import numpy as np
from scipy import linalg

from posterity.densities.space import GaussianRows
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct

_RANK_TOLERANCE = 1e-12
_ROUNDING = 1e-14


@struct
class LeastSquaresFit:
    coef: Array
    """The shortest solution, with columns scaled to one length."""
    rank: int
    residual: float
    """‖y − Φ·coef‖. Exactly 0 where it is only rounding."""


@lru_cache(maxsize=1)
def least_squares(statistics: Statistics) -> LeastSquaresFit:
    """The last column is the response."""
    rows = statistics.stand_in_rows
    x, y = rows[:, :-1], rows[:, -1]
    lengths = column_lengths(x)
    scaled, _, rank, _ = np.linalg.lstsq(x / lengths, y, rcond=_RANK_TOLERANCE)
    residual = float(np.linalg.norm(y - x @ (scaled / lengths)))
    perfect = rank >= len(rows) or residual <= _ROUNDING * np.abs(scaled).sum()
    return LeastSquaresFit(scaled / lengths, int(rank), 0.0 if perfect else residual)


def column_lengths(x: Array) -> Array:
    lengths = np.linalg.norm(x, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def dependent_columns(x: Array) -> Array:
    """The positions of columns that take part in a linear dependence."""
    if not x.shape[1]:
        return np.array([], dtype=int)
    null = linalg.null_space(np.linalg.qr(x / column_lengths(x), mode="r"), rcond=_RANK_TOLERANCE)
    return np.flatnonzero(np.linalg.norm(null, axis=1) > 1e-6)


def gaussian_update(x: Array, y: Array, prior: GaussianRows) -> tuple[Array, Array]:
    """The mean, and a root of the covariance, of w after seeing y ~ N(xw, I)."""
    size = x.shape[1]
    stacked = np.block([[x, y[:, None]], [prior.rows, prior.target[:, None]]])
    factor = np.linalg.qr(stacked, mode="r")[:size]
    root = linalg.solve_triangular(factor[:, :size], np.eye(size))
    return root @ factor[:, size], root
