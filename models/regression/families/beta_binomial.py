"""Successes out of a known number of trials, which vary more than a binomial's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.beta_binomial import BetaBinomialCounts
from posterity.distributions.from_scipy import from_scipy
from posterity.models.regression.families.parts.links import log_chance
from posterity.models.regression.families.parts.rising import log_rising
from posterity.models.regression.families.parts.successes import Successes
from posterity.models.regression.family import Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import LogNormal
from posterity.priors.base import ScalarPrior, Support

_LEAST_PRECISION, _BINOMIAL = 0.2, 100


@dataclass(frozen=True)
class BetaBinomial(Successes, tag="BetaBinomialFamily"):
    """y ~ Binomial(trials, p), with p ~ Beta(μ·precision, (1 − μ)·precision) and μ = F(η)."""

    precision: Setting = None

    name = "beta-binomial"
    title = "Beta-binomial regression"
    supports: ClassVar = {"precision": Support.POSITIVE}

    def resolve(self, data: Data) -> Self:
        trials = np.broadcast_to(self._trials(data.rows), data.count)
        if trials.max() <= 1 and not isinstance(self.precision, ScalarPrior | float):
            raise InputError(
                "No row has more than one trial, so nothing can vary more than a binomial. Use the "
                "bernoulli family, with (1 | g) for any groups."
            )
        # A precision far above the trials is a plain binomial. Each end is two sds away.
        usual = max(np.average(trials, weights=data.weights), 1)
        low, high = math.log(_LEAST_PRECISION), math.log(_BINOMIAL * usual)
        default = LogNormal((low + high) / 2, (high - low) / 4)
        return replace(self, precision=self.precision or default)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        guesses, precisions = super().working_response(rows)
        return guesses, precisions / (1 + self._trials(rows) / 20)

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        trials, precision = np.asarray(parameters["trials"], dtype=int), parameters["precision"]
        a, b = (precision * each(pm, eta) for each in (self.pymc_probability, self.pymc_complement))
        return pm.BetaBinomial, {"n": trials, "alpha": a, "beta": b}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        each = (parameters["precision"] * self.chance(eta, happens) for happens in (True, False))
        a, b = (np.maximum(shape, 1e-300) for shape in each)
        return from_scipy(BetaBinomialCounts(), trials=parameters["trials"], a=a, b=b)

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        precision, trials, total = parameters[0], parameters[1], 0.0
        whole, by_whole = log_rising(precision, trials)
        for n in range(len(y)):
            own, eta[n] = eta[n], 0.0
            total -= weights[n] * whole
            gradient[0] -= weights[n] * by_whole
            for happens, count in ((True, y[n]), (False, trials - y[n])):
                if count:
                    value, slope = log_chance(parameters[-1], own, happens)
                    chance = math.exp(value)
                    excess, by_shape = log_rising(precision * chance, count)
                    total += weights[n] * (count * value + excess)
                    gradient[0] += weights[n] * chance * by_shape
                    eta[n] += weights[n] * slope * (count + precision * chance * by_shape)
        return total if total < math.inf else math.nan  # a shape underflowed
