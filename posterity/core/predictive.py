"""Distributions of new observations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

OWN_UNITS, STANDARD_UNITS = "the columns' own units", "sds of each column"
EXACTLY = 2.0
"""The side in `Forecast.record` of a value that has a probability among densities."""
_CELLS_PER_BLOCK = 2**18
_CHEAP_DRAWS = 500  # so many normals cost less than the cubature of 4,000
_QUANTILE_STEPS = 200
_QUANTILE_TOLERANCE = 1e-6  # bounds the last Newton step; the error is about its square


class Forecast(ABC):
    """One distribution for each of R rows."""

    intervals: ClassVar[tuple[str, ...]] = ("mean_sd", "sd", "lower", "upper")
    """The table's columns that a point fit cannot fill."""
    measure: ClassVar[Literal["density", "probability"] | None] = "density"
    """What `log_density` is the log of, if there is one. The two kinds do not compare."""

    @property
    def scale(self) -> str:
        """The units of its densities and errors."""
        return OWN_UNITS

    @abstractmethod
    def table(self, prob: float) -> dict[str, Array]:
        """The columns of `Fit.predict`."""

    @abstractmethod
    def log_density(self, y: Array) -> Array:
        """(R,)"""

    def record(self, y: Array) -> Array | None:
        """(2, R) under censoring: each value as it is scored, and the side that the truth lies on.

        That is 1 above the value, −1 below it, and 0 where it was seen. A hurdle has a record too.
        """
        return None

    @property
    def normals(self) -> "NormalPredictive | None":
        """The true values' distribution, where that is a mixture of normals."""
        return None

    def cdf(self, y: Array) -> Array:
        """(R,), for a response that is a number."""
        raise InputError("This model has no distribution over a number. Use a Bayesian regression.")

    def mean_interval(self, prob: float) -> Array:
        """(2, R): the ends of the interval for the mean response. By default that is normal."""
        table = self.table(prob)
        half = special.ndtri((1 + prob) / 2) * table["mean_sd"]
        return np.array([table["mean"] - half, table["mean"] + half])


type Forecaster = Callable[[Rows], Forecast]
"""From new rows to the prediction averaged over a posterior."""


