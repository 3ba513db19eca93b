"""`ar1(t | g)`: a stationary process, whose correlation is ρ to the power of the gap in steps."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.errors import InputError
from posterity.models.regression.gaussian_term import Entries, Hyperparameter, Theta
from posterity.models.regression.gaussian_terms.parts.definition import by_density
from posterity.models.regression.gaussian_terms.parts.series import Markov
from posterity.numerics.arrays import Array
from posterity.priors import LKJ, Beta
from posterity.priors.base import ScalarPrior, Support


class AR1(Markov):
    """θ is the marginal sd, then (1 + ρ)/2, or ρ itself under a prior that keeps it positive."""

    supports: ClassVar = {"process_sd": Support.POSITIVE, "process_corr": Support.UNIT}

    def default_priors(self, unit: float) -> Mapping[str, Any]:
        usual = LKJ(1) if self.clock.is_whole else Beta(1, 1)
        return {**super().default_priors(unit), "process_corr": usual}

    @cached_property
    def _is_signed(self) -> bool:
        return not isinstance(self.setting("process_corr"), ScalarPrior)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        name, given = self.spec.name, self.setting("process_corr")
        if not self.clock.is_whole and self._is_signed and (isinstance(given, LKJ) or given < 0):
            raise InputError(
                f"The gaps in {name} are not whole steps of {self.clock}, so its correlation must "
                "be positive. Give process_corr a prior such as priors.Beta(1, 1), or leave it out."
            )
        share = Beta(given.eta, given.eta) if isinstance(given, LKJ) else given
        share = (1 + share) / 2 if isinstance(share, float) else share
        shown = f"process_corr[{name}]", given
        return [
            Hyperparameter("process_sd", name, self.setting("process_sd")),
            Hyperparameter(
                "process_corr_share",
                name,
                share,
                Support.UNIT,
                reported_as="process_corr",
                shown=shown,
                has_plateau=True,  # near 1 it is a random walk, whatever the marginal sd
            ),
        ]

    def reported(self, theta: Theta) -> Theta:
        return theta[0], 2 * theta[1] - 1 if self._is_signed else theta[1]

    @property
    def entries(self) -> Entries:
        """Each effect after the first is φ times the one before, plus noise of variance v.

        The coefficients are 1/sd², then for each gap (1/v − 1)/sd² and −φ/v/sd².
        """
        every, at, which = np.arange(self.count), self.followers, 1 + 2 * self.gaps[1]
        rows, columns = np.r_[every, at, at - 1, at], np.r_[every, at, at - 1, at - 1]
        return Entries(rows, columns, np.r_[0 * every, which, which, which + 1])

    @property
    def constants(self) -> Array:
        return np.append([self._is_signed, self.count], np.column_stack(self.gaps[::2]))

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        rho = 2 * theta[1] - 1 if constants[0] else theta[1]
        coefficients[0] = inverse = 1 / (theta[0] * theta[0])
        total = constants[1] * math.log(inverse)
        for i in range(2, len(constants), 2):
            phi = abs(rho) ** constants[i] * (-1 if rho < 0 and constants[i] % 2 else 1)
            variance = (1 - phi) * (1 + phi)
            coefficients[i - 1] = phi * phi / variance * inverse
            coefficients[i] = -phi / variance * inverse
            total -= constants[i + 1] * math.log(variance)
        return float(total)

    def bridge(self, theta: Theta, before: Any, after: Any) -> tuple[Any, Any, Any]:
        sd, rho = self.reported(theta)
        first, second = (_correlation(rho, gap) for gap in (before, after))
        scale = 1 / (1 - (first * second) ** 2)
        variance = sd**2 * (1 - first**2) * (1 - second**2) * scale
        return first * (1 - second**2) * scale, second * (1 - first**2) * scale, variance

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        at, gaps = self.followers, self.gaps[0][self.gaps[1]]
        firsts = np.delete(np.arange(self.count), at)

        def log_density(b: Any, sd: Any, rho: Any) -> Any:
            phi = rho ** (gaps.astype(int) if self.clock.is_whole else gaps)
            later = pm.Normal.dist(phi * b[at - 1], sd * pm.math.sqrt(1 - phi**2))
            return pm.logp(pm.Normal.dist(0, sd), b[firsts]).sum() + pm.logp(later, b[at]).sum()

        def draw(rng: np.random.Generator, sd: float, rho: float) -> Array:
            b = sd * rng.standard_normal(self.count)
            for i, phi in zip(at, _correlation(rho, gaps), strict=True):
                b[i] = phi * b[i - 1] + math.sqrt(1 - phi**2) * b[i]
            return b

        return by_density(pm, self, name, dims, self.reported(theta), log_density, draw)


def _correlation(rho: Any, gap: Any) -> Any:
    """Within a step, a negative correlation counts as none."""
    gap = np.minimum(gap, 1e300)
    return np.abs(rho) ** gap * np.where(
        rho > 0, 1, np.select([gap % 2 == 0, gap % 2 == 1], [1, -1])
    )
