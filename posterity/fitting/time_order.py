"""Which of a table's columns are times, and which tell its series apart."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.tables import Design
from posterity.tables.formulas.factor import Factor
from posterity.tables.reading.source import Source

TIME_NAME = re.compile(
    r"(t|wk|yr|.*date|(time|day|week|month|quarter|year|hour|minute|second|period|visit|wave)s?)"
    r"([\W_]?(stamp|time|point|step|index|idx|num|number|no))?",
    re.IGNORECASE,
)
_MOST_COLUMNS, _MOST_TIMES, _SCREENED_ROWS = 40, 3, 500
_MANY_STEPS, _SHORTEST_SERIES = 20, 4
_EVEN = 31.5 / 28  # gaps of a calendar month count as equal
_WANDERS = 0.75  # an AR(1) has 1/(1 + ρ), and rows that are only sorted into clusters have 1


@struct
class TimeOrder:
    """Each row's time and series. Without a `time`, the rows' own order serves."""

    time: str | None
    times: Array
    series: tuple[str, ...]
    codes: Array

    @classmethod
    def of(cls, time: str | None, times: Array) -> Self:
        """As one series."""
        return cls(time, times, (), np.zeros(len(times), dtype=int))

    @property
    def has_ties(self) -> bool:
        return len(pd.unique(self.codes + 1j * self.times)) < len(self.times)

    def by_cell(self, values: Array) -> tuple[Array, Array, Array]:
        """The series, the time and the sum of `values` in each cell, by series and then by time."""
        cells, which = np.unique(self.codes + 1j * self.times, return_inverse=True)
        return cells.real.astype(int), cells.imag, np.bincount(which, values)


def times_in(source: Source, name: str) -> Array:
    """Numbers, or dates as days."""
    if source.kind(name) == "date":
        source.dates.add(name)
    return source.numbers(name)


def time_orders(design: Design, frame: pd.DataFrame) -> Iterator[TimeOrder]:
    """The likeliest first. `frame` has the fitted rows, and may have columns that no term reads.

    A time holds dates or has a name such as `year`, or is an input that moves in even steps.
    """
    source = Source(frame, design.dates)
    inputs, outcome = (
        _columns(source, factors) for factors in (design.factors, [*filter(None, [design.outcome])])
    )
    steps, is_serial = _screened(frame)
    is_serial |= _holds_dates(frame.index.dtype) and frame.index.is_monotonic_increasing
    steps |= {str(name): 1 for name in frame.index.names}
    dates = {str(name) for name, dtype in frame.dtypes.items() if _holds_dates(dtype)}
    dates |= {*source.headed(design.dates)}
    named = [name for name in source.names if name in dates or TIME_NAME.fullmatch(name)]
    areas = _columns(source, [factor for factor in design.factors if factor.in_grouping])
    stepping = [name for name in inputs if steps.get(name, 0) >= _MANY_STEPS and name not in areas]
    times = {}
    for name in dict.fromkeys(name for name in named + stepping if name not in outcome):
        with suppress(InputError):  # a column that the model does not read may hold anything
            is_time = name in inputs or steps.get(name) or source.kind(name) == "date"
            if is_time and np.isfinite(found := times_in(source, name)).all():
                times[name] = found
    finest = sorted(times, key=lambda name: (name not in named, -len(pd.unique(times[name]))))
    for name in finest[:_MOST_TIMES]:
        others = [n for n in (*inputs, *source.names) if n not in (*named, *outcome)]
        order = in_series(name, times[name], design, source, others * (name in named))
        if not order.has_ties or name in source.dates or (name in named and name in inputs):
            yield order
    if is_serial:
        yield TimeOrder.of(None, np.arange(len(frame), dtype=float))


def in_series(
    time: str | None, times: Array, design: Design, source: Source, others: Sequence[str] = ()
) -> TimeOrder:
    """If rows share times: by the first group, or else of the `others`, that tells them apart."""
    if not (whole := TimeOrder.of(time, times)).has_ties:
        return whole
    groupings = [_columns(source, group.grouping.factors) for group in design.groups]
    for names in groupings + [[name] for name in dict.fromkeys(others)][:_MOST_COLUMNS]:
        with suppress(InputError):
            codes = series_codes(source, names)
            if _SHORTEST_SERIES * (codes.max() + 1) <= len(codes) and time not in names:
                order = TimeOrder(time, times, tuple(names), codes)
                if not order.has_ties:
                    return order
    return whole


def series_codes(source: Source, names: Sequence[str]) -> Array:
    codes = np.zeros(len(source.frame), dtype=int)
    for name in names:
        codes = pd.factorize(codes * (len(codes) + 1) + source.categories(name).codes)[0]
    return codes


def _holds_dates(dtype: Any) -> bool:
    return dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)


def _columns(source: Source, factors: Sequence[Factor]) -> list[str]:
    return source.headed(name for factor in factors for name, _ in factor.reads)


def _screened(frame: pd.DataFrame) -> tuple[dict[str, int], bool]:
    """The number of steps in each column that has even ones, and whether most measurements wander.

    One that does is closer to itself one row on than two rows on, though it is not sorted.
    """
    places = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"][:_MOST_COLUMNS]
    sample = frame.iloc[:_SCREENED_ROWS].take(places, axis="columns")
    values = sample.to_numpy(float, na_value=np.nan)
    with np.errstate(all="ignore"):
        gaps = np.diff(np.sort(values, axis=0), axis=0)
        counts = (gaps > 0).sum(axis=0)
        least = gaps.min(axis=0, initial=np.inf, where=gaps > 0)
        is_even = ((gaps > 0) & (gaps < _EVEN * least)).sum(axis=0) > counts / 2
        near, far = (np.nansum((values[k:] - values[:-k]) ** 2, axis=0) for k in (1, 2))
        changes = np.diff(values, axis=0)
        turns = np.minimum((changes > 0).sum(axis=0), (changes < 0).sum(axis=0))
    wanders = (near < _WANDERS * far)[(turns > len(values) / 5) & (counts >= _MANY_STEPS)]
    steps = dict(zip(map(str, sample.columns), (counts * is_even).tolist(), strict=True))
    return steps, bool(wanders.sum() > max(1, len(wanders) * 2 / 3))
