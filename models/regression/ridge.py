"""A Gaussian response under an inferred `prior_scale` τ, with the coefficients integrated out.

Along the design's singular vectors, the response has independent parts of variance σ² + τ²·s². So
the posterior of σ and τ costs one term for each, and the intercept is a regression on those parts.
"""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from posterity.core.variables import Variable
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Block, Space
from posterity.densities.tuned import Likelihood, TunedDensity
from posterity.models.common.noise import positive_variable
from posterity.models.common.row_space import RowSpace
from posterity.models.regression.families.parts.linear import GaussianLinear
from posterity.models.regression.terms.scaled import ScaledFixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors.base import Support
from posterity.problems.marginal import Marginal

_SCANNED, _BEYOND = 60, 100.0  # ratios of τ to σ, and how far they pass the singular values
_START_WIDTH = 0.3


class Ridge:
    """θ is σ, unless that is known, and then τ. Any intercept's prior is Normal or flat."""

    def __init__(self, linear: GaussianLinear, fixed: ScaledFixed) -> None:
        self._linear, self._fixed, rows = linear, fixed, linear.statistics.stand_in_rows
        self._rows = RowSpace.of(linear.prior, rows[:, :-1], fixed.layout.intercept)
        x, priors, kept = self._rows.design(rows[:, :-1]), self._rows.priors, len(self._rows.kept)
        self._means = np.array([prior.typical[0] for prior in priors])
        level, y = x[:, :kept].sum(axis=1), rows[:, -1] - x @ self._means
        # Two more parts, with s = 0, hold what the slopes' columns leave of the intercept's and y.
        parts = np.linalg.qr(np.column_stack([x[:, kept:], level, y]), mode="r")
        parts = np.pad(parts, ((0, parts.shape[1] - len(parts)), (0, 0)))
        self._s, self._level, self._y = np.append(np.diag(parts)[:-2], [0, 0]), *parts.T[-2:]
        rank = len(parts) - 2
        self._counts = np.append(np.ones(rank), [linear.statistics.count - rank, 0])
        # Without an intercept, a stand-in that touches no row integrates to 1.
        sd = priors[0].typical[1] if kept else 1.0
        is_flat = bool(kept) and not priors[0].proper
        self._precision = 0.0 if is_flat else sd**-2
        self._constant = linear.log_jacobian - linear.statistics.count * math.log(2 * math.pi) / 2
        self._constant += math.log(2 * math.pi) / 2 if is_flat else -math.log(sd)
        scale = Block("prior_scale", [fixed.scale], support=Support.POSITIVE)
        self._space = Space(*linear.noise.blocks, scale)

    def marginal(self) -> Marginal:
        linear, own = self._linear, (self._value_and_gradient, self._values)
        likelihood, proper = Likelihood(len(self._s), None, *own), not linear.prior.flat.any()
        proper &= linear.noise.proper
        density = _Density(
            self._space,
            likelihood,
            self._starts,
            lambda _: {},
            self._definition,
            proper,
            ridge=self,
        )
        variables = *linear.noise.variables, Variable("prior_scale")
        return Marginal(density, variables, self._draw, suits_importance=True, suits_chains=True)

    def _sds(self, thetas: Array) -> tuple[Array, Array]:
        """σ and τ, as columns."""
        noise, scale = self._linear.noise, thetas[:, -1:]
        return thetas[:, :1] if noise.prior else np.full_like(scale, noise.known_sd), scale

    def _given(self, noise: Array, scale: Array) -> tuple[Array, Array, Array, Array]:
        """The parts' variances, the intercept's precision and mean, and the misfit."""
        variances = noise**2 + (scale * self._s) ** 2
        precision = self._precision + (self._level**2 / variances).sum(axis=1, keepdims=True)
        level = (self._level * self._y / variances).sum(axis=1, keepdims=True) / precision
        misfit = ((self._y - level * self._level) ** 2 / variances).sum(axis=1, keepdims=True)
        return variances, precision, level, misfit + self._precision * level**2

    def _values(self, thetas: Array) -> Array:
        variances, precision, _, misfit = self._given(*self._sds(thetas))
        volume = np.log(variances) @ self._counts + np.log(precision[:, 0])
        return np.asarray(self._constant - (volume + misfit[:, 0]) / 2)

    def _value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        noise, scale = self._sds(theta[None])
        variances, precision, level, _ = self._given(noise, scale)
        squares = (self._y - level * self._level) ** 2 + self._level**2 / precision
        slopes = (squares / variances - self._counts) / variances
        gradient = np.array([(noise * slopes).sum(), (scale * self._s**2 * slopes).sum()])
        return float(self._values(theta[None])[0]), gradient[-len(theta) :]

    def _starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        """Each peak along the ratio of τ to σ, and one that believes τ's prior."""
        linear, s = self._linear, np.abs(self._s[self._s != 0]) if self._s.any() else np.ones(1)
        ratios = np.geomspace(1 / _BEYOND / s.max(), _BEYOND / s.min(), _SCANNED)[:, None]
        rough = math.sqrt(self._y @ self._y / linear.statistics.count) or 1.0
        noise = np.full_like(ratios, rough if linear.noise.prior else linear.noise.known_sd)
        if linear.noise.prior:
            noise *= np.sqrt(self._given(noise, noise * ratios)[3] / linear.statistics.count)
        thetas = np.hstack([noise, noise * ratios])[:, -self._space.size :]
        heights = self._values(thetas)
        heights += self._space.log_prior(self._space.unconstrain(thetas), thetas, jacobian=True)
        heights = np.pad(np.nan_to_num(heights, nan=-np.inf), 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
        usual = np.array([rough, self._fixed.scale.typical[0] or 1.0])[-self._space.size :]
        found = *thetas[peaks[np.argsort(-heights[peaks + 1])]], usual
        return [self._space.start(theta, np.diag(_START_WIDTH * theta)) for theta in found]

    def _at_normals(self, thetas: Array, normals: Array) -> tuple[Array, Array]:
        """The reduced coefficients, and their sds given θ and the intercept."""
        noise, scale = self._sds(thetas)
        variances, precision, level, _ = self._given(noise, scale)
        level = level + normals[:, :1] / np.sqrt(precision)
        sds = (noise * scale / np.sqrt(variances))[:, :-2]
        along = (scale**2 * self._s * (self._y - level * self._level) / variances)[:, :-2]
        found = np.hstack([level, along + sds * normals[:, 1:]])
        first = 1 - len(self._rows.kept)
        return self._means + found[:, first:], np.hstack([precision**-0.5, sds])[:, first:]

    def _draw(
        self, draws: Parameters, count: int, kept: Array, rng: np.random.Generator
    ) -> Parameters:
        thetas = np.column_stack([draws[block.name] for block in self._space.blocks])
        reduced = self._at_normals(thetas, rng.standard_normal((count, len(self._s) - 1)))[0]
        free = {"coef": reduced, "prior_scale": thetas[:, -1]}
        return self._fixed.completed(self._linear.data, self._rows, free, rng)

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        """p(θ, y) = p(θ, w, y)/p(w | θ, y), one sd from the mean of w along each axis."""
        thetas, rows = self._space.constrain(points), self._rows
        reduced, sds = self._at_normals(thetas, np.ones((len(points), len(self._s) - 1)))
        stretch = self._fixed.stretch(self._linear.data, thetas[:, -1:])
        raw = (rows.standard(reduced, rows.centre) - rows.centre) * stretch
        volume = np.log(sds).sum(axis=1) + np.log(stretch).sum(axis=1)
        volume += (len(rows.turned) - rows.axes.shape[1]) * np.log(thetas[:, -1])
        volume += (len(rows.each) * math.log(2 * math.pi) + sds.shape[1]) / 2
        return np.hstack([points, raw, reduced[:, : len(rows.kept)]]), volume

    def _definition(self) -> Any:
        """Of the prior alone, which is all that is drawn from it."""
        import pymc as pm

        with pm.Model() as model:
            for block in self._space.blocks:
                positive_variable(block.name, block.priors[0])
        return model


@struct
class _Density(TunedDensity):
    _: KW_ONLY
    ridge: Ridge

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        return self.ridge.in_definition(points)
