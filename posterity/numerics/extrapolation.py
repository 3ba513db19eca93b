"""Where a slow iteration x → F(x) is heading."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np

from posterity.numerics.arrays import Array

_MEMORY = 15  # steps
_REACH_GROWTH = 4.0


class Extrapolation:
    """Two methods, each used until its guess is rejected.

    SQUAREM (Varadhan and Roland) crosses plateaus. Anderson's method is quicker near the end.
    `units` has a typical size for each named part of x.
    """

    def __init__(self, units: Mapping[str, Array]) -> None:
        self._units, self._reach, self._by_anderson = units, _REACH_GROWTH, False
        self._steps: deque[Array] = deque(maxlen=_MEMORY)
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add(self, x: Mapping[str, Array], following: Mapping[str, Array]) -> None:
        self._shapes = {name: x[name].shape for name in self._units}
        self._steps.append(np.array([self._vector(x), self._vector(following)]))

    def _vector(self, x: Mapping[str, Array]) -> Array:
        return np.concatenate([(x[name] / unit).ravel() for name, unit in self._units.items()])

    def guess(self) -> dict[str, Array]:
        """The last step must have begun where the one before it ended."""
        starts, ends = np.swapaxes(self._steps, 0, 1)
        moves = ends - starts
        if self._by_anderson:
            shares = np.linalg.lstsq((moves[:-1] - moves[-1]).T, -moves[-1], rcond=1e-8)[0]
            found = ends[-1] + shares @ (ends[:-1] - ends[-1])
        else:
            move, bend = moves[-2], moves[-1] - moves[-2]
            length = float(np.fmin(np.sqrt(move @ move / (bend @ bend)), self._reach))
            self._reach *= _REACH_GROWTH if length == self._reach else 1
            found = starts[-2] + 2 * max(length, 1) * move + max(length, 1) ** 2 * bend
        edges = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(found, edges[:-1]), strict=True)
        return {name: part.reshape(shape) * self._units[name] for (name, shape), part in parts}

    def reject(self) -> None:
        if not self._by_anderson:
            self._reach = max(self._reach / _REACH_GROWTH**2, _REACH_GROWTH)
        self._by_anderson = not self._by_anderson
