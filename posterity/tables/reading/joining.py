"""Stack tables without changing what their columns mean."""

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any

import pandas as pd

from posterity.core.errors import DataWarning
from posterity.tables.reading.numerals import noted_numerals
from posterity.tables.reading.source import Source
from posterity.tables.reading.spelling import NUMERALS_ATTRIBUTE


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Unlike `pd.concat`, it keeps the order of categories and the spelling of codes."""
    if len(frames) == 1:
        return frames[0]
    noted = {name for frame in frames for name in noted_numerals(frame)}
    declared: dict[Any, list[Any]] = {}
    for frame in frames:
        for name, dtype in frame.dtypes.items():
            declared.setdefault(name, []).append(dtype)
    shared = {
        name: reduce(joint_categories, dtypes)
        for name, dtypes in declared.items()
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes)
    }
    whole = pd.concat([_conformed(frame, shared, noted) for frame in frames])
    whole.attrs = {key: value for frame in frames[::-1] for key, value in frame.attrs.items()}
    whole.attrs.pop(NUMERALS_ATTRIBUTE, None)
    return whole


def joint_categories(first: Any, second: Any) -> Any:
    """The longer order if it contains the shorter. Else none is declared, and levels are sorted."""
    if not isinstance(first, pd.CategoricalDtype) or not isinstance(second, pd.CategoricalDtype):
        return first if isinstance(first, pd.CategoricalDtype) else second
    short, long = sorted((first, second), key=lambda dtype: len(dtype.categories))
    if long.categories[long.categories.isin(short.categories)].equals(short.categories):
        return long
    levels = pd.Index([*long.categories, *short.categories]).unique()
    if first.ordered or second.ordered:
        message = (
            f"Parts of the table declare different orders for the levels {list(levels[:6])}, so "
            "they are sorted. Give every part the same ordered categories."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return pd.CategoricalDtype(pd.Categorical(levels).categories)


def _conformed(frame: pd.DataFrame, shared: dict[Any, Any], noted: set[str]) -> pd.DataFrame:
    source, frame = Source(frame), frame.copy(deep=False)
    for position, (name, column) in enumerate(frame.items()):
        if name in shared:
            order = shared[name]
            frame.isetitem(position, column.cat.set_categories(order.categories, order.ordered))
        elif str(name) in noted:
            cells = source.categories(str(name))
            frame.isetitem(
                position, pd.Series(cells.labels).array.take(cells.codes, allow_fill=True)
            )
    return frame
