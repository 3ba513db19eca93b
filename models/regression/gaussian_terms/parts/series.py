"""Effects at the times that each level has rows for, where each depends only on its neighbours."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import CallRows
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import UNSEEN, Design, GaussianTerm, Normals, Theta
from posterity.numerics.arrays import Array

_FINEST = 1 / 64  # of a step. Times that are closer together are drawn as if the other were absent


class Series(GaussianTerm, is_call=False):
    """The effects lie level by level, in the order of time. x has a row's time and its level."""

    is_ragged = interpolates = True

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        if len(rows.arguments) > 1:
            raise InputError("A series has one time. For a series at each level, write (t | g).")
        pairs = np.unique(rows.codes + 1j * rows.x[:, 0])
        clock = Clock.of(pairs.imag, rows.arguments[0])
        # Times that differ only by rounding are one.
        pairs = pairs[np.unique(pairs.real + 1j * clock.steps(pairs.imag), return_index=True)[1]]
        return {"clock": asdict(clock), "levels": pairs.real.astype(int), "times": pairs.imag}

    @cached_property
    def clock(self) -> Clock:
        return Clock(**self.spec.state["clock"])

    @cached_property
    def levels(self) -> Array:
        """Of each effect."""
        return np.array(self.spec.state["levels"])

    @cached_property
    def steps(self) -> Array:
        return self.clock.steps(np.array(self.spec.state["times"]))

    @cached_property
    def labels(self) -> Sequence[str]:
        return self.with_levels(self.clock.labels(np.array(self.spec.state["times"])))

    def with_levels(self, times: Sequence[str]) -> Sequence[str]:
        names = self.spec.levels
        each = zip(self.levels.tolist(), times, strict=True)
        return [f"{names[level]}, {time}" for level, time in each] if names else times

    @cached_property
    def followers(self) -> Array:
        """The effects that are not their level's first."""
        return np.flatnonzero(np.diff(self.levels) == 0) + 1

    @cached_property
    def gaps(self) -> tuple[Array, Array, Array]:
        """The distinct gaps before the `followers`, which one each has, and how many have each."""
        own = (self.steps[self.followers] - self.steps[self.followers - 1]).round(9)
        return np.unique(own, return_inverse=True, return_counts=True)

    def around(self, x: Array) -> tuple[Array, Array]:
        """(2, R): the effects of the row's level before and at or after it, and how far each is.

        One that is absent is infinitely far.
        """
        steps, keys = self.clock.steps(x[:, 0]), self.levels + 1j * self.steps
        later = np.searchsorted(keys, x[:, 1] + 1j * steps)
        places = np.clip([later - 1, later], 0, len(keys) - 1)
        is_there = (self.levels[places] == x[:, 1]) & (places == [later - 1, later])
        return places, np.where(is_there, np.abs(self.steps[places] - steps), np.inf)

    def design(self, x: Array) -> Design:
        places, distances = self.around(x)
        return Design(np.where(distances[1] == 0, places[1], UNSEEN)[:, None], np.ones((len(x), 1)))

    def description(self) -> tuple[str, ...]:
        return (f"Process {self.spec.name}: a step is {self.clock}",)


class Markov(Series, is_call=False):
    """A process that is independent of the rest, given the nearest time on each side."""

    @abstractmethod
    def bridge(self, theta: Theta, before: Any, after: Any) -> tuple[Any, Any, Any]:
        """For a time so many steps from two known ones: their weights, and the variance left."""

    def unseen_mean(self, theta: Theta, x: Array) -> Design:
        places, distances = self.around(x)
        return Design(places.T, np.column_stack(self.bridge(theta, *distances)[:2]))

    def unseen_variance(self, theta: Theta, x: Array) -> Array:
        return np.asarray(self.bridge([each[:, None] for each in theta], *self.around(x)[1])[2])

    def unseen(self, effects: Array, theta: Theta, x: Array, normal: Normals) -> Array:
        """Each time is reached by doubling and then halving gaps, as in Lévy's construction.

        So its draw does not depend on which others are asked for, and together they are a path.
        """
        steps, (places, distances) = self.clock.steps(x[:, 0]), self.around(x)
        known = {-math.inf: 0.0, math.inf: 0.0} | {
            self.steps[i]: effects[:, i] for i in places[distances < np.inf]
        }

        @cache
        def bridge(before: float, after: float) -> tuple[Any, Any, Any]:
            return self.bridge(theta, np.float64(before), np.float64(after))

        found = []
        ends = np.where(distances < np.inf, self.steps[places], [[-np.inf], [np.inf]]).T
        for step, own in zip(steps.tolist(), ends.tolist(), strict=True):
            at, reach, (low, high) = math.nan, 1.0, own
            while at != step:
                at, reach = _next_node(low, high, step, reach), 2 * reach
                if at not in known:
                    first, second, variance = bridge(at - low, high - at)
                    value = first * known[low] + second * known[high] + variance**0.5 * normal(at)
                    if at == step and high - low <= _FINEST:  # no other time may build on it
                        break
                    known[at] = value
                value = known[at]
                low, high = (at, high) if at < step else (low, at)
            found.append(value)
        return np.column_stack(found)


def _next_node(low: float, high: float, goal: float, reach: float) -> float:
    """Whole steps come first, since a negative correlation has no fractional power."""
    if math.isinf(low) or math.isinf(high):
        return low + reach if math.isfinite(low) else high - reach if math.isfinite(high) else 0.0
    middle = (low + high) / 2
    return (
        goal if high - low <= _FINEST else round(middle) if low < round(middle) < high else middle
    )
