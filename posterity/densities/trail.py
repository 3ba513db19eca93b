"""What an optimiser leaves behind."""

import numpy as np

from posterity.numerics.arrays import Array

_MOST_VALUES = 100_000


class Trail:
    """The objective at the start and after each step, and the points where it had those values.

    A long trail keeps only evenly spaced points.
    """

    def __init__(self) -> None:
        self.values: list[float] = []
        self._points: list[Array] = []
        self._stride = 1

    def visit(self, value: float, point: Array) -> None:
        if not len(self.values) % self._stride:
            self._points.append(point)
        self.values.append(value)
        if len(self._points) > max(_MOST_VALUES // len(point), 2):
            self._points, self._stride = self._points[::2], 2 * self._stride

    def path(self, end: Array) -> Array:
        """(points, P), from the start to the optimiser's answer."""
        arrived = np.array_equal(self._points[-1], end, equal_nan=True)
        return np.array(self._points if arrived else [*self._points, end])
