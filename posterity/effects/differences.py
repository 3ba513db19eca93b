"""The derivative by one column, as a difference between two copies of each row."""

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.effects.inputs import InputColumns
from posterity.numerics.arrays import Array
from posterity.tables.reading.source import Source

_STEP = 1e-4  # of the column's spread. A smaller one would lose a Gaussian process's variance
_NARROWING, _MOST_NARROWINGS = 16, 14
_TOLERANCE, _ROUNDING = 1e-4, 1e-14
_MICROSECONDS_PER_DAY = 86_400e6


class Differences:
    """Finite differences by one column, as `Variants`. A date's unit is a day.

    Each row's step narrows until every transform of the column is straight across it.
    """

    def __init__(self, inputs: InputColumns, name: str, is_kernel: bool) -> None:
        if name in inputs.categories or name not in inputs.terms:
            raise InputError(
                f"{name!r} has levels or counts, so there is no slope along it. Compare its "
                f"values with po.contrasts(fit, {name!r})."
            )
        self._design, self._name, self._is_kernel = inputs.design, name, is_kernel
        self._fitted = inputs.rows
        self._seen = None if inputs.rows is None else np.unique(self._numbers(inputs.rows))
        self._transforms = [
            position
            for position, factor in enumerate(inputs.design.factors)
            if name in dict(factor.reads) and not factor.is_column
        ]

    def __call__(self, frame: pd.DataFrame) -> list[tuple[pd.DataFrame, Array]]:
        x = self._numbers(frame)
        seen = np.unique(x) if self._seen is None else self._seen
        # A few huge values set the sd, and the response may bend among the others.
        spread = seen.std() if self._is_kernel else np.ptp(np.quantile(seen, [0.25, 0.75]))
        steps = np.full(len(x), _STEP * (spread or abs(seen[0]) or 1.0))
        for position in self._transforms:
            self._narrow(steps, position, frame, seen)
        below, above = self._around(frame, steps, seen)
        widths = self._numbers(above) - self._numbers(below)
        return [(below, -1 / widths), (above, 1 / widths)]

    def _narrow(self, steps: Array, position: int, frame: pd.DataFrame, seen: Array) -> None:
        """A smooth factor's difference quotient settles as the step narrows. A jump's grows."""
        rows, usual = np.arange(len(frame)), np.zeros(1)
        # A scale for the tolerance where the slope is 0.
        if self._fitted is not None and len(seen) > 1:
            some = self._fitted.iloc[:: len(self._fitted) // 1000 + 1]
            usual = self._values(position, some).std(axis=0) / seen.std()
        wide, _ = self._quotients(position, frame, steps, seen)
        for _ in range(_MOST_NARROWINGS):
            narrower = steps[rows] / _NARROWING
            narrow, rounding = self._quotients(position, frame.iloc[rows], narrower, seen)
            # A basis's columns share their tolerance, since one may be flat at all the rows.
            allowed = (_TOLERANCE * (np.abs(narrow) + usual) + rounding).max(axis=1, keepdims=True)
            bends = ~(np.abs(wide - narrow) <= allowed).all(axis=1)
            rows, wide = rows[bends], narrow[bends]
            if not len(rows):
                return
            steps[rows] = narrower[bends]
        raise InputError(
            f"{self._design.factors[position].label} jumps or is vertical at some of these values "
            f"of {self._name!r}, so there is no slope there. Choose other values with at=, or "
            "compare two with po.contrasts."
        )

    def _quotients(
        self, position: int, frame: pd.DataFrame, steps: Array, seen: Array
    ) -> tuple[Array, Array]:
        """(rows, columns) of one factor, with their rounding errors. NaN if a step is lost."""
        below, above = self._around(frame, steps, seen)
        widths = (self._numbers(above) - self._numbers(below))[:, None]
        widths[widths == 0] = np.nan
        low, high = self._values(position, below), self._values(position, above)
        return (high - low) / widths, _ROUNDING * np.abs(high) / widths

    def _around(
        self, frame: pd.DataFrame, steps: Array, seen: Array
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        x = self._numbers(frame)
        ends = x - steps, x + steps
        if self._transforms:  # a log or a spline may not exist just past the data
            top = np.maximum(x, seen[-1] if len(seen) > 1 else np.inf)
            ends = np.maximum(ends[0], np.minimum(x, seen[0])), np.minimum(ends[1], top)
        below, above = (frame.assign(**{self._name: self._cells(end)}) for end in ends)
        return below, above

    def _values(self, position: int, frame: pd.DataFrame) -> Array:
        values = self._design.values(position, Source(frame, self._design.dates), slice(None))
        return np.asarray(values, dtype=float).reshape(len(frame), -1)

    def _numbers(self, frame: pd.DataFrame) -> Array:
        return Source(frame, self._design.dates).numbers(self._name)

    def _cells(self, numbers: Array) -> Array:
        if self._name not in self._design.dates:
            return numbers
        return np.asarray((numbers * _MICROSECONDS_PER_DAY).round().astype("datetime64[us]"))
