"""Counts whose variance is their mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.counts import PoissonCounts, PoissonPredictive
from posterity.models.regression.families.parts.dispersion import FixedDispersion, Moments
from posterity.models.regression.families.parts.inflation import (
    ZERO_INFLATION,
    Inflatable,
    is_truncated,
)
from posterity.models.regression.family import InNumPy
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Poisson(Inflatable, InNumPy, FixedDispersion, tag="PoissonFamily"):
    """y ~ Poisson(exp(η))."""

    name = "poisson"
    title = "Poisson regression"
    counts = PoissonCounts()

    @property
    def in_numpy(self) -> bool:
        return not (self.zero_inflation or is_truncated(self))

    def residual_variance(self, data: Data, parameters: Parameters) -> float:
        """Nakagawa and Schielzeth's, at the mean count."""
        return math.log1p(1 / max(data.statistics.mean[-1], 1e-9))

    @property
    def dispersion_cure(self) -> str:
        name = "zero-inflated-" * bool(self.zero_inflation) + "hurdle-" * bool(self.hurdle)
        name += "truncated-" * self.truncated + "negative-binomial"
        return f'Use the negative binomial (family="{name}"), or add what the formula lacks.'

    def moments(self, eta: Array, parameters: Parameters) -> Moments:
        """Those of the counts about their own mean, shifted to the mean with the extra zeros.

        Truncation is a negative share of extra zeros. The rows at a hurdle are not asked about.
        """
        rate = np.exp(eta)
        fourth, sixth = rate * (1 + 3 * rate), rate * (1 + rate * (25 + 15 * rate))
        if self.in_numpy:
            return Moments(rate, rate, fourth, sixth)
        zeros = parameters[ZERO_INFLATION] if self.zero_inflation else -1 / np.expm1(rate)
        fifth = rate * (1 + 10 * rate)
        central: list[Array | int] = [1, 0, rate, rate, fourth, fifth, sixth]
        mean, shift = (1 - zeros) * rate, zeros * rate

        def moment(k: int) -> Array:
            counted = sum(math.comb(k, j) * central[j] * shift ** (k - j) for j in range(k + 1))
            return np.asarray((1 - zeros) * counted + zeros * mean**k)

        return Moments(mean, moment(2), moment(4), moment(6))

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pm.math.exp(eta)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        if self.in_numpy:
            return PoissonPredictive(eta)
        return super().predictive(eta, parameters, layout)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        total = 0.0
        for n in range(len(y)):
            rate = math.exp(eta[n])
            total += weights[n] * (y[n] * eta[n] - rate)
            eta[n] = weights[n] * (y[n] - rate)
        return total

    @staticmethod
    def log_zeros(eta: Array, parameters: Array, out: Array) -> float:
        for n in range(len(eta)):
            out[n] = -math.exp(eta[n])
        return 0.0

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        rates = np.exp(eta)
        return y * eta - rates, y - rates, rates

    def cumulants(self, eta: Array, rows: Rows) -> Array:
        return np.asarray(rows.total(np.exp(eta, out=eta)))
