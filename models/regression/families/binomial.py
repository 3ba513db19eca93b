"""Successes out of a known number of trials."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import whole_number
from posterity.distributions.counts import BinomialCounts
from posterity.distributions.from_scipy import from_scipy
from posterity.models.regression.families.parts.dispersion import FixedDispersion, Moments
from posterity.models.regression.families.parts.links import Linked, log_chance
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Binomial(Linked, FixedDispersion, tag="BinomialFamily"):
    """y ~ Binomial(trials, F(η)). `trials` names a column, or is one number for all rows."""

    trials: str | int | None = None

    name = "binomial"
    title = "Binomial regression"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is None:
            raise InputError(
                'The binomial family needs the trials: families.Binomial(trials="n") names their '
                "column (--set trials=n). For one trial a row, use the bernoulli family."
            )
        if not isinstance(self.trials, str):
            self._store(trials=whole_number("trials, unless it names a column,", self.trials))

    @property
    def known(self) -> dict[str, Any]:
        trials = float(self.trials) if isinstance(self.trials, int) else self.trials
        return {"trials": trials, **super().known}

    def _trials(self, rows: Rows) -> Any:
        return rows.named.get("trials", self.trials)

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        trials = np.broadcast_to(self._trials(rows), len(rows))
        yield (trials < 0) | (trials % 1 > 0), "The trials must be whole counts. Correct the cell."

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        cause = (
            "The binomial family needs counts of successes. For a proportion, give the count "
            "behind it, or use the beta family if there is none."
        )
        yield (rows.response < 0) | (rows.response % 1 > 0), cause
        cause = "The successes exceed the trials, which must count successes and failures."
        yield rows.response > self._trials(rows), cause

    def description(self, layout: Layout) -> tuple[str, ...]:
        return (f"Coefficients raise {self.scale_name} of a success.",)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        share = (rows.response + 0.5) / (self._trials(rows) + 1)
        return self.linked(share), (self._trials(rows) + 1) * share * (1 - share)

    def open_sides(self, rows: Rows) -> Array:
        y, trials = rows.response, self._trials(rows)
        return np.where(trials == 0, np.nan, 1.0 * (y == trials) - (y == 0))

    @property
    def dispersion_cure(self) -> str:
        return (
            "Give each row an effect of its own, with a column that numbers the rows and a term "
            "(1 | row), or add what the formula lacks."
        )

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

    def constant(self, rows: Rows) -> float:
        y, trials = rows.response, self._trials(rows)
        return -float(rows.total(special.betaln(y + 1, trials - y + 1) + np.log1p(trials)))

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
