"""Times as numbers of steps. A step is the commonest gap between a column's distinct values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Argument
from posterity.numerics.arrays import Array

_ROUNDING = 0.02  # of a step, as when months are written as years to three decimals
_DIGITS = 6  # times that are closer together would leave Q singular but for rounding
_MONTH_END = 31


@dataclass(frozen=True)
class Clock:
    origin: float
    step: float
    is_whole: bool
    """Whether every fitted time is a whole number of steps from the first."""
    is_date: bool
    day: float | None = None
    """If all dates fall on one day of the month: that day. Time then counts in months."""

    @classmethod
    def of(cls, times: Array, argument: Argument) -> Self:
        """Dates are days since 1970."""
        if argument.levels:
            raise InputError(
                f"{argument.name} holds categories, and a time must be a number or a date. Give "
                "each visit its number."
            )
        if len(times := np.unique(times)) < 2:
            raise InputError(
                f"{argument.name} has one value, so it is no time. Leave its term out."
            )
        day = _common_day(times) if argument.is_date else None
        gaps = np.sort(np.diff(times := times if day is None else _months(times, day)))
        gaps = gaps[gaps > 1e-12 * np.abs(times).max()] if len(gaps) > 1 else gaps
        ends = np.searchsorted(gaps, gaps * (1 + 2 * _ROUNDING), "right")
        counts = ends - np.arange(len(gaps))
        commonest = np.flatnonzero(counts == counts.max())
        first = commonest[0 if len(gaps) < 4 or counts.max() > 1 else len(commonest) // 2]
        steps = np.round(gaps / (step := gaps[first : ends[first]].mean()))
        is_whole = bool(steps[0] and (np.abs(gaps / step - steps) <= 2 * _ROUNDING).all())
        if is_whole:
            step = gaps.sum() / steps.sum()
            places = (times - times[0]) / step
            is_whole = bool(np.abs(places - places.round()).max() <= _ROUNDING)
        return cls(float(times[0]), float(step), is_whole, argument.is_date, day)

    def steps(self, times: Array) -> Array:
        found = (
            (times if self.day is None else _months(times, self.day)) - self.origin
        ) / self.step
        is_near = self.is_whole & (np.abs(found - found.round()) <= _ROUNDING)
        return np.where(is_near, found.round(), found.round(_DIGITS))

    def labels(self, times: Array) -> list[str]:
        if not self.is_date:
            return [f"{time:.12g}" for time in times]
        return list(np.datetime_as_string(_moments(times), "auto"))

    def __str__(self) -> str:
        unit = " month" if self.day is not None else " day" if self.is_date else ""
        return f"{self.step:.4g}{unit}{'s' * bool(unit and round(self.step, 3) != 1)}"


def _moments(days: Array) -> Array:
    return np.asarray((days * 86_400_000).round().astype("datetime64[ms]"))


def _calendar(days: Array) -> tuple[Array, Array, Array]:
    """Months since 1970, the day within each, and its length."""
    months = _moments(days).astype("datetime64[M]")
    first, last = (
        (months + np.timedelta64(later, "M")).astype("datetime64[D]").astype(float)
        for later in (0, 1)
    )
    return months.astype(float), days - first + 1, last - first


def _common_day(days: Array) -> float | None:
    """A month that is too short for it ends first."""
    _, within, lengths = _calendar(days)
    for day in (_MONTH_END + within[0] % 1, within.max()):
        # Summer time moves a midnight by an hour.
        if np.abs(within - np.minimum(day, lengths + day % 1)).max() < 0.05:
            return float(day)
    return None


def _months(days: Array, day: float) -> Array:
    months, within, lengths = _calendar(days)
    return np.asarray(months + (within - np.minimum(day, lengths + day % 1)) / lengths)
