"""A table's columns, found by name and read as numbers, dates or categories."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Label
from posterity.numerics.arrays import Array
from posterity.tables.reading import spelling
from posterity.tables.reading.arrow import from_arrow_backed
from posterity.tables.reading.categories import UNSAVABLE, Categories, categories_of, factorized
from posterity.tables.reading.numerals import as_written, noted_numerals

type Kind = Literal["number", "date", "category"]
type Selection = Array | slice

# Text is meant as numbers (or dates) once this share of its rows or distinct cells looks so.
_TELLING_SHARE = 0.25
TELLING_CELLS = 5_000
# Cells such as 0.2cwt are labels if they are this few, and this share of rows at most has its own.
_FEW_LABELS, _LONE_SHARE = 12, 0.05
_DAY = np.timedelta64(1, "D")


class Source:
    """Reads each column of one DataFrame at most once, and says where a bad cell is."""

    def __init__(self, frame: pd.DataFrame, dates: Collection[str] = ()) -> None:
        self.frame = frame
        self.names = [str(name) for name in frame.columns]
        taken = {name.strip().casefold() for name in self.names}
        self._index_levels = [
            level
            for level, name in enumerate(frame.index.names)
            if name is not None and str(name).strip().casefold() not in taken
        ]
        self.names += [str(frame.index.names[level]) for level in self._index_levels]
        self.dates = set(dates)
        self._style = spelling.NumberStyle(*frame.attrs.get(spelling.STYLE_ATTRIBUTE, ()))
        self._date_format = frame.attrs.get(spelling.DATE_ATTRIBUTE)
        self.kinds: dict[str, Kind] = {}
        """Those settled so far, perhaps from more rows than these."""
        self._by_folded_name: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._by_folded_name.setdefault(name.strip().casefold(), []).append(position)
        self._columns: dict[str, pd.Series] = {}
        self._numbers: dict[str, Array] = {}
        self._gappy: set[str] = set()
        self._categories: dict[str, Categories] = {}

    @property
    def row_labels(self) -> set[int]:
        """The positions of an index. A formula may name it, but `.` leaves it out."""
        unnamed = self.frame.attrs.get(spelling.ROW_LABELS_ATTRIBUTE, ())
        width = self.frame.shape[1]
        return {at for at, name in enumerate(self.names) if at >= width or name in unnamed}

    def position(self, name: str) -> int:
        """Find a column by its exact name, or else regardless of case and outer spaces."""
        similar = self._by_folded_name.get(name.strip().casefold(), [])
        found = [position for position in similar if self.names[position] == name] or similar
        if len(found) > 1:
            raise InputError(f"The table has {len(found)} columns called {name!r}. Rename one.")
        if not found:
            listed = ", ".join(map(repr, self.names[:20])) + ", ..." * (len(self.names) > 20)
            raise InputError(
                f"The table has no column {name!r}.{suggestion(name, self.names)} "
                f"Its columns are: {listed or 'none'}.{self._quoting_hint(name)}"
            )
        if UNSAVABLE.search(name):
            raise InputError(f"The name {name!r} holds a NUL or a broken character. Rename it.")
        return found[0]

    def has(self, name: str) -> bool:
        return name.strip().casefold() in self._by_folded_name

    def headed(self, names: Iterable[str]) -> list[str]:
        """These columns, as the table's header spells them."""
        return [self.names[self.position(name)] for name in names]

    def column(self, name: str) -> pd.Series:
        """Return a column in pandas' own types."""
        if name not in self._columns:
            position, frame = self.position(name), self.frame
            if position < frame.shape[1]:
                column = frame.iloc[:, position]
            else:
                level = self._index_levels[position - frame.shape[1]]
                column = frame.index.get_level_values(level).to_series(frame.index)
            if isinstance(column.dtype, pd.ArrowDtype):
                column = from_arrow_backed(column)
            self._columns[name] = column
        return self._columns[name]

    def is_single(self, name: str) -> bool:
        """Whether a column holds single-precision floats."""
        return str(self.column(name).dtype).lower() == "float32"

    def kind(self, name: str) -> Kind:
        """Say what a column is meant to hold. Reading it so then finds any cell that does not."""
        if name not in self.kinds:
            self.kinds[name] = self.kind_by_type(name) or self.kind_by_cells(self.telling(name))
        return self.kinds[name]

    def kind_by_type(self, name: str) -> Kind | None:
        dtype = self.column(name).dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return "category"
        if isinstance(dtype, pd.PeriodDtype):
            return "date"
        return "number" if dtype.kind in "biufcm" else "date" if dtype.kind == "M" else None

    def telling(self, name: str) -> Counter[str]:
        """How often each distinct cell occurs, or each of a sample of them."""
        column = self.column(name)
        codes, distinct = factorized(name, column)
        stride = len(distinct) // TELLING_CELLS + 1
        cells = categories_of(name, pd.Series(distinct[::stride]))
        found: Counter[str] = Counter()
        for code, count in zip(cells.codes, np.bincount(codes + 1)[1::stride], strict=True):
            if code >= 0 and (text := str(cells.labels[code]).strip()) not in spelling.MISSING:
                found[text] += int(count)
        return found

    def kind_by_cells(self, cells: Counter[str]) -> Kind:
        texts, counts = list(cells), np.array(list(cells.values()))
        if all(text.lower() in spelling.TRUTHS for text in texts):
            return "number"

        def many(test: Callable[[str], object]) -> bool:
            passed = np.array([bool(test(text)) for text in texts])
            return bool(max(passed.mean(), counts[passed].sum() / counts.sum()) >= _TELLING_SHARE)

        stated = self._date_format and set(np.array(texts)[~np.isnat(self._as_stated(texts))])
        if many(spelling.ANY_DATE.fullmatch) or (stated and many(stated.__contains__)):
            return "date"
        recur = len(texts) <= _FEW_LABELS and (counts == 1).sum() <= _LONE_SHARE * counts.sum()
        if recur:
            numbers = np.array(list(map(self._is_a_number_in_some_style, texts)))
            # One number is no scale. Beside other repeated labels, as in 4, f and r, it is a code.
            if not numbers.any() or numbers.sum() == 1 < (counts[~numbers] > 1).sum():
                return "category"
        return "number" if many(self._looks_like_a_number) else "category"

    def categories(self, name: str) -> Categories:
        """Read a column as categories. Numbers keep their text, but for a table's own marks."""
        if name not in self._categories:
            cells = self._cells(name)
            if cells.labels and isinstance(cells.labels[0], float):
                self._refuse_infinities(name, np.array([*cells.labels, 0.0])[cells.codes])
            written = self._as_written(name, cells.labels)
            same = tuple(written) == cells.labels
            self._categories[name] = cells if same else cells.relabelled(written)
        return self._categories[name]

    def _cells(self, name: str) -> Categories:
        cells, errors = categories_of(name, self.column(name)), spelling.SPREADSHEET_ERRORS
        if not set[Label](errors).isdisjoint(cells.labels):
            row = _first_row(cells, np.array([label in errors for label in cells.labels]))
            if row >= 0:
                cause = errors[str(cells.labels[cells.codes[row]])]
                raise InputError(f"{self._cell(name, row)}, which is {cause}.")
        return cells

    def _as_written(self, name: str, labels: tuple[Label, ...]) -> Sequence[Label]:
        if labels and isinstance(labels[0], str):
            plain = list(
                itertools.takewhile(bool, (self._style.plain(str(x)) or "" for x in labels))
            )
            return plain if len(plain) == len(labels) else labels
        return as_written(self._numerals.get(self.names[self.position(name)], ""), labels)

    @cached_property
    def _numerals(self) -> dict[str, str]:
        return noted_numerals(self.frame)

    def numbers(self, name: str) -> Array:
        """Read a column as float64, with NaN where it is missing. Dates are days since 1970."""
        if name not in self._numbers:
            if name in self.dates:
                values = (self.moments(name) - np.datetime64(0, "s")) / _DAY
            else:
                values = self._floats(name)
            with np.errstate(all="ignore"):
                whole = np.isfinite(values.sum())  # one quick pass clears most columns
            if not whole:
                self._refuse_infinities(name, values)
                self._gappy.add(name)
            self._numbers[name] = values
        return self._numbers[name]

    def moments(self, name: str) -> Array:
        """Read a column as datetime64 in UTC."""
        column = self.column(name)
        if column.dtype.kind == "M":
            return _in_utc(column)
        if isinstance(column.dtype, pd.PeriodDtype):
            return _in_utc(column.dt.start_time)
        cells = self._cells(name)
        texts = [str(label).strip() for label in cells.labels]
        moments = self._as_stated(texts)
        texts = [_first_day(text) if spelling.PERIOD.fullmatch(text) else text for text in texts]
        for pattern, form in ((spelling.ISO_DATE, "ISO8601"), (spelling.PLAIN_DATE, "mixed")):
            at = [i for i in np.flatnonzero(np.isnat(moments)) if pattern.fullmatch(texts[i])]
            moments[at] = _in_utc(pd.Series([texts[i] for i in at], dtype=object), form)
        bad = np.isnat(moments)
        bad[bad] = [texts[i] not in spelling.MISSING for i in np.flatnonzero(bad)]
        if bad.any() and (row := _first_row(cells, bad)) >= 0:
            raise InputError(
                f"{self._cell(name, row)}, which is not a date of the form "
                f"{self._date_format or '2024-01-31'}. Day and month are never guessed: give the "
                f"form, as in {spelling.option('date_format', '%d/%m/%Y')}, correct the cell, or "
                f"use C({quoted(name)}) for categories."
            )
        return np.append(moments, np.datetime64("NaT", "us"))[cells.codes]

    def _as_stated(self, texts: list[str]) -> Array:
        if self._date_format is None:
            return np.full(len(texts), np.datetime64("NaT", "us"))
        return _in_utc(pd.Series(texts, dtype=object), self._date_format).copy()

    def count(self, rows: Selection) -> int:
        return len(rows) if isinstance(rows, np.ndarray) else len(range(len(self.frame))[rows])

    def missing(self, numbers: Iterable[str], categories: Iterable[str], rows: Selection) -> Array:
        """Mark those of `rows` that lack a value in any of these columns."""
        lacking = np.zeros(self.count(rows), dtype=bool)
        for name in numbers:
            values = self.numbers(name)
            if name in self._gappy:
                lacking |= np.isnan(values[rows])
        for name in categories:
            lacking |= self.categories(name).codes[rows] < 0
        return lacking

    def row_name(self, row: int) -> str:
        """Name a row both by counting from 1 below the header, and by its index."""
        before = self.frame.attrs.get(spelling.FIRST_ROW_ATTRIBUTE, 0)
        where = f"row {row + 1} of a partition" if before is None else f"row {before + row + 1}"
        return f"{where} (index {self.frame.index[row : row + 1].tolist()[0]!r})"

    def locate(self, names: Iterable[str], rows: Selection, marked: Array) -> str:
        """Describe the first marked row among `rows` by its cells in the named columns."""
        row = int(np.arange(len(self.frame))[rows][marked.argmax()])
        cells = " and ".join(f"column {name!r} holds {self._shown(name, row)}" for name in names)
        return self.row_name(row) + (f", where {cells}" if cells else "")

    def _floats(self, name: str) -> Array:
        column = self.column(name)
        if column.dtype == np.float64:
            return np.asarray(column)
        if column.dtype.kind in "biuf":
            return np.asarray(column.to_numpy(dtype=np.float64, na_value=np.nan))
        if column.dtype.kind == "m":
            return np.asarray(column.to_numpy() / _DAY)
        cells = self._cells(name)
        self._refuse_pointed_thousands(name, cells)
        numbers = [self._number(label) for label in cells.labels]
        if None in numbers:
            row = _first_row(cells, np.array([number is None for number in numbers]))
            if row >= 0:
                cure = spelling.options_that_read(str(column.iloc[row]))
                raise InputError(
                    f"{self._cell(name, row)}, which is not a number."
                    f"{cure or ' Correct the cell, or empty it if the value is missing.'} "
                    f"For categories, write C({quoted(name)}) in the formula."
                )
        return np.array([*numbers, None], dtype=np.float64)[cells.codes]

    def _number(self, label: Label) -> float | None:
        if not isinstance(label, str):
            return float(label)
        if label.strip() in spelling.MISSING:
            return np.nan
        number = self._style.number(label)
        if number is None and spelling.DURATION.fullmatch(label.strip()):
            return float(pd.Timedelta(label).to_timedelta64() / _DAY)
        return spelling.TRUTHS.get(label.strip().lower()) if number is None else number

    def _refuse_pointed_thousands(self, name: str, cells: Categories) -> None:
        notes = self.frame.attrs
        if spelling.STYLE_ATTRIBUTE in notes or spelling.UNSTATED_ATTRIBUTE not in notes:
            return
        texts = (str(x) for x in cells.labels if str(x).strip() not in spelling.MISSING)
        if not all(map(spelling.POINTED_THOUSANDS.fullmatch, texts)):
            return
        pointed = [isinstance(label, str) and "." in label for label in cells.labels]
        if any(pointed) and (row := _first_row(cells, np.array(pointed))) >= 0:
            raise InputError(
                f"{self._cell(name, row)}, which is ambiguous. If its point marks thousands, read "
                f"the table with {spelling.option('thousands', '.')} and "
                f"{spelling.option('decimal', ',')}. If it does not, read it with "
                f"{spelling.option('decimal', '.')}."
            )

    def _is_a_number_in_some_style(self, text: str) -> bool:
        return self._number(text) is not None or bool(spelling.options_that_read(text))

    def _looks_like_a_number(self, text: str) -> bool:
        return self._style.number(text) is not None or bool(
            spelling.NEARLY_A_NUMBER.fullmatch(text[:100]) or spelling.DURATION.fullmatch(text)
        )

    def _refuse_infinities(self, name: str, values: Array) -> None:
        infinite = np.isinf(values)
        if infinite.any():
            raise InputError(
                f"{self._cell(name, int(infinite.argmax()))}, which is infinite. "
                "Correct the cell, or empty it if the value is missing."
            )

    def _cell(self, name: str, row: int) -> str:
        return f"Column {name!r}, {self.row_name(row)}, holds {self._shown(name, row)}"

    def _shown(self, name: str, row: int) -> str:
        cell = self.column(name).iloc[row]
        return repr(cell[:80]) if isinstance(cell, str) else str(cell)[:80]

    def _quoting_hint(self, name: str) -> str:
        longer = [full for full in self.names if full.startswith(name) and quoted(full) != full]
        return f" In a formula, write {quoted(longer[0])} with the backticks." if longer else ""


def quoted(name: str) -> str:
    """Spell a column's name as a formula needs it."""
    return name if all(part.isidentifier() for part in name.split(".")) else f"`{name}`"


def _first_row(cells: Categories, marked_labels: Array) -> int:
    marked = np.append(marked_labels, False)[cells.codes]
    return int(marked.argmax()) if marked.any() else -1


def _first_day(period: str) -> str:
    return str(pd.Period(period).asfreq("D", "start"))


def _in_utc(column: pd.Series, form: str = "ISO8601") -> Array:
    moments = pd.to_datetime(column, utc=True, format=form, errors="coerce")
    return np.asarray(pd.DatetimeIndex(moments).tz_localize(None).as_unit("us"))
