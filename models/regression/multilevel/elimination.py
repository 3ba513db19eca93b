"""Factor ZᵀWZ + Σ⁻¹ by blocks, for many covariances Σ at once, in NumPy.

Arrays over the lead's levels have the shape (S, K, K, levels), so that every step runs along them.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from posterity.models.regression.multilevel.cross_products import (
    Arrangement,
    CrossProducts,
    Matrix,
    as_dense,
    block_diagonal,
    compact,
)
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import cholesky_in_place, solve_lower

_MOST_TABULATED = 30_000_000
_MOST_BATCHED = 64  # past this size, one LAPACK call for each matrix is quicker
_CELLS_AT_ONCE = 2**16


class Elimination:
    """Levels with equal blocks, such as intercepts with as many rows, form one pool."""

    def __init__(self, arrangement: Arrangement, products: CrossProducts, *, reused: bool) -> None:
        self.arrangement, self.products = arrangement, products
        levels, self.width, _ = products.lead.shape
        blocks = products.lead.reshape(levels, self.width**2)
        self._pool: Array | slice = slice(None)
        self._counts, self._table = np.ones(levels), None
        if reused and levels:
            distinct, pool = np.unique(blocks, axis=0, return_inverse=True)
            if 2 * len(distinct) <= levels:
                blocks, self._pool, self._counts = distinct, pool, np.bincount(pool).astype(float)
            self._table = self._tabulated()
        self._blocks = np.ascontiguousarray(blocks.T)

    def _tabulated(self) -> Matrix | None:
        """The Schur complement is linear in each pool's V. This is that map, if it fits memory."""
        coupling = sparse.coo_array(self.products.coupling)
        (levels, width, _), size, pools = (
            self.products.lead.shape,
            coupling.shape[1],
            len(self._counts),
        )
        level, column = np.divmod(coupling.row.astype(np.int64), width)
        if min((np.bincount(level) ** 2).sum(), pools * (width * size) ** 2) > _MOST_TABULATED:
            return None
        places, pool = column * size + coupling.col, self.by_level(np.arange(pools))[level]
        by_level = sparse.csr_array((coupling.data, (level, places)), (levels, width * size))
        by_pool = (coupling.data, (pool * width * size + places, level))
        sums = (sparse.csr_array(by_pool, (pools * width * size, levels)) @ by_level).tocoo()
        pool, i, a = np.unravel_index(sums.row, (pools, width, size))
        j, b = np.divmod(sums.col.astype(np.int64), size)
        at, lower = ((i * width + j) * pools + pool, a * size + b), a >= b
        cells = -sums.data[lower], (at[1][lower], at[0][lower])
        table = compact(sparse.coo_array(cells, (size**2, width**2 * pools)))
        return table.tocsc() if sparse.issparse(table) else table

    @property
    def cost(self) -> float:
        """Of one factorisation, in array cells."""
        size, coupling = len(self.products.rest), self.products.coupling
        schur = coupling.size * size / 8 if self._table is None else self._table.size / 4
        return float(4 * self.width * self._blocks.size + schur + size**2 * (2 + size / 100))

    def batch(self, with_effects: bool) -> int:
        """How many covariances to factor at once, so that the arrays stay in the cache."""
        lead = self.products.lead.size if with_effects else self._blocks.size
        return max(_CELLS_AT_ONCE // (lead + self.products.rest.size), 1)

    def factor(self, roots: list[Array], corner: Array | None = None) -> "Factor":
        """`roots` has each term's Λ (S, K, K). `corner` (S, C, C) is added to the dense columns."""
        count, width, lead = len(roots[0]), self.width, self.arrangement.lead
        root = np.ones((count, 1, 1)) if lead is None else roots[lead]
        both = np.einsum("sia,sjb->sabij", root, root).reshape(count, width**2, width**2)
        inner = (both @ self._blocks).reshape(count, width, width, -1)
        determinants = _invert_root_in_place(inner)
        spread = (root @ inner.reshape(count, width, -1)).reshape(inner.shape)
        schur = self._lead_share(np.einsum("siag,sjag->sijg", spread, spread))
        schur += self.products.rest
        log_det = np.log(determinants) @ self._counts
        for t, place in self.arrangement.places.items():
            # An upper triangle needs no pivoting, which could underflow to a singular matrix.
            inverse = np.linalg.inv(_invertible(roots[t]).mT).mT
            at = np.arange(place.start, place.stop).reshape(-1, inverse.shape[1])
            schur[:, at[:, :, None], at[:, None]] += (inverse.mT @ inverse)[:, None]
            log_det += len(at) * np.log(np.diagonal(roots[t], 0, 1, 2) ** 2).sum(axis=1)
        if corner is not None:
            schur[:, -corner.shape[1] :, -corner.shape[1] :] += corner
        return Factor(self, spread, _cholesky(schur), log_det)

    def _lead_share(self, covariances: Array) -> Array:
        """−CᵀVC. Only its lower triangle is sure to be filled in."""
        count, coupling = len(covariances), self.products.coupling
        shape = count, *self.products.rest.shape
        if self._table is not None:
            flat = covariances.reshape(count, -1)
            if sparse.issparse(self._table):
                return np.ascontiguousarray((self._table @ flat.T).T).reshape(shape)
            return np.asarray(flat @ self._table.T).reshape(shape)
        if not coupling.shape[0]:
            return np.zeros(shape)
        each = np.ascontiguousarray(-self.by_level(covariances).transpose(0, 3, 1, 2))
        return np.array([as_dense(coupling.T @ (block_diagonal(v) @ coupling)) for v in each])

    def by_level(self, by_pool: Array) -> Array:
        return by_pool[..., self._pool]


@dataclass(frozen=True, eq=False)
class Factor:
    """S factorisations. One that failed is NaN."""

    elimination: Elimination
    spread: Array
    """(S, K, K, pools): roots of each lead level's V, its covariance given the rest."""
    lower: Array
    """(S, M, M): the Cholesky factor of the Schur complement, in its lower triangle."""
    _log_det: Array

    @property
    def _pivots(self) -> Array:
        return np.diagonal(self.lower, 0, 1, 2)

    def log_det(self, with_columns: bool) -> Array:
        """log |I + ΛᵀZᵀWZΛ|, and if wanted the Schur complement's for the dense columns."""
        end = -1 if with_columns else self.elimination.arrangement.rest_size
        return np.asarray(self._log_det + 2 * np.log(self._pivots[:, :end]).sum(axis=1))

    @property
    def residual(self) -> Array:
        """What is left of the right-hand side's square."""
        return self._pivots[:, -1] ** 2

    def rest(self, which: Array, noise: Array | float = 0.0) -> Array:
        """(R, M − 1): solutions of the factorisations `which`. `noise` makes them draws."""
        right, size = self.lower[which, -1, :-1] + noise, self.lower.shape[1] - 1
        if size < _MOST_BATCHED:
            lower = self.lower[which]
            for i in reversed(range(size)):
                right[:, i] /= lower[:, i, i]
                right[:, :i] -= right[:, i, None] * lower[:, i, :i]
            return np.asarray(right)
        padded = np.pad(right, ((0, 0), (0, 1)))
        for s in np.unique(which):
            right[which == s] = solve_lower(self.lower[s], padded[which == s].T, True)[:-1].T
        return np.asarray(right)

    def lead(self, which: Array, rest: Array, noise: Array | float = 0.0) -> Array:
        """(R, J·K), given the rest. `noise` is (R, K, J)."""
        elimination = self.elimination
        right = np.column_stack([-rest, np.ones(len(rest))]) @ elimination.products.coupling.T
        right = np.ascontiguousarray(right.reshape(len(rest), -1, elimination.width).mT)
        spread = elimination.by_level(self.spread[which])
        standard = np.einsum("riaj,rij->raj", spread, right) + noise
        return np.einsum("riaj,raj->rij", spread, standard).mT.reshape(len(rest), -1)  # type: ignore[no-any-return]

    def variances(self, lead: Matrix, rest: Matrix) -> Array:
        """Of each row's combination of the unknowns, under the first factorisation."""
        elimination, rest = self.elimination, np.pad(as_dense(rest), ((0, 0), (0, 1)))
        own = np.zeros(len(rest))
        if lead.shape[1]:
            root = block_diagonal(elimination.by_level(self.spread[0]).transpose(2, 0, 1).copy())
            half = lead @ root
            own, rest = (half**2).sum(axis=1), rest - half @ root.T @ elimination.products.coupling
        return np.asarray(own + (solve_lower(self.lower[0], rest.T)[:-1] ** 2).sum(axis=0))


def _invert_root_in_place(a: Array) -> Array:
    """From A (S, K, K, G) to an upper triangle U with UUᵀ = (I + A)⁻¹. Return |I + A|."""
    width, determinants = a.shape[1], np.ones(a[:, 0, 0].shape)
    for j in range(width):
        pivot = a[:, j, j] + 1
        determinants *= pivot
        a[:, j, j] = inverse = 1 / np.sqrt(pivot, out=pivot)
        # The lower triangle becomes Cholesky's L, from which this column of L⁻ᵀ follows.
        for i in range(j):
            a[:, i, j] = -inverse * np.einsum("smg,smg->sg", a[:, i, i:j], a[:, j, i:j])
        a[:, j, :j] = 0
        a[:, j + 1 :, j] *= inverse[:, None]
        for i in range(j + 1, width):
            a[:, i, j + 1 : i + 1] -= a[:, i, j, None] * a[:, j + 1 : i + 1, j]
    return determinants


def _invertible(roots: Array) -> Array:
    """One that has overflowed or vanished already has a log determinant that is not finite."""
    diagonal = np.abs(np.diagonal(roots, 0, 1, 2))
    usable = ((diagonal > 0) & (diagonal < np.inf)).all(axis=1)
    return np.where(usable[:, None, None], roots, np.nan * np.eye(roots.shape[1]))


def _cholesky(matrices: Array) -> Array:
    if matrices.shape[1] <= _MOST_BATCHED:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    for matrix in matrices:
        try:
            cholesky_in_place(matrix)
        except np.linalg.LinAlgError:
            matrix[:] = np.nan
    return matrices
