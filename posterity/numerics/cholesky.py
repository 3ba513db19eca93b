"""The Cholesky factor of a precision matrix: by QDLDL where it is sparse, and LAPACK elsewhere."""

from functools import cached_property

import numpy as np
from scipy import sparse

from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.lapack import solve_lower
from posterity.numerics.threads import blocks

_CELLS_AT_ONCE = 2**20


class Factor:
    """Of a symmetric A. It raises `LinAlgError` unless A is positive definite.

    The `interior` unknowns are eliminated first, in a fill-reducing order. The others form a
    border, whose Schur complement is dense. Each method takes a vector, or a matrix of columns.

    >>> factor = Factor(sparse.diags_array([4.0] * 5), interior=np.arange(3))
    >>> factor.solve(np.ones(5)).tolist(), round(factor.log_det, 3)
    ([0.25, 0.25, 0.25, 0.25, 0.25], 6.931)
    """

    def __init__(self, matrix: Sparse, interior: Array) -> None:
        matrix = sparse.csr_array(matrix)
        if not np.isfinite(matrix.data).all():
            raise np.linalg.LinAlgError("The matrix is not finite.")
        self._interior, self._border = interior, np.delete(np.arange(matrix.shape[0]), interior)
        self.ldl = SparseLDL(matrix[interior][:, interior])
        by_border = matrix[self._border]
        self._coupling, schur = by_border[:, interior], by_border[:, self._border].toarray()
        for at in blocks(len(schur), _CELLS_AT_ONCE // (len(interior) + 1)):
            schur[:, at] -= self._coupling @ self.ldl.solve(self._coupling[at].toarray().T)
        self._root = np.linalg.cholesky(schur)

    @property
    def log_det(self) -> float:
        return float(np.log(self.ldl.pivots).sum() + 2 * np.log(np.diag(self._root)).sum())

    def solve(self, right: Array) -> Array:
        """A⁻¹·right"""
        inner = right[self._interior]
        reduced = right[self._border] - self._coupling @ self.ldl.solve(inner)
        return self._substituted(inner, solve_lower(self._root, reduced))

    def sample(self, noise: Array) -> Array:
        """R⁻ᵀ·noise, where A = RRᵀ. Standard normal noise gives a draw from N(0, A⁻¹)."""
        return self._substituted(self.ldl.root @ noise[self._interior], noise[self._border])

    def _substituted(self, inner: Array, whitened: Array) -> Array:
        found = np.empty((len(inner) + len(whitened), *inner.shape[1:]))
        found[self._border] = border = solve_lower(self._root, whitened, transposed=True)
        found[self._interior] = self.ldl.solve(inner - self._coupling.T @ border)
        return found

    def variances(self, rows: Sparse) -> Array:
        """vᵀA⁻¹v for each sparse row v."""
        rows, found = sparse.csr_array(rows), np.empty(rows.shape[0])
        coupling = self.ldl.whitened(self._coupling)
        for at in blocks(len(found), _CELLS_AT_ONCE // (len(self._border) + self.ldl.depth)):
            inner = self.ldl.whitened(rows[at][:, self._interior])
            border = (rows[at][:, self._border] - inner @ coupling.T).toarray().T
            found[at] = (inner**2).sum(axis=1) + (solve_lower(self._root, border) ** 2).sum(axis=0)
        return found


class SparseLDL:
    """A[order][:, order] = (I + below)·diag(pivots)·(I + below)ᵀ"""

    def __init__(self, matrix: Sparse) -> None:
        self._matrix = matrix
        self.below, self.pivots, self.order = matrix, np.empty(0), np.empty(0, dtype=int)
        if matrix.shape[0]:
            import qdldl

            try:
                self._solver = qdldl.Solver(sparse.triu(matrix, format="csc"), upper=True)
            except RuntimeError as error:
                raise np.linalg.LinAlgError(str(error)) from error
            below, self.pivots, self.order = self._solver.factors()
            self.below = sparse.csc_array(below)
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def __reduce__(self) -> tuple[type, tuple[Sparse]]:
        return SparseLDL, (self._matrix,)  # QDLDL's own object cannot be pickled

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
