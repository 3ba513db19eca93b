"""What every prior over one number offers."""

import math
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from posterity.core.spec import Spec
from posterity.numerics.arrays import Array


class Support(IntEnum):
    """A parameter's range, each narrower than the one before, with its map from the real line."""

    REAL = 0
    POSITIVE = 1
    UNIT = 2

    @property
    def bounds(self) -> tuple[float, float]:
        return ((-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0))[self]

    def constrain(self, u: Array) -> Array:
        return np.asarray((np.asarray, np.exp, special.expit)[self](u))

    def unconstrain(self, x: Array) -> Array:
        return np.asarray((np.asarray, np.log, special.logit)[self](x))

    def log_jacobian(self, u: Array) -> Array:
        if self is Support.UNIT:
            return np.asarray(special.log_expit(u) + special.log_expit(-u))
        return u if self is Support.POSITIVE else np.zeros_like(u)


class PriorForm(NamedTuple):
    """One form that holds every scalar prior, so that one compiled function serves them all.

    With d = x − centre, log p(x) = constant − square·d² − absolute·|d|
    − student·log(1 + d²/spread) + log·log x − log_square·(log x − centre)² − inverse/x
    + log_complement·log(1 − x). Where `squared` is 1, x² takes the place of x on the right.
    """

    constant: float = 0.0
    centre: float = 0.0
    square: float = 0.0
    absolute: float = 0.0
    student: float = 0.0
    spread: float = 1.0
    log: float = 0.0
    log_square: float = 0.0
    inverse: float = 0.0
    log_complement: float = 0.0
    squared: float = 0.0

    def log_density(self, x: Array) -> Array:
        """The fields may be vectors along the last axis, each all zero or nowhere zero."""
        x = x * x if np.count_nonzero(self.squared) else x
        d = x - self.centre
        value = self.constant - (self.square * d) * d - self.absolute * np.abs(d)
        if np.count_nonzero(self.student):
            z = np.abs(d) / np.sqrt(self.spread)  # its square may overflow
            large = np.maximum(z, 1)
            value -= self.student * (2 * np.log(large) + np.log1p((np.minimum(z, 1) / large) ** 2))
        if np.count_nonzero(self.log) or np.count_nonzero(self.log_square):
            value += self.log * np.log(x) - self.log_square * (np.log(x) - self.centre) ** 2
        if np.count_nonzero(self.inverse):
            value -= self.inverse / x
        if np.count_nonzero(self.log_complement):
            value += self.log_complement * np.log1p(-x)
        return np.asarray(value)

    def slope(self, x: Array) -> Array:
        if np.count_nonzero(self.squared):
            return np.asarray(2 * x * self._replace(squared=0.0).slope(x * x))
        d = x - self.centre
        slope = -2 * self.square * d - self.absolute * np.sign(d)
        slope -= 2 * self.student * d / (self.spread + d * d)
        if np.count_nonzero(self.log) or np.count_nonzero(self.log_square):
            slope += (self.log - 2 * self.log_square * (np.log(x) - self.centre)) / x
        if np.count_nonzero(self.inverse):
            slope += self.inverse / x / x
        if np.count_nonzero(self.log_complement):
            slope -= self.log_complement / (1 - x)
        return np.asarray(slope)


class Prior(Spec):
    """A belief about one or more parameters."""


class ScalarPrior(Prior, ABC):
    """A prior over one number."""

    support: ClassVar[Support] = Support.REAL
    proper: ClassVar[bool] = True

    @property
    @abstractmethod
    def terms(self) -> PriorForm:
        """The log density."""

    @property
    @abstractmethod
    def typical(self) -> tuple[float, float]:
        """A likely value and a rough width, where searches start."""

    @abstractmethod
    def distribution(self, pm: Any) -> tuple[Any, dict[str, float]]:
        """The PyMC class and its arguments."""

    def pymc(self, name: str | None = None, **options: Any) -> Any:
        """A variable of the enclosing `pm.Model`, or with no name a bare distribution."""
        import pymc as pm

        family, arguments = self.distribution(pm)
        if name is None:
            return family.dist(**arguments, **options)
        return family(name, **arguments, **options)

    def log_density(self, x: Array) -> Array:
        """log p(x), for x inside the support."""
        return self.terms.log_density(x)

    @property
    def power_at_zero(self) -> float:
        """a, where p(x) ∝ xᵃ near 0. Infinite if it vanishes faster than any power."""
        t = self.terms
        return math.inf if t.inverse or t.log_square else t.log * (1 + t.squared)

    @property
    def decay_at_infinity(self) -> float:
        """b, where p(x) ∝ x⁻ᵇ for large x. Infinite if it falls faster than any power."""
        t = self.terms
        if t.square or t.absolute or t.log_square or self.support is Support.UNIT:
            return math.inf
        return (2 * t.student - t.log) * (1 + t.squared)
