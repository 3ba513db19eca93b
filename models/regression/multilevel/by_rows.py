"""Any family's log-likelihood as a function of every row's predictors, with two derivatives.

The predictors are (P, N): η, then those of any parameters with formulas.
"""

from dataclasses import dataclass

import numpy as np

from posterity.core.rows import Rows
from posterity.models.regression.likelihood.driver import CompiledFamily
from posterity.numerics.arrays import Array, Parameters

_STEP = 1e-4
_NODES, _WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6  # Gauss and Hermite's


@dataclass(frozen=True, eq=False)
class ByRows:
    family: CompiledFamily
    rows: Rows
    scale: float
    """Of η."""
    blur: Array | None = None
    """The sd of Gaussian noise in each η, over which the log-likelihood is averaged."""

    def at(self, etas: Array, free: Parameters) -> tuple[float, Array]:
        """The total, and its slope in each. `free` is one draw of the family's parameters."""
        if self.blur is None:
            return self.family.at(etas, free)
        step = np.eye(len(etas), 1) * self.blur
        totals, slopes = zip(*(self.family.at(etas + x * step, free) for x in _NODES), strict=True)
        return float(_WEIGHTS @ totals), np.tensordot(_WEIGHTS, slopes, 1)

    def curvature(self, etas: Array, free: Parameters) -> Array:
        """(P, P, N): minus the second derivatives."""
        steps = _STEP * np.diag([self.scale] + [1.0] * (len(etas) - 1))[:, :, None]
        falls = (self.at(etas - s, free)[1] - self.at(etas + s, free)[1] for s in steps)
        return np.asarray(np.array(list(falls)) / (2 * np.diagonal(steps).T[:, None]))

    def weights(self, curvature: Array) -> Array:
        """A stand-in that is never negative: each predictor's own curvature, or 0.

        A parameter's varies wildly with each row's residual, so the rows share their average.
        """
        own, shares = (
            np.maximum(np.diagonal(curvature).T, 0),
            self.rows.weighted(np.ones(len(self.rows))),
        )
        own[1:] = own[1:].sum(axis=1, keepdims=True) * shares / shares.sum()
        return np.asarray(np.eye(len(own))[:, :, None] * own)
