"""Point estimates with the effects integrated out: exactly for a Gaussian, else by Laplace.

The search runs on signed sds and on angles, in which an sd of 0 and a correlation of ±1 are
ordinary points.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.solution import Solution
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.models.regression.multilevel.integrated import Integrated
from posterity.models.regression.multilevel.penalised import Joint
from posterity.models.regression.multilevel.system import System
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.cholesky import Factor
from posterity.numerics.structs import struct
from posterity.priors.base import Support
from posterity.system.progress import Progress

_STEP = 1e-3  # in rough sds
_SOLVED = 1e-4  # in posterior sds. That step is still taken, which squares the error
_LEFT = 3 * _SOLVED**2  # the error that steps with another point's factor may leave
_SEARCHES, _NEGLIGIBLE, _LARGEST_RISE = 3, 1e-7, 1e-3  # the last two in log-likelihood
_MARGIN = 1e-9  # from an sd of 0, in rough sds, and from the ends of a share. Q must be finite


class Likelihood(Protocol):
    """With the effects integrated out, at constrained points of the `Space`."""

    def values(self, space: Space, thetas: Array) -> Array: ...

    def modes(self, space: Space, theta: Array) -> tuple[Array, Parameters]:
        """Of the effects, and of whatever else `values` has maximised."""


@struct
class Profiled:
    """A Gaussian response, with the coefficients at their best."""

    model: Integrated

    def values(self, space: Space, thetas: Array) -> Array:
        own = self.model.thetas(space.split(thetas), len(thetas))
        return self.model.log_likelihood(own, profiled=True)

    def modes(self, space: Space, theta: Array) -> tuple[Array, Parameters]:
        own = self.model.thetas(space.split(theta[None]), 1)[0]
        effects, v = self.model.at_normals(own, np.zeros(self.model.pattern.size - 1))
        return effects[0], {"coef": self.model.named(effects, v)["coef"]}


class ByLaplace:
    """Each search for the effects' mode starts where the last one ended, and tries its factor.

    Nearly all points are a short difference away from the last, and so cost one factorisation.
    """

    def __init__(self, joint: Joint) -> None:
        self._joint = replace(joint, axes=joint.axes[:, :0])
        self._effects = np.zeros(joint.system.latent.count)
        self._factor: Factor | None = None

    def _value(self, head: Array) -> float:
        joint, near, self._factor = self._joint, self._factor, None
        mode, converged = joint.mode(head, self._effects, _SOLVED, near)
        if not converged:
            return self._again(head, near)
        _, free, etas, slopes = mode.state
        curvature, (precision, log_det) = joint.by_rows.curvature(etas, free), joint.precision(free)
        information = joint.information(head, curvature, joint.columns(head))
        try:
            factor = joint.system.factor(information + precision)
        except np.linalg.LinAlgError:
            return self._again(head, near)
        gradient = joint.system.pulled(slopes) - precision @ mode.point
        if near and not gradient @ factor.solve(gradient) < _LEFT**2:
            return self._value(head)
        self._effects, self._factor = mode.point, factor
        return mode.value + (log_det - factor.log_det) / 2

    def _again(self, head: Array, near: Factor | None) -> float:
        """Without the last factor, and then without the last effects, which may lie far off."""
        if not near:
            if not self._effects.any():
                return -math.inf
            self._effects = np.zeros_like(self._effects)
        return self._value(head)

    def values(self, space: Space, thetas: Array) -> Array:
        return np.array(list(map(self._value, space.unconstrain(thetas))))

    def modes(self, space: Space, theta: Array) -> tuple[Array, Parameters]:
        self.values(space, theta[None])
        return self._effects, {}


@struct
class Search:
    """The `Space` ends with the hyperparameters. `start` is a guess at it, unconstrained."""

    likelihood: Likelihood
    space: Space
    system: System
    data: Data
    start: DensePreconditioner
    priors: bool

    @cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """Marks on the sds, and on the shares, which are (1 + sin angle)/2."""
        each = [self.system.latent.hyperparameters[i] for i in self.system.latent.inferred]
        marks = np.array([(own.is_sd, own.support is Support.UNIT) for own in each], dtype=bool)
        is_sd, is_share = np.pad(marks.reshape(-1, 2).T, ((0, 0), (self.space.size - len(each), 0)))
        return is_sd, is_share

    @cached_property
    def _start(self) -> DensePreconditioner:
        """Over the search's own parameters."""
        (is_sd, is_share), theta = self._kinds, self.space.constrain(self.start.shift[None])[0]
        shift = np.select([is_sd, is_share], [theta, np.arcsin(2 * theta - 1)], self.start.shift)
        slopes = np.select([is_sd, is_share], [theta, 0.5], 1.0)
        return DensePreconditioner(shift, self.start.axes * slopes[:, None])

    def _theta(self, point: Array, margin: float = _MARGIN) -> Array:
        (is_sd, is_share), latent = self._kinds, self.system.latent
        # A constrained term's Q is singular, and would hide the rows sooner.
        least = margin**0.5 if self.system.constraints.shape[0] else margin
        sds = np.copysign(np.maximum(np.abs(point), least * self._start.shift), point)
        own = [sds, (1 + np.sin(point)) / 2], self.space.constrain(point[None])[0]
        theta = np.select([is_sd, is_share], *own)
        searched = latent.by_term(latent.thetas(self.space.split(theta[None]), 1)[0])
        each = zip(latent.terms, searched, strict=True)
        found = np.hstack(
            [[], *(t.from_search(np.array(own), self.data, margin) for t, own in each)]
        )
        theta[len(theta) - len(latent.inferred) :] = found[latent.inferred]
        return np.asarray(theta)

    def _values(self, points: Array) -> Array:
        thetas = np.array(list(map(self._theta, points)))
        values = self.likelihood.values(self.space, thetas)
        if self.priors:
            values += self.space.log_prior(points, thetas, jacobian=False)
            values[(thetas[:, self.space.coordinates[:, 0] == Support.UNIT] >= 1).any(1)] = -np.inf
        return np.where(values < np.inf, values, -np.inf)

    def _slopes(self, point: Array, axes: Array) -> tuple[float, Array, Array]:
        """The value, then the slope and the curvature along each axis."""
        values = self._values(point + _STEP * np.vstack([0 * point, axes.T, -axes.T]))
        value, (up, down) = values[0], np.split(values[1:], 2)
        return value, (up - down) / (2 * _STEP), (2 * value - up - down) / _STEP**2

    def _climb(self, point: Array, axes: Array) -> Array:
        from scipy.optimize import minimize

        first = self._values(point[None])[0]

        def cost(z: Array) -> tuple[float, Array]:
            value, slopes, _ = self._slopes(point + axes @ z, axes)
            if not math.isfinite(value + slopes.sum()):  # the line search needs a finite refusal
                return 1e3, np.zeros_like(z)
            return first - value, -slopes

        options = {"maxiter": 300, "maxcor": 30, "ftol": 1e-11, "gtol": 1e-4}
        found = minimize(
            cost, np.zeros(axes.shape[1]), jac=True, method="L-BFGS-B", options=options
        )
        return np.asarray(point + axes @ found.x)

    def solution(self, derive: Callable[[Parameters], Parameters]) -> Solution:
        point, axes, rise = self._start.shift, self._start.axes, 0.0
        moving = np.ones(len(point), dtype=bool)
        with Progress("Maximising the likelihood"):
            for _ in range(_SEARCHES * bool(len(point))):
                point = self._climb(point, axes[:, moving])
                best = self._values(point[None])[0]
                for at in np.flatnonzero(self._kinds[0]):
                    at_zero = np.where(np.arange(len(point)) == at, 0, point)
                    if -math.inf < best < self._values(at_zero[None])[0] + _NEGLIGIBLE:
                        point, moving = at_zero, moving & (axes[at] == 0)
                _, slopes, curvatures = self._slopes(point, axes[:, moving])
                rise = float((slopes**2 / (2 * np.maximum(np.abs(curvatures), 1e-3))).sum())
                if rise <= _LARGEST_RISE / 100 or not moving.any():
                    break
        advice = "The search stopped short of a maximum. Simplify the group terms, or use 'auto'."
        latent, theta = self.system.latent, self._theta(point)
        effects, modes = self.likelihood.modes(self.space, theta)
        own = latent.thetas(self.space.split(theta[None]), 1)[0]
        # Under an sd of 0, an effect is a tiny share even of the least sd.
        effects *= effects**2 * self.system.precision(own, len(effects))[0].diagonal() > _MARGIN
        free = self.space.split(self._theta(point, margin=0)[None])
        check = Check.at_most("rise left in the log-likelihood", rise, _LARGEST_RISE, advice)
        return Solution({**free, **derive(free), **modes, **latent.named(effects[None])}, (check,))
