"""`ar1(t | g)`: stationary noise, whose correlation is ρ to the power of the gap in steps."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import CallRows
from posterity.core.spec import number
from posterity.models.regression.autoregression import Autoregression, across, between, precision
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.noise.correlation import Conditional, Correlation
from posterity.numerics.arrays import Array
from posterity.priors import LKJ, Beta
from posterity.priors.base import ScalarPrior, Support


class AR1Noise(Correlation):
    precision = staticmethod(precision)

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
    def _process(self) -> Autoregression:
        steps = np.diff(self.fitted[0])
        at = np.flatnonzero(steps.real == 0)
        gaps = steps.imag[at].round(9)
        return Autoregression(self.data.count, at + 1, gaps, self._clock, self.corr)

    def resolved(self) -> object:
        """The default makes the correlation across a series' usual gap uniform."""
        self.refuse_repeats()
        if not len(gaps := self._process.gaps):
            raise InputError(
                f"Each series of {self.spec.name} has one row, so no two are correlated. Check the "
                "column after the bar, or leave out correlation=."
            )
        if self.corr is None:
            usual = float(np.median(gaps))
            return LKJ(1) if self._clock.is_whole and usual < 2 else Beta(max(usual, 1), 1)
        self._process.refuse_negative(self.spec.name, "noise_corr")
        return self.corr

    @property
    def shares(self) -> Sequence[ScalarPrior | float]:
        return [self._process.share]

    def correlations(self, shares: Any, xp: Any) -> Any:
        return self._process.rho(shares)

    def log_density(self, pm: Any, noise: Any, theta: Any) -> Any:
        return self._process.log_density(pm, noise, theta[0], self._process.rho(theta[1]))

    @cached_property
    def pieces(self) -> Entries:
        return self._process.entries

    @cached_property
    def constants(self) -> Array:
        return self._process.constants

    def start(self, residuals: Array) -> tuple[Array, Array]:
        at, gaps, is_signed = self._process.followers, self._process.gaps, self._process.is_signed
        sd, usual = np.sqrt(np.mean(residuals**2)), max(np.median(gaps), 1)
        phi = np.clip(np.mean(residuals[at] * residuals[at - 1]) / sd**2, -0.99, 0.99)
        rho = phi if is_signed and usual == 1 else max(phi, 0.05) ** (1 / usual)
        share = (1 + rho) / 2 if is_signed else rho
        return np.array([sd, share]), np.array([sd, 2 * share * (1 - share)]) / len(at) ** 0.5

    def conditionals(
        self, thetas: Array, known: Array, asked: Array, *, later: bool
    ) -> Iterator[Conditional]:
        """Only the nearest known time on each side matters."""
        places = np.array([known.searchsorted(asked) - 1, known.searchsorted(asked, "right")])
        steps = np.append(known, np.nan)[places] - asked  # −1 picks the NaN too
        is_there = (steps.real == 0) & [[True], [later]]
        gaps, which = np.unique(np.abs(steps.imag) * is_there, return_inverse=True)
        phi = across(self._process.rho(thetas[:, 1:]), gaps) * (gaps > 0)
        *weights, variance = between(thetas[:, :1], *(phi[:, each] for each in which))
        sides = is_there.any(axis=1)
        places = places[sides].clip(0, len(known) - 1)
        yield Conditional(np.arange(len(asked)), places, np.array(weights)[sides], variance)

    def rounds(self, keys: Array) -> Array:
        """Each halves the runs that are left. Whole steps come first, for a negative ρ's sake."""
        is_between = self._clock.is_whole & (keys.imag % 1 != 0)
        ranks = np.where(is_between, is_between.cumsum(), (~is_between).cumsum())
        return np.asarray(len(keys) * is_between - (ranks & -ranks))
