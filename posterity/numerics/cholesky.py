"""The Cholesky factor of a precision matrix: by QDLDL where it is sparse, and LAPACK elsewhere."""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.lapack import solve_lower
from posterity.numerics.threads import blocks

_CELLS_AT_ONCE = 2**20
LEAST_PIVOT = 1e-12
"""Of its entry on the diagonal. A smaller one is mostly rounding."""


class Factor:
    """Of a symmetric A. It raises `LinAlgError` unless A is positive definite.

    The `interior` unknowns are eliminated first, in a fill-reducing order. The others form a
    border, whose Schur complement is dense. Each method takes a vector, or a matrix of columns.

    With `constraints`, A acts only on the vectors that are orthogonal to those rows. They are
    orthonormal, and each lies within the interior or within the border. A need be definite only on
    those vectors, if fixing each constraint's last unknown would make it so on all.

    >>> factor = Factor(sparse.diags_array([4.0] * 5), interior=np.arange(3))
    >>> factor.solve(np.ones(5)).tolist(), round(factor.log_det, 3)
    ([0.25, 0.25, 0.25, 0.25, 0.25], 6.931)
    """

    def __init__(self, matrix: Sparse, interior: Array, constraints: Sparse | None = None) -> None:
        matrix = sparse.csr_array(matrix)
        if not np.isfinite(matrix.data).all():
            raise np.linalg.LinAlgError("The matrix is not finite.")
        self._interior, self._border = interior, np.delete(np.arange(matrix.shape[0]), interior)
        self._is_free = constraints is None
        inner, own = matrix[interior][:, interior], _on(constraints, interior)
        pins = _pins(inner, own)
        self._sparse = SparseLDL(inner + pins.T @ pins)
        self._pinned = _Kriged(self._sparse, inner, own) if own.nnz else self._sparse
        self._inner = _Kriged(self._pinned, inner, pins, own) if own.nnz else self._sparse
        self.noise_size = matrix.shape[0] + pins.shape[0]
        by_border = matrix[self._border]
        self._coupling, schur = by_border[:, interior], by_border[:, self._border].toarray()
        for at in blocks(len(schur), _CELLS_AT_ONCE // (len(interior) + 1)):
            schur[:, at] -= self._coupling @ self._inner.solve(self._coupling[at].toarray().T)
        if (own := _on(constraints, self._border)).nnz:
            schur += own.T @ own * np.diag(schur)[own.indices].mean()  # to be definite
        self._dense = _DenseCholesky(schur)
        self._outer = _Kriged(self._dense, schur, own) if own.nnz else self._dense

    @property
    def log_det(self) -> float:
        return self._inner.log_det + self._outer.log_det

    def solve(self, right: Array) -> Array:
        """A⁻¹·right"""
        alone = self._inner.solve(right[self._interior])
        return self._substituted(alone, right[self._border] - self._coupling @ alone)

    def sample(self, noise: Array) -> Array:
        """From `noise_size` standard normals to a draw from N(0, A⁻¹)."""
        alone = self._pinned.solve(self._sparse.root @ noise[self._interior])
        if isinstance(self._inner, _Kriged):
            alone += self._inner.released(noise[len(alone) + len(self._border) :])
        return self._substituted(alone, self._dense.root @ noise[self._border])

    def _substituted(self, alone: Array, reduced: Array) -> Array:
        """`alone` is the interior, if the border were 0."""
        found = np.empty((len(alone) + len(reduced), *alone.shape[1:]))
        found[self._border] = border = self._outer.solve(reduced)
        found[self._interior] = alone - self._inner.solve(self._coupling.T @ border)
        return found

    def variances(self, rows: Sparse) -> Array:
        """vᵀA⁻¹v for each sparse row v."""
        rows, found = sparse.csr_array(rows), np.empty(rows.shape[0])
        if not self._is_free:
            for at in blocks(len(found), _CELLS_AT_ONCE // rows.shape[1]):
                own = rows[at].toarray().T
                found[at] = (own * self.solve(own)).sum(axis=0)
            return found
        coupling = self._sparse.whitened(self._coupling)
        for at in blocks(len(found), _CELLS_AT_ONCE // (len(self._border) + self._sparse.depth)):
            inner = self._sparse.whitened(rows[at][:, self._interior])
            border = (rows[at][:, self._border] - inner @ coupling.T).toarray().T
            found[at] = (inner**2).sum(axis=1) + (solve_lower(self._dense.root, border) ** 2).sum(
                axis=0
            )
        return found


class _Solver(Protocol):
    log_det: float

    def solve(self, right: Array) -> Array: ...


class _DenseCholesky:
    def __init__(self, matrix: Array) -> None:
        self.root = np.linalg.cholesky(matrix)
        self.log_det = 2 * float(np.log(np.diag(self.root)).sum())

    def solve(self, right: Array) -> Array:
        return solve_lower(self.root, solve_lower(self.root, right), transposed=True)


def _on(constraints: Sparse | None, unknowns: Array) -> Sparse:
    """Those of the constraints that are on these unknowns."""
    if constraints is None:
        return sparse.csr_array((0, len(unknowns)))
    own = sparse.csr_array(constraints[:, unknowns])
    return own[np.diff(own.indptr) > 0]


def _pins(matrix: Sparse, constraints: Sparse) -> Sparse:
    """Rows E, for which EᵀE doubles the diagonal at each constraint's last unknown."""
    lasts = constraints.indices[constraints.indptr[1:] - 1]
    cells = np.abs(matrix.diagonal()[lasts]) ** 0.5, lasts, np.arange(len(lasts) + 1)
    return sparse.csr_array(cells, constraints.shape)


class _Kriged:
    """A solver corrected by kriging, so that `rows` times its solutions is 0 (Rue and Held).

    If it already keeps `constraints`, the rows are pins E, and EᵀE is taken out of its matrix.
    """

    def __init__(
        self, free: _Solver, matrix: Sparse, rows: Sparse, constraints: Sparse | None = None
    ) -> None:
        from scipy.sparse.csgraph import connected_components

        self._free, self._rows, count = free, rows, rows.shape[0]
        joins = rows if constraints is None else constraints
        # Constraints on parts of the matrix that are not joined share one solve.
        graph = sparse.block_array([[sparse.csr_array(matrix), joins.T], [joins, None]])
        parts, homes = np.split(connected_components(graph)[1], [matrix.shape[0]])
        turns, order = np.empty(count, dtype=int), np.argsort(homes, kind="stable")
        turns[order] = np.arange(count) - np.searchsorted(homes[order], homes[order])
        by_turn = sparse.csr_array((np.ones(count), (np.arange(count), turns)))
        solved = free.solve((rows.T @ by_turn).toarray())
        ones = sparse.eye_array(parts.max() + 1, format="csr")
        row, column = (ones[parts] @ ones[homes].T).nonzero()
        response = sparse.csr_array((solved[row, turns[column]], (row, column)), rows.T.shape)
        self._response = response if constraints is None else -response
        small = rows @ self._response
        self._small = SparseLDL(small if constraints is None else small + sparse.eye_array(count))
        self.log_det = free.log_det + self._small.log_det

    def solve(self, right: Array) -> Array:
        found = self._free.solve(right)
        return np.asarray(found - self._response @ self._small.solve(self._rows @ found))

    def released(self, noise: Array) -> Array:
        """What a draw gains when the pins are taken out."""
        return np.asarray(self._response @ self._small.solve(self._small.root @ noise))


class SparseLDL:
    """A[order][:, order] = (I + below)·diag(pivots)·(I + below)ᵀ"""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix
        self.below, self.pivots, self.order = matrix, np.empty(0), np.empty(0, dtype=int)
        if matrix.shape[0]:
            import qdldl

            try:
                self._solver = qdldl.Solver(sparse.triu(matrix, format="csc"), upper=True)
            except RuntimeError as error:
                raise np.linalg.LinAlgError(str(error)) from error
            below, self.pivots, self.order = self._solver.factors()
            self.below = sparse.csc_array(below)
        if not (self.pivots > LEAST_PIVOT * np.abs(matrix.diagonal()[self.order])).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.log_det = float(np.log(self.pivots).sum())

    def __reduce__(self) -> tuple[type, tuple[Sparse]]:
        return SparseLDL, (self.matrix,)  # QDLDL's own object cannot be pickled

    def solve(self, right: Array) -> Array:
        if not right.size:
            return right
        columns = np.ascontiguousarray(right.reshape(len(right), -1).T)
        return np.array(list(map(self._solver.solve, columns))).T.reshape(right.shape)

    @cached_property
    def root(self) -> Sparse:
        """R, with A = RRᵀ."""
        unit = sparse.csr_array(self.below + sparse.eye_array(len(self.order)))
        return (unit * np.sqrt(self.pivots)).tocsr()[np.argsort(self.order)]

    @cached_property
    def _powers(self) -> list[Sparse]:
        """N, N², N⁴ and so on, for N = −belowᵀ. The product of each I + N is (I + below)⁻ᵀ."""
        found = [sparse.csr_array(-self.below.T)]
        while found[-1].nnz:
            found.append(found[-1] @ found[-1])
        return found[:-1]

    @property
    def depth(self) -> int:
        """Roughly the height of the elimination tree."""
        return int(2 ** len(self._powers))

    def whitened(self, rows: Sparse) -> Sparse:
        """rows·R⁻ᵀ"""
        rows = rows[:, self.order]
        for power in self._powers:
            rows = rows + rows @ power
        return sparse.csr_array(rows * self.pivots**-0.5)
