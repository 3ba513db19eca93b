"""The coordinates that engines work in."""

from dataclasses import dataclass

import numpy as np

from posterity.numerics.arrays import Array

_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class DenseFrame:
    """Coordinates z with u = shift + axes·z. Also the Gaussian N(shift, axes·axesᵀ)."""

    shift: Array
    axes: Array

    def place(self, z: Array) -> Array:
        return np.asarray(self.shift + z @ self.axes.T)

    def locate(self, points: Array) -> Array:
        # Rows may differ in scale by many decades, which would mislead the pivoting.
        scale = np.linalg.norm(self.axes, axis=1)
        return np.linalg.solve(self.axes / scale[:, None], ((points - self.shift) / scale).T).T

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes).logabsdet)

    @property
    def stencil(self) -> Array:
        """A small step up each axis, then one down each."""
        steps = _DIFFERENCE_STEP * self.axes.T
        return np.asarray(self.shift + np.vstack([steps, -steps]))


def differences(on_stencil: Array) -> Array:
    """Derivatives along each axis of a frame, from a function's values on its stencil."""
    up, down = np.split(on_stencil, 2)
    return np.asarray((up - down) / (2 * _DIFFERENCE_STEP))
