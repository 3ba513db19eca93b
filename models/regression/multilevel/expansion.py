"""The mode of the coefficients and effects given the other parameters, and the curvature there.

x is the PyMC model's unconstrained vector: the `Space`, then the effects. Its outer parameters are
the family's and the scales. Moves δ are ordered as outer, fixed, effects, and the fixed ones are
in whitened units, so that no column's origin costs digits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from posterity.core.data import Data
from posterity.densities.space import Space
from posterity.models.regression.multilevel.by_rows import ByRows
from posterity.models.regression.multilevel.cross_products import (
    Matrix,
    as_dense,
    block_diagonal,
    diagonal_blocks,
    indicators,
)
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.random import Random
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import checkpoint

_FEW_LEVELS = 100
_NEWTON_STEPS, _HALVINGS, _CONVERGED_GAIN = 30, 30, 1e-3
_GRADIENT_STEPS, _SOLVED = 500, 1e-8
_STEP, _FIXED_STEP = 1e-4, 0.1


@dataclass(frozen=True, eq=False)
class Joint:
    """The posterior over x, in NumPy."""

    data: Data
    by_rows: ByRows
    fixed: tuple[Fixed, ...]
    """One for each predictor."""
    random: Random
    space: Space
    axes: Array
    """From the head of δ to the head of x."""

    @cached_property
    def family_size(self) -> int:
        return sum(len(block.priors) for block in self.by_rows.family.blocks)

    @property
    def outer_size(self) -> int:
        return self.family_size + len(self.random.scales.inferred)

    @cached_property
    def places(self) -> list[Array]:
        """Of each term's effects, in x and in δ alike."""
        ends = self.space.size + np.cumsum([0, *(term.size for term in self.random.scales.pieces)])
        return list(map(np.arange, ends[:-1], ends[1:]))

    @cached_property
    def large(self) -> list[int]:
        """The groups with many levels, smallest first. The other terms are treated as dense."""
        terms = self.data.layout.random
        many = (t for t, e in enumerate(terms) if not e.is_smooth and len(e.levels) > _FEW_LEVELS)
        return sorted(many, key=lambda t: terms[t].size)

    @cached_property
    def z(self) -> Matrix:
        pairs = zip(self.data.layout.random, self.data.rows.random, strict=True)
        each = [indicators(*pair, self.by_rows.parameters) for pair in pairs]
        return sparse.hstack(each, format="csr")

    def free(self, heads: Array) -> Parameters:
        """The variables of the `Space` at each row, with the coefficients."""
        found = self.space.split(self.space.constrain(heads))
        return {**found, **self.fixed[0].derive(self.data, found)}

    def without_effects(self, free: Parameters) -> Array:
        """The predictors, end to end, for each draw."""
        first, *others = (term.value(free, self.data.rows) for term in self.fixed)
        return np.hstack([first + self.data.rows.offset, *others])

    def moved(self, x: Array, delta: Array) -> Array:
        size = self.space.size
        return np.asarray(x + np.concatenate([self.axes @ delta[:size], delta[size:]]))


class Point:
    """The log density at one x, without the terms that only outer parameters change."""

    def __init__(self, joint: Joint, x: Array) -> None:
        checkpoint()
        space = joint.space
        self.joint, self.x, head = joint, x, x[None, : space.size]
        self.free = joint.free(head)
        self.eta = joint.without_effects(self.free)[0] + joint.z @ x[space.size :]
        total, self.slopes = joint.by_rows.at(self.eta, self.free)
        roots = joint.random.scales.triangles(self.free, 1)
        inverses = [np.linalg.pinv(root[0], rcond=0) for root in roots]
        self.precisions = [inverse.T @ inverse for inverse in inverses]
        """Σ⁻¹ of each term."""
        self.shrinkage = np.zeros(len(x))
        """Σ⁻¹b, which the data's pull on the effects equals at the mode."""
        for at, precision in zip(joint.places, self.precisions, strict=True):
            self.shrinkage[at] = (x[at].reshape(-1, len(precision)) @ precision).ravel()
        total += space.log_prior(head, space.constrain(head), jacobian=True)[0]
        self.value = float(total - self.shrinkage @ x / 2)


