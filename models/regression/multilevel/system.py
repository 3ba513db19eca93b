"""The Gaussian terms on some rows, as the matrices Z and Q(θ) and the cross products ZᵀWZ.

The unknowns are the effects, then the coefficients of some dense columns. Arrays over the rows are
(P, N): η, or each of a family's several, then the predictor of each parameter that has a formula.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from posterity.core.rows import Rows
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.latent import Latent, spans
from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.cholesky import Factor
from posterity.numerics.sparsity import Pattern
from posterity.numerics.structs import struct

_SPARE_LINKS = 2  # for each level of a nearly nested term


@struct
class System:
    latent: Latent
    rows: Rows
    parameters: Sequence[str | None] = (None,)

    @cached_property
    def designs(self) -> list[tuple[int, Sparse]]:
        """Each term's predictor and its Z."""
        return [
            (self.parameters.index(t.spec.parameter), t.matrix(self.rows.random[t.place]))
            for t in self.latent.terms
        ]

    @cached_property
    def _copies(self) -> list[tuple[tuple[int, Sparse], slice]]:
        """The same for each predictor's copy of each term, with its effects."""
        each = [(p + k, z) for p, z in self.designs for k in range(self.latent.predictors)]
        return list(zip(each, spans([z.shape[1] for _, z in each]), strict=True))

    def shift(self, effects: Array) -> Array:
        """Zb"""
        found = np.zeros((len(self.parameters), len(self.rows), *effects.shape[1:]))
        for (predictor, z), at in self._copies:
            found[predictor] += z @ effects[at]
        return found

    def pulled(self, slopes: Array) -> Array:
        """Zᵀ·slopes"""
        return np.concatenate([z.T @ slopes[predictor] for (predictor, z), _ in self._copies])

    def information(self, weights: Array, weighted: Array, corner: Array) -> Sparse:
        """From W (P, P, N), and for dense columns D, from WD (P, N, C) and DᵀWD."""
        count, designs = self.latent.count, self._copies
        parts = [(0, count, self.pulled(weighted)), (count, count, corner / 2)]
        for i, ((p, left), at) in enumerate(designs):
            for (q, right), own in designs[i:]:
                scaled = sparse.diags_array(weights[p, q] / (1 + (own == at))) @ right
                parts.append((at.start, own.start, left.T @ scaled))
        cells = [(row, column, sparse.coo_array(block)) for row, column, block in parts]
        triplets = ((own.data, own.row + row, own.col + column) for row, column, own in cells)
        values, *places = map(np.concatenate, zip(*triplets, strict=True))
        half = sparse.csr_array((values, places), (count + len(corner),) * 2)
        return half + half.T

    @cached_property
    def coefficient_spans(self) -> list[slice]:
        return spans([np.max(term.entries.which) + 1 for term in self.latent.terms])

    @property
    def coefficient_count(self) -> int:
        return max((at.stop for at in self.coefficient_spans), default=0)

    @cached_property
    def entries(self) -> Entries:
        """Of all the terms' copies, and over all their coefficients."""
        found = [[np.arange(0)] * 4]
        each = zip(self.latent.terms, self.latent.spans, self.coefficient_spans, strict=True)
        for term, at, coefficients in each:
            row, column, which, factor = term.entries
            firsts = np.arange(at.start, at.stop, term.count // term.copies)[:, None]
            own = firsts + row, firsts + column, coefficients.start + which, 1.0 * factor
            found.append([part.ravel() for part in np.broadcast_arrays(*own)])
        return Entries(*map(np.concatenate, zip(*found, strict=True)))

    def precision(self, theta: Array, size: int) -> tuple[Sparse, float]:
        """Q among `size` unknowns, and log|Q|."""
        coefficients, log_det = np.zeros(self.coefficient_count), 0.0
        latent, (row, column, which, factor) = self.latent, self.entries
        each = zip(latent.terms, latent.by_term(theta), self.coefficient_spans, strict=True)
        for term, own, at in each:
            constants, copies = np.array(term.constants, dtype=float), latent.copies(term)
            log_det += copies * term.precision(np.array(own), constants, coefficients[at])
        values = factor * coefficients[which] / (1 + (row == column))
        half = sparse.csr_array((values, (row, column)), (size, size))
        return half + half.T, log_det

    @cached_property
    def constraints(self) -> Sparse:
        """Orthonormal rows, to which the effects are orthogonal."""
        latent = self.latent
        each = [
            sparse.kron(sparse.eye_array(latent.copies(t)), t.constraints) for t in latent.terms
        ]
        found = sparse.csr_array(sparse.block_diag([sparse.csr_array((0, 0)), *each]))
        found.eliminate_zeros()
        return sparse.csr_array(found / np.sqrt((found**2).sum(axis=1))[:, None])

    def _constraints_among(self, size: int) -> Sparse:
        own = self.constraints
        return sparse.csr_array((own.data, own.indices, own.indptr), (own.shape[0], size))

    def factor(self, matrix: Sparse) -> Factor:
        own = self._constraints_among(matrix.shape[0]) if self.constraints.shape[0] else None
        return Factor(matrix, self.interior, own)

    def patterned(self, matrix: Sparse, interior: Array) -> tuple[Pattern, Array]:
        """For this matrix plus Q, with the multipliers as further unknowns. And its entries."""
        (row, column, _, _), size, count = self.entries, matrix.shape[0], self.latent.count
        constraints, is_interior = self._constraints_among(size), np.isin(np.arange(size), interior)
        matrix = sparse.block_array([[matrix, constraints.T], [constraints, None]], format="csr")
        links = sparse.coo_array((np.ones(len(row)), (row, column)), matrix.shape)
        # Without its constraint, Q may be singular. So one effect of each follows its multiplier.
        lasts = constraints.indices[constraints.indptr[1:] - 1]
        is_held, is_inner = np.diff(constraints.indptr) > 1, is_interior[lasts]
        late = [
            np.r_[size + np.flatnonzero(at), lasts[at & is_held]] for at in (is_inner, ~is_inner)
        ]
        is_early = ~np.isin(np.arange(count), lasts[is_held])
        border = np.r_[np.flatnonzero(~is_interior[:count] & is_early), late[1], count:size]
        links = abs(matrix) + links + links.T
        pattern = Pattern.of(links, interior[is_early[interior]], late[0], border)
        return pattern, pattern.entries(matrix)

    def log_prior(self, theta: Array, effects: Array) -> float:
        precision, log_det = self.precision(theta, len(effects))
        return (
            float(log_det - effects @ (precision @ effects) - len(effects) * np.log(2 * np.pi)) / 2
        )

    @cached_property
    def nested(self) -> list[int]:
        """The largest sparse term, and those that stay sparse as it is eliminated."""
        terms, found = self.latent.terms, list[int]()
        each = enumerate(self.designs)
        firsts = {t: z.indices[z.indptr[:-1]] for t, (_, z) in each if sparse.issparse(z)}
        for t in sorted(firsts, key=lambda t: -terms[t].count):
            if all(_is_nested(firsts[inner], firsts[t]) for inner in found):
                found.append(t)
        return found

    def effects_of(self, terms: Sequence[int]) -> Array:
        """Their positions among the unknowns."""
        return np.asarray(np.r_[:0, *(self.latent.spans[t] for t in terms)])

    @cached_property
    def interior(self) -> Array:
        """The unknowns that a factor keeps sparse."""
        return self.effects_of(self.nested)

    @property
    def border_size(self) -> int:
        """The other effects, among which a factor is dense."""
        return self.latent.count - len(self.interior)


def _is_nested(inner: Array, outer: Array) -> bool:
    """Whether few of the `inner` codes appear with more than one of the `outer`."""
    links = len(np.unique(inner.astype(np.int64) * (outer.max() + 1) + outer))
    spare = links - np.count_nonzero(np.bincount(inner))
    return bool(spare <= _SPARE_LINKS * np.count_nonzero(np.bincount(outer)))
