"""The distribution of what is recorded, where some values are only known to lie past a point."""

import numpy as np

from posterity.core.predictive import NormalPredictive, Predictive
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class Censoring:
    """Each row's detection limits, which may be infinite."""

    lower: Array
    upper: Array
    unseen: Array | None
    """Marks the rows whose event came after the recorded time, if events are recorded."""
    entry: Array | None = None
    """When each row came to be at risk, if some came late."""

    def values(self, y: Array) -> Array:
        return np.clip(y, self.lower, self.upper)

    def sides(self, y: Array) -> Array:
        """1 where the truth lies above its value, −1 where below, and 0 where it was seen."""
        above = y >= self.upper if self.unseen is None else (y >= self.upper) | self.unseen
        return np.where(above, 1.0, np.where(y <= self.lower, -1.0, 0.0))


@struct
class CensoredPredictive(Predictive):
    """Scores and replicates are of the record. Summaries are of the uncensored value."""

    uncensored: Predictive
    censoring: Censoring

    @property
    def expected(self) -> Array:
        return self.uncensored.expected

    @property
    def normals(self) -> NormalPredictive | None:
        return self.uncensored.normals

    @property
    def residual_variance(self) -> Array:
        return self.uncensored.residual_variance

    def table(self, prob: float) -> dict[str, Array]:
        return self.uncensored.table(prob)

    def cdf(self, y: Array) -> Array:
        return self.uncensored.cdf(y)

    def record(self, y: Array) -> Array:
        return np.array([self.censoring.values(y), self.censoring.sides(y)])

    def log_likelihood(self, y: Array) -> Array:
        values, sides = self.record(y)
        found = self.uncensored.log_likelihood(values)
        for side in (-1, 1):
            if len(rows := np.flatnonzero(sides == side)):
                found[:, rows] = self.uncensored.log_tail(values[rows], rows, side)
        return found

    def masses(self, y: Array) -> Array:
        """A censored record holds the whole tail that it points to."""
        values, sides = self.record(y)
        below, at, above = self.uncensored.masses(values)
        low, high = below * (sides < 0), above * (sides > 0)
        return np.array([below - low, at + low + high, above - high])

    def draw(self, rng: np.random.Generator) -> Array:
        return self.censoring.values(self.uncensored.draw(rng))
