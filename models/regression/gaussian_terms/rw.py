"""`rw(t | g)`: a random walk, which sums to 0 over each level's fitted times."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import CallRows, RandomTerm
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.regression.gaussian_term import Entries, GaussianTerm, Normals, Theta
from posterity.models.regression.gaussian_terms.parts.definition import by_density
from posterity.models.regression.gaussian_terms.parts.integrated_walk import IntegratedWalk
from posterity.models.regression.gaussian_terms.parts.series import Markov
from posterity.numerics.arrays import Array, Sparse
from posterity.priors import HalfStudentT
from posterity.priors.base import Support


class RW(Markov):
    """Over a gap of g steps it changes by N(0, g·sd²). `order=2` is its integral."""

    supports: ClassVar = {"process_sd": Support.POSITIVE}

    @staticmethod
    def learn(rows: CallRows, order: int = 1) -> dict[str, Any]:
        if order not in (1, 2):
            raise InputError(f"The order of rw() is 1 or 2, not {order!r}.")
        return (Markov if order == 1 else IntegratedWalk).learn(rows) | {"order": order}

    @classmethod
    def of(cls, spec: RandomTerm, place: int, settings: Mapping[str, Any]) -> GaussianTerm:
        return (cls if spec.state["order"] == 1 else IntegratedWalk)(spec, place, settings)

    @property
    def _size(self) -> float:
        """The sd over time of a walk whose steps have sd 1."""
        return math.sqrt(max(self.gaps[0] @ self.gaps[2] / (self.levels[-1] + 1) / 6, 1))

    def sizes(self, data: Data) -> Sequence[float]:
        return [self._size]

    def default_priors(self, unit: float) -> Mapping[str, Any]:
        return {"process_sd": HalfStudentT(3, DEFAULT_WIDTH * unit / self._size)}

    @cached_property
    def constraints(self) -> Sparse:
        return sparse.csr_array((np.ones(self.count), (self.levels, np.arange(self.count))))

    @property
    def entries(self) -> Entries:
        at, weights = self.followers, 1 / self.gaps[0][self.gaps[1]]
        rows, columns = np.r_[at, at - 1, at], np.r_[at, at - 1, at - 1]
        return Entries(rows, columns, 0, np.r_[weights, weights, -weights])

    @property
    def constants(self) -> Sequence[float]:
        """Q's rank, and its log determinant at an sd of 1."""
        sizes = np.log(np.bincount(self.levels)).sum()
        return len(self.followers), sizes - np.log(self.gaps[0]) @ self.gaps[2]

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        coefficients[0] = 1 / (theta[0] * theta[0])
        return float(constants[0] * math.log(coefficients[0]) + constants[1])

    def bridge(self, theta: Theta, before: Any, after: Any) -> tuple[Any, Any, Any]:
        total = 1 / before + 1 / after
        spread = (total > 0) / np.where(total > 0, total, 1)  # a new level starts at 0
        return spread / before, spread / after, theta[0] ** 2 * spread

    @cached_property
    def _every_time(self) -> Array:
        return np.unique(self.spec.state["times"])

    def unseen(self, effects: Array, theta: Theta, x: Array, normal: Normals) -> Array:
        """A new level sums to 0 over the times of all the fitted ones."""
        if x[0, 1] >= 0:
            return super().unseen(effects, theta, x, normal)
        times = np.append(x[:, 0], self._every_time)
        walk = super().unseen(effects, theta, np.column_stack([times, 0 * times - 1]), normal)
        return np.asarray(walk[:, : len(x)] - walk[:, len(x) :].mean(axis=1, keepdims=True))

    def unseen_variance(self, theta: Theta, x: Array) -> Array:
        if x[0, 1] >= 0:
            return super().unseen_variance(theta, x)
        every = self.clock.steps(self._every_time)
        sums = np.append(0, every.cumsum())

        def mean_distance(steps: Array) -> Array:
            before = np.searchsorted(every, steps)
            return np.asarray(
                steps * (2 * before - len(every)) + sums[-1] - 2 * sums[before]
            ) / len(every)

        spread = mean_distance(self.clock.steps(x[:, 0])) - mean_distance(every).mean() / 2
        return np.outer(theta[0] ** 2, spread)

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        at, roots = self.followers, np.sqrt(self.gaps[0][self.gaps[1]])

        def log_density(b: Any, sd: Any) -> Any:
            volume = np.log(np.bincount(self.levels)).sum() / 2  # of the changes, for one of b
            return pm.logp(pm.Normal.dist(0, sd * roots), b[at] - b[at - 1]).sum() + volume

        def draw(rng: np.random.Generator, sd: float) -> Array:
            return np.bincount(at, rng.normal(0, sd * roots), self.count).cumsum()

        return by_density(pm, self, name, dims, theta, log_density, draw, self.levels)
