"""Mixtures of Student-t or Gaussian distributions to draw importance samples from."""

import math
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
from scipy import special

from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_GUARD_SHARE = 0.1
_LEAST_SHARE = 0.05
_DRAWS_PER_DIMENSION = 4  # the weight of the old shape, when a new one is estimated


class Proposal(Protocol):
    """A normalised distribution that can be drawn from."""

    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def log_density(self, points: Array) -> Array: ...


@struct
class Student:
    """A Student-t with a Gaussian's centre and scale matrix. At infinite `df`, that Gaussian."""

    gaussian: DensePreconditioner
    df: float = math.inf

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, len(self.gaussian.shift)))
        if self.df < math.inf:
            z *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return self.gaussian.place(z)

    def log_density(self, points: Array) -> Array:
        size, df = len(self.gaussian.shift), self.df
        distance = (self.gaussian.locate(points) ** 2).sum(axis=1)
        if df == math.inf:
            kernel = -0.5 * distance - size / 2 * math.log(2 * math.pi)
        else:
            kernel = -(df + size) / 2 * np.log1p(distance / df) - size / 2 * math.log(df * math.pi)
            kernel += math.lgamma((df + size) / 2) - math.lgamma(df / 2)
        return np.asarray(kernel - self.gaussian.log_volume)

    def widened(self) -> "Student":
        """A wide copy with heavy tails."""
        return Student(DensePreconditioner(self.gaussian.shift, 1.3 * self.gaussian.axes), 2)

    def refitted(self, points: Array, weights: Array, df: float) -> "Student":
        """Move towards the weighted moments, as far as their effective sample size warrants."""
        size = len(self.gaussian.shift)
        if not weights.sum() > 1e-100:
            return self
        weights = weights / weights.sum()
        ess = 1 / (weights**2).sum()
        z = self.gaussian.locate(points)
        mean = weights @ z
        trust = ess / (ess + _DRAWS_PER_DIMENSION * size)
        spread = trust * ((z - mean).T * weights) @ (z - mean) + (1 - trust) * np.eye(size)
        axes = self.gaussian.axes @ np.linalg.cholesky(spread)
        return Student(DensePreconditioner(self.gaussian.place(mean * ess / (ess + 1)), axes), df)


@struct
class Mixture:
    components: Sequence[Proposal]
    shares: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(count, self.shares)
        return np.vstack([c.draw(n, rng) for c, n in zip(self.components, counts, strict=True)])

    def _parts(self, points: Array) -> Array:
        return np.log(self.shares)[:, None] + [c.log_density(points) for c in self.components]

    def log_density(self, points: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self._parts(points), axis=0))


@struct
class StudentMixture(Mixture):
    components: Sequence[Student]

    @classmethod
    def around(cls, modes: Sequence[Mode], df: float) -> Self:
        masses = special.softmax([mode.log_mass for mode in modes]) if len(modes) > 1 else [1.0]
        return cls([Student(mode.laplace, df) for mode in modes], _floored(np.asarray(masses)))

    def spanned(self, modes: Sequence[Mode], df: float) -> Self:
        """With a component across all the modes, for any mass that lies between them."""
        if len(modes) < 2:
            return self
        shifts = np.array([mode.laplace.shift for mode in modes])
        arms = np.vstack([shifts - shifts.mean(axis=0), *(m.laplace.axes.T for m in modes)])
        axes = np.linalg.qr(arms / math.sqrt(len(shifts)), mode="r").T
        across = Student(DensePreconditioner(shifts.mean(axis=0), axes), df)
        shares = np.append((1 - _GUARD_SHARE) * self.shares, _GUARD_SHARE)
        return type(self)([*self.components, across], shares)

    def guarded(self) -> Self:
        """With a wide copy of each component, to reach what the fit has missed."""
        shares = np.outer([1 - _GUARD_SHARE, _GUARD_SHARE], self.shares).ravel()
        return type(self)([*self.components, *(c.widened() for c in self.components)], shares)

    def refitted(self, points: Array, weights: Array, df: float, axes: Array | None = None) -> Self:
        """One weighted EM step. Each shape is shrunk towards `axes`, or else towards its last."""
        owned = special.softmax(self._parts(points), axis=0) * weights
        old = self.components
        if axes is not None:
            old = [Student(DensePreconditioner(c.gaussian.shift, axes)) for c in old]
        moved = [c.refitted(points, w, df) for c, w in zip(old, owned, strict=True)]
        return type(self)(moved, _floored(owned.sum(axis=1) / owned.sum()))


def _floored(shares: Array) -> Array:
    """A small mode keeps enough draws for its mass to be measured."""
    floored = np.maximum(shares, _LEAST_SHARE)
    return np.asarray(floored / floored.sum())
