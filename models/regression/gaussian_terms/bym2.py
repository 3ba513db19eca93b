"""`bym2(area)`: sd·(√(1 − s)·independent + √s·ICAR), where s is the spatial share.

The ICAR part sums to 0 in each connected piece of the map, and is scaled there to a geometric mean
variance of 1. An island's is N(0, 1) (Riebler and others, 2016; Freni-Sterrantino and others).
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from posterity.core.errors import InputError, counted
from posterity.core.layout import CallRows, Label
from posterity.models.regression.gaussian_term import Design, Entries, GaussianTerm, Theta
from posterity.models.regression.gaussian_terms.parts.definition import by_density
from posterity.models.regression.relations import Neighbours
from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.cholesky import SparseLDL
from posterity.priors.base import Support


class BYM2(GaussianTerm):
    """The effects are each area's spatial part, then each one's independent part."""

    supports: ClassVar = {"process_sd": Support.POSITIVE, "spatial_share": Support.UNIT}
    interpolates = True

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        if len(rows.arguments) > 1 or not rows.arguments[0].is_declared:
            name = rows.arguments[0].name
            raise InputError(
                f"bym2() takes one column of areas, and their map: give neighbours={{{name!r}: "
                "pairs}, with a table or a CSV file of the pairs of areas that touch."
            )
        return {"column": rows.arguments[0].name}

    @cached_property
    def _map(self) -> Neighbours:
        found: Neighbours = self.settings["neighbours"][self.spec.state["column"]]
        return found

    @cached_property
    def labels(self) -> Sequence[str]:
        return [
            f"{area}, {part}" for part in ("spatial", "independent") for area in self._map.levels
        ]

    @property
    def totals(self) -> Sequence[Label]:
        return self._map.levels

    def design(self, x: Array) -> Design:
        return Design(x.astype(int) + np.array([0, len(self._map.levels)]), np.ones((len(x), 2)))

    @cached_property
    def _pieces(self) -> Array:
        """Of each area, with −1 for an island."""
        from scipy.sparse.csgraph import connected_components

        pieces = connected_components(self._map.matrix)[1]
        is_joined = np.bincount(pieces) > 1
        return np.asarray(np.where(is_joined, np.cumsum(is_joined) - 1, -1)[pieces])

    @cached_property
    def constraints(self) -> Sparse:
        joined = np.flatnonzero(self._pieces >= 0)
        cells = np.ones(len(joined)), (self._pieces[joined], joined)
        return sparse.csr_array(cells, (self._pieces.max() + 1, self.shape[1]))

    @cached_property
    def _pinned(self) -> SparseLDL:
        """The map's Laplacian, plus 1 at an island and at one area of each piece."""
        joins, is_pin = self._map.matrix, self._pieces < 0
        is_pin[np.unique(self._pieces, return_index=True)[1]] = True
        return SparseLDL(sparse.diags_array(joins.sum(axis=1) + is_pin) - joins)

    @cached_property
    def _scales(self) -> Array:
        """For each area, the geometric mean of the unscaled ICAR's variances in its piece."""
        from posterity.numerics.selected_inverse import inverse_diagonal

        pieces = self._pieces + 1
        sizes = np.bincount(pieces)[pieces]
        means = self._pinned.solve(1 / sizes)
        variances = inverse_diagonal(self._pinned.matrix) - 2 * means
        variances += np.bincount(pieces, means)[pieces] / sizes
        logs = np.log(np.where(pieces, variances, 1))
        return np.asarray(np.exp(np.bincount(pieces, logs)[pieces] / sizes))

    @cached_property
    def _log_det(self) -> float:
        """Of the scaled ICAR's precision, by the matrix-tree theorem."""
        firsts = self.constraints.indices[self.constraints.indptr[:-1]]
        sizes = np.diff(self.constraints.indptr) / self._scales[firsts]
        return float(self._pinned.log_det + np.log(self._scales).sum() + np.log(sizes).sum())

    @property
    def entries(self) -> Entries:
        (first, second), areas = self._map.pairs, np.arange(len(self._scales))
        own = self._scales * (self._map.matrix.sum(axis=1) + (self._pieces < 0))
        rows, columns = (np.r_[areas, each, len(areas) + areas] for each in (first, second))
        which = np.repeat([0, 1], [len(areas) + len(first), len(areas)])
        return Entries(rows, columns, which, np.r_[own, -self._scales[first], np.ones(len(areas))])

    @property
    def constants(self) -> Sequence[float]:
        return len(self._scales) - self.constraints.shape[0], len(self._scales), self._log_det

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        coefficients[0] = 1 / (theta[0] * theta[0] * theta[1])
        coefficients[1] = 1 / (theta[0] * theta[0] * (1 - theta[1]))
        logs = math.log(coefficients[0]), math.log(coefficients[1])
        return float(constants[0] * logs[0] + constants[1] * logs[1] + constants[2])

    def description(self) -> tuple[str, ...]:
        pieces, islands = self._pieces.max() + 1, (self._pieces < 0).sum()
        parts = counted(len(self._pieces), "area"), counted(pieces, "connected piece")
        return (f"Map {self.spec.name}: {', '.join(parts)}, {islands:,} without a neighbour",)

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        if self.spec.levels:
            raise InputError(f"{self.spec.name} takes no bar. Write bym2(area).")
        (first, second), count, scales = self._map.pairs, len(self._scales), self._scales

        def log_density(b: Any, sd: Any, share: Any) -> Any:
            spatial = b[:count] / (sd * share**0.5)
            squares = (scales[first] * (spatial[first] - spatial[second]) ** 2).sum()
            squares += (scales * (self._pieces < 0) * spatial**2).sum()
            volume = self.constants[0] * pm.math.log(2 * np.pi * sd**2 * share) - self._log_det
            own = pm.logp(pm.Normal.dist(0, sd * (1 - share) ** 0.5), b[count:]).sum()
            return own - (squares + volume) / 2

        def draw(rng: np.random.Generator, sd: float, share: float) -> Array:
            spatial = self._pinned.solve(self._pinned.root @ rng.standard_normal(count))
            own = rng.normal(0, (1 - share) ** 0.5, count)
            return np.asarray(sd * np.append(spatial * (share / scales) ** 0.5, own))

        parts = np.pad(self._pieces, (0, count), constant_values=-1)
        return by_density(pm, self, name, dims, theta, log_density, draw, parts)
