"""One of two labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.rows import Rows
from posterity.distributions.classes import BinaryPredictive
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import check_classes
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.families.parts.batches import log_totals
from posterity.models.regression.families.parts.links import Linked, log_chance
from posterity.models.regression.family import InNumPy, LogLikelihood, Setting, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.vectorised import exp_negative
from posterity.priors.base import Support

_NOISY_STARTS = 12
_WORKING_SD = 2.0  # near even odds, a label says as much as a logit seen with this noise


@dataclass(frozen=True)
class Bernoulli(Linked, InNumPy, tag="BernoulliFamily"):
    """P(y = second class) = (1 − ε)·F(η) + ε/2, where `link` chooses F.

    With probability ε, the `label_noise`, a label is the toss of a fair coin.
    """

    label_noise: Setting = 0.0

    name = "bernoulli"
    supports: ClassVar = {"label_noise": Support.UNIT}

    def __post_init__(self) -> None:
        self._store(label_noise=self.label_noise or 0.0)
        super().__post_init__()

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Logistic regression" if self.link == "logit" else f"Binary regression ({self.link})"

    def inputs(self, usual: Inputs) -> Inputs:
        return replace(usual, response="label")

    @property
    def in_numpy(self) -> bool:
        return not self.label_noise and self.link == "logit"

    @property
    def needs(self) -> Literal["passes", "rows"]:
        return "passes" if self.in_numpy else "rows"

    def resolve(self, data: Data) -> Self:
        check_classes(layout := data.layout)
        if len(layout.classes) > 2:
            raise InputError(
                f"{layout.response} has {len(layout.classes)} classes "
                f"({', '.join(map(str, layout.classes[:6]))}), and logistic regression takes two. "
                "Use the categorical family (SoftmaxRegression), or if they have an order the "
                "ordinal one. For successes out of trials, use the binomial family."
            )
        return self

    def description(self, layout: Layout) -> tuple[str, ...]:
        (other, positive), name = layout.classes, layout.response
        return (
            f"Coefficients raise {self.scale_name} of {name} = {positive!r} against {other!r}.",
        )

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """One Newton step from even odds."""
        return (2 * rows.response - 1) * _WORKING_SD, np.full(len(rows), _WORKING_SD**-2)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return 0.0 - float(data.statistics.mean[len(data.layout.columns) : -1].sum()), 1.0

    def open_sides(self, rows: Rows) -> Array:
        return np.asarray(2 * rows.response - 1)

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        """The default's, from the sufficient statistics, so that a streamed table needs no pass."""
        rows, count = data.statistics.stand_in_rows, data.statistics.count
        size, gaussian = len(data.layout.columns), prior.as_gaussian()
        working = 2 * rows[:, -1] - rows[:, size:-1].sum(axis=1) / _WORKING_SD
        working[0] -= math.sqrt(count)  # the first row holds the means
        coef, root = gaussian_update(rows[:, :size] / _WORKING_SD, working, gaussian)
        points = [coef] + [np.where(prior.flat, coef, gaussian.centre)] * (not prior.is_gaussian)
        if self.label_noise:  # each mode explains away a different set of labels
            sharp = rng.standard_normal((_NOISY_STARTS, size)) @ root.T
            points += [5 * coef, *(sharp * 2 * math.sqrt(count / size))]
        return [Start(point, root) for point in points]

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        if not self.label_noise:
            return pm.Bernoulli, {"logit_p": self.pymc_logits(pm, eta)}
        noise = parameters["label_noise"]
        return pm.Bernoulli, {"p": (1 - noise) * self.pymc_probability(pm, eta) + noise / 2}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> BinaryPredictive:
        return BinaryPredictive(self.logits(eta), layout.classes, parameters["label_noise"])

    def compiled(self, rows: Rows) -> LogLikelihood:
        plain = rows.weights is None and self.in_numpy
        return _without_weights_or_noise if plain else self.log_likelihood

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        noise, total = parameters[0], 0.0
        for n in range(len(y)):
            value, slope = log_chance(parameters[-1], eta[n], y[n] > 0)
            if noise > 0:
                agrees = math.exp(value)
                probability = (1 - noise) * agrees + noise / 2
                gradient[0] += weights[n] * (0.5 - agrees) / probability
                value = math.log(probability)
                slope = slope * (1 - noise) * agrees / probability if agrees else 0.0
            total += weights[n] * value
            eta[n] = weights[n] * slope
        return total

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        signs, small = 2 * y - 1, np.exp(-np.abs(eta))
        margins, larger = signs * eta, 1 / (1 + small)
        slopes = signs * np.where(margins > 0, small, 1) * larger
        return np.minimum(margins, 0) - np.log1p(small), slopes, small * larger**2

    def cumulants(self, eta: Array, rows: Rows) -> Array:
        return log_totals(np.add(np.exp(eta, out=eta), 1, out=eta), rows)


def _without_weights_or_noise(
    eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
) -> float:
    """The rows share one logarithm, and the loop becomes SIMD code."""
    use_widest_vectors()
    total, product = 0.0, 1.0
    for n in range(len(y)):
        logit = eta[n]
        small = exp_negative(-abs(logit))
        total += y[n] * logit - max(logit, 0.0)
        product *= 1 + small
        eta[n] = y[n] - (1.0 if logit > 0 else small) / (1 + small)
    return total - math.log(product)
