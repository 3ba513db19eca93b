"""Read Parquet files with pyarrow, which restores the types that pandas or Polars wrote."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading import files
from posterity.tables.reading.arrow import from_arrow
from posterity.tables.reading.joining import joined
from posterity.tables.reading.options import ReadOptions

SUFFIXES = (".parquet", ".pq")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CELLS_PER_PIECE = 2**24
_BUFFER_BYTES = 2**20  # without a buffer, pyarrow holds a whole row group


@dataclass(frozen=True)
class _File:
    path: Path
    partitions: dict[str, Any]
    """The columns that its folders name."""

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import pyarrow
        from pyarrow import parquet

        try:
            with (
                pyarrow.OSFile(str(self.path)) as source,
                parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
            ):
                yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"Cannot read {str(self.path)!r}: {str(error)[:400].rstrip('.')}. Check that it "
                "is a whole Parquet file, in types that pyarrow reads."
            ) from error

    def frame(
        self, table: Any, names: Sequence[Any] = (), columns: Collection[str] | None = None
    ) -> pd.DataFrame:
        """Any wanted column among `names` that only other files have is missing in this one."""
        frame = from_arrow(table)
        written = {c["name"]: c for c in (table.schema.pandas_metadata or {}).get("columns", ())}
        for name, value in self.partitions.items():
            if name not in table.column_names:
                frame[name] = _partition_cells(value, len(frame), written.get(name, {}))
        absent = [n for n in names if n not in frame and (not columns or str(n) in columns)]
        return frame.reindex(columns=[*frame.columns, *absent]) if absent else frame


class ParquetFiles(files.FileBlocks):
    """Columns are matched by name. Below a folder, `site=north/` makes a column too."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.options = options
        self.source = path = path.absolute()
        self.paths = _parquet_files(path) if path.is_dir() else [path]
        below = [each.relative_to(path).parts[:-1] for each in self.paths]
        self._files = list(map(_File, self.paths, _partitions(below)))

    @cached_property
    def _contents(self) -> list[tuple[Any, list[int]]]:
        """Each file's schema, and the rows in each of its row groups."""
        found = []
        for each in self._files:
            with each.opened() as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                found.append((file.schema_arrow, [group.num_rows for group in groups]))
        return found

    @cached_property
    def is_large(self) -> bool:
        return sum(len(schema) * sum(rows) for schema, rows in self._contents) > files.LARGE_CELLS

    @cached_property
    def head(self) -> pd.DataFrame:
        pairs = zip(self._files, self._contents, strict=True)
        kinds = {(s, *map(type, file.partitions.values())): (file, s) for file, (s, _) in pairs}
        return joined([file.frame(schema.empty_table()) for file, schema in kinds.values()])

    def whole(self) -> pd.DataFrame:
        parts = [_read(file, None, [], None) for file in self._files]
        return self.options.applied(files.stacked(parts))

    def _blocks(self, columns: Collection[str] | None) -> Iterator[pd.DataFrame]:
        import pyarrow

        for each in self._files:
            with each.opened() as file:
                kept = _kept(file, columns)
                for batch in file.iter_batches(files.rows_per_block(len(kept)), columns=kept):
                    yield each.frame(pyarrow.table(batch), list(self.head), columns)

    def _pieces(self) -> list[files.Piece]:
        pieces: list[files.Piece] = []
        for file, (schema, rows) in zip(self._files, self._contents, strict=True):
            step = max(_CELLS_PER_PIECE // (len(schema) * max(rows, default=0) + 1), 1)
            for start in range(0, max(len(rows), 1), step):
                groups = list(range(len(rows))[start : start + step])
                pieces.append(partial(_read, file, groups, list(self.head.columns)))
        return pieces


def _read(
    each: _File, groups: list[int] | None, names: list[Any], columns: Collection[str] | None
) -> pd.DataFrame:
    with each.opened() as file:
        kept = _kept(file, columns)
        table = file.read_row_groups(groups, kept) if groups else file.read(kept)
        return each.frame(table, names, columns)


def _kept(file: Any, columns: Collection[str] | None) -> list[str]:
    """At least one, since rows are counted by it."""
    names: list[str] = file.schema_arrow.names
    return [name for name in names if not columns or name in columns] or names[:1]


def _partition_cells(value: Any, count: int, written: dict[str, Any]) -> Any:
    """`written` is pandas' record of the column. A folder's name gives a duration as an integer."""
    cells = pd.array([value], "Int64" if isinstance(value, int) else "str").repeat(count)
    if (kind := str(written.get("numpy_type"))).startswith("timedelta64"):
        return np.full(count, "NaT" if value is None else value, kind)
    return pd.Categorical(cells) if written.get("pandas_type") == "categorical" else cells


def _partitions(folders: list[tuple[str, ...]]) -> list[dict[str, Any]]:
    """Values stay text, such as `007`, unless all of a column's are plain integers."""
    pairs = [[map(unquote, part.split("=", 1)) for part in each if "=" in part] for each in folders]
    found = [{name: None if text == _NO_VALUE else text for name, text in each} for each in pairs]
    texts = {
        name
        for each in found
        for name, text in each.items()
        if text is not None and not _INTEGER.fullmatch(text)
    }
    return [
        {name: text if text is None or name in texts else int(text) for name, text in each.items()}
        for each in found
    ]


def _parquet_files(folder: Path) -> list[Path]:
    """Hidden names, such as `_temporary`, are a writer's leftovers."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{str(folder)!r} is not a file, and holds no Parquet files.")
    return found
