"""Successes out of a known number of trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.distributions.counts import BinomialCounts
from posterity.distributions.from_scipy import from_scipy
from posterity.models.regression.families.parts.dispersion import FixedDispersion, Moments
from posterity.models.regression.families.parts.links import log_chance
from posterity.models.regression.families.parts.successes import Successes
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Binomial(Successes, FixedDispersion, tag="BinomialFamily"):
    """y ~ Binomial(trials, F(η)). `trials` names a column, or is one number for all rows."""

    name = "binomial"
    title = "Binomial regression"

    @property
    def dispersion_cure(self) -> str:
        return f"Use families.BetaBinomial(trials={self.trials!r}), or add what the formula lacks."

    def moments(self, eta: Array, parameters: Parameters) -> Moments:
        trials, logits = parameters["trials"], self.logits(eta)
        share = special.expit(logits)
        one = share * special.expit(-logits)
        # A single trial has no variance but that of its mean, so it is left out of the test.
        second = np.where(trials > 1, trials * one, 0)
        fourth = second * (1 - 6 * one + 3 * second)
        sixth = 1 - 30 * one + 120 * one**2 + second * (25 - 130 * one + 15 * second)
        return Moments(trials * share, second, fourth, second * sixth)

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        trials = np.asarray(parameters["trials"], dtype=int)
        return pm.Binomial, {"n": trials, "logit_p": self.pymc_logits(pm, eta)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return from_scipy(BinomialCounts(), trials=parameters["trials"], logit=self.logits(eta))

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        total = 0.0
        for n in range(len(y)):
            own, eta[n] = eta[n], 0.0
            for happens, count in ((True, y[n]), (False, parameters[0] - y[n])):
                if count:
                    value, slope = log_chance(parameters[-1], own, happens)
                    total += weights[n] * count * value
                    eta[n] += weights[n] * count * slope
        return total
