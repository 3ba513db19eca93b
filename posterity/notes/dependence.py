"""The combinations of a design's columns that are the same in every fitted row."""

from functools import cached_property
from typing import Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

ROUNDING = 1e-6  # of a column's length. It covers a sum that was stored in single precision
_PART = 1e-3  # of a direction or a row, below which a column plays no part in it


@struct
class Dependence:
    """The likelihood is flat along these directions of the coefficients, so priors decide.

    It comes from the sufficient statistics, which streamed and saved fits have too.
    """

    layout: Layout
    parameter: str | None
    """The family parameter that this formula predicts, or None for the main predictor."""
    centre: Array
    scale: Array
    slopes: Array
    seen: Array
    """(rank, slopes), orthonormal: the directions in which the columns (x − centre)/scale vary."""
    is_thin: bool
    """Whether there are too few rows to determine every coefficient, whatever they hold."""

    @classmethod
    def every(cls, data: Data) -> tuple[Self, ...]:
        """The dependence in each of the model's formulas that has one."""
        others = (cls.of(data.of_predictor(name), name) for name in data.layout.predictors)
        return tuple(filter(None, (cls.of(data), *others)))

    @classmethod
    def of(
        cls, data: Data, parameter: str | None = None, tolerance: float = ROUNDING
    ) -> Self | None:
        """A combination of unit columns counts as constant if it is shorter than `tolerance`."""
        layout, statistics, size = data.layout, data.statistics, len(data.layout.columns)
        slopes = np.array([i for i in range(size) if i != layout.intercept], dtype=int)
        mean, rows = statistics.mean[:size], statistics.root[:, :size]
        if _has_pivots(rows, slopes, tolerance):
            return None
        centre = mean
        if layout.intercept is None and not layout.ordered:
            centre, rows = 0 * mean, statistics.stand_in_rows[:, :size]
        sds = np.linalg.norm(rows, axis=0) / np.sqrt(statistics.count)
        scale = np.where(sds > 1e-14 * np.abs(mean), sds, np.where(mean, np.abs(mean), 1))
        root = np.linalg.qr(rows[:, slopes] / scale[slopes] / np.sqrt(statistics.count), mode="r")
        if _has_pivots(root, np.arange(len(slopes)), tolerance) and (scale == sds)[slopes].all():
            return None
        _, values, axes = np.linalg.svd(root, full_matrices=False)
        seen = axes[values > tolerance]
        if len(seen) == len(slopes):
            return None
        return cls(layout, parameter, centre, scale, slopes, seen, data.count < size)

    @cached_property
    def directions(self) -> Array:
        """(D, F), orthonormal: all the others. A wide table has too many to list unasked."""
        found = np.zeros((len(self.scale), len(self.slopes) - len(self.seen)))
        found[self.slopes] = np.linalg.qr(self.seen.T, mode="complete")[0][:, len(self.seen) :]
        return found

    @property
    def _unseen_shares(self) -> Array:
        """(D,): the length of each column's part in those directions."""
        found = np.zeros(len(self.scale))
        found[self.slopes] = np.sqrt((1 - (self.seen**2).sum(axis=0)).clip(0))
        return found

    @property
    def columns(self) -> Array:
        """(D,): marks the columns whose coefficients the rows do not determine."""
        return np.asarray(self._unseen_shares > _PART)

    @property
    def constant(self) -> Array:
        """(D,): marks the columns that never vary."""
        return np.asarray(self._unseen_shares > 1 - ROUNDING)

    def _along(self, rows: Rows) -> Array:
        x = rows.x if self.parameter is None else rows.predictors[self.parameter]
        weights = self.directions / self.scale[:, None]
        return np.asarray(x @ weights - self.centre @ weights)

    def undetermined(self, rows: Rows) -> Array:
        """(R,): marks the rows whose linear predictor moves along the directions."""
        return np.asarray(np.abs(self._along(rows)).max(axis=1) > _PART)

    def terms_at_fault(self, rows: Rows) -> list[set[str]]:
        """For each undetermined row, the terms whose joint value was never fitted."""
        parts = np.abs(self._along(rows) @ self.directions.T)
        terms = np.array(self.layout.terms)
        return [set(terms[part > _PART * part.max()].tolist()) for part in parts]


def _has_pivots(root: Array, columns: Array, tolerance: float) -> bool:
    """A triangle with no small diagonal entry has independent columns. That spares the SVD."""
    if len(root) < root.shape[1]:
        return False
    lengths = np.linalg.norm(root, axis=0)
    return bool((np.abs(np.diag(root)) > tolerance * lengths)[columns].all())
