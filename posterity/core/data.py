"""The numbers that a model sees."""

import numpy as np

from posterity.core.arrays import Array
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.statistics import Statistics


class Data:
    """A design matrix `x` (N, D) and response `y` (N,), or only their sufficient statistics."""

    def __init__(
        self,
        layout: Layout,
        count: int,
        x: Array | None = None,
        y: Array | None = None,
        statistics: dict[str, Statistics] | None = None,
    ) -> None:
        self.layout, self.count = layout, count
        self._x, self._y = x, y
        self.known_statistics = dict(statistics or {})
        """Those computed so far. They are saved with a fit."""

    @property
    def has_rows(self) -> bool:
        return self._x is not None

    @property
    def x(self) -> Array:
        if self._x is None:
            raise InputError(
                "This needs the training rows, and the fit was saved without them. "
                "Give them again: po.load(path, data=table)."
            )
        return self._x

    @property
    def y(self) -> Array:
        """Numbers, or positions in `layout.classes`. With no response, an (N, 0) array."""
        return np.empty((len(self.x), 0)) if self._y is None else self._y

    def of_rows(self, rows: Array) -> "Data":
        return Data(
            self.layout, len(rows), self.x[rows], None if self._y is None else self._y[rows]
        )

    @property
    def statistics(self) -> Statistics:
        """Of the columns of `x`, then `y`."""
        if "all" not in self.known_statistics:
            self.known_statistics["all"] = Statistics.of(self.x, self.y)
        return self.known_statistics["all"]

    @property
    def class_statistics(self) -> list[Statistics]:
        """Of the columns of `x`, within each class. A class with no rows has a count of 0."""
        names = [f"class {k}" for k in range(len(self.layout.classes))]
        for k, name in enumerate(names):
            if name not in self.known_statistics:
                self.known_statistics[name] = Statistics.of(self.x[self.y == k])
        return [self.known_statistics[name] for name in names]
