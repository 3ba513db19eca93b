"""Positive amounts whose logs are Gaussian."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.amounts import LogNormalAmounts
from posterity.distributions.survival import Times
from posterity.models.regression.families.gaussian import Gaussian
from posterity.models.regression.families.parts.amounts import not_positive
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.hurdles import Hurdled, is_past, muted
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import Support


@dataclass(frozen=True)
class LogNormal(Hurdled, Censorable, tag="LogNormalFamily"):
    """log y ~ N(η, noise_sd²). Its densities and predictions are those of y."""

    noise_sd: Setting = None

    name = "lognormal"
    mean_link = "log"
    title = "Log-normal regression"
    meaning = "the mean of the log"
    times = Times("time ratios")
    supports: ClassVar = {"noise_sd": Support.POSITIVE, **Hurdled.supports}
    precision_powers: ClassVar = {"noise_sd": -0.5}
    takes_logs = True
    log_likelihood = staticmethod(Gaussian.log_likelihood)
    log_tail = staticmethod(Gaussian.log_tail)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hurdle and self.is_censored:
            raise InputError(
                "hurdle= does not go with event=, lower= or upper=. Fit the zeros with the "
                "bernoulli family, and the other rows with the censored one."
            )

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from super().impossible(rows)
        yield from not_positive(self, self.recorded(rows))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return np.log(self.recorded(muted(self, rows))), 1.0 * is_past(self, rows)

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.LogNormal, {"mu": eta, "sigma": parameters["noise_sd"]}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return self._predictive(
            LogNormalAmounts(), parameters, centre=eta, sd=parameters["noise_sd"]
        )
