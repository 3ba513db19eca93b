"""Any family's log-likelihood as a function of every row's η, with two derivatives."""

from dataclasses import dataclass

import numpy as np

from posterity.core.rows import Rows
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array, Parameters

_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class ByRows:
    family: Family
    rows: Rows
    scale: float
    """Of η."""

    def at(self, eta: Array, free: Parameters) -> tuple[float, Array]:
        """The total, and its slope in each η. `free` is one draw of the family's parameters."""
        from posterity.models.regression import driver

        return driver.by_rows(self.family, self.rows, eta, free)

    def curvatures(self, eta: Array, free: Parameters) -> Array:
        """Minus the second derivatives, which some families can make negative."""
        step = _STEP * self.scale
        return np.asarray(
            (self.at(eta - step, free)[1] - self.at(eta + step, free)[1]) / (2 * step)
        )
