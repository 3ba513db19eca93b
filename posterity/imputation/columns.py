"""A raw column as numbers to regress on, and the values that its gaps can take."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables.reading.source import Source

_FEW_CODES, _FEW_VALUES, _MOST_LEVELS, _RECURRING = 5, 20, 100, 3
_ID = re.compile(r"(^|[\W_])(?i:id|index|row_?names?|unnamed.*)$|[a-z]I[Dd]$")


@dataclass(frozen=True, eq=False)
class Column:
    """`values` has NaN in the gaps. A category's are codes, and a date's are days."""

    name: str
    cells: pd.Series
    values: Array
    kind: Literal["number", "ordered", "unordered"]

    @classmethod
    def read(cls, source: Source, name: str, as_category: bool | None) -> "Column | None":
        """None for what no regression can use: an id, free text, or dates with gaps.

        `as_category` is how a model reads the column, if one does.
        """
        cells, kind = source.column(name), source.kind(name)
        if as_category or kind == "category":
            codes = source.categories(name).codes
            values = np.where(codes < 0, np.nan, codes)
        else:
            source.dates |= {name} if kind == "date" else set()
            values = source.numbers(name)
        seen = values[~np.isnan(values)]
        count, is_time = len(np.unique(seen)), kind == "date" or cells.dtype.kind == "m"
        is_text = kind == "category" and count > min(max(len(seen) / 2, _FEW_CODES), _MOST_LEVELS)
        is_label = _ID.search(name) or source.position(name) in source.row_labels
        is_id = as_category is None and (is_text or (is_label and count == len(seen)))
        if not count or is_id or (is_time and len(seen) < len(values)):
            return None
        if kind == "category" and getattr(cells.dtype, "ordered", False):
            return cls(name, cells, values, "ordered")
        # A few numbers may be codes, and a model of categories suits them if they are not.
        are_codes = count <= max(2, min(_FEW_CODES, len(seen) / _RECURRING))
        is_category = as_category or kind == "category" or are_codes
        return cls(name, cells, values, "unordered" if is_category else "number")

    @cached_property
    def gaps(self) -> Array:
        return np.isnan(self.values)

    @cached_property
    def _seen(self) -> Array:
        return np.asarray(self.values[~self.gaps])

    @cached_property
    def levels(self) -> Array:
        return np.unique(self._seen)

    @cached_property
    def power(self) -> float:
        """The Box-Cox power that leaves a skewed amount the least skew."""
        powers = [1.0, 0.5, 0.0][: 2 + int(np.sign(self.levels[0]))]
        each = (special.boxcox(self._seen, p) if p < 1 else self._seen for p in powers)
        skews = [np.mean(_standard(x, x) ** 3) for x in each]
        return powers[np.abs(skews).argmin()] if skews[0] > 0.5 else 1.0

    def _scaled(self, values: Array) -> Array:
        return values if self.power == 1 else special.boxcox(values, self.power)

    def features(self, values: Array) -> Array:
        """(rows, features), each with an sd of about 1 or less. The first has a number's scale."""
        if self.kind != "number":
            levels = self.levels[len(self.levels) <= 2 :]
            return np.where(values[:, None] == levels, 2.0, 0.0)
        scaled = _standard(self._scaled(values), self._scaled(self._seen))
        raw = [_standard(values, self._seen)] if self.power < 1 else []
        return np.column_stack([scaled, *raw])

    @cached_property
    def bounds(self) -> Array:
        """The ends of the seen range, or NaN where the values do not pile up as at a limit."""
        counts = np.unique(self._seen, return_counts=True)[1]
        is_heaped = counts[[0, -1]] >= max(_RECURRING, counts.mean() / 2)
        return np.where(is_heaped, self.levels[[0, -1]], np.nan)

    def possible(self, standard: Array, is_open: bool, uniform: Array) -> Array:
        """From the first feature to values. They leave the seen range only if it `is_open`."""
        seen = self._scaled(self._seen)
        values, high = seen.mean() + seen.std() * standard, seen.max()
        if self.power < 1:  # past the seen range it is straight, lest it explode
            inside = values.clip(special.boxcox(0, self.power), high)
            beyond = (values - high).clip(0) * self.levels[-1] ** (1 - self.power)
            values = special.inv_boxcox(inside, self.power) + beyond
        # Rounding is at random, which keeps the mean.
        if (step := self._step) is None:
            at = np.interp(values, self.levels, np.arange(len(self.levels)))
            return np.asarray(self.levels[(at + uniform).astype(int)])
        if step:
            values = (np.floor(values / step + uniform) * step).round(6)
        return np.asarray(values.clip(*(self._limits if is_open else self.levels[[0, -1]])))

    @cached_property
    def _step(self) -> float | None:
        """What all values are multiples of, or 0. None if only the seen values will do."""
        is_listed = len(self.levels) <= min(_FEW_VALUES, len(self._seen) / _RECURRING)
        is_count = self.power < 1 and np.median(np.diff(self.levels)) == 1
        if (is_listed and not is_count) or self.cells.dtype.kind not in "iuf":
            return None
        for scale in 10 ** np.arange(7):
            whole = (scaled := self.levels * scale).round()
            if np.abs(whole).max() < 2**53 and np.allclose(scaled, whole, 1e-7, 0):
                return float(np.gcd.reduce(whole.astype(np.int64)) / scale)
        return 0.0

    @cached_property
    def _limits(self) -> Array:
        """An amount keeps its sign, a share stays within 1 or 100, and an integer in its type."""
        low, high, step = self.levels[0], self.levels[-1], self._step
        least = -np.inf if low < 0 else np.ceil(low / 2 / step) * step if step else low / 2
        most = np.inf if low < 0 < high or high > 100 else 100 if high > 1 else 1 if high > 0 else 0
        if (dtype := self.cells.dtype).kind in "iu":
            widest = np.iinfo(str(dtype).lower())
            least, most = max(least, widest.min), min(most, widest.max)
        # Values that stop abruptly have a limit there, though none pile up.
        tails = np.abs(np.quantile(self._seen, [0.05, 0.95]) - [low, high]) / self._seen.std()
        return np.where(np.isnan(self.bounds) & (tails > 0.25), [least, most], [low, high])

    def as_cells(self, values: Array) -> pd.api.extensions.ExtensionArray:
        """Possible values, in the column's own type and spelling."""
        if self.kind == "number" and self._step is not None:
            return pd.array(values).astype(self.cells.dtype)
        return self.cells.array.take(self._examples[np.searchsorted(self.levels, values)])

    @cached_property
    def _examples(self) -> Array:
        return np.unique(self.values, return_index=True)[1]


def usable_columns(source: Source, as_category: dict[str, bool]) -> tuple[list[Column], list[str]]:
    """Those that can be regressed, and the names of the others that have gaps."""
    found, left = [], []
    for name, (_, cells) in zip(source.names, source.frame.items(), strict=False):
        try:
            column = Column.read(source, name, as_category.get(name))
        except InputError:  # a fit that reads this column will name the bad cell
            column = None
        if column:
            found.append(column)
        elif cells.isna().any():
            left.append(name)
    return found, left


def _standard(values: Array, seen: Array) -> Array:
    return np.asarray((values - seen.mean()) / seen.std())
