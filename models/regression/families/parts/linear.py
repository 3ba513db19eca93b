"""What Gaussian noise allows: sufficient statistics, closed forms, and known tails."""

import math
from functools import cached_property

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import DegenerateError, InputError, counted
from posterity.core.posterior import ClosedForm
from posterity.core.rows import Rows
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update, least_squares
from posterity.models.common.linear_posterior import (
    ConjugatePosterior,
    finite_moments,
    linear_posterior,
    location_and_scale,
    tail_decay,
)
from posterity.models.common.noise import Noise
from posterity.models.regression.family import Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct
from posterity.priors import NormalInverseGamma


def less_offset(data: Data, statistics: Statistics | None = None) -> Statistics:
    """Of the design columns, then the response minus its offset."""
    statistics, size = statistics or data.statistics, len(data.layout.columns)
    if not data.layout.extras:
        return statistics
    mixing = np.eye(len(statistics.mean), size + 1)
    mixing[size:, size] = *[-1] * len(data.layout.extras), 1
    root = np.linalg.qr(statistics.root @ mixing, mode="r")
    return Statistics(statistics.count, statistics.mean @ mixing, root)


def residual_sd(statistics: Statistics) -> float:
    fitted = least_squares(statistics)
    sd = fitted.residual / math.sqrt(max(statistics.count - fitted.rank, 1))
    return sd or location_and_scale(statistics)[1]


@struct
class GaussianLinear:
    """y ~ N(Φw + offset, σ²). Under a `conjugate` prior, `prior` is that of w/σ."""

    data: Data
    prior: Coefficients
    noise: Noise
    conjugate: NormalInverseGamma | None

    @cached_property
    def statistics(self) -> Statistics:
        """Under precision weights, of rows that are each scaled to a precision of 1."""
        data = self.data
        if data.layout.weights_are != "precision":
            return less_offset(data)
        found = less_offset(data, data.by_precision)
        return Statistics(data.count, found.mean * math.sqrt(found.count / data.count), found.root)

    @property
    def log_jacobian(self) -> float:
        """Of that scaling."""
        return self.data.count * math.log(self.data.typical_precision) / 2

    def closed_form(self) -> ClosedForm | None:
        if not self.prior.is_gaussian:
            return None
        if (conjugate := self.conjugate) is None:
            return linear_posterior(self.statistics, self.prior, self.noise, self.log_jacobian)
        prior = self.prior.as_gaussian()
        return ConjugatePosterior(
            self.statistics, prior, conjugate.shape, conjugate.scale, self.log_jacobian
        )

    def equivalent_rows(self) -> tuple[Rows, float]:
        """A few weighted rows and a constant that give the log-likelihood of the whole table.

        A conjugate prior scales with σ as the rows do, so it is among them.
        """
        rows, count = self.statistics.stand_in_rows, self.statistics.count
        constant = self.log_jacobian
        if self.conjugate:
            prior = self.prior.as_gaussian()
            rows = np.vstack([rows, np.column_stack([prior.rows, prior.target])])
            count, constant = count + len(prior.rows), constant + prior.log_scale
        weight = count / len(rows)
        rows = rows / math.sqrt(weight)
        return Rows(rows[:, :-1], rows[:, -1], np.full(len(rows), weight)), constant

    def conjugate_log_prior(self, thetas: Array) -> Array:
        """log p(w | σ²), where each row of `thetas` holds σ and then w."""
        prior, variance = self.prior.as_gaussian(), thetas[:, 0] ** 2
        misfit = ((thetas[:, 1:] @ prior.rows.T - prior.target) ** 2).sum(axis=1)
        volume = len(prior.rows) * np.log(2 * math.pi * variance)
        return np.asarray(prior.log_scale - (volume + misfit / variance) / 2)

    def starts(self) -> list[Start]:
        """One that believes the data and one that believes the prior, in case they conflict."""
        statistics, prior, noise = self.statistics, self.prior.as_gaussian(), self.noise
        rows, fitted, count = statistics.stand_in_rows, least_squares(statistics), statistics.count
        x, y = rows[:, :-1], rows[:, -1]

        def start(sd: float, believe_prior: bool) -> Start:
            coef, root = gaussian_update(x / sd, y / sd, prior)
            if self.conjugate:
                coef, root = gaussian_update(x, y, prior)
                root = root * sd
            elif believe_prior:
                coef = np.where(prior.rows.any(axis=0), prior.centre, coef)
            elif fitted.rank == len(coef):
                coef = fitted.coef
            return Start(coef, root, {"noise_sd": (sd, sd / (2 * count) ** 0.5)})

        if noise.prior is None:
            return [start(noise.known_sd, False), start(noise.known_sd, True)]
        from_prior = float(np.linalg.norm(y - x @ prior.centre)) / math.sqrt(count)
        scale = location_and_scale(statistics)[1]
        return [start(residual_sd(statistics), False), start(from_prior or scale, True)]

    def maximum_likelihood(self) -> Parameters:
        fitted = least_squares(self.statistics)
        if fitted.rank < len(fitted.coef):
            raise InputError(
                "The design is rank-deficient, so the maximum likelihood is not unique. "
                "Plug in the mode or the mean."
            )
        sd = np.array([fitted.residual / math.sqrt(self.statistics.count)])
        return {"coef": fitted.coef[None], **self.noise.parameters(sd)}

    def checks_of_draws(self) -> tuple[Check, ...]:
        if (finite := finite_moments(self.statistics, self.prior, self.noise)) == 2:
            return ()
        advice = (
            "With so few rows the posterior sds are infinite, which draws cannot show. "
            "Add rows, or give the noise a lighter-tailed prior."
        )
        return (Check.at_least("finite moments", finite, 2, advice),)

    def refuse_improper_noise(self) -> None:
        if tail_decay(self.statistics, self.prior, self.noise) <= 1:
            raise InputError(
                f"With {counted(self.data.count, 'row')} and flat priors, nothing bounds the "
                "noise from above, so there is no posterior. Add rows, or give noise_sd a proper "
                "prior or a number."
            )
        fitted = least_squares(self.statistics)
        spare_rows = self.statistics.count - fitted.rank
        if not (fitted.residual or self.conjugate) and self.noise.power_at_zero - spare_rows <= -1:
            if fitted.rank < len(fitted.coef) and spare_rows < fitted.rank:
                raise DegenerateError(
                    f"{spare_rows:,.6g} of the {self.statistics.count:,.6g} rows repeat others, "
                    f"response and all, and {len(fitted.coef):,} columns can fit the rest exactly. "
                    "The repeats then say that there is no noise. Drop them, as "
                    "table.drop_duplicates() does, or give noise_sd a number."
                )
            raise DegenerateError(
                f"The formula fits {self.data.layout.response} perfectly, so the noise collapses "
                "to zero and there is no posterior. Give noise_sd a number, or a prior that "
                "vanishes at zero, such as priors.LogNormal(0, 1)."
            )
