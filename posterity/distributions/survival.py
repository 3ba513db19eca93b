"""What right-censored times say about the distribution of the true ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class KaplanMeier:
    """The estimated share of true times that lie past each of the distinct recorded `times`."""

    times: Array
    shares: Array

    @classmethod
    def of(cls, recorded: Array, censored: Array) -> Self:
        times, at, counts = np.unique(recorded, return_inverse=True, return_counts=True)
        at_risk = np.cumsum(counts[::-1])[::-1]
        return cls(times, np.cumprod(1 - np.bincount(at, ~censored) / at_risk))

    def past(self, time: Array | float) -> Array:
        return np.asarray(np.r_[1, self.shares][np.searchsorted(self.times, time, side="right")])

    def sample(self, count: int) -> Array:
        """Evenly spaced quantiles. Those past the last recorded time are put there."""
        at = np.searchsorted(1 - self.shares, (np.arange(count) + 0.5) / count)
        return np.asarray(self.times[np.minimum(at, len(self.times) - 1)])


def follow_ups(recorded: Array, censored: Array, count: int, rng: np.random.Generator) -> Array:
    """(count, rows): the times at which each row would have been censored.

    For a row whose event was seen, it is drawn from the later times of censoring, and may be ∞.
    """
    curve = KaplanMeier.of(recorded, ~censored)
    shares = curve.past(recorded) * (1 - rng.uniform(size=(count, len(recorded))))
    later = np.r_[curve.times, np.inf][np.searchsorted(-curve.shares, -shares, side="right")]
    return np.where(censored, recorded, later)
