"""Counts that vary more than their mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.distributions.counts import NegativeBinomialCounts
from posterity.models.regression.families.parts.inflation import Inflatable
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.special import stirling
from posterity.numerics.vectorised import softplus
from posterity.priors import LogNormal
from posterity.priors.base import Support

_LEAST_SHAPE, _POISSON = 0.05, 1000


@dataclass(frozen=True)
class NegativeBinomial(Inflatable, tag="NegativeBinomialFamily"):
    """y has mean μ = exp(η) and variance μ + μ²/shape. An infinite shape is a Poisson."""

    shape: Setting = None

    name = "negative-binomial"
    title = "Negative binomial regression"
    supports: ClassVar = {"shape": Support.POSITIVE, **Inflatable.supports}
    counts = NegativeBinomialCounts()
    takes_runs = True

    def resolve(self, data: Data) -> Self:
        # A shape far above the mean count is a plain Poisson. Each end is two sds away.
        low, high = math.log(_LEAST_SHAPE), math.log(_POISSON * max(data.statistics.mean[-1], 1))
        return replace(self, shape=self.shape or LogNormal((low + high) / 2, (high - low) / 4))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        guesses, precisions = super().working_response(rows)
        return guesses, precisions / (1 + precisions / 2)

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        """Nakagawa, Johnson and Schielzeth's, at the mean count."""
        return np.asarray(
            np.log1p(1 / max(data.statistics.mean[-1], 1e-9) + 1 / parameters["shape"])
        )

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.NegativeBinomial, {"mu": pm.math.exp(eta), "alpha": parameters["shape"]}

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        use_widest_vectors()
        shape, total, by_shape = parameters[0], 0.0, 0.0
        log_shape, at_shape = math.log(shape), stirling(shape)
        for n in range(len(y)):
            excess, share = softplus(eta[n] - log_shape)
            total += weights[n] * (y[n] * eta[n] - (y[n] + shape) * excess)
            by_shape += weights[n] * ((1 + y[n] / shape) * share - excess)
            eta[n] = weights[n] * (y[n] - (y[n] + shape) * share)
        # log Γ(y + shape) − log Γ(shape) − y·log(shape), once for each run of equal counts.
        run = 0.0
        for n in range(len(y)):
            run += weights[n]
            if n + 1 == len(y) or y[n + 1] != y[n]:
                step, at_sum = math.log1p(y[n] / shape), stirling(y[n] + shape)
                total += run * ((y[n] + shape - 0.5) * step - y[n] + (at_sum[0] - at_shape[0]))
                by_shape += run * (step - y[n] / shape + (at_shape[1] - at_sum[1]))
                run = 0.0
        gradient[0] += by_shape
        return total if total < math.inf else math.nan  # y/shape overflowed

    @staticmethod
    def log_zeros(eta: Array, parameters: Array, out: Array) -> float:
        use_widest_vectors()
        shape, log_shape = parameters[0], math.log(parameters[0])
        for n in range(len(eta)):
            out[n] = -shape * softplus(eta[n] - log_shape)[0]
        return 0.0
