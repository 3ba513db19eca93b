"""The AR(1) process, whose correlation is ρ to the power of the gap in steps.

It serves as a term and as noise. θ is the marginal sd, then a share: (1 + ρ)/2, or ρ itself under
a prior that keeps it positive.
"""

import math
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import Entries
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.priors import LKJ, Beta
from posterity.priors.base import ScalarPrior


@struct
class Autoregression:
    """`count` values that lie series by series, in the order of time. `corr` is ρ or its prior."""

    count: int
    followers: Array
    """The values that are not their series' first."""
    gaps: Array
    """Before each of those."""
    clock: Clock
    corr: Any

    @property
    def is_signed(self) -> bool:
        return not isinstance(self.corr, ScalarPrior)

    @property
    def share(self) -> Any:
        """Its prior, or its known value."""
        if isinstance(self.corr, LKJ):
            return Beta(self.corr.eta, self.corr.eta)
        return (1 + self.corr) / 2 if self.is_signed else self.corr

    def rho(self, share: Any) -> Any:
        return 2 * share - 1 if self.is_signed else 1 * share

    def refuse_negative(self, name: str, setting: str) -> None:
        """A negative ρ has no fractional power."""
        may_be_negative = isinstance(self.corr, LKJ) or (self.is_signed and self.corr < 0)
        if may_be_negative and not self.clock.is_whole:
            raise InputError(
                f"The gaps in {name} are not whole steps of {self.clock}, so its correlation must "
                f"be positive. Give {setting} a prior such as priors.Beta(1, 1), or leave it out."
            )

    def log_density(self, pm: Any, values: Any, sd: Any, rho: Any) -> Any:
        at, phi = (
            self.followers,
            rho ** (self.gaps.astype(int) if self.clock.is_whole else self.gaps),
        )
        firsts = values[np.delete(np.arange(self.count), at)]
        later = pm.Normal.dist(phi * values[at - 1], sd * pm.math.sqrt(1 - phi**2))
        return pm.logp(pm.Normal.dist(0, sd), firsts).sum() + pm.logp(later, values[at]).sum()

    @property
    def entries(self) -> Entries:
        """All the squares. Then for each gap: its pairs' squared differences, and their squares.

        Differences keep their digits as ρ nears 1, where their coefficient grows.
        """
        at, every = self.followers, np.arange(self.count)
        own = 1 + 2 * np.unique(self.gaps, return_inverse=True)[1]
        both, twice = np.r_[at, at - 1], np.r_[own, own]
        which = np.r_[0 * every, twice, twice + 1, own]
        signs = np.r_[np.ones(len(which) - len(at)), -np.ones(len(at))]
        return Entries(np.r_[every, both, both, at], np.r_[every, both, both, at - 1], which, signs)

    @property
    def constants(self) -> Array:
        counted = np.column_stack(np.unique(self.gaps, return_counts=True))
        return np.append([self.is_signed, self.count], counted)


def precision(theta: Array, constants: Array, coefficients: Array) -> float:
    rho = 2 * theta[1] - 1 if constants[0] else theta[1]
    coefficients[0] = inverse = 1 / (theta[0] * theta[0])
    total = constants[1] * math.log(inverse)
    for i in range(2, len(constants), 2):
        phi = abs(rho) ** constants[i] * (-1 if rho < 0 and constants[i] % 2 else 1)
        variance = (1 - phi) * (1 + phi)
        coefficients[i - 1] = phi / variance * inverse
        coefficients[i] = -phi / (1 + phi) * inverse
        total -= constants[i + 1] * math.log(variance)
    return float(total)


def across(rho: Any, gap: Any) -> Any:
    """The correlation across a gap. Within a step, a negative one counts as none."""
    gap = np.minimum(gap, 1e300)
    signs = np.where(rho > 0, 1, np.select([gap % 2 == 0, gap % 2 == 1], [1, -1]))
    return np.abs(rho) ** gap * signs


def between(sd: Any, first: Any, second: Any) -> tuple[Any, Any, Any]:
    """Given two neighbours with these correlations: their weights, and the variance left."""
    scale = 1 / (1 - (first * second) ** 2)
    variance = sd**2 * (1 - first**2) * (1 - second**2) * scale
    return first * (1 - second**2) * scale, second * (1 - first**2) * scale, variance
