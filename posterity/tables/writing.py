"""Write tables as CSV or Parquet, a block at a time."""

import os
from collections.abc import Iterable, Iterator

import pandas as pd

from posterity.system.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    texts = {name: column.map(inert) for name, column in frame.items() if column.dtype.kind == "O"}
    safe = frame.assign(**texts).rename(columns=inert)
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))


def csv_pieces(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    return (csv_text(frame, header=not position) for position, frame in enumerate(frames))


def write_table(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all. The blocks must have the same types."""
    with replacing(path) as temporary:
        if temporary.suffix.lower() not in (".parquet", ".pq"):
            with temporary.open("w", encoding="utf-8", newline="") as file:
                file.writelines(csv_pieces(frames))
            return
        import pyarrow
        from pyarrow import parquet

        tables = (pyarrow.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        first = next(tables)
        with parquet.ParquetWriter(temporary, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
