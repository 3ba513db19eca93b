"""Turn whatever the user calls a table into a pandas DataFrame."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.categories import categories_of
from posterity.tables.files import read_delimited, read_parquet
from posterity.tables.spelling import STYLE_ATTRIBUTE, NumberStyle, option


class ConvertsToPandas(Protocol):
    """A Polars DataFrame, for one."""

    def to_pandas(self) -> pd.DataFrame: ...


type TableSource = pd.DataFrame | ConvertsToPandas | Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class ReadOptions:
    """How a text file is written. `skip` counts the lines above the header."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip: int | None = None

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


def read_table(source: TableSource, options: ReadOptions | None = None) -> pd.DataFrame:
    """Return a DataFrame, a dict of columns, or a CSV, TSV or Parquet file as a pandas DataFrame.

    >>> read_table({"dose": ["1,5", "2"]}, ReadOptions(decimal=","))["dose"].tolist()
    [1.5, 2.0]
    """
    options = options or ReadOptions()
    style = NumberStyle(options.decimal or ".", options.thousands or "")
    styled = style != NumberStyle()
    if isinstance(source, pd.DataFrame):
        frame = source
    elif isinstance(source, str | os.PathLike):
        frame = _from_file(os.fspath(source), options, as_text=styled)
    elif isinstance(source, Mapping):
        frame = _from_columns(source)
    elif hasattr(source, "to_pandas"):
        frame = source.to_pandas()
    else:
        raise InputError(
            "The data must be a pandas or Polars DataFrame, a dict of columns or a path, "
            f"not {type(source).__name__}."
        )
    return _with_numbers(frame, style) if styled else frame


def _from_file(name: str, options: ReadOptions, *, as_text: bool) -> pd.DataFrame:
    if "://" in name:
        raise InputError(f"Only local files are read. Download {name} and give its path.")
    path = Path(name)
    try:
        is_file = path.is_file()
    except OSError as error:
        raise InputError(f"Cannot open {name[:200]!r}: {error.strerror}.") from error
    if not is_file:
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{name!r} {problem}. Give the path of a CSV, TSV or Parquet file.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{name!r} is a workbook, which is not read. Save the sheet as CSV.")
    if suffix in (".parquet", ".pq"):
        return read_parquet(path)
    return read_delimited(path, options.separator, options.encoding, options.skip, as_text=as_text)


def _from_columns(columns: Mapping[str, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Each column of a dict must be a flat list or array, all of one length: {error}."
        ) from error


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
