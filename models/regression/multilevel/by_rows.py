"""Any family's log-likelihood as a function of every row's predictors, with two derivatives.

The predictors lie end to end: η for all rows, then those of any parameters with formulas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from posterity.core.rows import Rows
from posterity.models.regression.family import Family
from posterity.models.regression.multilevel.cross_products import Matrix
from posterity.numerics.arrays import Array, Parameters

if TYPE_CHECKING:
    from posterity.models.regression.driver import CompiledFamily

_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class ByRows:
    family: Family
    rows: Rows
    scale: float
    """Of η."""
    blur: Array | None = None
    """How uncertain each η is. Without it, a flexible mean and noise would fit some row exactly."""

    @property
    def parameters(self) -> list[str | None]:
        return [None, *self.family.predictors]

    @cached_property
    def _compiled(self) -> "CompiledFamily":
        from posterity.models.regression.driver import CompiledFamily

        return CompiledFamily(self.family, self.rows)

    def at(self, etas: Array, free: Parameters) -> tuple[float, Array]:
        """The total, and its slope in each. `free` is one draw of the family's parameters."""
        etas = etas.reshape(-1, len(self.rows))
        if self.blur is None:
            total, slopes = self._compiled.at(etas, free)
            return total, slopes.ravel()
        step = np.eye(len(etas), 1) * self.blur
        up, down = (self._compiled.at(etas + side * step, free) for side in (1, -1))
        return (up[0] + down[0]) / 2, (up[1] + down[1]).ravel() / 2

    def _bends(self, etas: Array, free: Parameters) -> Array:
        """(predictors, predictors, N): minus the second derivatives."""
        count, found = len(self.parameters), []
        for unit, scale in zip(np.eye(count), [self.scale] + [1.0] * count, strict=False):
            step = np.repeat(_STEP * scale * unit, len(self.rows))
            fall = self.at(etas - step, free)[1] - self.at(etas + step, free)[1]
            found.append(fall.reshape(count, -1) / (2 * _STEP * scale))
        return np.array(found)

    def weights(self, etas: Array, free: Parameters) -> Array:
        """Each predictor's own curvature, or 0 where a family makes that negative.

        A parameter's varies wildly with each row's residual, so the rows share their average.
        """
        own, shares = (
            np.maximum(np.diagonal(self._bends(etas, free)).T, 0),
            self.rows.weighted(np.ones(len(self.rows))),
        )
        own[1:] = own[1:].sum(axis=1, keepdims=True) * shares / shares.sum()
        return np.asarray(own.ravel())

    def curvature(self, etas: Array, free: Parameters) -> Matrix:
        """All of it, as a sparse matrix."""
        rows = [list(map(sparse.diags_array, own)) for own in self._bends(etas, free)]
        return sparse.block_array(rows, format="csr")
