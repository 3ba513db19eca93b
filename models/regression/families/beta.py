"""Proportions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.proportions import BetaProportions
from posterity.models.regression.families.parts.hurdles import Hurdled, is_past, muted
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.special import HALF_LOG_2PI, stirling
from posterity.priors import LogNormal
from posterity.priors.base import Support


@dataclass(frozen=True)
class Beta(Hurdled, tag="BetaFamily"):
    """y ~ Beta(μ·precision, (1 − μ)·precision), whose mean is μ = 1/(1 + exp(−η)).

    `hurdle` is the probability of an exact 0, and `ones` that of an exact 1 where y is not 0.
    """

    precision: Setting = None
    _: KW_ONLY
    ones: Setting = None

    name = "beta"
    mean_link = "logit"
    title = "Beta regression"
    meaning = "the logit of the mean"
    supports: ClassVar = {"precision": Support.POSITIVE, **Hurdled.supports, "ones": Support.UNIT}
    dispersions = ("precision",)

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        y, need = rows.response, "The beta family needs values strictly between 0 and 1."
        yield (
            (y < 0) | (y > 1),
            f"{need} Divide a percentage by 100. For amounts, use the gamma family.",
        )
        marks = {"hurdle": y == 0, "ones": y == 1}
        wanted = ", ".join(f"{n}=True" for n, at in marks.items() if at.any() or getattr(self, n))
        cure = (
            "If they are shares of a count, give the count with the beta-binomial family. "
            f"Otherwise give the exact values a probability, with families.Beta({wanted})."
        )
        yield ((y == 0) | (y == 1)) & is_past(self, rows), f"{need} {cure}"

    def resolve(self, data: Data) -> Self:
        return replace(self, precision=self.precision or LogNormal(3, 3))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        y = muted(self, rows).response
        return special.logit(y), 10 * y * (1 - y) * is_past(self, rows)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        """Under a small precision, the mean of the logits lies far from the logit of the mean."""
        offset = np.average(data.rows.offset, weights=data.weights)
        mean = np.average(muted(self, data.rows).response, weights=data.weights)
        return float(special.logit(mean) - offset), 1.0

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        shapes = parameters["precision"] * [mean := data.statistics.mean[-1], 1 - mean]
        return np.asarray(special.polygamma(1, shapes).sum(axis=1))

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        a, b = (parameters["precision"] * pm.math.sigmoid(each) for each in (eta, -eta))
        return pm.Beta, {"alpha": a, "beta": b}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        a, b = (parameters["precision"] * special.expit(each) for each in (eta, -eta))
        return self._predictive(BetaProportions(), parameters, a=a, b=b)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        precision, total = parameters[0], 0.0
        at_sum = stirling(precision)
        constant = math.log(precision) / 2 - HALF_LOG_2PI + at_sum[0]
        for n in range(len(y)):
            mean, rest = 1 / (1 + math.exp(-eta[n])), 1 / (1 + math.exp(eta[n]))
            a, b = stirling(precision * mean), stirling(precision * rest)
            up, down = math.log(y[n] / mean), math.log((1 - y[n]) / rest)
            value = precision * (mean * up + rest * down) - a[0] - b[0] + constant
            total += weights[n] * (value - (up + down + math.log(y[n] * (1 - y[n]))) / 2)
            gradient[0] += weights[n] * (mean * (up + a[1]) + rest * (down + b[1]) - at_sum[1])
            eta[n] = weights[n] * precision * mean * rest * (up - down + a[1] - b[1])
        return total
