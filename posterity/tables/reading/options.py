"""What a user says about how a table is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.numerals import with_numbers
from posterity.tables.reading.spelling import (
    DATE_ATTRIBUTE,
    MISSING,
    STYLE_ATTRIBUTE,
    UNSTATED_ATTRIBUTE,
    NumberStyle,
    option,
)


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. `skip` counts the lines above the header.

    `missing` lists the cells that stand for a missing value, beside empty ones.
    """

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip: int | None = None
    sheet: str | None = None
    date_format: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if (given := self.missing) is not None:
            cells = given if isinstance(given, list | tuple) else [given]
            marks = dict.fromkeys(["", *(str(cell).strip() for cell in cells)])
            object.__setattr__(self, "missing", tuple(marks))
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

    def for_untyped_cells(self) -> Self:
        """For a CSV file or a workbook, which can only spell a missing value."""
        return replace(self, missing=self.missing or MISSING)

    def blanked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With nulls in place of the cells that stand for a missing value."""
        if not self.missing:
            return frame
        numbers = [x for x in map(self.style.number, self.missing) if x is not None]
        frame = frame.copy(deep=False)
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind in "OU":
                marked = frame.iloc[:, position].astype(str).str.strip().isin(self.missing)
            elif dtype.kind in "iuf" and numbers:
                marked = frame.iloc[:, position].isin(numbers)
            else:
                continue
            if marked.any():
                frame.isetitem(position, frame.iloc[:, position].mask(marked).array)
        return frame

    def applied(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With nulls, numbers read in this style, and a note of the form of its dates."""
        frame = self.blanked(frame.copy(deep=False))
        if self.decimal or self.thousands:
            frame = with_numbers(frame, self.style)
            frame.attrs[STYLE_ATTRIBUTE] = [self.style.decimal, self.style.thousands]
        elif any(dtype.kind in "OU" for dtype in frame.dtypes):
            frame.attrs[UNSTATED_ATTRIBUTE] = True
        if self.date_format:
            frame.attrs[DATE_ATTRIBUTE] = self.date_format
        return frame
