"""A design in which each column is orthogonal to the lower-order columns that it contains.

Such a column is the same wherever an input's origin lies, and so is its coefficient.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout, Margin
from posterity.models.common.columns import spread
from posterity.notes.dependence import ROUNDING
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct

_VANISHED = 1e-13  # of a column's size


@struct
class Orthogonal:
    """The design is r·combinations, so the coefficients of r are u = combinations·w."""

    combinations: Array
    origin: Array
    """Subtracted from the design first: its means, if it has an intercept or cutpoints."""
    rows: Array
    """A few rows with the cross products of r. An intercept's column is 0."""
    responses: Array
    """The same rows of any columns that follow the design in the statistics."""
    spreads: Array
    """The root mean square of each column of r, or a stand-in for one that vanishes."""
    count: float
    """The number of rows, less one if they are centred."""
    layout: Layout | None = None

    @classmethod
    def of(cls, layout: Layout, statistics: Statistics) -> Self:
        found = cls._by_margins(layout.margins, statistics, len(layout.columns), layout.has_level)
        if layout.intercept is not None:
            found.combinations[layout.intercept] = found.origin
        return replace(found, layout=layout)

    @classmethod
    def of_group(cls, data: Data, place: int) -> Self:
        term, statistics = data.layout.random[place], data.random_statistics[place]
        return cls._by_margins(term.margins, statistics, len(term.columns), centred=False)

    @classmethod
    def _by_margins(
        cls, margins: Sequence[Margin], statistics: Statistics, size: int, centred: bool
    ) -> Self:
        whole = statistics.root if centred else statistics.stand_in_rows
        rows, mean, sd = whole[:, :size].copy(), statistics.mean[:size], statistics.sd[:size]
        length = math.sqrt(count := max(statistics.count - centred, 1))
        spreads = spread(mean, np.linalg.norm(rows, axis=0) / length)
        combinations = np.eye(size)
        for own, lower, alike in (map(list, margin) for margin in margins):
            shares = np.linalg.lstsq(rows[:, lower] / spreads[lower], rows[:, own], ROUNDING)[0]
            combinations[np.ix_(lower, own)] = shares = shares / spreads[lower, None]
            rows[:, own] -= rows[:, lower] @ shares
            left = np.linalg.norm(rows[:, own], axis=0) / length
            varies = left > _VANISHED * np.hypot(mean, sd)[own]
            rows[:, own] *= varies
            known = [*spreads[np.intersect1d(alike, lower)], *left[varies]]
            spreads[own] = np.where(varies, left, max(known) if known else spreads[own])
        return cls(combinations, mean * centred, rows, whole[:, size:], spreads, count)

    @cached_property
    def inverse(self) -> Array:
        """r = (design − origin)·inverse, and w = inverse·u."""
        return np.linalg.inv(self.combinations)

    def freed(self, x: Array) -> Array:
        """r for these rows, without that D × D inverse. Few columns are contained in others."""
        lower = np.flatnonzero(np.count_nonzero(self.combinations, axis=1) > 1)
        change, x = -self.combinations[lower], x - self.origin
        change[np.arange(len(lower)), lower] += 1
        shares = np.linalg.solve(self.combinations[np.ix_(lower, lower)], change)
        return np.asarray(x + x[:, lower] @ shares)

    @cached_property
    def decomposition(self) -> tuple[Array, Array, Array]:
        """The SVD of the rows in units of their spreads, without any aliased directions."""
        left, values, right = np.linalg.svd(self.rows / self.spreads, full_matrices=False)
        kept = values > ROUNDING * np.linalg.norm(self.rows / self.spreads, axis=0).max(initial=0)
        return left[:, kept], values[kept], right[kept]

    @cached_property
    def whitening(self) -> Array:
        """(D, rank): r·whitening has orthonormal columns."""
        _, values, right = self.decomposition
        return np.asarray(right.T / values / self.spreads[:, None])

    def whitened(self, x: Array) -> Array:
        return np.asarray((x - self.origin) @ (self.inverse @ self.whitening))

    @property
    def is_intercept(self) -> Array:
        return np.asarray(np.arange(len(self.spreads)) == getattr(self.layout, "intercept", None))

    @property
    def ones(self) -> Array:
        """The u that comes nearest to making η = 1 in every row, unless cutpoints do that."""
        if self.layout and self.layout.has_level:
            return self.is_intercept * 1.0
        return np.asarray(self.whitening @ self.decomposition[0][0] * math.sqrt(self.count))

    def least_squares(self, start: Array) -> tuple[Array, float, float]:
        """Regress y − r·start on the whitened columns: coefficients, residual norm and df."""
        left, y = self.decomposition[0], self.responses - self.rows @ start[:, None]
        residual = float(np.linalg.norm(y - left @ (along := left.T @ y)))
        is_rounding = residual <= _VANISHED * 10 * np.linalg.norm(self.responses)
        return along, 0.0 if is_rounding else residual, self.count - left.shape[1]


def robust_spreads(squares: Array, sizes: Array, otherwise: Array) -> Array:
    """Σr²/Σ|r|. It is half the range of any two-valued column, however rare one value is."""
    return np.divide(squares, sizes, out=otherwise.copy(), where=(squares > 0) & (sizes > 0))
