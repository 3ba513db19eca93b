"""Any family's log-likelihood as a function of every row's predictors, with two derivatives.

The predictors are (P, N): η, which a family may have several of, then those of any parameters with
formulas.
"""

from dataclasses import KW_ONLY

import numpy as np

from posterity.core.rows import Rows
from posterity.models.regression.likelihood.driver import CompiledFamily
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

_STEP = 1e-4


@struct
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
        # Nodes on each axis of η. With one axis they are Gauss and Hermite's three.
        count = self.family.predictors
        axes = np.sqrt(count + 2) * np.eye(count, len(etas))[:, :, None]
        weights = np.array([*[1] * count, 4, *[1] * count]) / (2 * count + 4)
        each = (self.family.at(etas + x * self.blur, free) for x in (*-axes, 0, *axes))
        totals, slopes = zip(*each, strict=True)
        return float(weights @ totals), np.tensordot(weights, slopes, 1)

    def curvature(self, etas: Array, free: Parameters) -> Array:
        """(P, P, N): minus the second derivatives."""
        steps = _STEP * np.diag([self.scale] + [1.0] * (len(etas) - 1))[:, :, None]
        falls = (self.at(etas - s, free)[1] - self.at(etas + s, free)[1] for s in steps)
        return np.asarray(np.array(list(falls)) / (2 * np.diagonal(steps).T[:, None]))

    def weights(self, curvature: Array) -> Array:
        """A stand-in that is never negative: each predictor's own curvature, or 0.

        A parameter's varies wildly with each row's residual, so the rows share their average.
        """
        if self.family.predictors > 1:  # such a family is concave
            return np.asarray((curvature + curvature.swapaxes(0, 1)) / 2)
        own, shares = (
            np.maximum(np.diagonal(curvature).T, 0),
            self.rows.weighted(np.ones(len(self.rows))),
        )
        own[1:] = own[1:].sum(axis=1, keepdims=True) * shares / shares.sum()
        return np.asarray(np.eye(len(own))[:, :, None] * own)


@struct
class Saturated(ByRows):
    """A Gaussian stand-in about the one predictor that fits every row, for effects that can.

    They tend to it as the noise falls, where an expansion about their mode would lose them.
    """

    _: KW_ONLY
    fitted: Array

    def at(self, etas: Array, free: Parameters) -> tuple[float, Array]:
        slopes = self.curvature(etas, free)[0] * (self.fitted - etas)
        return float(np.vdot(slopes, etas - self.fitted) / 2), slopes

    def curvature(self, etas: Array, free: Parameters) -> Array:
        return ByRows(self.family, self.rows, self.scale).curvature(self.fitted[None], free)
