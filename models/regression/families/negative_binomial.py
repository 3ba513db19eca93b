"""Counts that vary more than their mean."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import one_of
from posterity.distributions.counts import NegativeBinomialCounts
from posterity.models.regression.families.parts.batches import Etas, InBatches
from posterity.models.regression.families.parts.inflation import Inflatable
from posterity.models.regression.families.parts.rising import log_rising
from posterity.models.regression.family import LogLikelihood, Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.special import stirling
from posterity.numerics.vectorised import softplus
from posterity.priors import LogNormal
from posterity.priors.base import Support

_LEAST_SHAPE, _POISSON = 0.05, 1000
_LARGE_COUNT = 500  # a batch takes one logarithm for each whole number below its largest


@dataclass(frozen=True)
class NegativeBinomial(Inflatable, InBatches, tag="NegativeBinomialFamily"):
    """y has mean μ = exp(η) and variance μ + μ²/shape. An infinite shape is a Poisson.

    With `variance="linear"`, the variance is μ + μ/shape.
    """

    shape: Setting = None
    _: KW_ONLY
    variance: Literal["quadratic", "linear"] = "quadratic"

    name = "negative-binomial"
    title = "Negative binomial regression"
    supports: ClassVar = {"shape": Support.POSITIVE, **Inflatable.supports}
    counts = NegativeBinomialCounts()
    takes_runs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("variance", self.variance, "quadratic", "linear")

    def _size(self, shape: Any, mean: Any) -> Any:
        """The shape of the gamma distribution of the rate."""
        return shape * mean if self.variance == "linear" else shape

    def description(self, layout: Layout) -> tuple[str, ...]:
        line = "The variance is the mean times 1 + 1/shape."
        return *super().description(layout), *[line] * (self.variance == "linear")

    def resolve(self, data: Data) -> Self:
        # A shape far above the mean count is a plain Poisson. Each end is two sds away.
        mean = max(data.statistics.mean[-1], 1)
        low, high = np.log(np.array([_LEAST_SHAPE, _POISSON * mean]) / self._size(1, mean)).tolist()
        return replace(self, shape=self.shape or LogNormal((low + high) / 2, (high - low) / 4))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        guesses, precisions = super().working_response(rows)
        return guesses, precisions / (1 + precisions / 2)

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        """Nakagawa, Johnson and Schielzeth's, at the mean count."""
        mean = max(data.statistics.mean[-1], 1e-9)
        return np.asarray(np.log1p(1 / mean + 1 / self._size(parameters["shape"], mean)))

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        mean = pm.math.exp(eta)
        return pm.NegativeBinomial, {"mu": mean, "alpha": self._size(parameters["shape"], mean)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        if self.variance == "linear":
            parameters = {**parameters, "shape": parameters["shape"] * np.exp(eta)}
        return super().predictive(eta, parameters, layout)

    def compiled(self, rows: Rows) -> LogLikelihood:
        return _linear_log_likelihood if self.variance == "linear" else super().compiled(rows)

    @property
    def log_zeros(self) -> Any:
        return _linear_log_zeros if self.variance == "linear" else _log_zeros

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

    def suits_batches(self, rows: Rows) -> bool:
        is_plain = self.variance == "quadratic" and list(self.parameters.settings) == ["shape"]
        return is_plain and not self.truncated and rows.response.max() < _LARGE_COUNT

    def slopes(self, eta: Array, rows: Rows, parameters: Array) -> tuple[float, Array, Array]:
        shape, y, (steps, above) = parameters[0], rows.response, _rows_above(rows)
        logits = eta - np.log(shape)
        excess = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        shares = np.exp(logits - excess)
        value = rows.total(y * eta - (y + shape) * excess) + above @ np.log1p(steps / shape)
        by_shape = rows.total((1 + y / shape) * shares - excess)
        by_shape -= above @ (steps / (steps + shape)) / shape
        return value, rows.weighted(y - (y + shape) * shares), np.array([by_shape])

    def totals(self, etas: Etas, parameters: Array) -> Array:
        shape, rows, (steps, above) = parameters[0], etas.rows, _rows_above(etas.rows)
        y = rows.weighted(rows.response)
        found = y @ rows.x @ etas.coef + y @ rows.offset + above @ np.log1p(steps[:, None] / shape)
        for some, z in etas.in_blocks(shift=-np.log(shape)):
            factors = some.weighted(np.vstack([some.response, np.ones(len(some))]))
            by_y, by_shape = factors @ np.log1p(np.exp(z, out=z), out=z)
            found -= by_y + shape * by_shape
        return np.asarray(found)


def _rows_above(rows: Rows) -> tuple[Array, Array]:
    """Each k below the largest count, and how many rows have a count above k."""
    above = np.bincount(rows.response.astype(int), rows.weights)[:0:-1].cumsum()[::-1]
    return np.arange(len(above)), above


def _log_zeros(eta: Array, parameters: Array, out: Array) -> float:
    use_widest_vectors()
    shape, log_shape = parameters[0], math.log(parameters[0])
    for n in range(len(eta)):
        out[n] = -shape * softplus(eta[n] - log_shape)[0]
    return 0.0


def _linear_log_likelihood(
    eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
) -> float:
    shape, total = parameters[0], 0.0
    step = math.log1p(1 / shape)
    for n in range(len(y)):
        size = shape * math.exp(eta[n])
        excess, by_size = log_rising(size, y[n]) if y[n] > 1 else (0.0, 0.0)
        total += weights[n] * (excess + y[n] * eta[n] - (y[n] + size) * step)
        by_log_size = size * (by_size - step)
        gradient[0] += weights[n] * (by_log_size + (y[n] + size) / (1 + shape)) / shape
        eta[n] = weights[n] * (y[n] + by_log_size)
    return total if total < math.inf else math.nan  # y/size overflowed


def _linear_log_zeros(eta: Array, parameters: Array, out: Array) -> float:
    factor = -parameters[0] * math.log1p(1 / parameters[0])
    for n in range(len(eta)):
        out[n] = factor * math.exp(eta[n])
    return 0.0
