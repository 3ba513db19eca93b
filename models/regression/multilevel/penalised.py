"""Penalised least squares, for any family: the mode of the effects given the other parameters.

The `Space` holds the family's parameters, those of the fixed terms, then the hyperparameters. The
fixed terms' move too if they have `axes`, in whose units no column's origin costs digits.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.likelihood.driver import CompiledFamily
from posterity.models.regression.multilevel import crossed
from posterity.models.regression.multilevel.by_rows import ByRows
from posterity.models.regression.multilevel.system import System
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.cholesky import Factor
from posterity.numerics.newton import Iterate, Step, ascend
from posterity.numerics.structs import struct

_NEWTON_STEPS, _NEAR_STEPS, _FIXED_STEP = 50, 3, 0.1


class State(NamedTuple):
    head: Array
    """A point of the `Space`."""
    free: Parameters
    etas: Array
    slopes: Array


@struct
class Joint:
    parts: Parts
    system: System
    by_rows: ByRows
    axes: Array
    """(size of the `Space`, D): how each of the last D unknowns moves its point."""

    @classmethod
    def of(cls, parts: Parts, system: System) -> tuple[Self, DensePreconditioner]:
        """With a guess at the `Space`."""
        data, family, latent = parts.data, parts.family, system.latent
        pooled = parts.pooled.starts(np.random.default_rng(0))[0]
        scale = family.location_and_scale(data)[1]
        own = Space(*latent.blocks).start(*latent.start(data, scale / 2))
        by_rows = ByRows(CompiledFamily(family, data.rows, latent.predictors), data.rows, scale)
        first, axes = by_rows.family.inferred, linalg.block_diag(pooled.axes, own.axes)
        fixed = axes[:, first : len(pooled.shift)] * (np.arange(len(axes)) >= first)[:, None]
        start = DensePreconditioner(np.append(pooled.shift, own.shift), axes)
        return cls(parts, system, by_rows, fixed), start

    @cached_property
    def outer(self) -> Array:
        """Positions of the family's parameters and the hyperparameters."""
        size = self.parts.space.size
        return np.asarray(
            np.r_[: self.by_rows.family.inferred, size - len(self.system.latent.inferred) : size]
        )

    def free(self, heads: Array) -> Parameters:
        """The variables of the `Space` at each row, with the coefficients."""
        space = self.parts.space
        found = space.split(space.constrain(heads))
        return {**found, **self.parts.fixed.derive(self.parts.data, found)}

    def without_effects(self, free: Parameters) -> Array:
        """(P, N, draws)"""
        rows = self.parts.data.rows
        each = (t.value(free, rows).T for t in self.parts.terms if isinstance(t, Fixed))
        found = np.concatenate([np.array(own, copy=None, ndmin=3) for own in each])
        found[0] += rows.offset[:, None]
        return found

    def columns(self, head: Array) -> Array:
        """(P, N, D): how the predictors follow the last unknowns."""
        up, down = (self.free(head + side * _FIXED_STEP * self.axes.T) for side in (1, -1))
        return np.asarray(
            (self.without_effects(up) - self.without_effects(down)) / (2 * _FIXED_STEP)
        )

    def _prior_slopes(self, heads: Array) -> Array:
        space = self.parts.space
        slopes = space.gradients(space.constrain(heads), np.zeros(heads.shape), jacobian=True)
        return np.asarray(slopes @ self.axes)

    def gradient(self, state: State, columns: Array) -> Array:
        """Of all but the effects' prior."""
        by_fixed = np.tensordot(state.slopes, columns, 2) + self._prior_slopes(state.head[None])[0]
        return np.append(self.system.pulled(state.slopes), by_fixed)

    def information(self, head: Array, weights: Array, columns: Array) -> Sparse:
        """Likewise."""
        weighted, steps = np.einsum("pqn,qnd->pnd", weights, columns), self.axes.T
        # Whole steps smooth over a prior's kink.
        prior = (self._prior_slopes(head - steps) - self._prior_slopes(head + steps)) / 2
        values, vectors = np.linalg.eigh((prior + prior.T) / 2)
        corner = vectors * np.maximum(values, 1e-10) @ vectors.T
        corner += np.tensordot(columns, weighted, ((0, 1), (0, 1)))
        return self.system.information(weights, weighted, corner)

    def precision(self, free: Parameters) -> tuple[Sparse, float]:
        latent = self.system.latent
        return self.system.precision(latent.thetas(free, 1)[0], latent.count + self.axes.shape[1])

    def mode(
        self, head: Array, effects: Array, tolerance: float, near: Factor | None = None
    ) -> tuple[Iterate[State], bool]:
        """From these `effects` or from none, whichever fit better. It says if it converged.

        The value leaves out the constant of the effects' prior. With the factor of a point `near`
        this one, it takes only a few steps, which all use that.
        """
        space, count = self.parts.space, len(effects)
        precision = self.precision(self.free(head[None]))[0]

        def evaluate(x: Array) -> tuple[float, State]:
            moved = (head + self.axes @ x[count:])[None]
            free = self.free(moved)
            etas = self.without_effects(free)[..., 0] + self.system.shift(x[:count])
            total, slopes = self.by_rows.at(etas, free)
            total -= x @ (precision @ x) / 2
            if self.axes.size:
                total += space.log_prior(moved, space.constrain(moved), jacobian=True)[0]
            return total if total < math.inf else -math.inf, State(moved[0], free, etas, slopes)

        def newton_step(at: Iterate[State]) -> Step:
            columns = self.columns(at.state.head)
            gradient = self.gradient(at.state, columns) - precision @ at.point
            if near:
                step = near.solve(gradient)
                return Step(at.point + step, math.sqrt(abs(step @ gradient)))
            curvature = self.by_rows.curvature(at.state.etas, at.state.free)
            for weights in (curvature, self.by_rows.weights(curvature)):
                matrix = self.information(at.state.head, weights, columns) + precision
                with suppress(np.linalg.LinAlgError):
                    step = crossed.solve(self.system, matrix, gradient)
                    return Step(at.point + step, math.sqrt(abs(step @ gradient)))
            return Step(at.point, math.inf)

        starts = (np.pad(each, (0, self.axes.shape[1])) for each in (effects, 0 * effects))
        start = max((Iterate(x, *evaluate(x)) for x in starts), key=lambda each: each.value)
        found, step = ascend(
            evaluate, newton_step, start, tolerance, _NEAR_STEPS if near else _NEWTON_STEPS
        )
        return (Iterate(step.target, *evaluate(step.target)), True) if step else (found, False)
