"""What a user says about how a table is written."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.categories import categories_of
from posterity.tables.spelling import DATE_ATTRIBUTE, STYLE_ATTRIBUTE, NumberStyle, option


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. `skip` counts the lines above the header."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip: int | None = None
    sheet: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(
                f"The decimal mark is a point or a comma, not {self.decimal!r}: "
                f"{option('decimal', ',')}."
            )
        mark = self.thousands
        if mark is not None and (len(mark) != 1 or mark.isalnum() or mark == (self.decimal or ".")):
            raise InputError(
                f"The thousands mark must be one sign other than the decimal mark, not {mark!r}: "
                f"say {option('thousands', '.')} with {option('decimal', ',')}."
            )
        if self.skip is not None and (not isinstance(self.skip, int) or self.skip < 0):
            raise InputError(
                f"The lines to skip are a count, not {self.skip!r}: say {option('skip', 2)}."
            )
        if self.date_format is not None:
            try:
                if "%" not in self.date_format:
                    raise ValueError("it has no % code")
                pd.to_datetime(["?"], format=self.date_format, errors="coerce")
            except (TypeError, ValueError, re.error) as error:
                raise InputError(
                    f"Cannot use the date format {self.date_format!r}: {error}. Write it like "
                    f"{option('date_format', '%d/%m/%Y')}."
                ) from error

    @property
    def style(self) -> NumberStyle:
        return NumberStyle(self.decimal or ".", self.thousands or "")

    def applied(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With numbers read in this style, and a note of the form of its dates."""
        if self.style != NumberStyle():
            frame = _with_numbers(frame, self.style)
        if self.date_format:
            frame = frame.copy(deep=False)
            frame.attrs[DATE_ATTRIBUTE] = self.date_format
        return frame


def _with_numbers(frame: pd.DataFrame, style: NumberStyle) -> pd.DataFrame:
    """Convert the text columns that are wholly numbers in `style`.

    DuckDB's own `thousands` deletes the mark wherever it stands, and so reads 1,5 as 15.
    """
    frame = frame.copy(deep=False)
    for position, (name, column) in enumerate(frame.items()):
        if not pd.api.types.is_string_dtype(column.dtype):
            continue
        cells = categories_of(str(name), column)
        numbers = [style.number(cell) if isinstance(cell, str) else None for cell in cells.labels]
        if None not in numbers:
            values = np.array([*numbers, np.nan])[cells.codes]
            whole = all(style.decimal not in str(cell) for cell in cells.labels)
            exact = whole and all(n is not None and abs(n) < 2**53 and n % 1 == 0 for n in numbers)
            frame.isetitem(position, pd.array(values, dtype="Int64") if exact else values)
    frame.attrs[STYLE_ATTRIBUTE] = [style.decimal, style.thousands]
    return frame
