"""A column seen as categories, and when two labels are the same level."""

import datetime as dt
import numbers
import re
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.numerics.arrays import Array
from posterity.tables.reading.spelling import DURATION, ISO_DATE, TRUTHS, NumberStyle

_PLAIN = NumberStyle()
UNSAVABLE = re.compile(r"[\x00\ud800-\udfff]")
_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)\.0")


@dataclass(frozen=True)
class Categories:
    """Distinct labels of one type, and each row's position among them, or -1 if missing."""

    codes: Array
    labels: tuple[Label, ...]

    def present(self, rows: Array | slice) -> list[Label]:
        """Return the labels that occur in `rows`, none of which may be missing."""
        return [self.labels[code] for code in np.flatnonzero(np.bincount(self.codes[rows]))]

    def relabelled(self, labels: Sequence[Label | None]) -> "Categories":
        """Equal labels become one, and so do `2` and `2.0`. None is missing."""
        known, positions = set(labels), dict[Label, int]()
        short = [
            x[:-2] if isinstance(x, str) and x[:-2] in known and _WHOLE.fullmatch(x) else x
            for x in labels
        ]
        merged = [-1 if x is None else positions.setdefault(x, len(positions)) for x in short]
        return Categories(np.array([*merged, -1])[self.codes], tuple(positions))


def categories_of(name: str, column: pd.Series) -> Categories:
    """Find a column's distinct labels, in a pandas Categorical's own order if it has one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = factorized(name, column)
    labels = [_label(name, value) for value in distinct.tolist()]
    types = {type(label) for label in labels if label is not None}
    if len(types) > 1:
        exact = str not in types and all(not isinstance(x, int) or abs(x) < 2**53 for x in labels)
        labels = [None if x is None else float(x) if exact else _text(x) for x in labels]
    return Categories(codes, ()).relabelled(labels)


def factorized(name: str, column: pd.Series) -> tuple[Array, pd.Index]:
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"Column {name!r} holds lists or other containers. Give one value in each cell."
        ) from error
    return codes, distinct


def positions_among(levels: Sequence[Label], labels: Sequence[Label]) -> Array:
    """Return where each label stands in `levels`, or -1. 2, 2.0 and "2" are the same level."""
    by_text = {_spelling(level): position for position, level in enumerate(levels)}
    by_text |= {str(level): position for position, level in enumerate(levels)}
    by_value: dict[Hashable, int] = {}

    def position(label: Label) -> int:
        found = by_text.get(str(label), by_text.get(_spelling(label)))
        if found is None and not by_value:
            for at, key in enumerate(map(value_of, levels)):
                by_value[key] = -1 if key in by_value else at  # it could be either
        return by_value.get(value_of(label), -1) if found is None else found

    return np.array(list(map(position, labels)), dtype=np.intp)


def in_order(labels: Sequence[Label]) -> list[Label]:
    """Sorted. Text that spells numbers or durations sorts as they do, as it would from a CSV."""
    keys: list[Any] = list(map(value_of, labels))
    if {type(key) for key in keys} not in ({Decimal}, {pd.Timedelta}):
        return sorted(labels)
    return [label for _, label in sorted(zip(keys, labels, strict=True))]


def respelled(label: Label, level: Label) -> bool:
    """Whether text matches a level only as another spelling of its number, as 1.10 does 1.1."""
    is_numeral = isinstance(label, str) and _PLAIN.plain(label) is not None
    return is_numeral and _spelling(label) != _spelling(level)


def value_of(label: Label) -> Hashable:
    """A key under which equal numbers, times and durations meet. Decimal keeps long codes apart."""
    text = str(label).strip()
    if text.lower() in TRUTHS:
        return Decimal(TRUTHS[text.lower()])
    if (plain := _PLAIN.plain(text)) is not None and np.isfinite(number := float(plain)):
        return Decimal(plain if number else 0)
    found: Any = pd.NaT
    if DURATION.fullmatch(text):
        found = pd.to_timedelta(text, errors="coerce")
    elif ISO_DATE.fullmatch(text):
        found = pd.to_datetime(text, utc=True, format="ISO8601", errors="coerce")
    return text if found is pd.NaT else cast("Hashable", found)


def _label(name: str, value: object) -> Label | None:
    if isinstance(value, str):
        if UNSAVABLE.search(value):
            raise InputError(
                f"Column {name!r} holds {value[:80]!r}, with a NUL or a broken character. Correct "
                "the cell, or read its file in the right encoding."
            )
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, dt.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    is_long = isinstance(value, Decimal) and value.is_finite() and abs(value) >= 2**53
    if isinstance(value, numbers.Integral) or (is_long and value == int(value)):  # type: ignore[call-overload]
        if abs(whole := int(cast("int", value))) > sys.float_info.max:
            raise InputError(
                f"Column {name!r} holds a number beyond 1e308, which is too large to compute "
                "with. Correct the cell, or use a larger unit."
            )
        return whole
    if isinstance(value, numbers.Real | Decimal):
        return None if np.isnan(float(value)) else float(value)
    if isinstance(value, dt.date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def _text(label: Label) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def _spelling(label: Label) -> str:
    text = str(label)
    return text[:-2] if _WHOLE.fullmatch(text) else text
