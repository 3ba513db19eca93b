"""Times to an event, whose hazard rises or falls as a power of time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.amounts import WeibullTimes
from posterity.distributions.from_scipy import from_scipy
from posterity.distributions.survival import Times
from posterity.models.regression.families.parts.amounts import not_positive
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.links import log_chance
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import LogNormal
from posterity.priors.base import Support

_CLOGLOG = 2.0


@dataclass(frozen=True)
class Weibull(Censorable, tag="WeibullFamily"):
    """P(y > t) = exp(−(t/exp(η))^shape). A shape of 1 is a constant hazard."""

    shape: Setting = None

    name = "weibull"
    mean_link = "log"
    title = "Weibull regression"
    meaning = "the log of the time"
    times = Times("time ratios")
    supports: ClassVar = {"shape": Support.POSITIVE}
    dispersions = ("shape",)
    takes_logs = True

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from super().impossible(rows)
        yield from not_positive(self, self.recorded(rows))

    def resolve(self, data: Data) -> Self:
        return replace(self, shape=self.shape or LogNormal(0.5, 1.5))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return np.log(self.recorded(rows)), np.ones(len(rows))

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        return np.asarray(math.pi**2 / (6 * parameters["shape"] ** 2))

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Weibull, {"alpha": parameters["shape"], "beta": pm.math.exp(eta)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return from_scipy(WeibullTimes(), log_scale=eta, shape=parameters["shape"])

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        shape, count, total = parameters[0], 0.0, 0.0
        for n in range(len(y)):
            gap = y[n] - eta[n]
            hazard = math.exp(shape * gap)
            count += weights[n]
            total += weights[n] * (shape * gap - hazard)
            gradient[0] += weights[n] * (1 / shape + gap * (1 - hazard))
            eta[n] = weights[n] * shape * (hazard - 1)
        return total + count * math.log(shape)

    @staticmethod
    def log_tail(eta: float, y: float, side: float, parameters: Array, gradient: Array) -> float:
        value, slope = log_chance(_CLOGLOG, parameters[0] * (y - eta), side < 0)
        gradient[0], gradient[-1] = slope * (y - eta), -slope * parameters[0]
        return value
