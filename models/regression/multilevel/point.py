"""Point estimates with the effects integrated out: exactly for a Gaussian, else by Laplace.

The search runs on signed sds and on angles, in which an sd of 0 and a correlation of ±1 are
ordinary points.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.layout import INTERCEPT
from posterity.core.model import Solution
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.models.regression.multilevel.cross_products import Arrangement, Matrix
from posterity.models.regression.multilevel.elimination import Elimination, Factor
from posterity.models.regression.multilevel.expansion import Joint
from posterity.models.regression.multilevel.gaussian import GaussianMultilevel
from posterity.models.regression.scales import PARTIAL, Scales
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.roots import cholesky_from_root
from posterity.numerics.threads import checkpoint
from posterity.priors.base import Support
from posterity.system.progress import Progress

_STEP = 1e-3  # in rough sds
_NEWTON_STEPS, _HALVINGS, _SOLVED = 50, 30, 1e-13
_SEARCHES, _NEGLIGIBLE, _LARGEST_RISE = 3, 1e-7, 1e-3  # the last two in log-likelihood
_LEAST_SD, _MOST_CORRELATED = 1e-9, 1 - 1e-12  # Σ must have an inverse. The sd is in rough sds


class Integrated(Protocol):
    """The likelihood with the effects integrated out. It takes one draw of the variables."""

    def value(self, free: Parameters) -> float: ...

    def modes(self, free: Parameters) -> Parameters:
        """Of the effects, and of whatever else `value` has maximised."""


@dataclass(frozen=True, eq=False)
class Profiled:
    """A Gaussian response, with the coefficients at their best."""

    model: GaussianMultilevel

    def _theta(self, free: Parameters) -> tuple[Array, list[Array]]:
        return self.model.noise_sd(free, 1), self.model.random.scales.triangles(free, 1)

    def value(self, free: Parameters) -> float:
        return float(self.model.log_likelihood(*self._theta(free), profiled=True)[0])

    def modes(self, free: Parameters) -> Parameters:
        return self.model.solution(self.model.factor(*self._theta(free)))


class ByLaplace:
    """Each search for the effects' mode starts where the last one ended."""

    def __init__(self, joint: Joint) -> None:
        self._joint, self._arrangement = joint, Arrangement(joint.random.scales)
        self._effects = [np.zeros((1, term.size)) for term in self._arrangement.terms]

    @cached_property
    def _z(self) -> tuple[Matrix, Matrix]:
        return self._arrangement.indicators(
            self._joint.data.rows.random, self._joint.by_rows.parameters
        )

    def _factor(self, curvature: Matrix, shift: Array, slopes: Array, roots: list[Array]) -> Factor:
        """Its solution is where a Newton step ends. No square of the right-hand side is needed."""
        right, arrangement = (curvature @ shift + slopes)[:, None], self._arrangement
        products = arrangement.products(self._z, curvature, right, np.array([[1e200]]))
        return Elimination(arrangement, products, reused=False).factor(roots)

    def value(self, free: Parameters) -> float:
        joint, arrangement, first = self._joint, self._arrangement, np.zeros(1, dtype=int)
        roots = joint.random.scales.triangles(free, 1)
        fixed = joint.without_effects({**free, **joint.fixed[0].derive(joint.data, free)})[0]
        inverses = [np.linalg.inv(root[0]) for root in roots]

        def at(effects: list[Array]) -> tuple[float, Array, Array, list[Array]]:
            checkpoint()
            shift = joint.z @ np.hstack(effects)[0]
            total, slopes = joint.by_rows.at(fixed + shift, free)
            for own, inverse in zip(effects, inverses, strict=True):
                total -= ((own.reshape(-1, len(inverse)) @ inverse.T) ** 2).sum() / 2
            return np.nan_to_num(total, nan=-math.inf, neginf=-math.inf), shift, slopes, effects

        starts = self._effects, [0 * each for each in self._effects]
        total, shift, slopes, effects = max(map(at, starts), key=lambda found: found[0])
        solved = False
        for _ in range(_NEWTON_STEPS):
            factor = self._factor(
                joint.by_rows.curvature(fixed + shift, free), shift, slopes, roots
            )
            if not (solved or np.isfinite(factor.log_det(with_columns=False)[0])):
                weights = sparse.diags_array(joint.by_rows.weights(fixed + shift, free))
                factor = self._factor(weights, shift, slopes, roots)
            if solved:
                self._effects = effects
                return float(total - factor.log_det(with_columns=False)[0] / 2)
            rest = factor.rest(first)
            targets = arrangement.by_term(factor.lead(first, rest), rest)
            pairs, rounding = list(zip(effects, targets, strict=True)), _SOLVED * (1 + abs(total))
            trials = (at([a + (b - a) / 2**i for a, b in pairs]) for i in range(_HALVINGS))
            if (better := next((t for t in trials if t[0] > total - rounding), None)) is None:
                break
            solved = better[0] - total < 1000 * rounding
            total, shift, slopes, effects = better
        return -math.inf

    def modes(self, free: Parameters) -> Parameters:
        self.value(free)
        return self._joint.random.named(self._effects)


