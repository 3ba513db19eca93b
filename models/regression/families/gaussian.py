"""Numbers with Gaussian noise."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.noise import Noise
from posterity.models.regression.families.parts import linear
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.family import LogLikelihood, Setting, column_name
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import inlined
from posterity.numerics.special import log_normal_cdf
from posterity.numerics.statistics import Statistics
from posterity.priors.base import ScalarPrior, Support


@dataclass(frozen=True)
class Gaussian(Censorable, tag="GaussianFamily"):
    """y ~ N(η, σ²). Give σ as `noise_sd`, as `noise_variance`, or for each row as `known_sd`."""

    noise_sd: Setting = None
    noise_variance: ScalarPrior | float | None = None
    _: KW_ONLY
    known_sd: str | None = None

    name = "gaussian"
    mean_link = "identity"
    title = "Linear regression"
    supports: ClassVar = {"noise_sd": Support.POSITIVE, "noise_variance": Support.POSITIVE}
    precision_powers: ClassVar = {"noise_sd": -0.5, "noise_variance": -1}

    def __post_init__(self) -> None:
        given = [n for n in (*self.supports, "known_sd") if getattr(self, n) is not None]
        if len(given) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        super().__post_init__()
        column_name("known_sd", self.known_sd)
        if self.noise_variance and not self._is_plain:
            raise InputError("With censoring or a formula, give noise_sd, not noise_variance.")

    @property
    def _is_plain(self) -> bool:
        return not (self.is_censored or self.predictors or self.known_sd)

    @property
    def noise(self) -> Noise | None:
        if self.is_censored or self.predictors:
            return None
        if self.known_sd:
            return Noise(1.0, 1)
        return Noise.of(self.settings.get("noise_sd"), self.noise_variance)  # type: ignore[arg-type]

    @property
    def columns(self) -> dict[str, str]:
        return {"noise_sd": self.known_sd} if self.known_sd else {}

    @property
    def _by_variance(self) -> Noise | None:
        return self.noise if self.noise_variance else None

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self._by_variance.variables if self._by_variance else super().variables

    def derive(self, free: Parameters) -> Parameters:
        return self._by_variance.derive(free) if self._by_variance else {}

    @property
    def needs(self) -> Literal["statistics", "rows"]:
        return "statistics" if self._is_plain else "rows"

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        if self.known_sd:
            yield rows.named["noise_sd"] <= 0, "A known sd must be above 0. Correct the cell."

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """How far a value lies past its limit says nothing."""
        return self.recorded(rows), np.ones(len(rows))

    def working_statistics(self, data: Data) -> Statistics:
        return super().working_statistics(data) if self.is_censored else linear.less_offset(data)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        location, scale = location_and_scale(self.working_statistics(data))
        return location, max(scale, self.stated_noise(data))

    def working_sd(self, data: Data) -> float:
        known = self._is_plain and (noise := self.noise) and noise.prior is None and noise.known_sd
        return self.stated_noise(data) if known else linear.residual_sd(linear.less_offset(data))

    def residual_variance(self, data: Data, parameters: Parameters) -> Array | None:
        return parameters["noise_sd"] ** 2 if "noise_sd" in parameters else None

    def pymc_parameters(self) -> dict[str, Any]:
        return (
            {"noise_sd": self._by_variance.pymc()}
            if self._by_variance
            else super().pymc_parameters()
        )

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Normal, {"mu": eta, "sigma": parameters["noise_sd"]}

    def values(self, draws: Parameters) -> Parameters:
        if self._by_variance:
            return {"noise_sd": np.sqrt(self._by_variance.variance(draws))}
        return super().values(draws)

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> NormalPredictive:
        return NormalPredictive(eta, parameters["noise_sd"] ** 2)

    def compiled(self, rows: Rows) -> LogLikelihood:
        return _given_the_variance if self.noise_variance else self.log_likelihood

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        total, misfit = _total_and_misfit(eta, y, weights, parameters[0])
        gradient[0] += misfit / parameters[0]
        return total

    @staticmethod
    def log_tail(eta: float, y: float, side: float, parameters: Array, gradient: Array) -> float:
        z = side * (eta - y) / parameters[0]
        value, slope = log_normal_cdf(z)
        gradient[0], gradient[-1] = -slope * z / parameters[0], slope * side / parameters[0]
        return value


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
