"""Ratings and other ordered levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, counted
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import list_of
from posterity.models.common.coefficients import Coefficients
from posterity.models.regression.families.parts.batches import Etas, InBatches, log_totals
from posterity.models.regression.families.parts.cutpoints import (
    Cutpoints,
    Levels,
    by_runs,
    counts_of_levels,
    start,
)
from posterity.models.regression.families.parts.links import Linked, log_chance
from posterity.models.regression.family import LogLikelihood, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import marginal_chance
from posterity.priors import CentredNormal, Flat
from posterity.priors.base import ScalarPrior, Support

_MOST_LEVELS = 101


@dataclass(frozen=True)
class Ordinal(Linked, InBatches, tag="OrdinalFamily"):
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
                f"{data.layout.response} has {counted(len(classes), 'level')}, and the ordinal "
                f"family takes 2 to {_MOST_LEVELS}. Declare unused ones with levels=, or for a "
                "measurement use the gaussian family."
            )
        if isinstance(self.cutpoints, Flat) and not counts_of_levels(data).all():
            raise InputError(
                "A level has no rows, so its cutpoints need a proper prior. Or drop it."
            )
        return replace(self, levels=classes)

    @property
    def parameters(self) -> Cutpoints:
        return Cutpoints(self)

    def description(self, layout: Layout) -> tuple[str, ...]:
        order = " < ".join(map(str, layout.classes))
        return (f"Coefficients raise {self.scale_name} of a higher level, in the order {order}.",)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        counts = np.bincount(y := rows.response.astype(int), rows.weights) + 0.5
        middles = self.linked((np.cumsum(counts) - counts / 2) / counts.sum())
        return middles[y], np.full(len(rows), 0.3 if self.link == "logit" else 0.9)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return 0.0, 1.0

    def open_sides(self, rows: Rows) -> Array:
        return np.where(rows.response == 0, -1.0, rows.response == len(self.levels) - 1)

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        return [start(self, data, prior)]

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self.parameters.origin:
            cutpoints = self.parameters.derive(pm.modelcontext(None).named_vars)["cutpoints"]
            parameters = {"cutpoints": pm.Deterministic("cutpoints", cutpoints, dims="cutpoint")}
        gaps = parameters["cutpoints"] - eta[:, None]
        zeros, join = 0 * gaps[:, :1], pm.math.concatenate
        below = join([zeros, self.pymc_probability(pm, gaps), zeros + 1], axis=1)
        above = join([zeros + 1, self.pymc_complement(pm, gaps), zeros], axis=1)
        # Each difference is taken in the nearer tail, where it keeps its digits.
        ways = below[:, 1:] - below[:, :-1], above[:, :-1] - above[:, 1:]
        return pm.Categorical, {"p": pm.math.switch(below[:, :-1] < 0.5, *ways)}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return Levels(self, eta, parameters["cutpoints"], layout.classes)

    def marginal_mean(
        self, eta: Array, variance: Array, parameters: Parameters, layout: Layout
    ) -> Array:
        gaps = (cutpoint[:, None] - eta for cutpoint in parameters["cutpoints"].T)
        below = [marginal_chance(self.link, gap, variance) for gap in gaps]
        chances: Array = np.diff(below, axis=0, prepend=0, append=1).clip(0)
        return np.moveaxis(chances, 0, -1)

    def compiled(self, rows: Rows) -> LogLikelihood:
        return by_runs if self.link == "logit" else self.log_likelihood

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

    def suits_batches(self, rows: Rows) -> bool:
        return self.link == "logit"

    def slopes(self, eta: Array, rows: Rows, parameters: Array) -> tuple[float, Array, Array]:
        """By the three factors of `by_runs`."""
        y, ends = rows.response.astype(int), np.hstack([-np.inf, parameters, np.inf])
        counts, gaps = np.bincount(y, rows.weights, len(ends) - 1), np.diff(ends)
        past = np.array([ends[y] - eta, eta - ends[y + 1]])
        logs = np.maximum(past, 0) + np.log1p(np.exp(-np.abs(past)))
        down, up = rows.weighted(np.exp(past - logs))
        gaps[counts == 0] = np.inf
        by_gap = counts / np.expm1(gaps)
        by_low, by_high = (np.bincount(y, each, len(gaps)) + by_gap for each in (down, up))
        value = counts @ np.log(-np.expm1(-gaps)) - rows.total(logs.sum(axis=0))
        return value, down - up, by_high[:-1] - by_low[1:]

    def totals(self, etas: Etas, parameters: Array) -> Array:
        rows, middle = etas.rows, parameters.mean(axis=0)
        counts = np.bincount(rows.response.astype(int), rows.weights, len(parameters) + 1)
        found = counts[1:-1] @ np.log(-np.expm1(-np.diff(parameters, axis=0)))
        lows = np.vstack([0 * middle, np.exp(parameters - middle)])
        highs = np.vstack([np.exp(middle - parameters), 0 * middle])
        for some, z in etas.in_blocks(shift=-middle):
            y, odds = some.response.astype(int), np.exp(z, out=z)
            # The product is (1 + low/odds)·(1 + high·odds).
            under = lows[y]
            np.add(np.divide(under, odds, out=under), 1, out=under)
            np.add(np.multiply(odds, highs[y], out=z), 1, out=z)
            found -= log_totals(np.multiply(z, under, out=z), some)
        return np.asarray(found)
