"""Where a sparse Cholesky factor has entries, for compiled code that refactors it many times.

The unknowns are an interior, in a fill-reducing order, and then a dense border.

Eliminating a column updates later ones. Columns can be cut into stages, and the updates between
stages frozen at their values for one matrix. The factor is then cheap to redo, exact for that
matrix, near for its neighbours, and always positive definite.
"""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.cholesky import SparseLDL
from posterity.numerics.structs import struct


@struct
class Pattern:
    """Of the lower triangle, by columns, each of which starts with its diagonal."""

    order: Array
    """For each column, the unknown that it eliminates."""
    starts: Array
    rows: Array
    interior: int

    @classmethod
    def of(cls, links: Sparse, interior: Array, late: Array, border: Array) -> Self:
        """`links` is symmetric, and not 0 wherever the matrix may have an entry.

        The `late` unknowns, such as its constraints' multipliers, end the interior in their order.
        """
        links = sparse.csr_array(links != 0)
        inner = links[interior][:, interior].astype(float)
        # With these signs nothing cancels, and the factor shows its whole pattern.
        ldl = SparseLDL(sparse.diags_array(inner.sum(axis=1) + 2) - inner)
        fill = sparse.csc_array(ldl.below)
        fill.sort_indices()
        fill.data[:], interior, later = 1, interior[ldl.order], np.append(late, border)
        below = _inherited(sparse.csc_array(links[later][:, interior]), fill)
        parts = [sparse.vstack([fill + sparse.eye_array(len(interior)), below])]
        if count := len(late):
            own = _among_late(sparse.csr_array(below), links[later][:, late])
            parts.append(sparse.vstack([sparse.csr_array((len(interior), count)), own]))
        left = sparse.hstack(parts, format="csc")
        left.sort_indices()
        lengths = np.append(np.diff(left.indptr), np.arange(len(border), 0, -1))
        rows = np.append(left.indices, left.shape[1] + np.triu_indices(len(border))[1])
        return cls(np.append(interior, later), np.append(0, lengths.cumsum()), rows, left.shape[1])

    @property
    def size(self) -> int:
        return len(self.order)

    @cached_property
    def position(self) -> Array:
        """For each unknown, its column."""
        return np.argsort(self.order)

    @cached_property
    def columns(self) -> Array:
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    def places(self, first: Array, second: Array) -> Array:
        """Of the entries that join these pairs of unknowns."""
        low, high = np.sort([self.position[first], self.position[second]], axis=0)
        return np.asarray(
            np.searchsorted(self.columns * self.size + self.rows, low * self.size + high)
        )

    def entries(self, matrix: Sparse) -> Array:
        """Those of a symmetric matrix over the unknowns."""
        cells = sparse.coo_array(matrix)
        kept = (self.position[cells.row] <= self.position[cells.col]) & (cells.data != 0)
        places = self.places(cells.row[kept], cells.col[kept])
        return np.bincount(places, cells.data[kept], len(self.rows))

    def work(self, reach: Array | int) -> Array:
        """For each column, the multiplications in its updates of the columns before its `reach`."""
        rest = self.starts[1:][self.columns] - np.arange(len(self.rows))
        limit = np.broadcast_to(reach, self.size)[self.columns]
        is_live = (self.rows > self.columns) & (self.rows < limit)
        return np.bincount(self.columns, rest * is_live, self.size)

    def stages(self, first: Array, second: Array, budget: float, *, frozen: bool) -> Array:
        """For each column, where its stage ends. Stages are as long as `budget` allows.

        The entries that join `first` to `second` change, so no stage ends between those.
        If `frozen`, one always ends with the interior.
        """
        remaining = np.append(np.cumsum(self.work(self.size)[::-1])[::-1], 0)
        ends = np.arange(1, self.size + 1)
        low, high = np.sort([self.position[first], self.position[second]], axis=0)
        np.maximum.at(ends, low, high + 1)
        cuts = np.flatnonzero(np.maximum.accumulate(ends) == np.arange(1, self.size + 1)) + 1
        least = self.work(cuts[np.searchsorted(cuts, np.arange(self.size), "right")]).sum()
        if remaining[0] <= max(budget, 3 * least) and not frozen:
            return np.full(self.size, self.size)
        last = cuts[(remaining[cuts] <= budget) & (cuts >= self.interior)][0]
        cuts = np.append(cuts[cuts <= last], self.size)
        return np.asarray(cuts[np.searchsorted(cuts, np.arange(self.size), "right")])

    def frozen(self, factored: Array, reach: Array) -> Array:
        """The entries from which the stages alone give this factor, which holds L·D."""
        shape, live = (self.size, self.size), self.rows < reach[self.columns]
        scaled = sparse.csc_array((factored, self.rows, self.starts), shape)
        unit = factored[live] / factored[self.starts[:-1]][self.columns[live]]
        within = sparse.csc_array((unit, (self.columns[live], self.rows[live])), shape)
        product = scaled @ within
        product.sort_indices()
        return np.asarray(product[self.rows, self.columns])


def _inherited(below: Sparse, fill: Sparse) -> Sparse:
    """The border's entries in each column, with those of its elimination tree's descendants."""
    children = np.flatnonzero(np.diff(fill.indptr))
    steps = np.ones(len(children), dtype=bool), (children, fill.indices[fill.indptr[children]])
    ancestors = sparse.csc_array(steps, fill.shape)
    while ancestors.nnz:  # each turn doubles the distance
        below, ancestors = below + below @ ancestors, ancestors @ ancestors
    return below


def _among_late(below: Sparse, links: Sparse) -> Sparse:
    """The columns of the first rows, which have `links`. Those that are joined at all fill in."""
    from scipy.sparse.csgraph import connected_components

    count = links.shape[1]
    joined = below @ below[:count].T + links + sparse.eye_array(*links.shape)
    parts = connected_components(joined[:count])[1]
    members = sparse.csr_array((np.ones(count, dtype=bool), (np.arange(count), parts)))
    return sparse.tril(joined @ members @ members.T)
