"""Turn whatever the user calls a table into a pandas DataFrame, or into blocks of rows."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pandas as pd

from posterity.core.errors import InputError
from posterity.system.files import at_home
from posterity.tables.limits import CELLS
from posterity.tables.reading.arrow import from_arrow, from_polars
from posterity.tables.reading.blocks import Blocks, DaskBlocks
from posterity.tables.reading.files import FileBlocks
from posterity.tables.reading.options import ReadOptions


class ConvertsToPandas(Protocol):
    """A Polars DataFrame, for one."""

    def to_pandas(self) -> pd.DataFrame: ...


type TableSource = (
    pd.DataFrame | ConvertsToPandas | Mapping[str, Any] | str | os.PathLike[str] | BinaryIO | Blocks
)


def read_table(source: TableSource, options: ReadOptions | None = None) -> pd.DataFrame:
    """Return a table of any kind as a pandas DataFrame.

    >>> read_table({"dose": ["1,5", "2"]}, ReadOptions(decimal=","))["dose"].tolist()
    [1.5, 2.0]
    """
    table = open_table(source, options, stream=False)
    assert isinstance(table, pd.DataFrame)
    return table


def open_table(
    source: TableSource, options: ReadOptions | None = None, stream: bool | None = None
) -> pd.DataFrame | Blocks:
    """Blocks if `stream` says so. By default, for large files and for what is lazy already."""
    options = options or ReadOptions()
    if isinstance(source, str | os.PathLike) or hasattr(type(source), "read"):
        table = _from_file(source, options)
        if isinstance(table, FileBlocks) and stream is None:
            stream = table.is_large
    else:
        table = _from_memory(source, options)
    if isinstance(table, Blocks):
        return table.whole() if stream is False else table
    if stream:
        raise InputError("Only CSV and Parquet files and Dask DataFrames can be streamed.")
    return table


def _from_memory(source: Any, options: ReadOptions) -> pd.DataFrame | Blocks:
    if isinstance(source, Blocks):
        return source
    if _is(source, "dask.dataframe", "DataFrame"):
        return DaskBlocks.of(source, options)
    if isinstance(source, pd.DataFrame):
        return options.applied(source)
    if isinstance(source, Mapping):
        return options.applied(_from_columns(source))
    if _is(source, "polars", "DataFrame"):
        return options.applied(from_polars(source))
    if _is(source, "pyarrow", "Table"):
        return options.applied(from_arrow(source))
    if hasattr(source, "to_pandas"):
        return options.applied(source.to_pandas())
    raise InputError(
        "The data must be a pandas, Polars or Dask DataFrame, a dict of columns or a path, "
        f"not {type(source).__name__}."
    )


def _is(source: object, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _from_file(source: Any, options: ReadOptions) -> pd.DataFrame | Blocks:
    from posterity.tables.reading import parquet
    from posterity.tables.reading.text import TextFile
    from posterity.tables.reading.workbooks import read_workbook

    is_path = isinstance(source, str | os.PathLike)
    path = _local(os.fspath(source)) if is_path else Path()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return options.applied(read_workbook(path, options.for_untyped_cells()))
    if options.sheet is not None:
        raise InputError("Only an .xlsx workbook has sheets. Leave out --sheet / sheet=.")
    if suffix in (".xls", ".ods"):
        raise InputError(f"{str(path)!r} is not read. Save it as .xlsx or CSV.")
    if (is_path and path.is_dir()) or suffix in parquet.SUFFIXES:
        return parquet.ParquetFiles(path, options)
    return TextFile(path if is_path else source, options.for_untyped_cells())


def _local(name: str) -> Path:
    if "://" in name:
        raise InputError(f"Only local files are read. Download {name} and give its path.")
    path = at_home(name)
    try:
        usable = name and (path.is_file() or path.is_dir())
    except OSError as error:
        raise InputError(f"Cannot open {name[:200]!r}: {error.strerror}.") from error
    if not usable:
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{name!r} {problem}. Give the path of a CSV, Parquet or .xlsx file.")
    return path


def _from_columns(columns: Mapping[str, Any], dtype: type | None = None) -> pd.DataFrame:
    if any(isinstance(column, range) and column[CELLS:] for column in columns.values()):
        raise InputError(f"A range has over {CELLS:,} rows, which is the limit. Give fewer.")
    try:
        return pd.DataFrame(dict(columns), dtype=dtype)
    except (UnicodeError, OverflowError) as error:
        if dtype is object:
            raise InputError(f"A column's name is not valid text: {error}. Rename it.") from error
        # Among plain objects, such a cell is named if a model uses its column.
        return _from_columns(columns, object)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Each column of a dict must be a flat list or array, all of one length: {error}."
        ) from error
