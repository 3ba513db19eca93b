"""Text columns that spell numbers, and may yet be codes such as `1.10`.

A reader cannot know which columns a formula will use as categories. So a column becomes numbers
only where its text can be restored, from the number itself or from a note in `DataFrame.attrs`.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.layout import Label
from posterity.tables import limits
from posterity.tables.reading.spelling import MISSING, NUMERALS_ATTRIBUTE, NumberStyle, matches

MOST_CODES = 2 * limits.LEVELS
"""A column with more distinct cells cannot be a category, so its spelling does not matter."""
_USUAL = r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?"
_LONG_INTEGER = r"\s*[+-]?[0-9]{16,}\s*"  # a float may not tell two of them apart


def may_be_codes(texts: Any) -> bool:
    """Of an Arrow array."""
    return bool(len(texts.unique()) <= MOST_CODES or matches(texts, _LONG_INTEGER).any())


def with_numbers(
    frame: pd.DataFrame, style: NumberStyle, positions: Iterable[int] | None = None
) -> pd.DataFrame:
    """Convert the text columns, or those given, that are wholly numbers in `style`.

    DuckDB's own `thousands` deletes the mark wherever it stands, and so reads 1,5 as 15.
    """
    import pyarrow
    from pyarrow import compute

    noted, columns = noted_numerals(frame), dict(enumerate(c for _, c in frame.items()))
    for position in columns if positions is None else positions:
        column = columns[position]
        if not pd.api.types.is_string_dtype(column.dtype):
            continue
        try:
            cells = compute.utf8_trim_whitespace(pyarrow.array(column, pyarrow.large_string()))
        except (pyarrow.ArrowException, UnicodeError):  # it holds more than text
            continue
        distinct = cells.unique().drop_null()
        distinct = distinct.filter(compute.invert(compute.is_in(distinct, pyarrow.array(MISSING))))
        texts = style.all_plain(distinct)
        if texts is None or matches(texts, _LONG_INTEGER).any():
            continue
        numbers = texts.cast("float64")
        if len(texts) <= MOST_CODES:
            spellings = compute.replace_substring_regex(texts, r"\.0$", "").unique()
            if len(numbers.unique()) < len(spellings):
                continue
            if not matches(texts, _USUAL).all():
                noted[str(column.name)] = " ".join(texts.to_pylist())
        values = np.array(numbers.take(compute.index_in(cells, distinct)))
        whole = matches(texts, "[+-]?[0-9]+").all()
        columns[position] = pd.array(values, "Int64") if whole else values
    converted = pd.DataFrame(columns, frame.index, copy=False).set_axis(frame.columns, axis=1)
    # As one string, since pandas copies attrs deeply at every step.
    converted.attrs = frame.attrs | ({NUMERALS_ATTRIBUTE: json.dumps(noted)} if noted else {})
    return converted


def noted_numerals(frame: pd.DataFrame) -> dict[str, str]:
    """By column, its distinct cells with spaces between."""
    return dict(json.loads(frame.attrs.get(NUMERALS_ATTRIBUTE, "{}")))


def as_written(noted: str, labels: Sequence[Label]) -> Sequence[Label]:
    """A column's labels as its file spelled them, unless the column has changed since."""
    texts: dict[Label, str] = {float(text): text for text in noted.split()}
    return [texts[label] for label in labels] if set(labels) <= set(texts) else labels
