"""Read CSV and TSV files with DuckDB."""

import glob
import gzip
import io
import itertools
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading import files, numerals
from posterity.tables.reading.headers import named
from posterity.tables.reading.options import ReadOptions
from posterity.tables.reading.spelling import POINTED_THOUSANDS, NumberStyle, matches, option

_GZIP_RATIO = 4
_BYTES_PER_PIECE = 2**26
_FIRST_ROWS = 4 * numerals.MOST_CODES
_ADVICE = (
    f"If it is not UTF-8 text, name its encoding, as in {option('encoding', 'windows-1252')} "
    f"or {option('encoding', 'utf-16')}. Otherwise look for an unclosed quote, or set "
    f"{option('separator', ';')} or {option('skip', 'N')}."
)
_BLANK = re.compile(r"[\s,;|]*")
# Tests in SQL of a cell, which is `@`.
_IS_CODE = "regexp_matches(@, '[xXbB]')"
_IS_DECIMAL = f"NOT regexp_full_match(@, '{POINTED_THOUSANDS.pattern}')"
_IS_WHOLE = "NOT contains(@, '.')"
_IS_PADDED = "trim(@) LIKE '%.%0'"


class TextFile(files.FileBlocks):
    """CSV or TSV, gzipped or not, as columns of integers, floats and text."""

    source: Path | BinaryIO

    def __init__(self, source: Path | BinaryIO, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.paths = [source] if isinstance(source, Path) else []
        self.shown = str(
            source if isinstance(source, Path) else getattr(source, "name", "the file")
        )
        self._zipped = isinstance(source, Path) and source.suffix.lower() == ".gz"

    @cached_property
    def is_large(self) -> bool:
        path = self.source if isinstance(self.source, Path) else self._utf8
        return path.stat().st_size * (_GZIP_RATIO if self._zipped else 1) > files.LARGE_BYTES

    @cached_property
    def head(self) -> pd.DataFrame:
        return self.options.applied(self._read("{rows} LIMIT 0"))

    def whole(self) -> pd.DataFrame:
        return self.options.applied(self._read("{rows}"))

    def _read(self, sql: str) -> pd.DataFrame:
        return self._finished(self._fetch(sql, types=self._types))

    def _blocks(self, columns: Collection[str] | None) -> Iterator[pd.DataFrame]:
        # Every column is read, since a total or a stray cell may be in any.
        done, query = 0, self._query("{rows}", types=self._types)
        vectors = files.rows_per_block(len(self._types)) // files.VECTOR
        with self._connection() as connection:
            connection.execute(*query)
            while len(block := connection.fetch_df_chunk(vectors)):
                block.index += done
                yield self._finished(block)
                done += len(block)

    def _pieces(self) -> list[files.Piece]:
        if self.options.encoding or self._zipped or not isinstance(self.source, Path):
            raise InputError(
                "Workers read plain UTF-8 CSV or Parquet. Save the table as one of those."
            )
        options = replace(self.options, separator=self._separator, skip=self._top[0])
        read = partial(_piece, self.source.absolute(), options, self._types, self._codes)
        starts = range(0, self.source.stat().st_size, _BYTES_PER_PIECE)
        return [partial(read, start, start + _BYTES_PER_PIECE) for start in starts]

    @cached_property
    def _utf8(self) -> Path:
        """A copy in UTF-8 with one kind of line end, unless the file is large and needs none."""
        source, encoding = self.source, self.options.encoding
        if isinstance(source, Path) and self.is_large and encoding is None:
            return source
        self._folder = tempfile.TemporaryDirectory()
        copy = Path(self._folder.name) / "table.csv"
        try:
            with self._text() as text, copy.open("w", encoding="utf-8", newline="") as target:
                shutil.copyfileobj(text, target)
        except (LookupError, UnicodeError, OSError, EOFError, zlib.error) as error:
            how = f" with {option('encoding', encoding)}" if encoding else ""
            raise InputError(f"Cannot read {self.shown!r}{how}: {error}. {_ADVICE}") from error
        return copy

    @contextmanager
    def _text(self) -> Iterator[Any]:
        source, encoding = self.source, self.options.encoding or "utf-8"
        if isinstance(source, Path):
            with (gzip.open if self._zipped else open)(source, "rt", encoding=encoding) as text:
                yield text
        elif isinstance(source, io.TextIOBase):
            yield source
        else:
            wrapper = io.TextIOWrapper(source, encoding)
            yield wrapper
            wrapper.detach()  # the caller's file stays open

    @property
    def _is_read_zipped(self) -> bool:
        return self._zipped and self._utf8 is self.source

    @cached_property
    def _top(self) -> tuple[int, str]:
        """The count of lines above the header, blank ones included, and the header."""
        opened = gzip.open if self._is_read_zipped else open
        try:
            with opened(self._utf8, "rt", encoding="utf-8-sig", errors="replace") as text:
                lines = itertools.islice(enumerate(text), self.options.skip, None)
                top = next((each for each in lines if not _BLANK.fullmatch(each[1])), None)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {self.shown!r}: {error}. {_ADVICE}") from error
        if top is None:
            raise InputError(f"{self.shown!r} is empty. It needs a header line and rows.")
        return top

    @cached_property
    def _separator(self) -> str | None:
        """From the header where that settles it, since decimal commas mislead DuckDB."""
        if self.options.separator is not None:
            return self.options.separator
        header = self._top[1]
        marks = [mark for mark in ";\t|," if mark in re.sub(r'"[^"]*"', "", header)]
        if self.options.decimal == "," and marks != [","]:
            return marks[0] if marks else ";"
        return marks[0] if len(marks) == 1 else None

    def _query(self, sql: str, **settings: Any) -> tuple[str, dict[str, Any]]:
        """`{rows}` in the SQL stands for the file. Users' text is only ever a bound parameter."""
        given = {"sep": self._separator, "skip": self._top[0] or None}
        settings |= {name: value for name, value in given.items() if value is not None}
        settings = {"header": True, "nullstr": list(self.options.missing or ())} | settings
        settings |= {"quote": '"', "comment": "", "hive_partitioning": False}
        # Padding lets blank lines through. With line breaks in cells it needs one thread.
        settings |= {"null_padding": True, "parallel": False}
        settings["compression"] = "gzip" if self._is_read_zipped else "none"
        arguments = ", ".join(f"{name} = ${name}" for name in settings)
        settings["path"] = glob.escape(str(self._utf8.absolute()))
        return sql.replace("{rows}", f"FROM read_csv($path, {arguments})"), settings

    def _fetch(self, sql: str, **settings: Any) -> pd.DataFrame:
        query = self._query(sql, **settings)
        with self._connection() as connection:
            return connection.execute(*query).df()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        import duckdb

        try:
            with _database().cursor() as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        except duckdb.Error as error:
            # The rest of DuckDB's message recommends options of its own.
            cause = " ".join(
                line.rstrip(".") + "."
                for line in str(error).splitlines()[:3]
                if line and not line.startswith(("Original Line", "The search space", "LINE"))
            )
            raise InputError(f"Cannot read {self.shown!r}. {cause[:400]} {_ADVICE}") from error

    @cached_property
    def _sniffed(self) -> list[str]:
        """Each column's type, by all its rows."""
        # Dates and booleans stay text: DuckDB would guess day and month, and turn "no" to False.
        plain = self.options.style == NumberStyle()
        types = ["BIGINT", "DOUBLE", "VARCHAR"] if plain else ["VARCHAR"]
        found = self._fetch("DESCRIBE {rows}", auto_type_candidates=types, sample_size=-1)
        return list(found["column_type"])

    @cached_property
    def _first_floats(self) -> dict[int, Any]:
        """By position, the text in the first rows of each column of floats."""
        if not (floats := [at for at, kind in enumerate(self._sniffed) if kind == "DOUBLE"]):
            return {}
        with self._connection() as connection:
            sql, settings = self._query(f"{{rows}} LIMIT {_FIRST_ROWS}", types=self._as_text)
            first = connection.sql(sql, params=settings).to_arrow_table()
        return {at: first[at] for at in floats}

    @property
    def _as_text(self) -> list[str]:
        return ["VARCHAR"] * len(self._sniffed)

    def _having(self, positions: list[int], *tests: str) -> list[set[int]]:
        """For each test, those of the columns in which some cell passes it. It takes one pass."""
        if not positions:
            return [set() for _ in tests]
        each = (test.replace("@", f"#{at + 1}") for test in tests for at in positions)
        sums = ", ".join(f"count_if({test})" for test in each)
        counts = self._fetch(f"SELECT {sums} {{rows}}", types=self._as_text)
        marks = (counts > 0).to_numpy().reshape(len(tests), -1)
        return [set(itertools.compress(positions, row)) for row in marks]

    @cached_property
    def _misread(self) -> set[int]:
        """The columns that stay text, since DuckDB would read 0x10 as 16, or 1.500 as 1.5."""
        integers = [at for at, kind in enumerate(self._sniffed) if kind == "BIGINT"]
        (codes,) = self._having(integers, _IS_CODE)
        floats = self._first_floats if self.options.decimal is None else {}
        grouped = [at for at in floats if matches(floats[at], POINTED_THOUSANDS.pattern).all()]
        decimal, whole, padded = self._having(grouped, _IS_DECIMAL, _IS_WHOLE, _IS_PADDED)
        # Beside 1.500, a writer of decimals puts 950.000. Beside 950, it puts 1.5.
        mixed = whole & padded if self._separator == "," else whole
        has_decimals = self._separator in (",", None) or decimal or len(grouped) < len(floats)
        return codes | ((mixed if has_decimals else set(grouped)) - decimal)

    @cached_property
    def _codes(self) -> list[int]:
        """The columns of floats whose text a category may need, by their first rows."""
        floats = self._first_floats.items()
        return [at for at, x in floats if at not in self._misread and numerals.may_be_codes(x)]

    @cached_property
    def _types(self) -> list[str]:
        texts = {*self._codes, *self._misread}
        return ["VARCHAR" if at in texts else kind for at, kind in enumerate(self._sniffed)]

    @cached_property
    def _header(self) -> list[str]:
        """DuckDB renames repeated and blank names, which would hide them."""
        header = self._fetch("{rows} LIMIT 1", header=False, all_varchar=True, nullstr=[""])
        return [name.strip() if isinstance(name, str) else "" for name in header.iloc[0]]

    def _finished(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = named(frame, self._header[: frame.shape[1]], self.shown, self.options.separator)
        if not (codes := [at for at in self._codes if at < frame.shape[1]]):
            return frame
        return numerals.with_numbers(frame, NumberStyle(), codes)


@cache
def _database() -> Any:
    """Opening one takes longer than reading a small file. A second thread would only buffer."""
    import duckdb

    extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**extensions, "threads": 1, "enable_external_file_cache": False})


def _piece(
    path: Path,
    options: ReadOptions,
    types: list[str],
    codes: list[int],
    start: int,
    stop: int,
    _: object,
) -> pd.DataFrame:
    """The lines that begin between two bytes of a file, read under its header."""
    with path.open("rb") as file:
        top = [file.readline() for _ in range((options.skip or 0) + 1)]
        file.seek(max(start, file.tell()) - 1)
        file.readline()
        lines = file.read(max(stop - file.tell(), 0))
        lines += b"" if lines.endswith(b"\n") or not lines else file.readline()
    if lines.count(b'"') % 2:
        raise InputError(
            f"Workers cannot split {str(path)!r}, since a cell holds a line break or a lone "
            "quote. Save it as Parquet, or leave out --scheduler."
        )
    part = TextFile(io.BytesIO(b"".join(top) + lines), options)
    part.shown, part._types, part._codes = str(path), types, codes
    return part._read("{rows}")
