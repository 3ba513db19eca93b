"""The fixed term under an inferred `prior_scale` τ: slope j ~ Normal(meanⱼ, τ·sdⱼ).

A centred form has a funnel where τ is small, and a non-centred one where the data outweigh the
prior. Here each slope is non-centred while τ·sdⱼ is below its standard error, and centred beyond:
slope = mean + sd·τ·raw/√v, with raw ~ N(0, v) and v = 1 + τ²·precision.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block, InferredScale
from posterity.models.common.noise import positive_variable
from posterity.models.common.row_space import RowSpace
from posterity.models.regression.term import Steps
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import accumulate, add_columns, tiled
from posterity.priors import Flat
from posterity.priors.base import ScalarPrior, Support


@struct
class ScaledFixed(Fixed):
    """θ is τ, the raw slopes, then any `level`: the intercept, at average inputs if centred."""

    scale: ScalarPrior
    working_sd: Callable[[Data], float]
    """It sets the standard errors roughly, and so affects only the coordinates."""

    @cached_property
    def _slopes(self) -> Array:
        return np.array([i for i in range(len(self.layout.columns)) if i != self.layout.intercept])

    @cached_property
    def _uncorrelated(self) -> tuple[list[ScalarPrior], Array, Array]:
        """The priors of u, which is the slopes and then any level, and the maps from w and back."""
        each, combinations = self.prior.uncorrelated()
        order = sorted(range(len(each)), key=lambda i: i == self.layout.intercept)
        return [each[i] for i in order], combinations[order], np.linalg.inv(combinations)[:, order]

    @cached_property
    def _means_and_sds(self) -> Array:
        return np.transpose([each.typical for each in self._uncorrelated[0][: len(self._slopes)]])

    @property
    def _level(self) -> ScalarPrior | None:
        return None if self.layout.intercept is None else self._uncorrelated[0][-1]

    def _precisions(self, data: Data) -> Array:
        """Of each slope by itself, in units of its prior's sd. Near 0 for dependent columns."""
        if len(data.statistics.root) < len(self._slopes):
            return np.zeros(len(self._slopes))
        statistics, to_coef = data.statistics, self._uncorrelated[2]
        rows = statistics.root if self.layout.has_level else statistics.stand_in_rows
        rows = rows[:, : len(to_coef)] @ to_coef[:, : len(self._slopes)]
        scaled = rows * self._means_and_sds[1] / self.working_sd(data)
        lengths = np.maximum(np.linalg.norm(scaled, axis=0), 1e-100)
        correlation = (scaled / lengths).T @ (scaled / lengths) + 1e-10 * np.eye(len(lengths))
        return np.asarray(lengths**2 / np.diag(np.linalg.inv(correlation)))

    @property
    def variables(self) -> tuple[Variable, ...]:
        names = tuple(self.layout.columns[i] for i in self._slopes)
        raw = Variable("raw_slopes", {"slope": names}, reported=False)
        level = (Variable("level", reported=False),) * (self.layout.intercept is not None)
        return *super().variables, Variable("prior_scale"), raw, *level

    def blocks(self, data: Data) -> tuple[Block, ...]:
        count = len(self._slopes)
        widening = InferredScale("prior_scale", np.ones(count), self._precisions(data))
        return (
            Block("prior_scale", [self.scale], support=Support.POSITIVE),
            Block("raw_slopes", [Flat()] * count, (count,), scale=widening),
            *([Block("level", [self._level])] if self._level else []),
        )

    def derive(self, data: Data, free: Parameters) -> Parameters:
        (mean, sd), tau = self._means_and_sds, free["prior_scale"][:, None]
        u = mean + sd * tau * free["raw_slopes"] / np.sqrt(1 + tau**2 * self._precisions(data))
        u = np.column_stack([u, free["level"]]) if self._level else u
        return {"coef": u @ self._uncorrelated[2].T}

    def stretch(self, data: Data, tau: Array) -> Array:
        """From the slopes' distances to their means, in units of their sds, to the raw slopes."""
        return np.asarray(np.sqrt(1 / tau**2 + self._precisions(data)))

    def completed(
        self, data: Data, space: RowSpace, draws: Parameters, rng: np.random.Generator
    ) -> Parameters:
        reduced, tau = draws["coef"], draws["prior_scale"][:, None]
        beyond = space.from_prior(len(tau), rng, tau)
        raw = (space.standard(reduced, beyond) - space.centre) * self.stretch(data, tau)
        level = {"level": reduced[:, 0]} if space.kept else {}
        return {"coef": space.coef(reduced, beyond), "raw_slopes": raw, **level}

    def starts(self, data: Data, coef: Array, root: Array) -> list[tuple[Array, Array]]:
        """One at the τ that the slopes suggest, and one at its prior's typical value."""
        (mean, sd), combinations, found = self._means_and_sds, self._uncorrelated[1], []
        standard = (combinations[: len(mean)] @ coef - mean) / sd
        for tau in (math.sqrt(np.mean(standard**2)) or 1.0, self.scale.typical[0] or 1.0):
            stretch = self.stretch(data, np.array(tau))
            theta, axes = combinations @ coef, combinations @ root
            theta[: len(mean)] = standard * stretch
            axes[: len(mean)] *= (stretch / sd)[:, None]
            width = tau / math.sqrt(2 * len(standard))
            found.append((np.append(tau, theta), linalg.block_diag(width, axes)))
        return found

    def _pymc_coef(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        (mean, sd), tau = self._means_and_sds, positive_variable("prior_scale", self.scale)
        widening = pt.sqrt(1 + tau**2 * self._precisions(data))
        u = mean + sd * tau * pm.Normal("raw_slopes", 0.0, widening, dims="slope") / widening
        u = pt.concatenate([u, self._level.pymc("level")[None]]) if self._level else u
        return pm.Deterministic("coef", u @ self._uncorrelated[2].T, dims="term")

    def steps(self, data: Data, rows: Rows) -> Steps:
        settings = np.column_stack([*self._means_and_sds, self._precisions(data)]).ravel()
        return Steps(_forward, _backward, tiled(rows.x @ self._uncorrelated[2]), settings)


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    tau, coef = theta[0], theta[1:].copy()
    for j in range(len(settings) // 3):
        mean, sd, precision = settings[3 * j], settings[3 * j + 1], settings[3 * j + 2]
        coef[j] = mean + sd * tau * coef[j] / math.sqrt(1 + tau * tau * precision)
    add_columns(x, tile * len(coef), coef, eta)
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    tau, by_coef = theta[0], np.zeros(len(theta) - 1)
    accumulate(x, tile * len(by_coef), eta, by_coef)
    for j in range(len(settings) // 3):
        variance = 1 + tau * tau * settings[3 * j + 2]
        by_coef[j] *= settings[3 * j + 1] / math.sqrt(variance)
        gradient[0] += by_coef[j] * theta[1 + j] / variance
        by_coef[j] *= tau
    for j in range(len(by_coef)):
        gradient[1 + j] += by_coef[j]
    return 0.0
