"""`(1 | g)` with `group_cov`: the effects of two levels have covariance table[a, b]·ΛΛᵀ.

The engines work along the table's eigenvectors, where the effects are independent.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.rows import RandomRows
from posterity.models.regression.gaussian_term import Design, Entries, Theta
from posterity.models.regression.gaussian_terms.group import Group
from posterity.numerics.arrays import Array, Sparse

_LEAST_EIGENVALUE = 1e-10  # of the mean one, so that a singular table has a density
_MOST_CELLS = 50_000_000


class Related(Group):
    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self.settings["group_cov"][self.grouping].matrix)
        return np.maximum(values, _LEAST_EIGENVALUE * values.mean()), vectors

    @property
    def level_sd(self) -> float:
        return math.sqrt(self._spectrum[0].mean())

    @property
    def copies(self) -> int:
        return 1

    @property
    def entries(self) -> Entries:
        (row, column, which, _), firsts = super().entries, np.arange(0, self.count, self.shape[1])
        own = firsts[:, None] + row, firsts[:, None] + column, which, 1 / self._spectrum[0][:, None]
        return Entries(*(each.ravel() for each in np.broadcast_arrays(*own)))

    @property
    def constants(self) -> Sequence[float]:
        return (
            self.shape[0],
            -self.shape[1] * np.log(self._spectrum[0]).sum(),
            *super().constants[2:],
        )

    @cached_property
    def to_reported(self) -> Sparse:
        return np.kron(self._spectrum[1], self.uncentring)

    def located(self, rows: RandomRows, *, reported: bool = False) -> Design:
        if reported:
            return super().located(rows, reported=True)
        if len(rows.codes) * self.count > _MOST_CELLS:
            raise InputError(
                f"With group_cov, rows × effects may be at most {_MOST_CELLS:,}, and here are "
                f"{len(rows.codes):,} × {self.count:,}. Fit fewer levels, or one row for each."
            )
        return Design(None, self.matrix(rows, reported=True) @ self.to_reported)

    def given_the_rest(self, effects: Array, theta: Theta, places: Array) -> tuple[Array, Array]:
        (values, vectors), levels = self._spectrum, places[:, 0] // self.shape[1]
        rows = vectors[levels] / values @ vectors.T  # of the table's inverse
        own = rows[np.arange(len(rows)), levels, None]
        cov = super().given_the_rest(effects, theta, places)[1] / self.level_sd**2
        return (effects.mT @ (rows / own).T).mT, cov / own[..., None]

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        (values, vectors), back = self._spectrum, self.uncentring
        left, zeros = vectors * values**0.5, np.zeros(self.shape[1])

        def logp(value: Any, root: Any) -> Any:
            white = (vectors / values**0.5).T @ value @ np.linalg.inv(back).T
            volume = self.shape[1] * np.log(values).sum() / 2
            return pm.logp(pm.MvNormal.dist(zeros, chol=root), white).sum() - volume

        return pm.CustomDist(
            name,
            self.triangle_in_pymc(pm, theta),
            dist=lambda root, size: (
                left @ pm.MvNormal.dist(zeros, chol=root, size=len(left)) @ back.T
            ),
            logp=logp,
            support_point=lambda own, *_: pm.math.zeros_like(own),
            signature="(k,k)->(n,k)",
            dims=dims,
        )
