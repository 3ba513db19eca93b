"""The free parameters of a tuned model, their priors, and their place in the flat vector."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors.base import PriorForm, ScalarPrior, Support

if TYPE_CHECKING:
    from posterity.densities.density import Kinks
    from posterity.densities.preconditioners import DensePreconditioner

_WIDE_LOG_SD = 2.4
RISING = len(Support)
"""In `Space.coordinates`, in place of a support."""


@struct
class GaussianRows:
    """A joint prior: rows·(θ − centre) ~ N(0, I). `log_scale` is the Jacobian of that map."""

    rows: Array
    log_scale: float
    centre: Array

    @property
    def target(self) -> Array:
        return np.asarray(self.rows @ self.centre)


@struct
class InferredScale:
    """A prior θᵢ ~ N(0, baseᵢ + factorᵢ·τ²), where τ is the block called `name`.

    A base of 0 is the centred form of a hierarchical prior, and a factor of 0 the non-centred one.
    """

    name: str
    base: Array
    factor: Array


@struct
class Block:
    """One free variable of the PyMC model, with a prior for each element in C order."""

    name: str
    priors: Sequence[ScalarPrior]
    shape: tuple[int, ...] = ()
    support: Support = Support.REAL
    """The variable's own range, which a prior may narrow."""
    joint: GaussianRows | None = None
    scale: InferredScale | None = None
    rising: bool = False
    """Whether real elements with one prior are restricted to rising order. u holds the log gaps."""
    has_plateau: bool = False
    """As in `Variable`. Its sd is not checked, so its prior need not promise one."""