class Expansion:
    """At a point: the information in δ, and the same with the large groups integrated out.

    It leaves out the effects' own priors, and the negative curvature of any row.
    """

    def __init__(self, point: Point) -> None:
        joint, self.point = point.joint, point
        self.large = np.concatenate([np.empty(0, int), *(joint.places[t] for t in joint.large)])
        self.head = np.setdiff1d(np.arange(len(point.x)), self.large)
        self.information, self.gradient, self.powers = _derivatives(point)
        by_large = self.information[self.large]
        coupling = as_dense(by_large[:, self.head])
        priors = [self.prior_precision(t) for t in joint.large]
        self._large = by_large[:, self.large] + _diagonal(priors)
        self._guess = _diagonal(
            [self.covariances(t, self.information[joint.places[t]]) for t in joint.large]
        )
        self.response = self._solve_large(coupling)
        """How far the large groups' effects fall for each unit that the head of δ rises."""
        self.schur = (
            as_dense(self.information[self.head][:, self.head]) - coupling.T @ self.response
        )

    def prior_precision(self, term: int) -> Matrix:
        precision = self.point.precisions[term]
        levels = len(self.point.joint.places[term]) // len(precision)
        return block_diagonal(np.repeat(precision[None], levels, axis=0))

    def own_blocks(self, term: int, rows: Matrix) -> Array:
        """From the term's rows of an information matrix."""
        square = rows[:, self.point.joint.places[term]]
        return semidefinite(diagonal_blocks(square, len(self.point.precisions[term])))

    def covariances(self, term: int, rows: Matrix) -> Matrix:
        precisions = self.own_blocks(term, rows) + self.point.precisions[term]
        return block_diagonal(np.linalg.inv(precisions))

    def _solve_large(self, right: Array) -> Array:
        """By conjugate gradients on each column. One large group takes a single step."""
        solution, residual = np.zeros(right.shape), right.copy()
        direction = self._guess @ residual
        size = first = (residual * direction).sum(axis=0)
        for _ in range(_GRADIENT_STEPS):
            checkpoint()
            if not (size > _SOLVED**2 * first).any():
                break
            image = self._large @ direction
            step = size / ((direction * image).sum(axis=0) + 1e-300)
            solution += step * direction
            residual -= step * image
            guess, before = self._guess @ residual, size
            size = (residual * guess).sum(axis=0)
            direction = guess + size / (before + 1e-300) * direction
        return solution

    def in_head(self, term: int) -> Array:
        return np.searchsorted(self.head, self.point.joint.places[term])

    def newton_step(self) -> Array:
        joint, precision = self.point.joint, self.schur.copy()
        for t in set(range(len(joint.places))) - set(joint.large):
            precision[np.ix_(self.in_head(t), self.in_head(t))] += self.prior_precision(t).toarray()
        by_large, inner = self.gradient[self.large], slice(joint.outer_size, None)
        reduced = self.gradient[self.head] - by_large @ self.response
        step = np.zeros(len(self.gradient))
        step[self.head[inner]] = np.linalg.solve(precision[inner, inner], reduced[inner])
        step[self.large] = self._solve_large(by_large[:, None])[:, 0]
        step[self.large] -= self.response @ step[self.head]
        return step


def at_mode(joint: Joint, x: Array) -> Expansion:
    """Damped Newton steps from x, with its outer parameters held."""
    expansion = Expansion(Point(joint, x))
    for _ in range(_NEWTON_STEPS):
        step, point = expansion.newton_step(), expansion.point
        if not step @ expansion.gradient > _CONVERGED_GAIN:
            break
        trials = (Point(joint, joint.moved(point.x, step / 2**i)) for i in range(_HALVINGS))
        if (better := next((t for t in trials if t.value > point.value), None)) is None:
            break
        expansion = Expansion(better)
    return expansion


def semidefinite(matrices: Array) -> Array:
    if matrices.shape[-1] == 1:
        return np.maximum(matrices, 0)
    scales = np.sqrt(np.abs(np.diagonal(matrices, 0, -2, -1)))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(matrices / scales / scales.mT)
    return np.asarray(
        scales * vectors * np.maximum(values, 0)[..., None, :] @ (scales * vectors).mT
    )


def _diagonal(matrices: list[Matrix]) -> Matrix:
    return sparse.block_diag(matrices, format="csr") if matrices else sparse.csr_array((0, 0))


def _derivatives(point: Point) -> tuple[Matrix, Array, Array]:
    """The information, the gradient, and the powers of γ, for each entry of δ."""
    joint, space, z = point.joint, point.joint.space, point.joint.z
    head, outer, by_rows = point.x[: space.size], joint.outer_size, joint.by_rows
    fixed_axes = joint.axes[:, outer:].T
    up, down = (joint.free(head + side * _FIXED_STEP * fixed_axes) for side in (1, -1))
    x = joint.without_effects(up).T - joint.without_effects(down).T
    x /= 2 * _FIXED_STEP

    def prior_slopes(heads: Array) -> Array:
        slopes = space.gradients(space.constrain(heads), np.zeros(heads.shape), jacobian=True)
        return slopes @ fixed_axes.T

    # Whole steps smooth over a prior's kink.
    prior = (prior_slopes(head - fixed_axes) - prior_slopes(head + fixed_axes)) / 2
    prior = semidefinite((prior + prior.T) / 2) + 1e-10 * np.eye(len(prior))
    weights = by_rows.weights(point.eta, point.free)

    # How the rows' slopes and curvatures follow each of the family's parameters.
    falls, powers = np.zeros((len(x), outer)), np.zeros(space.size)
    for i in range(joint.family_size):
        ends = [joint.free((head + side * _STEP * joint.axes[:, i])[None]) for side in (-1, 1)]
        falls[:, i] = np.subtract(*(by_rows.at(point.eta, each)[1] for each in ends)) / (2 * _STEP)
        ends = [joint.free((head + side * 0.1 * joint.axes[:, i])[None]) for side in (-1, 1)]
        totals = [by_rows.weights(point.eta, each).sum() for each in ends]
        powers[i] = np.nan_to_num(np.log(totals[1] / totals[0]) / 0.2, posinf=0, neginf=0)
    columns = np.hstack([falls, x * weights[:, None]])
    corner, side = np.zeros((space.size, space.size)), sparse.csr_array(z.T @ columns)
    corner[outer:] = x.T @ columns
    corner[outer:, outer:] += prior
    corner[:outer] = corner[:, :outer].T
    effects = z.T @ (sparse.diags_array(weights) @ z)
    information = sparse.block_array([[sparse.csr_array(corner), side.T], [side, effects]])
    by_fixed = point.slopes @ x + prior_slopes(head[None])[0]
    gradient = np.concatenate([np.zeros(outer), by_fixed, point.slopes @ z]) - point.shrinkage
    return information.tocsr(), gradient, powers
