"""`ar1(t | g)`: stationary noise, whose correlation is ρ to the power of the gap in steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import CallRows
from posterity.core.spec import number
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.noise.correlation import Conditional, Correlation
from posterity.numerics.arrays import Array
from posterity.priors import LKJ, Beta
from posterity.priors.base import ScalarPrior, Support


class AR1Noise(Correlation):
    """θ is the marginal sd, then (1 + ρ)/2, or ρ itself under a prior that keeps it positive."""

    @staticmethod
    def checked(corr: object) -> object:
        if isinstance(corr, LKJ) or getattr(corr, "support", None) is Support.UNIT:
            return corr
        name = "noise_corr, unless it is priors.LKJ(eta) or priors.Beta(a, b),"
        if not -1 < (known := number(name, corr)) < 1:
            raise InputError(f"noise_corr must lie strictly between −1 and 1, not {corr}.")
        return known

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        return {"clock": asdict(Clock.of(rows.x[:, 0], rows.arguments[0]))}

    @cached_property
    def _clock(self) -> Clock:
        return Clock(**self.spec.state["clock"])

    def times(self, values: Array) -> Array:
        return self._clock.steps(values)

    def label(self, value: float) -> str:
        return self._clock.labels(np.array([value]))[0]

    def description(self) -> tuple[str, ...]:
        return (f"{super().description()[0]}, and a step is {self._clock}",)

    @cached_property
    def _followers(self) -> tuple[Array, Array]:
        """The rows that are not their series' first, and the gap before each."""
        steps = np.diff(self.fitted[0])
        at = np.flatnonzero(steps.real == 0)
        return at + 1, steps.imag[at].round(9)

    def resolved(self) -> object:
        """The default makes the correlation across a series' usual gap uniform."""
        self.refuse_repeats()
        if not len(gaps := self._followers[1]):
            raise InputError(
                f"Each series of {self.spec.name} has one row, so no two are correlated. Check the "
                "column after the bar, or leave out correlation=."
            )
        is_whole, usual = self._clock.is_whole, float(np.median(gaps))
        if self.corr is None:
            return LKJ(1) if is_whole and usual < 2 else Beta(max(usual, 1), 1)
        if not is_whole and self._is_signed and (isinstance(self.corr, LKJ) or self.corr < 0):
            raise InputError(
                f"The gaps in {self.spec.name} are not whole steps of {self._clock}, so its "
                "correlation must be positive. Give noise_corr a prior such as priors.Beta(1, 1), "
                "or leave it out."
            )
        return self.corr

    @property
    def _is_signed(self) -> bool:
        return not isinstance(self.corr, ScalarPrior)

    @property
    def shares(self) -> Sequence[ScalarPrior | float]:
        if isinstance(self.corr, LKJ):
            return [Beta(self.corr.eta, self.corr.eta)]
        return [(1 + self.corr) / 2 if self._is_signed else self.corr]

    def correlations(self, shares: Any, xp: Any) -> Any:
        return 2 * shares - 1 if self._is_signed else 1 * shares

    def log_density(self, pm: Any, noise: Any, theta: Any) -> Any:
        (at, gaps), sd, rho = self._followers, theta[0], self.correlations(theta[1], pm.math)
        phi = rho ** (gaps.astype(int) if self._clock.is_whole else gaps)
        firsts = noise[np.delete(np.arange(self.data.count), at)]
        later = pm.Normal.dist(phi * noise[at - 1], sd * pm.math.sqrt(1 - phi**2))
        return pm.logp(pm.Normal.dist(0, sd), firsts).sum() + pm.logp(later, noise[at]).sum()

    @cached_property
    def pieces(self) -> Entries:
        """All the squares. Then for each gap: its pairs' squared differences, and their squares.

        Differences keep their digits as ρ nears 1, where their coefficient grows.
        """
        (at, gaps), every = self._followers, np.arange(self.data.count)
        own = 1 + 2 * np.unique(gaps, return_inverse=True)[1]
        both, twice = np.r_[at, at - 1], np.r_[own, own]
        which = np.r_[0 * every, twice, twice + 1, own]
        signs = np.r_[np.ones(len(which) - len(at)), -np.ones(len(at))]
        return Entries(np.r_[every, both, both, at], np.r_[every, both, both, at - 1], which, signs)

    @cached_property
    def constants(self) -> Array:
        counted = np.column_stack(np.unique(self._followers[1], return_counts=True))
        return np.append([self._is_signed, self.data.count], counted)

    @staticmethod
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

    def start(self, residuals: Array) -> tuple[Array, Array]:
        at, gaps = self._followers
        sd, usual = np.sqrt(np.mean(residuals**2)), max(np.median(gaps), 1)
        phi = np.clip(np.mean(residuals[at] * residuals[at - 1]) / sd**2, -0.99, 0.99)
        rho = phi if self._is_signed and usual == 1 else max(phi, 0.05) ** (1 / usual)
        share = (1 + rho) / 2 if self._is_signed else rho
        return np.array([sd, share]), np.array([sd, 2 * share * (1 - share)]) / len(at) ** 0.5

    def conditionals(
        self, thetas: Array, known: Array, asked: Array, *, later: bool
    ) -> Iterator[Conditional]:
        """Only the nearest known time on each side matters."""
        places = np.array([known.searchsorted(asked) - 1, known.searchsorted(asked, "right")])
        steps = np.append(known, np.nan)[places] - asked  # −1 picks the NaN too
        is_there = (steps.real == 0) & [[True], [later]]
        gaps, which = np.unique(np.abs(steps.imag) * is_there, return_inverse=True)
        rho = self.correlations(thetas[:, 1:], np)
        # Within a step, a negative correlation counts as none.
        signs = np.where(rho > 0, 1, np.select([gaps % 2 == 0, gaps % 2 == 1], [1, -1]))
        first, second = ((np.abs(rho) ** gaps * signs * (gaps > 0))[:, each] for each in which)
        scale = 1 / (1 - (first * second) ** 2)
        weights = scale * [first * (1 - second**2), second * (1 - first**2)]
        variance = thetas[:, :1] ** 2 * (1 - first**2) * (1 - second**2) * scale
        sides = is_there.any(axis=1)
        places = places[sides].clip(0, len(known) - 1)
        yield Conditional(np.arange(len(asked)), places, weights[sides], variance)

    def rounds(self, keys: Array) -> Array:
        """Each halves the runs that are left. Whole steps come first, for a negative ρ's sake."""
        is_between = self._clock.is_whole & (keys.imag % 1 != 0)
        ranks = np.where(is_between, is_between.cumsum(), (~is_between).cumsum())
        return np.asarray(len(keys) * is_between - (ranks & -ranks))
