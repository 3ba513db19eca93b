"""Notice what is in a table by accident: a totals row, a level typed two ways, an identifier."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

from posterity.core.errors import DataWarning, InputError, suggestion
from posterity.core.layout import Label
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.reading.categories import positions_among, respelled, value_of
from posterity.tables.reading.source import Source
from posterity.tables.reading.spelling import CONTINUES_ATTRIBUTE, PERIOD, option

_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*", re.IGNORECASE)
# Notes and blank lines may follow the totals.
CLOSING_ROWS = 5
_IDENTIFIER_ROWS = 20


def refuse_totals_row(source: Source) -> None:
    """Refuse a closing row labelled Total, even in a column that the model does not use."""
    frame = source.frame
    if frame.attrs.get(CONTINUES_ATTRIBUTE):
        return
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "OU":
            continue
        column = frame.iloc[:, position]
        first = max(len(frame) - CLOSING_ROWS, 1)
        for row, cell in enumerate(column.iloc[first:].tolist(), first):
            says_total = isinstance(cell, str) and _TOTAL.fullmatch(cell)
            # A label that recurs is a level like any other.
            if says_total and (column.astype(str) == cell).sum() == 1:
                raise InputError(
                    f"The table closes with a row of totals: {source.row_name(row)} holds "
                    f"{cell!r} in column {source.names[position]!r}. Remove that row, or "
                    "rename the cell if it is an observation."
                )


def warn_about_levels(label: str, levels: Sequence[Label], rows: int) -> None:
    """Refuse two levels that read the same. Warn of near twins, and of a level for every row."""
    by_look: dict[str, Label] = {}
    for level in levels:
        if (first := by_look.setdefault(_as_seen(str(level)), level)) != level:
            raise InputError(
                f"The levels {first!a} and {level!a} of {label} differ only by spaces, invisible "
                "signs or Unicode form. Spell them alike, or rename one."
            )
    first_spelling: dict[str, Label] = {}
    for seen, level in by_look.items():
        text = unicodedata.normalize("NFKC", seen).replace(" ", "")
        first = first_spelling.setdefault(text.casefold().removesuffix("."), level)
        if first != level:
            _warn(
                f"The levels {first!r} and {level!r} of {label} differ only by case or spaces, "
                "or a closing point, and are kept apart. Spell them alike if they are the same."
            )
            break
    by_value: dict[object, Label] = {}
    for level in levels:
        if respelled(level, first := by_value.setdefault(value_of(level), level)):
            _warn(
                f"The levels {first!r} and {level!r} of {label} spell one number, and are kept "
                "apart. Spell them alike if they are the same."
            )
            break
    if len(levels) == rows >= _IDENTIFIER_ROWS:
        _warn(f"{label} has a different level in every row. If it is an identifier, leave it out.")


def warn_if_respelled(
    label: str, cells: Sequence[Label], positions: Array, levels: Sequence[Label]
) -> None:
    """Warn where a cell such as 1.10 is taken for the level 1.1, since it may be another code."""
    for cell, position in zip(cells, positions, strict=True):
        if position >= 0 and respelled(cell, levels[position]):
            _warn(
                f"{cell!r} is taken as the level {levels[position]!r} of {label}. If it is "
                "another level, the fit has not seen it."
            )
            break


def warn_if_periods(name: str, levels: Sequence[Label]) -> None:
    """A CSV file cannot say whether `2024-01` is a time or a label."""
    if all(isinstance(level, str) and PERIOD.fullmatch(level) for level in levels):
        _warn(
            f"{name} holds periods such as {levels[0]!r} as text, which are taken as categories. "
            f"Write C({name}) to confirm that. For a trend, give dates, or read months with "
            f"{option('date_format', '%Y-%m')}."
        )


def warn_if_absent(name: str, level: str, labels: Sequence[Label]) -> None:
    """Warn of a comparison with a level that no row has."""
    if positions_among(labels, [level])[0] < 0:
        near = suggestion(level, map(str, labels[: limits.LEVELS]))
        _warn(f"The formula compares {name!r} with {level!r}, which no row holds.{near}")


def _as_seen(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFC", text).split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced))


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
