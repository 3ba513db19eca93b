"""What right-censored times say about the distribution of the true ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@dataclass(frozen=True)
class Times:
    """What a model of times says of itself."""

    ratios: str | None = None
    """What the exponentials of its coefficients are."""
    end: float = np.inf
    """Past this time, the data say nothing of its hazard."""
    is_relative: bool = False
    """Whether its intercept only shifts a baseline, and so means nothing alone."""


@struct
class KaplanMeier:
    """The estimated share of true times that lie past each of the distinct recorded `times`."""

    times: Array
    hazards: Array
    """Of those at risk at each time, the share that had the event."""

    @classmethod
    def of(
        cls,
        recorded: Array,
        censored: Array,
        entry: Array | None = None,
        weights: Array | None = None,
    ) -> Self:
        """A row is at risk after its `entry`."""
        times, at = np.unique(recorded, return_inverse=True)
        weights = np.ones(len(at)) if weights is None else weights
        at_risk = np.cumsum(np.bincount(at, weights)[::-1])[::-1]
        if entry is not None:
            at_risk -= weights.sum() - total_below(entry, weights, times)
        return cls(times, np.minimum(np.bincount(at, weights * ~censored) / at_risk, 1))

    @property
    def shares(self) -> Array:
        return np.cumprod(1 - self.hazards)

    def cumulative_hazard(self, time: Array) -> Array:
        """Nelson and Aalen's."""
        return np.asarray(np.r_[0, self.hazards.cumsum()][self.times.searchsorted(time, "right")])

    def past(self, time: Array | float) -> Array:
        return np.asarray(np.r_[1, self.shares][np.searchsorted(self.times, time, side="right")])

    def sample(self, count: int) -> Array:
        """Evenly spaced quantiles. Those past the last recorded time are put there."""
        at = np.searchsorted(1 - self.shares, (np.arange(count) + 0.5) / count)
        return np.asarray(self.times[np.minimum(at, len(self.times) - 1)])


def total_below(times: Array, weights: Array, limits: Array) -> Array:
    order = np.argsort(times)
    return np.asarray(np.r_[0, weights[order].cumsum()][np.searchsorted(times[order], limits)])


def follow_ups(
    recorded: Array, censored: Array, entry: Array | None, count: int, rng: np.random.Generator
) -> Array:
    """(count, rows): the times at which each row would have been censored.

    For a row whose event was seen, it is drawn from the later times of censoring, and may be ∞.
    """
    curve = KaplanMeier.of(recorded, ~censored, entry)
    ends, found = np.r_[curve.times, np.inf], np.tile(1.0 * recorded, (count, 1))
    past, falling = curve.past(recorded[~censored]), -curve.shares
    for own in found:
        shares = past * (1 - rng.uniform(size=len(past)))
        own[~censored] = ends[np.searchsorted(falling, -shares, side="right")]
    return found
