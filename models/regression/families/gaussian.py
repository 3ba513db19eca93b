"""Numbers with Gaussian noise."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.noise import Noise, as_sd
from posterity.models.regression.families.parts import linear
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.working import working_statistics
from posterity.models.regression.family import Setting, column_name
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.special import log_normal_cdf
from posterity.priors import LKJ
from posterity.priors.base import ScalarPrior, Support

if TYPE_CHECKING:
    from posterity.models.regression.noise.correlation import Correlation


@dataclass(frozen=True)
class Gaussian(Censorable, tag="GaussianFamily"):
    """y ~ N(η, σ²). Give σ as `noise_sd`, as `noise_variance`, or for each row as `known_sd`.

    `correlation` is "ar1(t)", "ar1(t | g)" or "unstructured(visit | id)", for noise that is
    correlated within a series. `noise_corr` is then the correlations' prior, or an AR(1)'s value.
    """

    noise_sd: Setting = None
    noise_variance: ScalarPrior | float | None = None
    _: KW_ONLY
    known_sd: str | None = None
    correlation: str | None = None
    noise_corr: LKJ | ScalarPrior | float | None = None

    name = "gaussian"
    mean_link = "identity"
    title = "Linear regression"
    supports: ClassVar = {"noise_sd": Support.POSITIVE}
    precision_powers: ClassVar = {"noise_sd": -0.5}

    def __post_init__(self) -> None:
        self._store(noise_sd=as_sd(self.noise_sd, self.noise_variance), noise_variance=None)
        if self.noise_sd is not None and self.known_sd is not None:
            raise InputError("Give noise_sd or known_sd, not both.")
        super().__post_init__()
        column_name("known_sd", self.known_sd)
        if self.correlation is not None:
            self._check_correlation()
        elif self.noise_corr is not None:
            raise InputError('noise_corr= needs the series too, as in correlation="ar1(t | g)".')

    def _check_correlation(self) -> None:
        from posterity.models.regression.noise.kinds import kind_of

        kind = kind_of(self.correlation)
        if self.noise is None or self.known_sd:
            raise InputError(
                "correlation= does not go with censoring, known_sd= or a formula for noise_sd. "
                "Add ar1(t | g) or (1 | g) to the formula instead."
            )
        if self.noise_corr is not None:
            self._store(noise_corr=kind.checked(self.noise_corr))

    def correlated(self, data: Data) -> "Correlation":
        from posterity.models.regression.noise.kinds import kind_of

        return kind_of(self.correlation)(data, self.noise_sd, self.noise_corr)

    def inputs(self, usual: Inputs) -> Inputs:
        if self.correlation is None:
            return super().inputs(usual)
        from posterity.models.regression.noise.kinds import series_call

        return replace(usual, series=series_call(self.correlation))

    def resolve(self, data: Data) -> Self:
        if self.correlation is None:
            return self
        return replace(self, noise_corr=self.correlated(data).resolved())  # type: ignore[arg-type]

    @property
    def noise(self) -> Noise | None:
        if self.is_censored or self.parameters.formulas:
            return None
        return Noise(self.noise_sd or 1.0)  # type: ignore[arg-type]

    @property
    def known(self) -> dict[str, float | str]:
        return {"noise_sd": self.known_sd} if self.known_sd else {}

    @property
    def needs(self) -> Literal["statistics", "rows"]:
        return "statistics" if self.noise and not (self.known_sd or self.correlation) else "rows"

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        if self.known_sd:
            yield rows.named["noise_sd"] <= 0, "A known sd must be above 0. Correct the cell."

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """How far a value lies past its limit says nothing."""
        return self.recorded(rows), np.ones(len(rows))

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        location, scale = location_and_scale(working_statistics(self, data))
        return location, max(scale, self.parameters.stated_noise(data))

    def working_sd(self, data: Data) -> float:
        if self.needs == "statistics" and isinstance(self.noise_sd, float):
            return self.parameters.stated_noise(data)
        return linear.residual_sd(linear.less_offset(data))

    def residual_variance(self, data: Data, parameters: Parameters) -> Array | None:
        """With an sd for each visit, their average."""
        return (parameters["noise_sd"] ** 2).mean(axis=-1) if "noise_sd" in parameters else None

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Normal, {"mu": eta, "sigma": parameters["noise_sd"]}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> NormalPredictive:
        return NormalPredictive(eta, parameters["noise_sd"] ** 2)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        sd = parameters[0]
        precision, count, squares = 1 / (sd * sd), 0.0, 0.0
        for n in range(len(y)):
            residual = y[n] - eta[n]
            eta[n] = weights[n] * precision * residual
            count += weights[n]
            squares += eta[n] * residual
        gradient[0] += (squares - count) / sd
        return -count * math.log(sd * math.sqrt(2 * math.pi)) - squares / 2

    @staticmethod
    def log_tail(eta: float, y: float, side: float, parameters: Array, gradient: Array) -> float:
        z = side * (eta - y) / parameters[0]
        value, slope = log_normal_cdf(z)
        gradient[0], gradient[-1] = -slope * z / parameters[0], slope * side / parameters[0]
        return value
