"""How numbers, dates and missing values are written in text cells."""

import json
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
"""In a CSV file or a workbook, which has no nulls, and among numbers or dates in any table."""
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a workbook's formula that has no stored value."""
SPREADSHEET_ERRORS = {
    **dict.fromkeys(
        ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
        "a spreadsheet's error. Correct its formula, or empty the cell if the value is missing",
    ),
    UNCALCULATED: (
        "a formula with no stored value. Open the workbook in a spreadsheet, recalculate it, and "
        "save it"
    ),
}
TRUTHS = {"true": 1.0, "false": 0.0}

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d(:?\d\d)?)?)?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\\.?"
_DAY, _TIME = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:,? \d{1,2}:\d\d(?::\d\d)?(?: ?[ap]m)?)?"
# The year comes first, or the month is a word, so day and month cannot be swapped.
PLAIN_DATE = re.compile(
    rf"(?:\d{{4}}([./-])\d{{1,2}}\1\d{{1,2}}"
    rf"|(?:{_DAY}\.?[ /-]{_MONTH},?[ /-]|{_MONTH} {_DAY},? )\d{{4}}){_TIME}",
    re.IGNORECASE,
)
ANY_DATE = re.compile(
    rf"{PLAIN_DATE.pattern}|\d{{1,4}}([./-])(\d{{1,2}}|[A-Za-z]{{3}})\2\d{{1,4}}([T ]\d.*)?",
    re.IGNORECASE,
)
PERIOD = re.compile(r"[12]\d{3}(-0[1-9]|-1[0-2]|Q[1-4])")
DURATION = re.compile(r"-?\d{1,5} days?(,? \+?[012]?\d:[0-5]\d:[0-5]\d(\.\d+)?)?")
DECIMAL_COMMA = re.compile(r"[+\-\u2212]?\d+,\d+")
POINTED_THOUSANDS = re.compile(r"\s*-?([0-9]{1,3}|[1-9][0-9]{0,2}\.[0-9]{3})\s*")
"""If all cells are like 950 or 1.500, their point may mark thousands."""
# Separators, a currency, a bound or a unit. "2nd" and "18-25" are left to be categories.
NEARLY_A_NUMBER = re.compile(
    r"[<>~]?\s?[+\-\u2212]?[$€£¥]?\s?\d([\d.,'\s]*\d)?(\s?[%$€£¥°]\w?|\s[^\W\d][\w/]*)?"
    r"|[+-]?\d*[.,]\d+[^\W\d][\w/]*"
)


@dataclass(frozen=True)
class NumberStyle:
    """The marks with which a table writes its numbers."""

    decimal: str = "."
    thousands: str = ""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        point, whole = re.escape(self.decimal), "[0-9]+"
        if self.thousands:
            # Groups must be whole, or "1,5" would be read as 15.
            mark = re.escape(self.thousands)
            whole += f"|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
        digits = f"(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[+-]?[0-9]+)?"
        return re.compile(f"[+-]?(?:{digits}|inf|infinity)", re.IGNORECASE | re.ASCII)

    def plain(self, text: str) -> str | None:
        """Return `text` as Python would read it, or None if it spells no number in this style."""
        text = text.strip().replace("\N{MINUS SIGN}", "-")
        if not self._pattern.fullmatch(text):
            return None
        return text.replace(self.thousands, "").replace(self.decimal, ".")

    def all_plain(self, texts: Any) -> Any:
        """`plain` for an Arrow array of trimmed text. None unless every cell spells a number."""
        from pyarrow import compute

        texts = compute.replace_substring(texts, "\N{MINUS SIGN}", "-")
        if not matches(texts, f"(?i){self._pattern.pattern}").all():
            return None
        texts = compute.replace_substring(texts, self.thousands, "") if self.thousands else texts
        return compute.replace_substring(texts, self.decimal, ".")

    def number(self, text: str) -> float | None:
        """Return the number that `text` spells in this style, or None."""
        plain = self.plain(text)
        return None if plain is None else float(plain)


def matches(texts: Any, pattern: str) -> Array:
    """Mark the cells of an Arrow array that match whole. Missing ones are left out."""
    from pyarrow import compute

    return np.asarray(compute.match_substring_regex(texts.drop_null(), f"^(?:{pattern})$"))


# The key in `DataFrame.attrs` under which a table remembers the marks that were stated.
STYLE_ATTRIBUTE = "posterity_number_marks"
UNSTATED_ATTRIBUTE = "posterity_marks_unstated"
"""For a user's table with text, where the point in 1.500 may have either meaning."""
DATE_ATTRIBUTE = "posterity_date_format"
NUMERALS_ATTRIBUTE = "posterity_numerals"
ROW_LABELS_ATTRIBUTE = "posterity_row_labels"
"""The names given to leading columns that have none, as pandas and R save an index."""
CONTINUES_ATTRIBUTE = "posterity_more_rows_follow"
FIRST_ROW_ATTRIBUTE = "posterity_first_row"
"""For a block of a longer table: the rows before it, or None if that is unknown."""


def option(name: str, value: str | int) -> str:
    """Name a reading option as both the command line and the library spell it."""
    if isinstance(value, int) or value == "N":
        return f"`--{name} {value}` / `{name}={value}`"
    python = json.dumps(value, ensure_ascii=False)
    return f"`--{name.replace('_', '-')} {shlex.quote(value)}` / `{name}={python}`"


def options_that_read(text: str) -> str:
    """Return a sentence naming the options under which `text` is a number, or "" if none."""
    ways = []
    if DECIMAL_COMMA.fullmatch(text.strip()):
        ways.append(option("decimal", ","))
    elif NumberStyle(",", ".").number(text) is not None:
        ways.append(f"{option('decimal', ',')} with {option('thousands', '.')}")
    ways += [
        option("thousands", mark)
        for mark in ",' "
        if mark in text.strip() and NumberStyle(".", mark).number(text) is not None
    ]
    return f" Read the table with {', or with '.join(ways)}." if ways else ""
