"""The derivative by one column, as a difference between two copies of each row."""

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.effects.inputs import Inputs
from posterity.numerics.arrays import Array
from posterity.tables.reading.source import Source

_STEP = 1e-4  # in the column's sds. A smaller one would lose a Gaussian process's variance
_MICROSECONDS_PER_DAY = 86_400e6


class Differences:
    """Called with some rows, it gives their `Variants`. A date's unit is a day."""

    def __init__(self, inputs: Inputs, name: str) -> None:
        if name in inputs.stepped or name not in inputs.terms:
            raise InputError(
                f"{name!r} has levels or counts, so there is no slope along it. Compare its "
                f"values with po.contrasts(fit, {name!r})."
            )
        self._design, self._name = inputs.design, name
        self._is_date = name in inputs.design.dates
        factors = [f for f in inputs.design.factors if name in dict(f.reads)]
        self._transformed = not all(factor.is_column for factor in factors)
        self._seen = None if inputs.rows is None else self._numbers(inputs.rows)

    def _numbers(self, frame: pd.DataFrame) -> Array:
        return Source(frame, self._design.dates).numbers(self._name)

    def __call__(self, frame: pd.DataFrame) -> list[tuple[pd.DataFrame, Array]]:
        below, above = self._around(frame, _STEP)
        if self._transformed:
            self._refuse_jumps((below, above), self._around(frame, _STEP / 8))
        widths = self._numbers(above) - self._numbers(below)
        return [(below, -1 / widths), (above, 1 / widths)]

    def _around(self, frame: pd.DataFrame, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        x = self._numbers(frame)
        seen = x if self._seen is None else self._seen
        steps = np.full(len(x), share * (seen.std() or np.abs(seen).max() or 1.0))
        ends = x - steps, x + steps
        if self._transformed:  # a log or a spline may not exist just past the data
            steps = np.minimum(steps, np.where((seen.min() >= 0) & (x > 0), share * x, np.inf))
            ends = (
                x - steps * (x != seen.min()),
                x + steps * ((x != seen.max()) | (x == seen.min())),
            )
        below, above = (frame.assign(**{self._name: self._cells(end)}) for end in ends)
        return below, above

    def _cells(self, numbers: Array) -> Array:
        if not self._is_date:
            return numbers
        return np.asarray((numbers * _MICROSECONDS_PER_DAY).round().astype("datetime64[us]"))

    def _refuse_jumps(self, *pairs: tuple[pd.DataFrame, pd.DataFrame]) -> None:
        """A smooth term changes less over a narrower step, and a jump does not."""
        wide, narrow = ([self._design.rows(each, "none").x for each in pair] for pair in pairs)
        changes = [np.abs(above - below) for below, above in (wide, narrow)]
        rounding = 1e-9 * np.abs(wide[0]).max(axis=0)
        if (jumps := (changes[1] > 0.3 * changes[0].max(axis=0) + rounding).any(axis=0)).any():
            raise InputError(
                f"{self._design.layout.terms[jumps.argmax()]} jumps or is vertical at some of "
                f"these values of {self._name!r}, so there is no slope there. Choose other values "
                "with at=, or compare two with po.contrasts."
            )
