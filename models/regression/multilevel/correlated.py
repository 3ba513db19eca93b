"""`integrated`, where the noise is correlated.

With U = [Z, Φ, y], the matrix is UᵀR⁻¹U + Q(θ). R⁻¹ is a sum of fixed pieces P times coefficients,
as Q is. So each UᵀPU is made once, and σ² is 1.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.multilevel.integrated import Integrated, known_sds
from posterity.models.regression.multilevel.known_scales import KnownScales
from posterity.models.regression.noise.correlation import Correlation
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.sparsity import Pattern
from posterity.numerics.structs import struct

if TYPE_CHECKING:
    from posterity.models.regression.multilevel.assembly import Assembly

MOST_PRODUCTS = 10_000_000
_PIECE_COST = 20  # of its coefficient, in multiplications
_FEW_PIECES = 20
_MOST_INFLATION = 100  # of a coefficient's sd by earlier columns. Its square is lost to rounding


@struct
class Correlated(Integrated):
    """A row of `thetas` is the terms' θ, the noise's, and then 1."""

    correlation: Correlation

    @property
    def noise(self) -> Correlation:
        return self.correlation

    @property
    def _padding(self) -> float:
        return 1.0

    @property
    def _largest(self) -> float:
        """Rounding is caught by `assembly`, which holds each pivot to each piece's entry."""
        return 0.0

    def thetas(self, free: Parameters, count: int) -> Array:
        own = self.latent.thetas(free, count), self.correlation.thetas(free, count)
        return np.hstack([*own, np.ones((count, 1))])

    @cached_property
    def _is_thin(self) -> Array:
        """Columns that are mostly 0, such as a visit's. Each touches few of many pieces."""
        x, own = self.linear.data.rows.x, np.diag(self._pooled_fit()[1])
        is_distinct = np.abs(own) * np.linalg.norm(x, axis=0) < _MOST_INFLATION * self.rough_sd
        has_many = self.correlation.piece_count > _FEW_PIECES
        return np.asarray(has_many & is_distinct & (np.count_nonzero(x, axis=0) < 0.6 * len(x)))

    @cached_property
    def pooled(self) -> tuple[Array, Array]:
        """Thin columns are only scaled, which keeps their zeros, and the axes triangular."""
        centre, axes = self._pooled_fit()
        return centre, np.where(self._is_thin, np.diag(np.diag(axes)), axes)

    @cached_property
    def residuals(self) -> Array:
        """From the pooled fit, in the order of the keys."""
        rows = self.linear.data.rows
        found = (rows.response - rows.offset - rows.x @ self.pooled[0]) / known_sds(rows)
        return np.asarray(found[self.correlation.fitted[1]])

    @cached_property
    def pieces(self) -> Entries:
        """One triangle of each UᵀPU."""
        rows, order, size = self.linear.data.rows, self.correlation.fitted[1], self._size
        scales = 1 / known_sds(rows)[order, None]
        designs = [*(z for _, z in self.system.designs), rows.x @ self.pooled[1]]
        parts = [*(z[order] * scales for z in designs), self.residuals[:, None]]
        is_dense = np.repeat([not sparse.issparse(z) for z in parts], [z.shape[1] for z in parts])
        is_dense[self.latent.count : -1], fixed = ~self._is_thin, parts[-2]
        parts[-2:-1] = fixed[:, ~self._is_thin], sparse.csr_array(fixed[:, self._is_thin])
        dense = np.hstack([z for z in parts if not sparse.issparse(z)])
        thin = sparse.hstack(list(filter(sparse.issparse, parts)), "csr")
        at = np.arange(size)
        found = _products(self.correlation, dense, at[is_dense], thin, at[~is_dense])
        each = ([part.ravel() for part in np.broadcast_arrays(*own)] for own in found)
        return Entries(*map(np.concatenate, zip(*each, strict=True)))

    @property
    def _size(self) -> int:
        return self.latent.count + len(self.pooled[0]) + 1

    def _summed(self, values: Array) -> Sparse:
        """The matrix with a value for each entry of the pieces."""
        row, column = self.pieces[:2]
        half = sparse.csr_array((values / (1 + (row == column)), (row, column)), (self._size,) * 2)
        return half + half.T

    def coefficients(self, theta: Array) -> tuple[Array, float]:
        """Those of the pieces, and log|R⁻¹|."""
        noise, found = self.correlation, np.zeros(self.correlation.piece_count)
        own = theta[len(self.latent.hyperparameters) : -1]
        return found, noise.precision(own, noise.constants, found)

    @cached_property
    def products(self) -> Sparse:
        """B, if the noise's θ is known."""
        coefficients = self.coefficients(self.thetas({}, 1)[0])[0]
        return self._summed(self.pieces.factor * coefficients[self.pieces.which]) + self._corner

    @property
    def _corner(self) -> Sparse:
        return sparse.csr_array(([self._padding], ([self._size - 1],) * 2))

    @cached_property
    def _patterned(self) -> tuple[Pattern, Array]:
        """No θ changes the constraints or the padding."""
        links = self._summed(np.ones(len(self.pieces.row)))
        pattern, entries = self.system.patterned(links, self.system.interior)
        return pattern, entries - pattern.entries(links - self._corner)

    @cached_property
    def cost(self) -> float:
        return super().cost + 4 * len(self.pieces.row) + _PIECE_COST * self.correlation.piece_count

    @cached_property
    def assembly(self) -> "Assembly":
        plain, own = super().assembly, self.pieces
        own = own._replace(which=own.which + plain.coefficient_count)
        entries = Entries(*map(np.append, plain.entries, own))
        return replace(plain, entries=entries, noise=self.correlation)

    def log_det(self, theta: Array) -> float:
        return super().log_det(theta) + self.coefficients(theta)[1]


