"""The numbers that a model sees."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.patterns import Patterns
from posterity.numerics.statistics import Statistics

type Summary = Mapping[str, Statistics]


class Passes(Protocol):
    def __call__[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """One pass over rows that are not in memory. Both functions must survive pickling."""


class Data:
    """The training rows, or only their sufficient statistics.

    `later` builds the rows on first use, and `passes` streams those that never fit in memory.
    """

    def __init__(
        self,
        layout: Layout,
        count: int,
        statistics: Summary | None = None,
        *,
        rows: Rows | None = None,
        later: Callable[[], Rows] | None = None,
        passes: Passes | None = None,
        missing_cells: int = 0,
    ) -> None:
        self.layout, self.count, self.passes = layout, count, passes
        self._rows, self._later = rows, later
        self._missing_cells = missing_cells
        self._patterns: Patterns | None = None
        self.known_statistics = dict(statistics or {})
        """Those computed so far. They are saved with a fit."""

    def __getstate__(self) -> dict[str, object]:
        """A stream holds its table's path, or all of its columns."""
        return vars(self) | {"passes": None}

    @classmethod
    def of(cls, layout: Layout, rows: Rows) -> "Data":
        return cls(layout, len(rows), rows=rows)

    @property
    def has_rows(self) -> bool:
        return self._rows is not None or self._later is not None

    @property
    def built(self) -> bool:
        """Whether `rows` is at hand, and costs nothing."""
        return self._rows is not None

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

    def take(self, positions: Array, weights: Array | None = None) -> "Data":
        """The rows at `positions`, with new `weights` if those are given."""
        rows = self.rows.take(positions)
        return Data.of(self.layout, rows if weights is None else replace(rows, weights=weights))

    def without_random_terms(self) -> "Data":
        if not self.layout.random:
            return self
        layout, rows = replace(self.layout, random=()), replace(self.rows, random=())
        return Data(layout, self.count, self.known_statistics, rows=rows)

    @property
    def statistics(self) -> Statistics:
        """Of the columns of `x`, the extras, then `y`. Its count is the sum of the weights.

        With missing cells they are `Patterns.filled`, which suit scales and starts, not a fit.
        """
        if "all" not in self.known_statistics and self.layout.response is None:
            self.summarise_by(Patterns.of(self.x, self.weights))
        if "all" not in self.known_statistics:
            self.known_statistics["all"] = self._of_all_columns(self.weights)
        return self.known_statistics["all"]

    def _of_all_columns(self, weights: Array | None) -> Statistics:
        extras = (self.rows.extras[name] for name in self.layout.extras)
        return Statistics.of(self.x, *extras, self.y, weights=weights)

    @property
    def by_precision(self) -> Statistics:
        """`statistics`, with each row weighted by its precision."""
        if "by precision" not in self.known_statistics:
            self.known_statistics["by precision"] = self._of_all_columns(self.rows.precisions)
        return self.known_statistics["by precision"]

    @property
    def log_weights(self) -> Statistics:
        """Of the logs of precision or sampling weights."""
        if "log weights" not in self.known_statistics:
            rows = self.rows
            weights = rows.weighted(np.ones(len(rows)) / rows.noise_scales**2)
            self.known_statistics["log weights"] = Statistics.of(np.log(weights))
        return self.known_statistics["log weights"]

    @property
    def typical_precision(self) -> float:
        """The geometric mean of any precision weights. Default priors and starts refer to it."""
        return math.exp(self.log_weights.mean[0]) if self.layout.weights_are == "precision" else 1.0

    @property
    def weight_statistics(self) -> list[Statistics]:
        """What weights that are no counts add to `statistics`."""
        kind = self.layout.weights_are
        found = [] if kind == "counts" else [self.log_weights]
        return [*found, self.by_precision] if kind == "precision" else found

    @property
    def missing_cells(self) -> int:
        """Only a model that integrates them out of its fit is given any."""
        _ = self.layout.response or self.statistics  # the statistics count them
        return self._missing_cells

    @property
    def patterns(self) -> Patterns:
        """For plain columns. They are not saved, since a rare pattern would reveal its rows."""
        if not self.missing_cells:
            return Patterns.without_gaps(self.statistics)
        if self._patterns is None:
            self._patterns = Patterns.of(self.x, self.weights)
        return self._patterns

    def summarise_by(self, patterns: Patterns) -> None:
        self._patterns, self._missing_cells = patterns, patterns.missing_cells
        self.known_statistics["all"] = patterns.filled

    def _beside_response(self, name: str, parts: Callable[[Rows], Iterable[Array]]) -> Statistics:
        if name not in self.known_statistics:
            columns = (np.asarray(part, dtype=float) for part in parts(self.rows))
            self.known_statistics[name] = Statistics.of(*columns, self.y, weights=self.weights)
        return self.known_statistics[name]

    @property
    def random_statistics(self) -> list[Statistics]:
        """For each random term: of its columns, then the levels' codes and the response."""

        def of(i: int) -> Statistics:
            return self._beside_response(
                f"random {i}", lambda r: (r.random[i].z, r.random[i].codes)
            )

        return list(map(of, range(len(self.layout.random))))

    def of_predictor(self, name: str) -> "Data":
        """The statistics of a parameter's own design."""
        own = self._beside_response(f"predictor {name}", lambda rows: [rows.predictors[name]])
        return Data(self.layout.predictors[name], self.count, {"all": own})

    @property
    def every_statistics(self) -> list[Statistics]:
        """Together they cover every number that a regression reads."""
        found = [self.statistics, *self.weight_statistics, *self.random_statistics]
        found += [self.of_predictor(name).statistics for name in self.layout.predictors]
        if roles := self.layout.named:
            found.append(
                self._beside_response("named", lambda rows: map(rows.named.__getitem__, roles))
            )
        if self.layout.series:
            found.append(self._beside_response("series", _places_in_series))
        return found

    @property
    def class_statistics(self) -> list[Statistics]:
        """Of the columns of `x`, within each class. A class with no rows has a count of 0."""
        names = [f"class {k}" for k in range(len(self.layout.classes))]
        for k, name in enumerate(names):
            if name not in self.known_statistics:
                self.known_statistics[name] = Statistics.of(self.x[self.y == k])
        return [self.known_statistics[name] for name in names]


def _places_in_series(rows: Rows) -> tuple[Array, Array]:
    assert rows.series is not None
    return rows.series.z, rows.series.codes


def summarise(layout: Layout, by_class: bool, rows: Rows) -> tuple[int, Summary]:
    """The number of rows, and their statistics."""
    data = Data.of(layout, rows)
    _ = data.statistics, data.weight_statistics, by_class and data.class_statistics
    return data.count, data.known_statistics


def merged(first: tuple[int, Summary], second: tuple[int, Summary]) -> tuple[int, Summary]:
    both = {
        name: part.merge(second[1][name]) for name, part in first[1].items() if name in second[1]
    }
    return first[0] + second[0], both
