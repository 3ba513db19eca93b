"""Sufficient statistics of a table of numbers, by blocked QR."""

import math
from functools import reduce
from typing import Self

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.lapack import root_of_columns
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map

_ROWS_PER_TASK = 65_536
_CELLS_IN_CACHE = 65_536


@struct
class Statistics:
    """The count, the column means, and a triangular root of the centred cross-products.

    rootᵀ·root = Σ (a − mean)(a − mean)ᵀ over the rows a. Keeping the root, not the product,
    avoids squaring the condition number.
    """

    count: float
    mean: Array
    root: Array

    @classmethod
    def of(cls, *parts: Array, weights: Array | None = None) -> "Statistics":
        """Of the columns of `parts`, side by side. A row with weight 2 counts twice."""
        if not len(parts[0]):
            width = np.column_stack(parts).shape[1]
            return cls(0, np.zeros(width), np.empty((0, width)))

        def piece(rows: slice) -> "Statistics":
            own = None if weights is None else weights[rows]
            return cls._factor([part[rows].reshape(len(part[rows]), -1) for part in parts], own)

        return reduce(Statistics.merge, parallel_map(piece, blocks(len(parts[0]), _ROWS_PER_TASK)))

    @classmethod
    def _factor(cls, parts: list[Array], weights: Array | None) -> Self:
        # Measuring from the first row makes a constant column exactly zero. A leading column
        # of ones does the centring inside the same factorisation.
        origin = np.hstack([part[0] for part in parts])
        width = len(origin) + 1
        factor = np.empty((0, width))
        for rows in blocks(len(parts[0]), max(_CELLS_IN_CACHE // width, 4 * width)):
            stacked = np.empty((len(factor) + rows.stop - rows.start, width), order="F")
            stacked[: len(factor)], fresh = factor, stacked[len(factor) :]
            fresh[:, 0] = 1
            np.concatenate([part[rows] for part in parts], axis=1, out=fresh[:, 1:])
            fresh[:, 1:] -= origin
            if weights is not None:
                fresh *= np.sqrt(weights[rows, None])
            factor = root_of_columns(stacked.T)
        count = len(parts[0]) if weights is None else float(weights.sum())
        return cls(count, origin + factor[0, 1:] / factor[0, 0], factor[1:, 1:])

    def merge(self, other: Self) -> Self:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        gap = other.mean - self.mean
        between = math.sqrt(self.count * other.count / count) * gap
        root = np.linalg.qr(np.vstack([self.root, other.root, between]), mode="r")
        return type(self)(count, self.mean + gap * other.count / count, root)

    @property
    def sd(self) -> Array:
        """Column sds, with divisor N − 1. Zero for a single row."""
        return np.asarray(np.linalg.norm(self.root, axis=0) / math.sqrt(max(self.count - 1, 1)))

    @property
    def is_binary(self) -> Array:
        """Marks the columns of 0s and 1s. Short of a coincidence, only they have Σ a(1 − a) = 0."""
        variance = np.linalg.norm(self.root, axis=0) ** 2 / self.count
        mean = self.mean.clip(0, 1)
        return np.asarray(np.abs(variance - mean * (1 - mean)) < 1e-8 * variance)

    @property
    def stand_in_rows(self) -> Array:
        """A few rows R with ‖Rv‖ = ‖Av‖ for every v, where A is the whole table."""
        return np.vstack([math.sqrt(self.count) * self.mean, self.root])
