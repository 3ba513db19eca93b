"""`rw(t | g, order=2)`: a curve whose slope is a random walk.

Each level has an effect at every whole step from its first time to its last. The curve is straight
between those, and sums to 0 over the level's fitted times. Its rise from end to end is N(0, rise²).
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import CallRows
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import UNSEEN, Design, Entries, Normals, Theta
from posterity.models.regression.gaussian_terms.parts.definition import by_density
from posterity.models.regression.gaussian_terms.parts.series import Series
from posterity.numerics.arrays import Array, Sparse
from posterity.priors import HalfStudentT
from posterity.priors.base import Support

_MOST_STEPS = 10_000  # past this, rounding hides a smooth curve's penalty
_SECOND = np.array([1.0, -2.0, 1.0])


class IntegratedWalk(Series, is_call=False):
    supports: ClassVar = {"process_sd": Support.POSITIVE, "process_rise": Support.POSITIVE}

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        state = Series.learn(rows)
        _refuse_far(Clock(**state["clock"]).steps(state["times"]))
        return state

    @cached_property
    def _fitted(self) -> Array:
        """x at the distinct fitted rows."""
        return np.column_stack([self.spec.state["times"], self.spec.state["levels"]])

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """Each level's first step, and how many it has. There are at least two."""
        steps = self.clock.steps(self._fitted[:, 0])
        firsts = np.flatnonzero(np.diff(self._fitted[:, 1], prepend=-1))
        low, high = np.floor(steps[firsts]), np.ceil(np.maximum.reduceat(steps, firsts))
        return low, np.maximum(high - low + 1, 2).astype(int)

    @cached_property
    def levels(self) -> Array:
        return np.repeat(np.arange(len(self._ranges[1])), self._ranges[1])

    @cached_property
    def _ends(self) -> Array:
        """(2, levels): each one's first effect and its last."""
        ends = np.cumsum(self._ranges[1])
        return np.array([ends - self._ranges[1], ends - 1])

    @cached_property
    def steps(self) -> Array:
        return np.asarray(
            np.arange(len(self.levels)) + (self._ranges[0] - self._ends[0])[self.levels]
        )

    @cached_property
    def labels(self) -> Sequence[str]:
        return self.with_levels([f"step {step:.0f}" for step in self.steps])

    def design(self, x: Array) -> Design:
        places, (before, after) = self.around(x)
        is_inside = (after == 0) | (before + after < np.inf)
        values = np.where(is_inside, [after, 1 - after], 0)
        places[0] = np.where(is_inside, np.where(after == 0, places[1], places[0]), UNSEEN)
        return Design(places.T, values.T)

    @cached_property
    def constraints(self) -> Sparse:
        places, values = self.design(self._fitted)
        assert places is not None
        cells = np.repeat(self._fitted[:, 1].astype(int), 2), places.ravel()
        found = sparse.csr_array((values.ravel(), cells), (self.levels[-1] + 1, self.count))
        found.eliminate_zeros()
        return found

    @property
    def _size(self) -> float:
        """Roughly the sd over time of a curve whose changes of slope have sd 1."""
        return float(max(self._ranges[1].mean() ** 1.5 / 10, 1))

    def sizes(self, data: Data) -> Sequence[float]:
        return [self._size, 1.0]

    def default_priors(self, unit: float) -> Mapping[str, Any]:
        """A straight line with that rise has as wide a prior as a fixed term's slope."""
        width = DEFAULT_WIDTH * unit
        return {"process_sd": HalfStudentT(3, width / self._size), "process_rise": width * 12**0.5}

    @cached_property
    def _middles(self) -> Array:
        return np.delete(np.arange(self.count), self._ends.ravel())

    @property
    def entries(self) -> Entries:
        i, j = np.tril_indices(3)
        (first, last), at = self._ends, self._middles[:, None] - 1
        bends, rises = np.tile(_SECOND[i] * _SECOND[j], len(at)), np.repeat([1, 1, -1], len(first))
        rows, columns = (
            np.r_[(at + i).ravel(), first, last, last],
            np.r_[(at + j).ravel(), first, last, first],
        )
        return Entries(
            rows, columns, np.repeat([0, 1], [len(bends), len(rises)]), np.r_[bends, rises]
        )

    @cached_property
    def _log_volume(self) -> float:
        """Of the second differences and the rises, for one unit of the effects."""
        own = self.constraints
        return float(
            np.log((self._ranges[1] - 1) * own.sum(axis=1) / (own**2).sum(axis=1) ** 0.5).sum()
        )

    @property
    def constants(self) -> Sequence[float]:
        return len(self._middles), len(self._ends[0]), self._log_volume

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        total = 2 * constants[2]
        for i in range(2):
            coefficients[i] = 1 / (theta[i] * theta[i])
            total += constants[i] * math.log(coefficients[i])
        return float(total)

    def unseen(self, effects: Array, theta: Theta, x: Array, normal: Normals) -> Array:
        """The slope goes on wandering past each end. A new level spans all the fitted times."""
        steps, level, sd = self.clock.steps(x[:, 0]), int(x[0, 1]), theta[0][:, None]
        _refuse_far(steps)

        def bends(at: Array) -> Array:
            return np.asarray(sd * np.reshape(list(map(normal, at.tolist())), (len(at), len(sd))).T)

        if level >= 0:
            first, last = self._ends[:, level]
            grid, curve = self.steps[first : last + 1], effects[:, first : last + 1]
        else:
            grid = np.arange(self.steps.max() + 1)
            curve = _curve(bends(grid[1:-1]), theta[1] * normal(0.5))
            fitted = self.clock.steps(np.unique(self._fitted[:, 0]))
            curve -= _between(curve, fitted).mean(axis=1, keepdims=True)
        earlier, later = np.arange(grid[0], steps.min(), -1), np.arange(grid[-1], steps.max())
        slopes = curve[:, [0, -1]] - curve[:, [1, -2]]
        before = curve[:, :1] + (slopes[:, :1] + bends(earlier).cumsum(axis=1)).cumsum(axis=1)
        after = curve[:, -1:] + (slopes[:, 1:] + bends(later).cumsum(axis=1)).cumsum(axis=1)
        return _between(np.hstack([before[:, ::-1], curve, after]), steps - grid[0] + len(earlier))

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        at, (first, last) = self._middles, self._ends

        def log_density(b: Any, sd: Any, rise: Any) -> Any:
            bends = pm.logp(pm.Normal.dist(0, sd), b[at + 1] - 2 * b[at] + b[at - 1]).sum()
            rises = pm.logp(pm.Normal.dist(0, rise), b[last] - b[first]).sum()
            return bends + rises + self._log_volume

        def draw(rng: np.random.Generator, sd: float, rise: float) -> Array:
            each = (rng.normal(0, sd, (1, size - 2)) for size in self._ranges[1])
            return np.hstack([_curve(bends, rng.normal(0, rise, 1))[0] for bends in each])

        return by_density(pm, self, name, dims, theta, log_density, draw, self.levels)


def _curve(bends: Array, rise: Array) -> Array:
    """(S, K) from its second differences (S, K − 2). It starts at 0."""
    curve = np.pad(bends, ((0, 0), (2, 0))).cumsum(axis=1).cumsum(axis=1)
    return np.asarray(curve + np.outer(rise - curve[:, -1], np.linspace(0, 1, curve.shape[1])))


def _between(curve: Array, places: Array) -> Array:
    low = np.minimum(places.astype(int), curve.shape[1] - 2)
    return np.asarray(curve[:, low] + (places - low) * (curve[:, low + 1] - curve[:, low]))


def _refuse_far(steps: Array) -> None:
    if (far := np.abs(steps).max()) > _MOST_STEPS:
        raise InputError(
            f"rw(order=2) reaches up to {_MOST_STEPS:,} steps from its first time, and one is "
            f"{far:,.0f} away. Round the times to a longer step, or use rw(t) or s(t)."
        )