@dataclass(frozen=True, eq=False)
class Search:
    """The `Space` ends with the scales. `start` is a guess at it, unconstrained."""

    likelihood: Integrated
    space: Space
    scales: Scales
    start: DensePreconditioner
    priors: bool
    centrings: list[Array]
    """For each term, from the effects that the search sees to the model's."""

    @property
    def _first(self) -> int:
        return self.space.size - len(self.scales.inferred)

    @cached_property
    def _is_sd(self) -> Array:
        return np.array([entry.variable != PARTIAL for entry in self.scales.inferred], dtype=bool)

    @cached_property
    def _frame(self) -> DensePreconditioner:
        """Over the search's own parameters."""
        shift, axes, first = self.start.shift.copy(), self.start.axes.copy(), self._first
        sds = self.space.constrain(shift[None])[0, first:]
        shift[first:] = np.where(self._is_sd, sds, 0)
        axes[first:] *= np.where(self._is_sd, sds, 0.5)[:, None]
        return DensePreconditioner(shift, axes)

    def _theta(self, point: Array, floor: float = _LEAST_SD) -> Array:
        theta, first = self.space.constrain(point[None]), self._first
        least = floor * self._frame.shift
        cells = {entry[3:]: entry.setting for entry in self.scales.entries}
        for at, entry in enumerate(self.scales.inferred, first):
            sd = math.copysign(max(abs(point[at]), least[at]), point[at])
            cells[entry[3:]] = point[at] if entry.variable == PARTIAL else sd
        roots = [
            cholesky_from_root(centring @ _from_angles(cells, t, len(centring)))
            for t, centring in enumerate(self.centrings)
        ]
        for at, entry in enumerate(self.scales.inferred, first):
            row = roots[entry.term][entry.row]
            if entry.variable == PARTIAL:
                partial = row[entry.column] / (np.linalg.norm(row[entry.column :]) or 1)
                theta[0, at] = (1 + np.clip(partial, -_MOST_CORRELATED, _MOST_CORRELATED)) / 2
            else:
                theta[0, at] = np.linalg.norm(row)
        return theta

    def _value(self, point: Array) -> float:
        theta = self._theta(point)
        value = self.likelihood.value(self.space.split(theta))
        if self.priors:
            value += self.space.log_prior(point[None], theta, jacobian=False)[0]
            if (theta[0, self.space.coordinates[:, 0] == Support.UNIT] >= 1).any():
                return -math.inf
        return value if value < math.inf else -math.inf

    def _slopes(self, point: Array, axes: Array) -> tuple[float, Array, Array]:
        """The value, then the slope and the curvature along each axis."""
        value = self._value(point)
        up, down = (np.array([self._value(point + s * a) for a in axes.T]) for s in (_STEP, -_STEP))
        return value, (up - down) / (2 * _STEP), (2 * value - up - down) / _STEP**2

    def _climb(self, point: Array, axes: Array) -> Array:
        from scipy.optimize import minimize

        first = self._value(point)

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
        point, axes, rise = self._frame.shift, self._frame.axes, 0.0
        moving = np.ones(len(point), dtype=bool)
        with Progress("Maximising the likelihood"):
            for _ in range(_SEARCHES * bool(len(point))):
                point = self._climb(point, axes[:, moving])
                for at in self._first + np.flatnonzero(self._is_sd):
                    at_zero = np.where(np.arange(len(point)) == at, 0, point)
                    if self._value(at_zero) > self._value(point) - _NEGLIGIBLE:
                        point, moving = at_zero, moving & (axes[at] == 0)
                _, slopes, curvatures = self._slopes(point, axes[:, moving])
                rise = float((slopes**2 / (2 * np.maximum(np.abs(curvatures), 1e-3))).sum())
                if rise <= _LARGEST_RISE / 100 or not moving.any():
                    break
        advice = "The search stopped short of a maximum. Simplify the group terms, or use 'auto'."
        modes = self.likelihood.modes(self.space.split(self._theta(point)))
        free = self.space.split(self._theta(point, floor=0))
        roots = self.scales.roots(free, 1)
        for t, name in enumerate(list(modes)[-len(self.scales.terms) :]):
            own = compress(roots, np.equal(self.scales.owners, t))
            modes[name][...] *= [root[0].any(axis=1) for root in own]
        check = Check.at_most("rise left in the log-likelihood", rise, _LARGEST_RISE, advice)
        return Solution({**free, **derive(free), **modes}, (check,))


def centrings(scales: Scales, data: Data) -> list[Array]:
    """An intercept is sought at its slopes' means, where it is hardly correlated with them."""
    found = [np.eye(width) for width in scales.widths()]
    sds = {(entry.term, entry.row) for entry in scales.inferred if entry.is_group_sd}
    for t, (term, statistics) in enumerate(zip(scales.terms, data.random_statistics, strict=True)):
        if INTERCEPT in term.columns:
            level = term.columns.index(INTERCEPT)
            joined = [i for i, key in enumerate(term.sets) if key == term.sets[level]]
            if all((t, i) in sds for i in joined):
                found[t][level, joined[1:]] = -statistics.mean[joined[1:]]
    return found


def _from_angles(cells: dict[Any, Any], term: int, width: int) -> Array:
    root = np.zeros((width, width))
    for i in range(width):
        length = cells[term, i, i]
        for j in range(i):
            angle = cells.get((term, i, j), 0.0)
            root[i, j], length = length * math.sin(angle), length * math.cos(angle)
        root[i, i] = length
    return root