class Space:
    """Blocks end to end, in the order of the PyMC model's free variables.

    u is the unconstrained vector, and θ the constrained one that a likelihood reads.
    """

    def __init__(self, *blocks: Block) -> None:
        self.blocks = blocks
        self._priors = [prior for block in blocks for prior in block.priors]
        self._supports = np.array(
            [max(block.support, prior.support) for block in blocks for prior in block.priors]
        )
        self.size = len(self._priors)
        ends = np.cumsum([len(block.priors) for block in blocks], dtype=int)
        self._places = [
            slice(end - len(b.priors), end) for b, end in zip(blocks, ends, strict=True)
        ]

    @cached_property
    def coordinates(self) -> Array:
        """For each coordinate: its support, then the `PriorForm` of its prior."""
        terms = np.reshape([prior.terms for prior in self._priors], (-1, len(PriorForm._fields)))
        table = np.column_stack([self._supports, terms])
        for i, rank in self._rising:  # m! orders are folded into one
            table[i, :2] = RISING, table[i, 1] + self._priors[i].proper * math.log(rank)
        return table

    @cached_property
    def _rising(self) -> list[tuple[int, int]]:
        """The coordinates that lie above the one before, each with its rank in its block."""
        places = (at for block, at in zip(self.blocks, self._places, strict=True) if block.rising)
        return [(i, i - at.start + 1) for at in places for i in range(at.start + 1, at.stop)]

    @cached_property
    def gaussian(self) -> Array:
        """For each joint row: its weights on θ, its target, and its share of the constant."""
        tables = [np.empty((0, self.size + 2))]
        for block, place in zip(self.blocks, self._places, strict=True):
            if (joint := block.joint) is not None:
                table = np.zeros((len(joint.rows), self.size + 2))
                table[:, place], table[:, -2] = joint.rows, joint.target
                table[:, -1] = joint.log_scale / len(table) - 0.5 * math.log(2 * math.pi)
                tables.append(table)
        return np.vstack(tables)

    @cached_property
    def scaled(self) -> Array:
        """For each coordinate with an inferred scale: its position, that of τ, base and factor."""
        firsts = {b.name: at.start for b, at in zip(self.blocks, self._places, strict=True)}
        tables = [np.empty((0, 4))]
        for block, place in zip(self.blocks, self._places, strict=True):
            if (scale := block.scale) is not None:
                positions = np.arange(place.start, place.stop)
                own = positions, firsts[scale.name], scale.base, scale.factor
                tables.append(np.column_stack(np.broadcast_arrays(*own)))
        return np.vstack(tables)

    def _scaled_parts(self, thetas: Array) -> tuple[Array, Array, Array]:
        """For those coordinates: their positions, those of τ, and their variances."""
        own, of_scale = self.scaled[:, :2].T.astype(int)
        return own, of_scale, self.scaled[:, 2] + self.scaled[:, 3] * thetas[:, of_scale] ** 2

    @cached_property
    def as_rows(self) -> tuple[Array, Array] | None:
        """If every prior is Gaussian or flat, and u is θ: R and t of the prior −½‖R·θ − t‖²."""
        terms = PriorForm(*self.coordinates[:, 1:].T)
        if self.coordinates[:, 0].any() or np.any([terms.absolute, terms.student]):
            return None
        own = np.flatnonzero(terms.square)
        rows, roots = np.zeros((len(own), self.size)), np.sqrt(2 * np.take(terms.square, own))
        rows[np.arange(len(own)), own] = roots
        target = np.append(roots * np.take(terms.centre, own), self.gaussian[:, -2])
        return None if len(self.scaled) else (np.vstack([rows, self.gaussian[:, :-2]]), target)

    @property
    def kinks(self) -> "Kinks | None":
        terms = PriorForm(*self.coordinates[:, 1:].T)
        index = np.flatnonzero((self.coordinates[:, 0] == Support.REAL) & (terms.absolute > 0))
        if not len(index):
            return None
        from posterity.densities.density import Kinks

        return Kinks(index, np.take(terms.centre, index), np.take(terms.absolute, index))

    @property
    def light_tailed(self) -> bool:
        """Whether there are positive parameters, and all their priors have a fourth moment."""
        spared = [block.has_plateau for block in self.blocks for _ in block.priors]
        priors = [self._priors[i] for i in self._where(Support.POSITIVE) if not spared[i]]
        # A wide log-normal has one, but no feasible number of draws would show it.
        wide = any(0 < prior.terms.log_square < 0.5 / _WIDE_LOG_SD**2 for prior in priors)
        return not wide and min((prior.decay_at_infinity for prior in priors), default=0) > 5

    def _where(self, support: Support) -> Array:
        return np.flatnonzero(self._supports == support)

    @cached_property
    def _groups(self) -> list[tuple[PriorForm, Array]]:
        """Coordinates whose priors use the same terms, with those terms as vectors."""
        table = self.coordinates[:, 1:]
        forms, form = np.unique(table[:, 2:] != 0, axis=0, return_inverse=True)
        places = [np.flatnonzero(form == each) for each in range(len(forms))]
        return [(PriorForm(*table[at].T), at) for at in places]

    def constrain(self, points: Array) -> Array:
        """θ for each row of `points`."""
        thetas = np.array(points, dtype=float)
        for support in (Support.POSITIVE, Support.UNIT):
            thetas[:, self._where(support)] = support.constrain(points[:, self._where(support)])
        for i, _ in self._rising:
            thetas[:, i] = thetas[:, i - 1] + np.exp(points[:, i])
        return thetas

    def unconstrain(self, thetas: Array) -> Array:
        points = np.array(thetas, dtype=float)
        for support in (Support.POSITIVE, Support.UNIT):
            points[:, self._where(support)] = support.unconstrain(thetas[:, self._where(support)])
        for i, _ in self._rising:
            points[:, i] = np.log(thetas[:, i] - thetas[:, i - 1])
        return points

    def log_prior(self, points: Array, thetas: Array, jacobian: bool) -> Array:
        residuals = self.gaussian[:, -2] - thetas @ self.gaussian[:, :-2].T
        value = self.gaussian[:, -1].sum() - (residuals**2).sum(axis=1) / 2
        for terms, at in self._groups:
            value += terms.log_density(thetas[:, at]).sum(axis=1)
        if len(self.scaled):
            own, _, variances = self._scaled_parts(thetas)
            value -= (np.log(2 * math.pi * variances) + thetas[:, own] ** 2 / variances).sum(1) / 2
        for support in (Support.POSITIVE, Support.UNIT) if jacobian else ():
            value += support.log_jacobian(points[:, self._where(support)]).sum(axis=1)
        for i, _ in self._rising if jacobian else ():
            value += points[:, i]
        return np.asarray(value)

    def gradients(self, thetas: Array, by_theta: Array, jacobian: bool) -> Array:
        """Of the log posterior by u, given `by_theta`, those of the log-likelihood by θ."""
        rows = self.gaussian[:, :-2]
        gradients = by_theta + (self.gaussian[:, -2] - thetas @ rows.T) @ rows
        for terms, at in self._groups:
            gradients[:, at] += terms.slope(thetas[:, at])
        if len(self.scaled):
            own, of_scale, variances = self._scaled_parts(thetas)
            gradients[:, own] -= thetas[:, own] / variances
            by_variance = (thetas[:, own] ** 2 / variances - 1) / variances
            by_scale = by_variance * self.scaled[:, 3] * thetas[:, of_scale]
            np.add.at(gradients.T, of_scale, by_scale.T)
        at = self._where(Support.POSITIVE)
        gradients[:, at] = gradients[:, at] * thetas[:, at] + jacobian
        at = self._where(Support.UNIT)
        unit = thetas[:, at]
        gradients[:, at] = gradients[:, at] * unit * (1 - unit) + jacobian * (1 - 2 * unit)
        for i, _ in reversed(self._rising):
            gradients[:, i - 1] += gradients[:, i]
            gradients[:, i] = gradients[:, i] * (thetas[:, i] - thetas[:, i - 1]) + jacobian
        return np.asarray(gradients)

    def split(self, thetas: Array) -> Parameters:
        return {
            block.name: thetas[:, place].reshape(len(thetas), *block.shape)
            for block, place in zip(self.blocks, self._places, strict=True)
        }

    def start(self, theta: Array, axes: Array) -> "DensePreconditioner":
        """Turn a guess at θ and its spread into one for u. A value out of range is moved in."""
        from posterity.densities.preconditioners import DensePreconditioner

        point, axes = np.array(theta, dtype=float), np.array(axes, dtype=float)
        for i in np.flatnonzero(self._supports):
            support, spread = Support(self._supports[i]), np.linalg.norm(axes[i])
            if not support.bounds[0] < point[i] < support.bounds[1]:
                point[i] = min(spread, 0.5) if point[i] <= 0 else 1 - min(spread, 0.5)
            point[i] = support.unconstrain(point[i])
            axes[i] /= max(spread, np.exp(support.log_jacobian(point[i])))
        for at, _ in self._rising:
            point[at] = math.log(gap := theta[at] - theta[at - 1])
            axes[at] /= max(np.linalg.norm(axes[at]), gap)
        return DensePreconditioner(point, axes)
