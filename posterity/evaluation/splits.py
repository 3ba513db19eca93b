"""Cut a table into parts, at random, by class, by group or in time order."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import number, whole_number
from posterity.fitting.arguments import checked_seed
from posterity.fitting.time_order import times_in
from posterity.numerics.arrays import Array
from posterity.tables import TableSource, read_table
from posterity.tables.reading.source import Source

type Fold = tuple[Array, Array]
"""The positions of the rows to fit, and of those to score."""


@dataclass(frozen=True)
class Scheme:
    """Columns whose levels are spread evenly, kept whole, or kept in order."""

    stratify: str | None = None
    group: str | None = None
    time: str | None = None
    horizon: int | None = None
    """How many times each fold holds. By default the times are shared out evenly."""

    def __post_init__(self) -> None:
        for name in ("stratify", "group", "time"):
            if not isinstance(column := getattr(self, name), str | None):
                raise InputError(f"{name} must be the name of a column, not {column!r:.80}.")
        if self.time and (self.stratify or self.group):
            raise InputError("time= fixes the order of the rows, so leave out stratify and group.")
        if self.horizon is not None and whole_number("horizon", self.horizon) and not self.time:
            raise InputError("horizon= counts the times in a fold, so name their column in time=.")

    def for_classes(self, column: str) -> Self:
        return self if self.time or self.stratify else type(self)(column, self.group)

    def units(self, frame: pd.DataFrame) -> Array:
        """Number the units that stay whole in a fold: each row's group, its time, or itself."""
        source = Source(frame)
        if self.time:
            times = times_in(source, self.time)
            _refuse_gaps(self.time, np.isnan(times), source)
            return np.unique(times, return_inverse=True)[1]
        return _codes(source, self.group) if self.group else np.arange(len(frame))

    def clusters(self, held: pd.DataFrame, count: int) -> Array | None:
        """Number the held-out rows that err together: by group, or in `count` stretches of time."""
        if not (self.time or self.group):
            return None
        units = self.units(held)
        return units if self.group else units * count // (units.max() + 1)

    def strata(self, frame: pd.DataFrame) -> Array | None:
        return _codes(Source(frame), self.stratify) if self.stratify else None

    def folds(
        self, frame: pd.DataFrame, count: int, seed: int, rows: Array | None = None
    ) -> list[Fold]:
        """With `rows`, those of the table `frame.iloc[rows]`, which repeats some."""
        from sklearn import model_selection as cv

        rows = np.arange(len(frame)) if rows is None else rows
        units = self.units(frame)[rows] if self.time or self.group else np.arange(len(rows))
        available = int(units.max(initial=-1)) + 1 - bool(self.time)
        needed = whole_number("folds", count, least=2) * (self.horizon or 1)
        if needed > available:
            kind = "groups" if self.group else "later times" if self.time else "rows"
            raise InputError(f"{count} folds need {needed} {kind}, and there are {available}.")
        if self.time:
            cuts = cv.TimeSeriesSplit(count, test_size=self.horizon).split(
                np.arange(units.max() + 1)
            )
            return [
                (np.flatnonzero(units < later[0]), np.flatnonzero(np.isin(units, later)))
                for _, later in cuts
            ]
        if (strata := self.strata(frame)) is not None:
            # With a fold for nearly every row, there is nothing to spread.
            strata = strata[rows] if np.bincount(strata[rows]).max() >= count else None
        plain = cv.GroupKFold if self.group else cv.KFold
        even = cv.StratifiedGroupKFold if self.group else cv.StratifiedKFold
        splitter = (plain if strata is None else even)(
            count, shuffle=True, random_state=seed % 2**32
        )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
            cuts = splitter.split(units, strata, units if self.group else None)
            return [(train, test) for train, test in cuts if len(test)]


def split(
    data: TableSource,
    test: float = 0.2,
    validation: float = 0.0,
    *,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
    seed: int | None = None,
) -> tuple[pd.DataFrame, ...]:
    """(train, test), or with a share for `validation` (train, validation, test).

    Each level of `stratify` is shared out in those proportions. Each `group` stays in one part.
    With `time`, the latest rows are the test.
    """
    shares = [number("validation", validation), number("test", test, positive=True)]
    if shares[0] < 0 or sum(shares) >= 1:
        raise InputError("test and validation are shares of the rows. Keep their sum below 1.")
    frame, rng = read_table(data), np.random.default_rng(checked_seed(seed))
    units = Scheme(stratify, group, time).units(frame)
    sizes = np.bincount(units)
    strata = np.zeros(len(sizes), dtype=int)
    if stratify:
        strata[units] = _codes(Source(frame), stratify)
        if (strata[units] != _codes(Source(frame), stratify)).any():
            raise InputError(f"A {group!r} holds several of {stratify!r}. Leave out stratify=.")
    order = np.arange(len(sizes)) if time else rng.permutation(len(sizes))
    by_stratum = pd.Series(sizes[order]).groupby(strata[order])
    place = np.empty(len(sizes))
    place[order] = (by_stratum.cumsum() - sizes[order] / 2) / by_stratum.transform("sum")
    part = np.digitize(place, [1 - sum(shares), 1 - shares[1]])[units]
    parts = tuple(frame[part == each] for each in ((0, 1, 2) if validation else (0, 2)))
    if not all(map(len, parts)):
        raise InputError("One of the parts would be empty. Give more rows, or larger shares.")
    return parts


def _codes(source: Source, name: str) -> Array:
    codes = source.categories(name).codes
    _refuse_gaps(name, codes < 0, source)
    return np.unique(codes, return_inverse=True)[1]


def _refuse_gaps(name: str, missing: Array, source: Source) -> None:
    if missing.any():
        where = source.row_name(int(missing.argmax()))
        raise InputError(f"{name!r} is missing in {where}, and the split needs it. Fill it in.")
