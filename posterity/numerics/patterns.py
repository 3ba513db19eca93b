"""Sufficient statistics of a table with missing cells, by the pattern of each row's gaps."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct


def by_pattern(missing: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of the marks `missing` (R, D), with the positions of the rows like it."""
    if not len(missing):
        return
    packed = np.packbits(missing, axis=1)
    order = np.lexsort(packed.T)
    changes = (packed[order[1:]] != packed[order[:-1]]).any(axis=1)
    for alike in np.split(order, np.flatnonzero(changes) + 1):
        yield missing[alike[0]], alike


@struct
class Patterns:
    """The statistics of the `complete` rows, and at most D + 1 stand-ins for each other pattern.

    A stand-in is a row of `holed` (M, D), with NaN in its gaps. If its entry in `counts` is above
    0 it is the mean of that many rows. Otherwise it is a row of the root of their scatter.
    """

    complete: Statistics
    holed: Array
    counts: Array

    @classmethod
    def of(cls, x: Array, weights: Array | None = None) -> Self:
        if not np.isnan(x.sum()):
            return cls.without_gaps(Statistics.of(x, weights=weights))
        holed = np.isnan(x).any(axis=1)
        complete = Statistics.of(x[~holed], weights=None if weights is None else weights[~holed])
        counts = np.ones(holed.sum()) if weights is None else weights[holed]
        return cls(complete, *_condensed(x[holed], counts))

    @classmethod
    def without_gaps(cls, complete: Statistics) -> Self:
        return cls(complete, np.empty((0, len(complete.mean))), np.empty(0))

    def merge(self, other: Self) -> Self:
        both = np.vstack([self.holed, other.holed]), np.append(self.counts, other.counts)
        return type(self)(self.complete.merge(other.complete), *_condensed(*both))

    @property
    def count(self) -> float:
        return self.complete.count + float(self.counts.sum())

    @property
    def missing_cells(self) -> int:
        return round(float(self.counts @ np.isnan(self.holed).sum(axis=1)))

    @property
    def stand_ins(self) -> tuple[Array, Array]:
        """`holed` and `counts`, with those of the complete rows too."""
        if not self.complete.count:
            return self.holed, self.counts
        rows, counts = _stand_ins(self.complete)
        return np.vstack([rows, self.holed]), np.append(counts, self.counts)

    @cached_property
    def seen(self) -> Array:
        """(D,): the number of cells in each column."""
        return np.asarray(self.complete.count + self.counts @ ~np.isnan(self.holed))

    @cached_property
    def filled(self) -> Statistics:
        """With the mean and sd of each column's seen cells. Gaps weaken its correlations."""
        if not len(self.holed):
            return self.complete
        rows, counts = self.stand_ins
        # Measuring from a seen cell makes a constant column exactly zero.
        origin = np.nan_to_num(np.fmin.reduce(rows[counts > 0]))
        mean = origin + counts @ np.nan_to_num(rows - origin) / np.where(self.seen, self.seen, 1)
        widening = np.sqrt(max(self.count - 1, 1) / np.maximum(self.seen - 1, 1))
        root = np.linalg.qr(deviations(rows, counts, mean) * widening, mode="r")
        return Statistics(self.count, mean, root)


def deviations(rows: Array, counts: Array, centre: Array) -> Array:
    """From stand-ins, rows with the table's cross-products about `centre`, and 0 in the gaps."""
    is_mean = counts[:, None] > 0
    return np.nan_to_num(np.where(is_mean, np.sqrt(counts[:, None]) * (rows - centre), rows))


def _stand_ins(statistics: Statistics) -> tuple[Array, Array]:
    counts = np.append(statistics.count, np.zeros(len(statistics.root)))
    return np.vstack([statistics.mean, statistics.root]), counts


def _condensed(rows: Array, counts: Array) -> tuple[Array, Array]:
    kept, parts = np.ones(len(rows), dtype=bool), []
    for gaps, alike in by_pattern(np.isnan(rows)):
        if len(alike) <= rows.shape[1] + 1:
            continue
        kept[alike] = False
        own, is_mean = np.nan_to_num(rows[alike]), counts[alike] > 0
        means = Statistics.of(own[is_mean], weights=counts[alike][is_mean])
        root = np.linalg.qr(np.vstack([means.root, own[~is_mean]]), mode="r")
        few, few_counts = _stand_ins(Statistics(means.count, means.mean, root))
        parts.append((np.where(gaps, np.nan, few), few_counts))
    each_rows, each_counts = zip((rows[kept], counts[kept]), *parts, strict=True)
    return np.vstack(each_rows), np.concatenate(each_counts)
