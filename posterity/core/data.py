"""The numbers that a model sees."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics

type Summary = Mapping[str, Statistics]


class Rows(NamedTuple):
    x: Array
    y: Array | None = None
    weights: Array | None = None


class Passes(Protocol):
    def __call__[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """One pass over rows that are not in memory. Both functions must survive pickling."""


class Data:
    """A design matrix `x` (N, D) and response `y` (N,), or only their sufficient statistics.

    `later` builds the rows on first use, and `passes` streams those that never fit in memory.
    """

    def __init__(
        self,
        layout: Layout,
        count: int,
        x: Array | None = None,
        y: Array | None = None,
        statistics: Summary | None = None,
        *,
        weights: Array | None = None,
        later: Callable[[], Rows] | None = None,
        passes: Passes | None = None,
    ) -> None:
        self.layout, self.count, self.passes = layout, count, passes
        self._rows, self._later = None if x is None else Rows(x, y, weights), later
        self.known_statistics = dict(statistics or {})
        """Those computed so far. They are saved with a fit."""

    @property
    def has_rows(self) -> bool:
        return self._rows is not None or self._later is not None

    @property
    def rows(self) -> Rows:
        if self._rows is None and self._later is not None:
            self._rows = self._later()
        if self._rows is None:
            raise InputError(
                "This needs the training rows in memory, and the fit was streamed or saved "
                "without them. Fit po.read_table(path) (--no-stream), or give the rows to a "
                "saved fit: po.load(path, data=table)."
            )
        return self._rows

    @property
    def x(self) -> Array:
        return self.rows.x

    @property
    def y(self) -> Array:
        """Numbers, or positions in `layout.classes`. With no response, an (N, 0) array."""
        return np.empty((len(self.x), 0)) if self.rows.y is None else self.rows.y

    @property
    def weights(self) -> Array | None:
        """How many times each row counts, if the model asked for that."""
        return self.rows.weights

    def fold[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """One pass over the rows, wherever they are."""
        return work(self.rows) if self.passes is None else self.passes(work, merge)

    def of_rows(self, rows: Array) -> "Data":
        y, weights = (None if part is None else part[rows] for part in self.rows[1:])
        return Data(self.layout, len(rows), self.x[rows], y, weights=weights)

    @property
    def statistics(self) -> Statistics:
        """Of the columns of `x`, then `y`. Its count is the sum of the weights."""
        if "all" not in self.known_statistics:
            self.known_statistics["all"] = Statistics.of(self.x, self.y, weights=self.weights)
        return self.known_statistics["all"]

    @property
    def class_statistics(self) -> list[Statistics]:
        """Of the columns of `x`, within each class. A class with no rows has a count of 0."""
        names = [f"class {k}" for k in range(len(self.layout.classes))]
        for k, name in enumerate(names):
            if name not in self.known_statistics:
                self.known_statistics[name] = Statistics.of(self.x[self.y == k])
        return [self.known_statistics[name] for name in names]


def summarise(layout: Layout, by_class: bool, rows: Rows) -> tuple[int, Summary]:
    """The number of rows, and their statistics."""
    data = Data(layout, len(rows.x), rows.x, rows.y, weights=rows.weights)
    _ = data.statistics, by_class and data.class_statistics
    return data.count, data.known_statistics


def merged(first: tuple[int, Summary], second: tuple[int, Summary]) -> tuple[int, Summary]:
    both = {
        name: part.merge(second[1][name]) for name, part in first[1].items() if name in second[1]
    }
    return first[0] + second[0], both