def _products(
    noise: Correlation, dense: Array, dense_at: Array, thin: Sparse, thin_at: Array
) -> Iterator[Entries]:
    """For U's dense and sparse columns, which are those of the unknowns at these positions."""
    count, width = dense.shape
    low, high = np.tril_indices(width)
    _refuse_many(noise, total := noise.piece_count * len(low))
    row, column, which, factor = np.broadcast_arrays(*noise.pieces)
    factor = np.tile(factor / (1 + (row == column)), 2)
    # Every piece's rows that are not 0, stacked.
    keys, places = np.unique(np.r_[row, column] + count * np.tile(which, 2), return_inverse=True)
    stack = sparse.csr_array((factor, (places, np.r_[column, row])), (len(keys), count))
    piece, own = np.divmod(keys, count)

    left, ends = stack @ dense, np.flatnonzero(np.diff(piece)) + 1
    each = zip(np.split(left, ends), np.split(own, ends), strict=True)
    squares = np.array([(part.T @ dense[at])[low, high] for part, at in each])
    yield Entries(dense_at[low], dense_at[high], np.arange(len(squares))[:, None], squares)

    cells = sparse.coo_array(stack @ thin)
    keys, places = np.unique(piece[cells.row] * len(thin_at) + cells.col, return_inverse=True)
    _refuse_many(noise, total + len(keys) * (width + 1))
    left = sparse.csr_array((cells.data, (places, own[cells.row])), (len(keys), count))
    piece, effect = np.divmod(keys, max(len(thin_at), 1))
    yield Entries(thin_at[effect, None], dense_at, piece[:, None], left @ dense)
    cells = sparse.coo_array(left @ thin)
    at, other, values = (v[effect[cells.row] >= cells.col] for v in (*cells.coords, cells.data))
    yield Entries(thin_at[effect[at]], thin_at[other], piece[at], values)


def _refuse_many(noise: Correlation, count: int) -> None:
    if count > MOST_PRODUCTS:
        raise InputError(
            f"{noise.spec.name} needs {count:,} cross products of the terms, over its distinct "
            f"gaps or patterns of visits, and the limit is {MOST_PRODUCTS:,}. Round the times to "
            "whole steps, or use fewer terms or visits."
        )


@struct
class KnownCorrelation(KnownScales):
    model: Correlated

    def forecast(self, rows: Rows) -> NormalPredictive:
        """A row's mean is its η, plus weights times its neighbours' y − η."""
        noise, scales = self.model.correlation, known_sds(rows)
        (maps, mean, left), keys = self.linear_parts(rows), noise.keys(rows)
        known, order = noise.fitted
        (own,) = noise.conditionals(noise.thetas({}, 1), known, keys, later=True)
        for places, weights in zip(own.places, own.weights, strict=True):
            seen = noise.data.rows.take(order[places])
            theirs, shift, _ = self.linear_parts(seen)
            weights = weights[0] * scales / known_sds(seen)  # noqa: PLW2901
            maps, mean = maps - theirs * weights[:, None], mean + weights * (seen.response - shift)
        moved, variance = self.moments_of(sparse.csr_array(maps))
        return NormalPredictive(
            (mean + moved)[None], own.variance * scales**2, (variance + left)[None]
        )
