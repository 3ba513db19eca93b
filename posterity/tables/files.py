"""Read local files with DuckDB, whole or in blocks."""

import glob
import gzip
import io
import itertools
import shutil
import tempfile
import zlib
from abc import abstractmethod
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from posterity.core.errors import InputError
from posterity.core.progress import Progress
from posterity.tables.blocks import Blocks, DaskBlocks
from posterity.tables.headers import named
from posterity.tables.options import ReadOptions
from posterity.tables.slips import CLOSING_ROWS
from posterity.tables.spelling import (
    CONTINUES_ATTRIBUTE,
    FIRST_ROW_ATTRIBUTE,
    MISSING,
    NumberStyle,
    option,
)

LARGE_CELLS = 10_000_000
LARGE_BYTES = 100_000_000
_GZIP_RATIO = 4
_CELLS_PER_BLOCK = 2**22
_VECTOR = 2048  # DuckDB hands over rows in multiples of this


class FileBlocks(Blocks):
    """One query. Reading it whole and in blocks gives the same cells."""

    shown: str
    options: ReadOptions
    advice: str

    @property
    @abstractmethod
    def is_large(self) -> bool: ...

    @abstractmethod
    def _query(self, columns: Collection[str] | None) -> tuple[str, dict[str, Any]]: ...

    @abstractmethod
    def on_dask(self) -> DaskBlocks:
        """The same table, for workers that see the same paths."""

    @abstractmethod
    def _named(self, frame: pd.DataFrame) -> pd.DataFrame: ...

    @cached_property
    def head(self) -> pd.DataFrame:
        sql, settings = self._query(None)
        return self.options.applied(self._named(self._fetch(f"{sql} LIMIT 0", settings)))

    def whole(self) -> pd.DataFrame:
        return self.options.applied(self._named(self._fetch(*self._query(None))))

    def each(self, columns: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        done, query = 0, self._query(columns)
        # A second reading thread would buffer whole row groups. Ours reads one block ahead.
        with (
            self._connection(threads=1) as connection,
            ThreadPoolExecutor(1) as reader,
            Progress("Reading"),
        ):
            width = len(connection.execute(*query).description)
            vectors = min(max(_CELLS_PER_BLOCK // (width * _VECTOR), 1), 64)
            block = connection.fetch_df_chunk(vectors)
            following = connection.fetch_df_chunk(vectors)
            while True:
                ahead = reader.submit(connection.fetch_df_chunk, vectors)
                is_last = len(following) <= CLOSING_ROWS
                if is_last and len(following):  # a closing total is looked for in one block
                    block = pd.concat([block, following])
                block = self._named(block.set_axis(pd.RangeIndex(done, done + len(block))))
                block = self.options.applied(block)
                block.attrs |= {FIRST_ROW_ATTRIBUTE: done, CONTINUES_ATTRIBUTE: not is_last}
                yield block
                if is_last:
                    return
                done, block, following = done + len(block), following, ahead.result()

    def _fetch(self, sql: str, settings: dict[str, Any]) -> pd.DataFrame:
        with self._connection() as connection:
            return connection.execute(sql, settings).df()

    @contextmanager
    def _connection(self, **config: Any) -> Iterator[Any]:
        import duckdb

        config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        try:
            with duckdb.connect(config=config) as connection:
                connection.execute("SET enable_progress_bar = false")
                connection.execute("SET enable_external_file_cache = false")
                yield connection
        except duckdb.Error as error:
            # The rest of DuckDB's message recommends options of its own.
            cause = " ".join(
                line.rstrip(".") + "."
                for line in str(error).splitlines()[:3]
                if line and not line.startswith(("Original Line", "The search space", "LINE"))
            )
            raise InputError(f"Cannot read {self.shown!r}. {cause[:400]} {self.advice}") from error


class ParquetFiles(FileBlocks):
    """Columns are matched by name. In a folder, `site=north/` makes a column too."""

    advice = "Check that each is a whole Parquet file."

    def __init__(self, paths: list[Path], shown: Path, options: ReadOptions) -> None:
        self.paths, self.shown, self.options = paths, str(shown), options
        inside = paths[0].relative_to(shown).parts[:-1]
        self._files = {"paths": list(map(_literal, paths))}
        self._settings = self._files | {"hive": any("=" in part for part in inside)}

    @cached_property
    def is_large(self) -> bool:
        sql = "SELECT coalesce(sum(num_values), 0) FROM parquet_metadata($paths)"
        return bool(self._fetch(sql, self._files).iloc[0, 0] > LARGE_CELLS)

    @cached_property
    def _names(self) -> dict[str, str]:
        """DuckDB renames `X` when there is also an `x`. A flat schema has the true names."""
        sql, settings = self._query(None)
        given = list(self._fetch(f"{sql} LIMIT 0", settings))
        first = {"path": self._files["paths"][0]}
        true = list(self._fetch("SELECT name FROM parquet_schema($path)", first)["name"][1:])
        return dict(zip(given, true if len(true) == len(given) else given, strict=True))

    def _query(self, columns: Collection[str] | None) -> tuple[str, dict[str, Any]]:
        sql = "FROM read_parquet($paths, hive_partitioning = $hive, union_by_name = true)"
        if not columns:
            return sql, self._settings
        kept = (f"#{at}" for at, name in enumerate(self._names.values(), 1) if name in columns)
        return f"SELECT {', '.join(kept)} {sql}", self._settings

    def _named(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.rename(columns=self._names)

    def on_dask(self) -> DaskBlocks:
        import dask.dataframe as dd

        paths = [str(path.absolute()) for path in self.paths]
        return DaskBlocks(dd.read_parquet(paths, split_row_groups="adaptive"), self.options)


class TextFile(FileBlocks):
    """CSV or TSV, gzipped or not, as columns of integers, floats and text."""

    advice = (
        f"If it is not UTF-8 text, name its encoding, as in {option('encoding', 'windows-1252')} "
        f"or {option('encoding', 'utf-16')}. Otherwise look for an unclosed quote, or set "
        f"{option('separator', ';')} or {option('skip', 'N')}."
    )

    def __init__(self, source: Path | BinaryIO, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.shown = str(
            source if isinstance(source, Path) else getattr(source, "name", "the file")
        )
        self._zipped = isinstance(source, Path) and source.suffix == ".gz"

    @cached_property
    def is_large(self) -> bool:
        path = self.source if isinstance(self.source, Path) else self._utf8
        return path.stat().st_size * (_GZIP_RATIO if self._zipped else 1) > LARGE_BYTES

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
            raise InputError(f"Cannot read {self.shown!r}{how}: {error}. {self.advice}") from error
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

    def _reading(self, **settings: Any) -> tuple[str, dict[str, Any]]:
        given = {"sep": self.options.separator, "skip": self.options.skip}
        settings |= {name: value for name, value in given.items() if value is not None}
        settings |= {"quote": '"', "comment": "", "hive_partitioning": False}
        # Padding lets blank lines through. With line breaks in cells it needs one thread.
        settings |= {"null_padding": True, "parallel": False}
        arguments = ", ".join(f"{name} = ${name}" for name in settings)
        return f"FROM read_csv($path, {arguments})", settings | {"path": _literal(self._utf8)}

    def _cells(self, **settings: Any) -> tuple[str, dict[str, Any]]:
        return self._reading(header=True, nullstr=list(MISSING), **settings)

    def _typed_by_every_row(self) -> tuple[str, dict[str, Any]]:
        # Dates and booleans stay text: DuckDB would guess day and month, and turn "no" to False.
        plain = self.options.style == NumberStyle()
        types = ["BIGINT", "DOUBLE", "VARCHAR"] if plain else ["VARCHAR"]
        return self._cells(auto_type_candidates=types, sample_size=-1)

    @cached_property
    def types(self) -> list[str]:
        sql, settings = self._typed_by_every_row()
        return list(self._fetch(f"DESCRIBE {sql}", settings)["column_type"])

    def whole(self) -> pd.DataFrame:
        return self.options.applied(self._named(self._fetch(*self._typed_by_every_row())))

    def _query(self, columns: Collection[str] | None) -> tuple[str, dict[str, Any]]:
        # Every column is read, since a total or a stray cell may be in any.
        return self._cells(types=self.types)

    @cached_property
    def _header(self) -> list[str]:
        """DuckDB renames repeated and blank names, which would hide them."""
        sql, settings = self._reading(header=False, all_varchar=True)
        header = self._fetch(f"{sql} LIMIT 1", settings)
        if header.empty:
            raise InputError(f"{self.shown!r} is empty. It needs a header line and rows.")
        return [name.strip() if isinstance(name, str) else "" for name in header.iloc[0]]

    def _named(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = itertools.islice(
            itertools.chain(self._header, itertools.repeat("")), frame.shape[1]
        )
        return named(frame, list(names), self.shown, self.options.separator)

    def on_dask(self) -> DaskBlocks:
        import dask.dataframe as dd

        if self.options.encoding or self._zipped or not isinstance(self.source, Path):
            raise InputError(
                "Workers read plain UTF-8 CSV or Parquet. Save the table as one of those."
            )
        separator = self.options.separator or ","
        kinds = {"BIGINT": "Int64", "DOUBLE": "float64", "VARCHAR": "str"}
        frame = dd.read_csv(
            _literal(self.source),
            sep=separator,
            skiprows=self.options.skip or 0,
            dtype={position: kinds[kind] for position, kind in enumerate(self.types)},
            na_values=list(MISSING),
            keep_default_na=False,
            float_precision="round_trip",
        )
        if [name.strip() for name in frame.columns] != list(self.head.columns):
            raise InputError(
                f"Workers would read the header of {self.shown!r} otherwise. Name each column "
                f"once, and give {option('separator', ';')} if it is not a comma."
            )
        return DaskBlocks(frame, self.options)


def _literal(path: Path) -> str:
    return glob.escape(str(path.absolute()))
