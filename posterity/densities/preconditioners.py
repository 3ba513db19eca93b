"""The coordinates that engines work in: z, in which the posterior is near N(0, I).

A preconditioner is an affine map from z to the density's points u. Each method takes one vector, or
a matrix with a vector in each row.
"""

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_DIFFERENCE_STEP = 1e-4


type Preconditioner = DiagonalPreconditioner | DensePreconditioner


@struct
class DiagonalPreconditioner:
    """Coordinates z with uᵢ = shiftᵢ + scalesᵢ·zᵢ, in time and memory linear in their number."""

    shift: Array
    scales: Array

    def place(self, z: Array) -> Array:
        return np.asarray(self.shift + z * self.scales)

    def locate(self, points: Array) -> Array:
        return np.asarray((points - self.shift) / self.scales)

    def pull_back(self, gradients: Array) -> Array:
        return np.asarray(gradients * self.scales)

    @property
    def log_volume(self) -> float:
        return float(np.log(np.abs(self.scales)).sum())

    def dense(self) -> "DensePreconditioner":
        return DensePreconditioner(self.shift, np.diag(self.scales))

    @property
    def packed(self) -> Array:
        return self.scales[None]


@struct
class DensePreconditioner:
    """Coordinates z with u = shift + axes·z. Also the Gaussian N(shift, axes·axesᵀ)."""

    shift: Array
    axes: Array

    def place(self, z: Array) -> Array:
        """The points u at these coordinates."""
        return np.asarray(self.shift + z @ self.axes.T)

    def locate(self, points: Array) -> Array:
        """The coordinates z of these points."""
        # Rows may differ in scale by many decades, which would mislead the pivoting.
        scale = np.linalg.norm(self.axes, axis=1)
        try:
            return np.linalg.solve(self.axes / scale[:, None], ((points - self.shift) / scale).T).T
        except np.linalg.LinAlgError:  # rounding has made the axes singular
            return np.full(points.shape, np.inf)

    def pull_back(self, gradients: Array) -> Array:
        """Gradients by z, from those by u."""
        return np.asarray(gradients @ self.axes)

    def dense(self) -> "DensePreconditioner":
        return self

    @property
    def packed(self) -> Array:
        """For compiled code, which takes a diagonal matrix as a single row."""
        return self.axes

    @property
    def log_volume(self) -> float:
        """log |∂u/∂z|."""
        return float(np.linalg.slogdet(self.axes).logabsdet)

    @property
    def stencil(self) -> Array:
        """A small step up each axis, then one down each."""
        steps = _DIFFERENCE_STEP * self.axes.T
        return np.asarray(self.shift + np.vstack([steps, -steps]))


def differences(on_stencil: Array) -> Array:
    """Derivatives along each axis, from a function's values on the `stencil`."""
    up, down = np.split(on_stencil, 2)
    return np.asarray((up - down) / (2 * _DIFFERENCE_STEP))
