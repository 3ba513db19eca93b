"""Counts whose variance is their mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.distributions.counts import PoissonPredictive
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import is_separable
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Poisson(Family, tag="PoissonFamily"):
    """y ~ Poisson(exp(η))."""

    name = "poisson"
    title = "Poisson regression"
    in_numpy = True

    def resolve(self, data: Data) -> Self:
        if len(wrong := data.y[(data.y < 0) | (data.y % 1 != 0)]):
            raise InputError(
                f"{data.layout.response} must hold counts, and holds {wrong[0]:g}. If it is a "
                "rate, give the count as the response and its denominator as exposure=, or as "
                "offset(log(t)) in the formula."
            )
        return self

    def description(self, layout: Layout) -> tuple[str, ...]:
        return ("Coefficients raise the log rate.",)

    def working_response(self, y: Array) -> tuple[Array, Array]:
        return np.log(y + 0.5), y + 0.5

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        rows = data.rows
        exposure = special.logsumexp(rows.offset, b=rows.weights)
        return math.log(max(rows.total(data.y), 0.5)) - exposure, 1.0

    def residual_variance(self, data: Data, draws: Parameters) -> float:
        """Nakagawa and Schielzeth's, at the mean count."""
        return math.log1p(1 / max(data.statistics.mean[-1], 1e-9))

    def refuse_improper(self, data: Data, coefficients: Coefficients) -> None:
        free = data.x @ coefficients.flat_directions
        if is_separable(np.vstack([-free, free[data.y > 0]])):
            raise InputError(
                f"{data.layout.response} is 0 throughout some group of rows, so under a flat prior "
                "its rate runs off to zero and there is no posterior. Leave the priors out, or "
                "give proper ones."
            )

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pm.math.exp(eta)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> PoissonPredictive:
        return PoissonPredictive(eta)

    def constant(self, rows: Rows) -> float:
        return -float(rows.total(special.gammaln(rows.response + 1)))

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

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        rates = np.exp(eta)
        return y * eta - rates, y - rates, rates

    def totals(self, eta: Array, rows: Rows) -> Array:
        linear = rows.weighted(rows.response) @ eta
        return np.asarray(linear - rows.total(np.exp(eta, out=eta)))
