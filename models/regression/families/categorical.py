"""One of several labels with no order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.rows import Rows
from posterity.distributions.classes import ClassPredictive
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import check_classes, position_of_class
from posterity.models.common.softmax import even_odds
from posterity.models.regression.by_class import ByClass
from posterity.models.regression.family import Family, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.vectorised import TILE, exp_negative, log1p_positive


@dataclass(frozen=True)
class Categorical(Family, tag="CategoricalFamily"):
    """P(y = k) ∝ exp(ηₖ). Every class has its own copy of each term, under the same priors.

    Adding a number to every ηₖ changes nothing, so `coef` is reported with its mean over the
    classes removed. The class named as `baseline` instead has coefficients of 0, so the others'
    are log odds against it.
    """

    baseline: Label | None = None

    name = "categorical"
    title = "Softmax regression"

    def __post_init__(self) -> None:
        if isinstance(self.baseline, np.generic):
            self._store(baseline=self.baseline.item())
        if not isinstance(self.baseline, str | int | float | None):
            raise InputError(f"baseline must be the label of one class, not {self.baseline!r:.80}.")
        super().__post_init__()

    def inputs(self, usual: Inputs) -> Inputs:
        return replace(usual, response="label")

    def by_class(self, layout: Layout) -> ByClass:
        baseline = None if self.baseline is None else position_of_class(self.baseline, layout)
        return ByClass(layout.classes, baseline, is_softmax=True)

    def resolve(self, data: Data) -> Self:
        check_classes(data.layout)
        return self

    def description(self, layout: Layout) -> tuple[str, ...]:
        if self.baseline is not None:
            return (f"Coefficients are log odds against the baseline class, {self.baseline}.",)
        return ("Each term's coefficients sum to zero over the classes.",)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """One Newton step from even odds, for each class that has rows."""
        count = len(seen := np.unique(rows.response))
        return count * (rows.response[:, None] == seen) - 1.0, np.full(len(rows), 1 / count)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return 0.0, 1.0

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        return [Start(*even_odds(data, prior))]

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.Categorical, {"logit_p": eta @ linalg.helmert(eta.type.shape[-1] + 1)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> ClassPredictive:
        return ClassPredictive(eta @ self.by_class(layout).contrasts, layout.classes)

    def marginal_mean(
        self, eta: Array, variance: Array, parameters: Parameters, layout: Layout
    ) -> Array:
        from posterity.numerics.marginal_softmax import marginal_softmax

        return marginal_softmax(self.predictive(eta, parameters, layout).logits, variance)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        """Running sums apply Helmert's contrasts. The logits are measured from the first's."""
        use_widest_vectors()
        count, total = len(y), 0.0
        classes = (len(eta) - count) // TILE + 2
        odds = np.zeros((classes, TILE))
        running, top, sums = np.zeros(TILE), np.zeros(TILE), np.zeros(TILE)
        for k in range(1, classes):
            own, scale = eta[(k - 1) * TILE :], 1 / math.sqrt(k * (k + 1))
            for n in range(count):
                running[n] -= scale * own[n]
                odds[k, n] = running[n] - k * scale * own[n]
                top[n] = max(top[n], odds[k, n])
        for k in range(classes):
            for n in range(count):
                total += (y[n] == k) * weights[n] * (odds[k, n] - top[n])
                odds[k, n] = exp_negative(odds[k, n] - top[n])
                sums[n] += odds[k, n]
        for n in range(count):
            total -= weights[n] * log1p_positive(sums[n] - 1)
            sums[n] = 1 / sums[n]
            running[n] = weights[n] * ((y[n] == 0) - odds[0, n] * sums[n])
        for k in range(1, classes):
            own, scale = eta[(k - 1) * TILE :], 1 / math.sqrt(k * (k + 1))
            for n in range(count):
                slope = weights[n] * ((y[n] == k) - odds[k, n] * sums[n])
                own[n] = scale * (running[n] - k * slope)
                running[n] += slope
        return total
