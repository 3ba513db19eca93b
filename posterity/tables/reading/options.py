"""What a user says about how a table is written."""

import re
from dataclasses import dataclass

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.numerals import with_numbers
from posterity.tables.reading.spelling import DATE_ATTRIBUTE, STYLE_ATTRIBUTE, NumberStyle, option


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
            frame = with_numbers(frame, self.style)
            frame.attrs[STYLE_ATTRIBUTE] = [self.style.decimal, self.style.thousands]
        if self.date_format:
            frame = frame.copy(deep=False)
            frame.attrs[DATE_ATTRIBUTE] = self.date_format
        return frame
