"""ZᵀWZ and its neighbours, cut where block elimination needs them.

The lead is the group with the most effects. Its own block is block-diagonal. The rest are the
other random terms, then some dense columns, of which the last is the right-hand side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from posterity.core.layout import RandomTerm
from posterity.core.rows import RandomRows
from posterity.models.regression.scales import Scales
from posterity.numerics.arrays import Array

type Matrix = Any
"""A NumPy array, or one of SciPy's sparse arrays."""

_DENSE_FILL = 0.1


def indicators(
    term: RandomTerm, rows: RandomRows, parameters: Sequence[str | None] = (None,)
) -> Matrix:
    """Z, sparse: (N for each predictor, levels·K). The row of a new level is empty."""
    count, width = rows.z.shape
    places = rows.codes.clip(0)[:, None] * width + np.arange(width)
    values = np.where(rows.codes[:, None] < 0, 0.0, rows.z)
    before = parameters.index(term.parameter) * count
    ends = (np.arange(len(parameters) * count + 1) - before).clip(0, count) * width
    return sparse.csr_array((values.ravel(), places.ravel(), ends), (len(ends) - 1, term.size))


def block_diagonal(blocks: Array) -> Matrix:
    """From (J, K, K)."""
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()


def diagonal_blocks(matrix: Matrix, width: int) -> Array:
    """(J, K, K)"""
    found = np.empty((matrix.shape[0] // width, width, width))
    for i, j in np.ndindex(width, width):
        found[:, i, j] = matrix.diagonal(j - i)[min(i, j) :: width]
    return found


def compact(matrix: Matrix) -> Matrix:
    """Dense, unless it is mostly zeros."""
    return matrix.toarray() if matrix.nnz >= _DENSE_FILL * np.prod(matrix.shape) else matrix.tocsr()


def as_dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


@dataclass(frozen=True, eq=False)
class CrossProducts:
    lead: Array
    """(J, K, K)"""
    coupling: Matrix
    """(J·K, M): the lead with the rest."""
    rest: Array
    """(M, M)"""


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Which term leads, and where the others lie in the rest."""

    scales: Scales

    @property
    def terms(self) -> tuple[RandomTerm, ...]:
        return self.scales.pieces

    @cached_property
    def lead(self) -> int | None:
        groups = [t for t, term in enumerate(self.terms) if not term.is_smooth]
        return max(groups, key=lambda t: self.terms[t].size, default=None)

    @property
    def lead_shape(self) -> tuple[int, int]:
        return (0, 1) if self.lead is None else self.terms[self.lead].shape

    @cached_property
    def places(self) -> dict[int, slice]:
        found, start = {}, 0
        for t, term in enumerate(self.terms):
            if t != self.lead:
                found[t] = slice(start, start := start + term.size)
        return found

    @property
    def rest_size(self) -> int:
        """Without the dense columns."""
        return sum(self.terms[t].size for t in self.places)

    def indicators(
        self, rows: tuple[RandomRows, ...], parameters: Sequence[str | None] = (None,)
    ) -> tuple[Matrix, Matrix]:
        """The lead's Z, and that of the others side by side."""
        pairs = zip(self.scales.terms, rows, strict=True)
        each = [indicators(*pair, parameters) for pair in pairs]
        none = sparse.csr_array((each[0].shape[0], 0))
        rest = sparse.hstack(
            [none, *(z for t, z in enumerate(each) if t != self.lead)], format="csr"
        )
        return none if self.lead is None else each[self.lead], compact(rest)

    def by_term(self, lead: Array, rest: Array) -> list[Array]:
        """From (S, J·K) and (S, M)."""
        return [
            rest[:, self.places[t]] if t in self.places else lead for t in range(len(self.terms))
        ]

    def products(
        self, z: tuple[Matrix, Matrix], scale: Matrix, weighted: Array, corner: Array
    ) -> CrossProducts:
        """`scale` is W. For dense columns D, `weighted` is WD and `corner` is DᵀWD."""
        lead, rest = z
        weighted_rest, side = scale @ rest, rest.T @ weighted
        coupling = [sparse.csr_array(lead.T @ part) for part in (weighted_rest, weighted)]
        return CrossProducts(
            diagonal_blocks(lead.T @ (scale @ lead), self.lead_shape[1]),
            compact(sparse.hstack(coupling)),
            np.block([[as_dense(rest.T @ weighted_rest), side], [side.T, corner]]),
        )
