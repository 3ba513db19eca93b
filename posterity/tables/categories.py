"""A column seen as categories, and when two labels are the same level."""

import datetime as dt
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from posterity.core.arrays import Array
from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.tables.spelling import MISSING, TRUTHS, NumberStyle

_PLAIN = NumberStyle()


@dataclass(frozen=True)
class Categories:
    """Distinct labels of one type, and each row's position among them, or -1 if missing."""

    codes: Array
    labels: tuple[Label, ...]

    def present(self, rows: Array | slice) -> list[Label]:
        """Return the labels that occur in `rows`, none of which may be missing."""
        return [self.labels[code] for code in np.flatnonzero(np.bincount(self.codes[rows]))]


def categories_of(name: str, column: pd.Series) -> Categories:
    """Find a column's distinct labels, in a pandas Categorical's own order if it has one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = factorized(name, column)
    labels = [_label(value) for value in distinct.tolist()]
    types = {type(label) for label in labels if label is not None}
    if len(types) > 1:
        convert = _text if str in types else float
        labels = [None if label is None else convert(label) for label in labels]
    positions: dict[Label, int] = {}
    merged = [-1 if x is None else positions.setdefault(x, len(positions)) for x in labels]
    return Categories(np.array([*merged, -1])[codes], tuple(positions))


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
    by_text = {str(level): position for position, level in enumerate(levels)}
    by_value = {_value(level): position for position, level in enumerate(levels)}
    return np.array(
        [by_text[str(x)] if str(x) in by_text else by_value.get(_value(x), -1) for x in labels],
        dtype=np.intp,
    )


def _label(value: object) -> Label | None:
    if isinstance(value, str):
        return None if value.strip() in MISSING else str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return None if np.isnan(float(value)) else float(value)
    if isinstance(value, dt.date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def _text(label: Label) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def _value(label: Label) -> Decimal | str:
    """A key under which equal numbers meet. Decimal keeps long identifiers apart."""
    text = str(label).strip()
    if text.lower() in TRUTHS:
        return Decimal(TRUTHS[text.lower()])
    number = _PLAIN.number(text)
    if number is None or not np.isfinite(number):
        return text
    return Decimal(text if number else 0)
