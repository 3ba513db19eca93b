"""Ratings and other ordered levels."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import list_of
from posterity.core.variables import Variable
from posterity.core.weights import weights_of
from posterity.densities.space import Block
from posterity.distributions.classes import OverClasses
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.families.parts.links import Linked, log_chance
from posterity.models.regression.family import LogLikelihood, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.normal_averages import marginal_chance
from posterity.numerics.vectorised import exp_negative, log1p_positive
from posterity.priors import CentredNormal, Flat, Normal
from posterity.priors.base import ScalarPrior, Support

_MOST_LEVELS = 101
_CENTRED = "centred_cutpoints"
_FAR = 1e100  # stands for the infinite cutpoints at both ends


@dataclass(frozen=True)
class Ordinal(Linked, tag="OrdinalFamily"):
    """P(y ≤ level k) = F(cutpointₖ − η). The formula has no intercept.

    The cutpoints share one prior, restricted to rising order. `levels` gives the order of text.
    A `CentredNormal`, which is the default, is their prior at average predictors.
    """

    cutpoints: ScalarPrior | CentredNormal | None = None
    levels: Sequence[Label] = ()

    name = "ordinal"
    title = "Ordinal regression"
    supports: ClassVar = {"cutpoints": Support.REAL}
    takes_runs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        given = (
            list_of("The levels", self.levels) if isinstance(self.levels, range) else self.levels
        )
        levels = tuple(np.array(given, dtype=object, ndmin=1).tolist())
        levels = tuple(x.item() if isinstance(x, np.generic) else x for x in levels)
        plain = all(isinstance(x, str) for x in levels) or all(isinstance(x, Real) for x in levels)
        if len(levels) == 1 or not plain or len(set(levels)) < len(levels):
            raise InputError("levels must list each label once, from the lowest to the highest.")
        self._store(levels=levels)

    def inputs(self, usual: Inputs) -> Inputs:
        return replace(usual, response="label", order=tuple(self.levels))

    def resolve(self, data: Data) -> Self:
        classes = data.layout.classes
        if not 2 <= len(classes) <= _MOST_LEVELS:
            raise InputError(
                f"{data.layout.response} has {len(classes):,} level(s), and the ordinal family "
                f"takes 2 to {_MOST_LEVELS}. Declare unused ones with levels=, or for a "
                "measurement use the gaussian family."
            )
        if isinstance(self.cutpoints, Flat) and not self._counts(data).all():
            raise InputError(
                "A level has no rows, so its cutpoints need a proper prior. Or drop it."
            )
        return replace(self, levels=classes)

    def spanning(self, data: Data, size: float) -> Self:
        offset = float(np.average(data.rows.offset, weights=data.weights))
        prior = self.cutpoints or CentredNormal(offset, DEFAULT_WIDTH * size)
        if isinstance(prior, CentredNormal):
            means = tuple(data.statistics.mean[: len(data.layout.columns)])
            prior = replace(prior, centre=means if prior.centre is None else prior.centre)
            if len(prior.centre or ()) != len(means):
                raise InputError(
                    "The cutpoints' prior was centred for other columns. Leave its centre out."
                )
        return replace(self, cutpoints=prior)

    @property
    def origin(self) -> tuple[float, ...]:
        return getattr(self.cutpoints, "centre", None) or ()

    @property
    def settings(self) -> dict[str, Any]:
        if isinstance(prior := self.cutpoints, CentredNormal):
            return {_CENTRED if self.origin else "cutpoints": Normal(prior.mean, prior.sd)}
        return super().settings

    @property
    def shown(self) -> Mapping[str, object]:
        return {"cutpoints": self.cutpoints}

    def description(self, layout: Layout) -> tuple[str, ...]:
        order = " < ".join(map(str, layout.classes))
        return (f"Coefficients raise {self.scale_name} of a higher level, in the order {order}.",)

    @property
    def variables(self) -> tuple[Variable, ...]:
        names = tuple(f"{low}|{high}" for low, high in itertools.pairwise(self.levels))
        free = (Variable(_CENTRED, {"cutpoint": names}, reported=False),) * bool(self.origin)
        return *free, Variable("cutpoints", {"cutpoint": names})

    @property
    def blocks(self) -> tuple[Block, ...]:
        count = len(self.levels) - 1
        return tuple(Block(n, [p] * count, (count,), rising=True) for n, p in self.priors.items())

    def derive(self, free: Mapping[str, Any]) -> dict[str, Any]:
        if not self.origin:
            return {}
        return {"cutpoints": free[_CENTRED] + (free["coef"] @ np.array(self.origin))[..., None]}

    def values(self, draws: Parameters) -> Parameters:
        return {"cutpoints": draws["cutpoints"]}

    def with_flat_priors(self, layout: Layout) -> Self:
        return replace(self, cutpoints=Flat())

    def _counts(self, data: Data) -> Array:
        return np.asarray(np.bincount(data.y.astype(int), data.weights, len(data.layout.classes)))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        counts = np.bincount(y := rows.response.astype(int), rows.weights) + 0.5
        middles = self.linked((np.cumsum(counts) - counts / 2) / counts.sum())
        return middles[y], np.full(len(rows), 0.3 if self.link == "logit" else 0.9)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return 0.0, 1.0

    def open_sides(self, rows: Rows) -> Array:
        return np.where(rows.response == 0, -1.0, rows.response == len(self.levels) - 1)

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        guesses, precisions = self._working_rows(data)
        mean, roots = (
            data.statistics.mean[: data.x.shape[1]],
            np.sqrt(precisions * weights_of(data)),
        )
        coef, root = gaussian_update(
            (data.x - mean) * roots[:, None], guesses * roots, prior.as_gaussian()
        )
        counts = self._counts(data) + 0.5
        cutpoints = (
            self.linked(np.cumsum(counts)[:-1] / counts.sum())
            + mean @ coef
            + data.rows.offset.mean()
        )
        return [
            Start(
                coef,
                root,
                dict.fromkeys(
                    self.priors, (cutpoints, np.full(len(cutpoints), 2 / counts.sum() ** 0.5))
                ),
            )
        ]

    def pymc_parameters(self) -> dict[str, Any]:
        from posterity.models.common.coefficients_pymc import rising_variable

        return {b.name: rising_variable(b.name, "cutpoint", b.priors) for b in self.blocks}

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self.origin:
            cutpoints = self.derive(pm.modelcontext(None).named_vars)["cutpoints"]
            parameters = {"cutpoints": pm.Deterministic("cutpoints", cutpoints, dims="cutpoint")}
        gaps = parameters["cutpoints"] - eta[:, None]
        zeros, join = 0 * gaps[:, :1], pm.math.concatenate
        below = join([zeros, self.pymc_probability(pm, gaps), zeros + 1], axis=1)
        above = join([zeros + 1, self.pymc_complement(pm, gaps), zeros], axis=1)
        # Each difference is taken in the nearer tail, where it keeps its digits.
        ways = below[:, 1:] - below[:, :-1], above[:, :-1] - above[:, 1:]
        return pm.Categorical, {"p": pm.math.switch(below[:, :-1] < 0.5, *ways)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return _Levels(self, eta, parameters["cutpoints"], layout.classes)

    def marginal_mean(
        self, eta: Array, variance: Array | None, parameters: Parameters, layout: Layout
    ) -> Array:
        gaps = (cutpoint[:, None] - eta for cutpoint in parameters["cutpoints"].T)
        below = [
            self.chance(gap) if variance is None else marginal_chance(self.link, gap, variance)
            for gap in gaps
        ]
        chances: Array = np.diff(below, axis=0, prepend=0, append=1).clip(0)
        return np.moveaxis(chances, 0, -1)

    def compiled(self, rows: Rows) -> LogLikelihood:
        return _logit if self.link == "logit" else self.log_likelihood

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        link, last, total = parameters[-1], len(parameters) - 1, 0.0
        for n in range(len(y)):
            k = int(y[n])
            low = k == 0 or (k < last and parameters[k - 1] + parameters[k] < 2 * eta[n])
            near, far = (k, k - 1) if low else (k - 1, k)
            value, by_near = log_chance(link, parameters[near] - eta[n], low)
            by_far = 0.0
            if 0 <= far < last:
                smaller, slope = log_chance(link, parameters[far] - eta[n], low)
                left = -math.expm1(smaller - value)
                value, by_near = value + math.log(left), by_near / left
                by_far = -slope * math.exp(smaller - value) if left < 1 else 0.0
                gradient[far] += weights[n] * by_far
            total += weights[n] * value
            gradient[near] += weights[n] * by_near
            eta[n] = -weights[n] * (by_near + by_far)
        return total


def _logit(eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array) -> float:
    """F(b) − F(a) = F(b)·(1 − F(a))·(1 − exp(a − b)). A run of one level becomes SIMD code."""
    last, total, start = len(parameters) - 1, 0.0, 0
    while start < len(y):
        k, stop = int(y[start]), start + 1
        while stop < len(y) and y[stop] == k:
            stop += 1
        low, high = parameters[k - 1] if k else -_FAR, parameters[k] if k < last else _FAR
        count, logs, by_low, by_high = _run(eta[start:stop], weights[start:stop], low, high)
        total -= logs
        total += count * math.log(-math.expm1(low - high))
        by_gap, start = count / math.expm1(high - low), stop
        gradient[k - 1] += by_low - by_gap  # at the ends these go to the link, and are 0
        gradient[k] += by_high + by_gap
    return total


@jitable
def _run(eta: Array, weights: Array, low: float, high: float) -> tuple[float, float, float, float]:
    """The weight, −log of the first two factors, and the slopes in both cutpoints."""
    use_widest_vectors()
    count, logs, by_low, by_high = 0.0, 0.0, 0.0, 0.0
    for n in range(len(eta)):
        under, over = low - eta[n], eta[n] - high
        a, b = exp_negative(-abs(under)), exp_negative(-abs(over))
        share = weights[n] / ((1 + a) * (1 + b))
        down = max(np.float64(under > 0), a) * (1 + b) * share
        up = max(np.float64(over > 0), b) * (1 + a) * share
        count += weights[n]
        logs += weights[n] * (max(under, 0.0) + max(over, 0.0) + log1p_positive(a + b + a * b))
        by_low -= down
        by_high += up
        eta[n] = down - up
    return count, logs, by_low, by_high


@dataclass(frozen=True, eq=False)
class _Levels(OverClasses):
    """`eta` is (S, R), and `cutpoints` (S, K − 1)."""

    link: Linked
    eta: Array
    cutpoints: Array
    classes: tuple[Label, ...]

    @cached_property
    def logits(self) -> Array:  # type: ignore[override]
        below, above = self.link.logs(self.cutpoints[:, None] - self.eta[..., None])
        low = below[..., 1:] < above[..., :-1]
        larger, smaller = (
            np.where(low, below[..., 1:], above[..., :-1]),
            np.where(low, below[..., :-1], above[..., 1:]),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            middle = np.where(
                larger == -np.inf, larger, larger + np.log(-np.expm1(smaller - larger))
            )
        return np.concatenate([below[..., :1], middle, above[..., -1:]], -1)

    @property
    def averages(self) -> Array:
        """Differences of the average cdf, each in the nearer tail, where it keeps its digits."""
        below, above = np.zeros((2, len(self.classes) + 1, self.eta.shape[1]))
        below[-1] = above[0] = 1
        for k, cutpoint in enumerate(self.cutpoints.T, 1):
            gaps = cutpoint - self.eta.T
            low = gaps.mean(axis=1) < 0
            for near, far, rows, side in ((below, above, low, True), (above, below, ~low, False)):
                near[k, rows] = self.link.chance(gaps[rows], side).mean(axis=1)
                far[k, rows] = 1 - near[k, rows]
        found = np.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
        return np.asarray(np.maximum(found, 0).T)
