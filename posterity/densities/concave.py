"""A log density that is concave in many coefficients, in matrix products over several points."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np

from posterity.densities.preconditioners import DensePreconditioner
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_CELLS_AT_ONCE = 2**18


@struct
class ConcaveRows:
    """A likelihood that sees θ, a flattened (D, F) matrix, through K predictors x·θ·basis.

    Both functions take the predictors (S, K, rows), which they may overwrite, and those rows.
    """

    x: Array
    basis: Array
    slopes: Callable[[Array, slice], Array]
    """Of the log-likelihood, in the predictors' own precision."""
    curvatures: Callable[[Array, slice], Array]
    """(rows, K, K): minus its second derivatives, averaged over the points."""


@struct
class Concave:
    """Those rows, under the prior −½‖root·θ − target‖²."""

    rows: ConcaveRows
    root: Array
    target: Array

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        """The columns, made orthonormal so that single precision suffices, and their triangle."""
        columns, triangle = np.linalg.qr(self.rows.x)
        return columns, triangle

    def _on_whitened(self, thetas: Array) -> Array:
        """(S, F, rank): the coefficients of those columns."""
        coef = thetas.reshape(len(thetas), -1, len(self.rows.basis))
        return np.asarray(np.tensordot(coef, self._whitened[1], (1, 1)))

    def precision(self, points: Array, axes: Array) -> Array:
        """Minus the Hessian along these axes, averaged over the points."""
        x, basis = self._whitened[0], self.rows.basis
        coef, (free, size) = basis.T @ self._on_whitened(points), (len(basis), x.shape[1])
        found = np.zeros((free, size, free, size))
        for at in blocks(len(x), _CELLS_AT_ONCE // (basis.shape[1] * max(len(points), free))):
            weights = basis @ self.rows.curvatures(coef @ x[at].T, at) @ basis.T
            for a, b in itertools.combinations_with_replacement(range(free), 2):
                found[a, :, b] += x[at].T * weights[:, a, b] @ x[at]
                found[b, :, a] = found[a, :, b]
        moved, prior = self._on_whitened(axes.T).reshape(axes.shape[1], -1), self.root @ axes
        return np.asarray(moved @ found.reshape(free * size, -1) @ moved.T + prior.T @ prior)

    def rough_gradients(self, around: DensePreconditioner) -> Callable[[Array], Array]:
        """By z, for each row of z, in single precision. That is twice as quick."""
        prior, rows = self.root @ around.axes, self.rows
        centre = self._on_whitened(around.shift[None])
        moved = self._on_whitened(around.axes.T).reshape(len(around.shift), -1)
        parts = self._whitened[0], rows.basis, centre, prior.T @ prior, moved
        x, basis, centre, bend, moved = (part.astype(np.float32) for part in parts)
        pull, across = (self.target - self.root @ around.shift) @ prior, np.ascontiguousarray(x.T)

        def gradients(z: Array) -> Array:
            z = z.astype(np.float32)
            coef = basis.T @ (centre + (z @ moved).reshape(len(z), *centre.shape[1:]))
            flat, total = coef.reshape(-1, x.shape[1]), np.zeros_like(coef)
            for at in blocks(len(x), _CELLS_AT_ONCE // max(flat.shape)):
                slopes = rows.slopes((flat @ across[:, at]).reshape(*coef.shape[:2], -1), at)
                total += (slopes.reshape(len(flat), -1) @ x[at]).reshape(coef.shape)
            return np.asarray(pull + ((basis @ total).reshape(len(z), -1) @ moved.T - z @ bend))

        return gradients
