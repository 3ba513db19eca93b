"""Numbers with Gaussian noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.noise import Noise, Setting, checked_noise
from posterity.models.regression import linear
from posterity.models.regression.family import Family, LogLikelihood
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import inlined
from posterity.priors import Exponential
from posterity.priors.base import ScalarPrior, Support


@dataclass(frozen=True)
class Gaussian(Family, tag="GaussianFamily"):
    """y ~ N(η, σ²). Give `noise_sd` or `noise_variance` a prior, or a number if it is known."""

    noise_sd: Setting | None = None
    noise_variance: Setting | None = None

    name = "gaussian"
    title = "Linear regression"
    supports: ClassVar = {"noise_sd": Support.POSITIVE, "noise_variance": Support.POSITIVE}

    def __post_init__(self) -> None:
        self._store(**checked_noise(self.noise_sd, self.noise_variance))

    @property
    def noise(self) -> Noise:
        return Noise.of(self.noise_sd, self.noise_variance)

    @property
    def settings(self) -> dict[str, ScalarPrior | float]:
        return {self.noise.name: self.noise.setting}

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.noise.variables

    def derive(self, free: Parameters) -> Parameters:
        return self.noise.derive(free)

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    def resolve(self, data: Data) -> Self:
        if self.noise_sd or self.noise_variance:
            return self
        return replace(self, noise_sd=Exponential(1 / self.location_and_scale(data)[1]))

    def working_response(self, y: Array) -> tuple[Array, Array]:
        return y, np.ones(len(y))

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return location_and_scale(linear.less_offset(data))

    def working_sd(self, data: Data) -> float:
        known = self.noise.prior is None
        return self.noise.known_sd if known else linear.residual_sd(linear.less_offset(data))

    def residual_variance(self, data: Data, draws: Parameters) -> Array:
        return self.noise.variance(draws)

    def pymc_parameters(self) -> dict[str, Any]:
        return {"noise_sd": self.noise.pymc()}

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Normal, {"mu": eta, "sigma": parameters["noise_sd"]}

    def values(self, draws: Parameters) -> Parameters:
        return {"noise_variance": self.noise.variance(draws)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> NormalPredictive:
        return NormalPredictive(eta, parameters["noise_variance"])

    def compiled(self, rows: Rows) -> LogLikelihood:
        return self.log_likelihood if self.noise.power == 1 else _given_the_variance

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        total, misfit = _total_and_misfit(eta, y, weights, parameters[0])
        gradient[0] += misfit / parameters[0]
        return total


def _given_the_variance(
    eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
) -> float:
    total, misfit = _total_and_misfit(eta, y, weights, math.sqrt(parameters[0]))
    gradient[0] += misfit / (2 * parameters[0])
    return total


@inlined
def _total_and_misfit(eta: Array, y: Array, weights: Array, sd: float) -> tuple[float, float]:
    """The misfit is the derivative by log σ."""
    precision, count, squares = 1 / (sd * sd), 0.0, 0.0
    for n in range(len(y)):
        residual = y[n] - eta[n]
        eta[n] = weights[n] * precision * residual
        count += weights[n]
        squares += eta[n] * residual
    return -count * math.log(sd * math.sqrt(2 * math.pi)) - squares / 2, squares - count