def rows_per_block(values_per_row: int) -> int:
    """How many rows to predict at once, so that memory never holds all rows × draws."""
    return max(_CELLS_PER_BLOCK // values_per_row, 16)


class Predictive(Forecast):
    """For each of S draws of the parameters, a distribution over each of R rows.

    As a forecast it is their average.
    """

    @property
    @abstractmethod
    def expected(self) -> Array:
        """(S, R, ...): the expected response, or the class probabilities, under each draw."""

    @abstractmethod
    def log_likelihood(self, y: Array) -> Array:
        """(S, R)"""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """(S, R, ...): one new observation under each draw."""

    def log_tail(self, y: Array, rows: Any, side: int) -> Array:
        """(S, len(rows)): log P(Y > y) if `side` is 1, and log P(Y < y) if it is −1."""
        raise NotImplementedError

    def masses(self, y: Array) -> Array:
        """(3, S, R): the probability below each recorded value, that of the record, and above."""
        rows = np.arange(len(y))
        below, above = (np.exp(self.log_tail(y, rows, side)) for side in (-1, 1))
        return np.array([below, np.zeros_like(below), above])

    @property
    def residual_variance(self) -> Array:
        """(S, R): the variance of a number, or of the later of two classes, about its mean."""
        raise NotImplementedError

    def log_density(self, y: Array) -> Array:
        each = self.log_likelihood(y)
        return np.asarray(special.logsumexp(each, axis=0) - math.log(len(each)))

    def mean_interval(self, prob: float) -> Array:
        return np.quantile(self.expected, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


@struct
class OneStepAhead:
    """The training rows of a series, each given the earlier ones."""

    forecast: Callable[[Array], Predictive]
    """For the rows at some positions. It has the nodes of a quadrature in place of draws."""
    shares: Array
    """(nodes, 1)"""


@struct
class NormalPredictive(Predictive):
    """y ~ N(mean, function_variance + noise_variance). Both variances broadcast to (S, R)."""

    mean: Array
    noise_variance: Array
    function_variance: Array | float = 0.0
    weights: Array | None = None
    """Of the S components, where they are quadrature nodes, not draws."""

    @property
    def expected(self) -> Array:
        return self.mean

    @property
    def normals(self) -> "NormalPredictive":
        return self

    @property
    def residual_variance(self) -> Array:
        return np.broadcast_to(self.noise_variance, self.mean.shape)

    @property
    def _sd(self) -> Array:
        total = np.sqrt(self.function_variance + self.noise_variance)
        return np.broadcast_to(total, self.mean.shape)

    @property
    def shares(self) -> Array:
        return np.full(len(self.mean), 1 / len(self.mean)) if self.weights is None else self.weights

    def table(self, prob: float) -> dict[str, Array]:
        shares = self.shares
        mean = shares @ self.mean
        function = shares @ ((self.mean - mean) ** 2 + self.function_variance)
        noise = shares @ np.broadcast_to(self.noise_variance, self.mean.shape)
        lower, upper = self._quantiles((1 - prob) / 2, (1 + prob) / 2)
        sds = {"mean_sd": np.sqrt(function), "sd": np.sqrt(function + noise)}
        return {"mean": mean, **sds, "lower": lower, "upper": upper}

    def _quantiles(self, *tails: float) -> Array:
        from posterity.numerics.cubature import Cubature

        mean, sd = self.mean, self._sd
        many = self.weights is None and len(mean) > _CHEAP_DRAWS
        cubature = Cubature.of({"mean": mean, "sd": sd}) if many else None
        if cubature is None:
            return np.array([mixture_quantile(mean, sd, self.shares, tail) for tail in tails])
        ends = np.array([cubature.quantile(_normal_cdf, _normal_ppf, tail) for tail in tails])
        for end, tail in zip(ends, tails, strict=True):
            if len(rows := np.flatnonzero(np.isnan(end))):
                end[rows] = mixture_quantile(mean[:, rows], sd[:, rows], self.shares, tail)
        return ends

    def log_likelihood(self, y: Array) -> Array:
        sd = self._sd
        return np.asarray(-0.5 * ((y - self.mean) / sd) ** 2 - np.log(sd * math.sqrt(2 * math.pi)))

    def log_tail(self, y: Array, rows: Array, side: int) -> Array:
        return np.asarray(special.log_ndtr(side * (self.mean[:, rows] - y) / self._sd[:, rows]))

    def log_density(self, y: Array) -> Array:
        weighted = special.logsumexp(self.log_likelihood(y), axis=0, b=self.shares[:, None])
        return np.asarray(weighted)

    def cdf(self, y: Array) -> Array:
        return np.asarray(self.shares @ special.ndtr((y - self.mean) / self._sd))

    def mean_interval(self, prob: float) -> Array:
        if not np.any(self.function_variance):
            return super().mean_interval(prob)
        # The mean may be known exactly at some row, and the quantiles need a little spread there.
        table = replace(self, noise_variance=1e-12 * self.noise_variance).table(prob)
        return np.array([table["lower"], table["upper"]])

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean + self._sd * rng.standard_normal(self.mean.shape))


@struct
class StudentForecast(Forecast):
    """y is Student-t, with squared scale function_variance + noise_variance."""

    df: float
    mean: Array
    function_variance: Array
    noise_variance: Array | float

    def table(self, prob: float) -> dict[str, Array]:
        total = self.function_variance + self.noise_variance
        half_width = special.stdtrit(self.df, (1 + prob) / 2) * np.sqrt(total)
        return {
            "mean": self.mean,
            "mean_sd": student_sd(self.df, self.function_variance),
            "sd": student_sd(self.df, total),
            "lower": self.mean - half_width,
            "upper": self.mean + half_width,
        }

    def log_density(self, y: Array) -> Array:
        return student_log_density(
            y, self.df, self.mean, self.function_variance + self.noise_variance
        )

    def cdf(self, y: Array) -> Array:
        scale = np.sqrt(self.function_variance + self.noise_variance)
        return np.asarray(special.stdtr(self.df, (y - self.mean) / scale))

    def mean_interval(self, prob: float) -> Array:
        table = replace(self, noise_variance=0.0).table(prob)
        return np.array([table["lower"], table["upper"]])


def _normal_cdf(y: Array, mean: Array, sd: Array) -> Array:
    return np.asarray(special.ndtr((y - mean) / sd))


def _normal_ppf(probability: Array, mean: Array, sd: Array) -> Array:
    return np.asarray(mean + sd * special.ndtri(probability))


def student_sd(df: float, squared_scale: Array) -> Array:
    if df > 2:
        return np.sqrt(squared_scale * df / (df - 2))
    return np.where(squared_scale > 0, np.inf, 0.0)


def student_log_density(x: Array, df: Array | float, mean: Array, squared_scale: Array) -> Array:
    spread = df * squared_scale
    constant = -special.betaln(df / 2, 0.5) - 0.5 * np.log(spread)
    return np.asarray(constant - (df + 1) / 2 * np.log1p((x - mean) ** 2 / spread))


def mixture_quantile(means: Array, sds: Array, weights: Array, probability: float) -> Array:
    """A quantile of each column's mixture of normals. `means` and `sds` are (S, R).

    Newton steps on the probit scale, where one normal is a straight line, inside a bracket.
    """
    if probability > 0.5:  # the lower tail keeps its precision
        return -mixture_quantile(-means, sds, weights, 1 - probability)
    goal = special.ndtri(probability)
    each = means + goal * sds
    low, high = each.min(axis=0), each.max(axis=0)
    centre = weights @ means
    with np.errstate(divide="ignore"):  # a plug-in estimate may have no spread
        width = np.exp(weights @ np.log(np.hypot(sds, means - centre)))
    quantile = np.clip(centre + goal * width, low, high)
    active = np.flatnonzero(low < high)
    for _ in range(_QUANTILE_STEPS):
        if not len(active):
            break
        at, sd = quantile[active], sds[:, active]
        z = (at - means[:, active]) / sd
        probit = special.ndtri(weights @ special.ndtr(z))
        low[active] = np.where(probit < goal, at, low[active])
        high[active] = np.where(probit < goal, high[active], at)
        with np.errstate(all="ignore"):
            slope = weights @ (np.exp(-0.5 * z**2) / sd) * np.exp(0.5 * probit**2)
            newton = at + (goal - probit) / slope
        # Heavy tails make the bracket span many decades, so it is halved on a log-like scale.
        ends = np.arcsinh((np.stack([low, high])[:, active] - centre[active]) / width[active])
        halved = centre[active] + width[active] * np.sinh(ends.mean(axis=0))
        inside = (newton >= low[active]) & (newton <= high[active])
        quantile[active] = np.where(inside, newton, halved)
        close = inside & (np.abs(probit - goal) < _QUANTILE_TOLERANCE)
        active = active[~close & (quantile[active] != at)]
    return np.asarray(quantile)
