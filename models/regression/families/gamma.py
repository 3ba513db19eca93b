"""Positive amounts whose sd grows with their mean."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.amounts import GammaAmounts
from posterity.distributions.survival import Times
from posterity.models.regression.families.parts.amounts import not_positive
from posterity.models.regression.families.parts.hurdles import Hurdled, is_past, muted
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.special import HALF_LOG_2PI, stirling
from posterity.priors import LogNormal
from posterity.priors.base import Support


@dataclass(frozen=True)
class Gamma(Hurdled, tag="GammaFamily"):
    """y has mean μ = exp(η) and variance μ²/shape."""

    shape: Setting = None

    name = "gamma"
    mean_link = "log"
    title = "Gamma regression"
    meaning = "the log of the mean"
    times = Times()
    supports: ClassVar = {"shape": Support.POSITIVE, **Hurdled.supports}
    dispersions = ("shape",)
    precision_powers: ClassVar = {"shape": 1}
    takes_logs = True

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        return not_positive(self, rows.response)

    def resolve(self, data: Data) -> Self:
        default = LogNormal(2 - math.log(self.parameters.typical_factor(data, "shape")), 3)
        return replace(self, shape=self.shape or default)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return np.log(muted(self, rows).response), 1.0 * is_past(self, rows)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        """Under a small shape, the mean of the logs lies far below the log of the mean."""
        logs = self.working_response(data.rows)[0] - data.rows.offset
        return float(special.logsumexp(logs, b=data.weights)) - math.log(data.statistics.count), 1.0

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        return np.asarray(special.polygamma(1, parameters["shape"]))

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        shape = parameters["shape"]
        return pm.Gamma, {"alpha": shape, "beta": shape * pm.math.exp(-eta)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        shape = parameters["shape"]
        return self._predictive(GammaAmounts(), parameters, shape=shape, scale=np.exp(eta) / shape)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        shape, count, misfit = parameters[0], 0.0, 0.0
        for n in range(len(y)):
            gap = y[n] - eta[n]
            excess = math.expm1(gap)
            count += weights[n]
            misfit += weights[n] * (excess - gap)
            eta[n] = weights[n] * shape * excess
        error, slope = stirling(shape)
        gradient[0] += count * slope - misfit
        return float(count * (math.log(shape) / 2 - HALF_LOG_2PI - error) - shape * misfit)
