"""Coordinates for the scales above recentred variables, whose logs are seldom near Gaussian.

Each `mapped` takes NumPy or PyTensor as `xp`, and gives the values and the log Jacobian.
"""

import math
from typing import Any

import numpy as np
import pytensor

from posterity.numerics.arrays import Array

_SKEWS, _USUAL_SKEW = np.linspace(-0.7, 0.7, 15), 0.3
_RELUCTANCE = 0.02  # the share of the slopes' variance that a skew of 1 must explain


class Polar:
    """A packed Cholesky factor, from each row's log length and its partial correlations, tanh z.

    PyMC samples the factor's own cells. Those shrink together as an sd nears 0, which is a funnel.
    """

    most_cells = 500

    def __init__(self, columns: slice) -> None:
        self.columns = columns
        row, column = np.tril_indices(math.isqrt(2 * (columns.stop - columns.start)))
        self._same_row, self._is_diagonal = row[:, None] == row, row == column
        self._later = self._same_row & (column[:, None] > column)
        self._room = (self._same_row & (self._later.T | self._is_diagonal[:, None])) * 1.0

    def mapped(self, z: Any, xp: Any) -> tuple[Any, Any]:
        log_sech = math.log(2) - xp.logaddexp(z, -z)
        # The log of the length that the earlier cells of its row leave to each.
        left = xp.where(self._is_diagonal, z, log_sech) @ self._room
        cells = xp.where(self._is_diagonal, left, xp.tanh(z) * xp.exp(left))
        return cells, (left * (1.0 - self._is_diagonal)).sum(axis=-1)

    def located(self, points: Array) -> Array:
        cells = points[:, self.columns].copy()
        cells[:, self._is_diagonal] = np.exp(cells[:, self._is_diagonal])
        lengths, rest = np.sqrt(cells**2 @ self._same_row), np.sqrt(cells**2 @ self._later)
        angles = np.arcsinh(cells / (rest + self._is_diagonal))
        return np.asarray(np.where(self._is_diagonal, np.log(lengths), angles))


class Stretch:
    """u = centre + width·(z − skew·(√(1 + z²) − 1)), which shortens one tail, and lengthens one.

    Its slopes differ by a bounded factor, so no tail becomes heavy, whatever it has learnt.
    """

    def __init__(self, columns: Array, centres: Array) -> None:
        self.columns, self._first = columns, np.outer([0, 1, _USUAL_SKEW], np.ones(len(columns)))
        self._first[0] = centres
        self._shape = pytensor.shared(self._first, shape=self._first.shape)

    def start_over(self) -> None:
        self._shape.set_value(self._first)

    def mapped(self, z: Any, xp: Any) -> tuple[Any, Any]:
        shape = self._shape.get_value() if xp is np else self._shape
        centre, width, skew, root = shape[0], shape[1], shape[2], xp.sqrt(1 + z**2)
        log_slopes = xp.log(width * (1 - skew * z / root))
        return centre + width * (z - skew * (root - 1)), log_slopes.sum(axis=-1)

    def located(self, points: Array) -> Array:
        centre, width, skew = self._shape.get_value()
        return _unskewed((points[:, self.columns] - centre) / width, skew)

    def learn(self, z: Array, by_z: Array) -> None:
        """From draws and the log density's slopes. A Gaussian's slopes are linear in its draws."""
        u, (_, width, skew) = self.mapped(z, np)[0], self._shape.get_value()
        slope, bend = _slope_and_bend(z, skew)
        by_u = (by_z - bend) / (width * slope)
        centre, width = np.median(u, axis=0), u.std(axis=0)
        tried = _unskewed((u - centre) / width, skews := _SKEWS[:, None, None])
        slope, bend = _slope_and_bend(tried, skews)
        x, y = (each - each.mean(1, keepdims=True) for each in (tried, by_u * width * slope + bend))
        explained = -(x * y).sum(axis=1) / np.sqrt((x**2).sum(axis=1) * (y**2).sum(axis=1))
        best = _SKEWS[(explained - _RELUCTANCE * skews[:, 0] ** 2).argmax(axis=0)]
        usable = np.isfinite(explained).all(axis=0) & (width > 1e-9)
        self._shape.set_value(np.where(usable, [centre, width, best], self._shape.get_value()))


def _unskewed(standard: Array, skew: Array) -> Array:
    shifted, room = standard - skew, 1 - skew**2
    return np.asarray((shifted + skew * np.sqrt(shifted**2 + room)) / room)


def _slope_and_bend(z: Array, skew: Array) -> tuple[Array, Array]:
    """The map's derivative at a width of 1, and the derivative of its log."""
    root = np.sqrt(1 + z**2)
    slope = 1 - skew * z / root
    return slope, -skew / (root**3 * slope)
