"""Write tables as CSV or Parquet, a block at a time, and never over an input."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from posterity.core.errors import InputError
from posterity.system.files import at_home, check_destination, has_content, replacing
from posterity.tables.reading.files import FileBlocks
from posterity.tables.reading.opening import open_table
from posterity.tables.reading.parquet import SUFFIXES
from posterity.tables.reading.source import Source

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".gz", ".zip", ".nc")


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    texts = {name: column.map(inert) for name, column in frame.items() if column.dtype.kind == "O"}
    safe = frame.assign(**texts).rename(columns=inert)
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))


def csv_pieces(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    return (csv_text(frame, header=not position) for position, frame in enumerate(frames))


def refuse_inputs(path: str | os.PathLike[str], *sources: object) -> None:
    """Refuse to write to one of these files, or to add a part to one of these folders."""
    target = check_destination(path)
    for source in sources:
        place = source.source if isinstance(source, FileBlocks) else source
        if not isinstance(place, str | os.PathLike) or not os.access(at_home(place), os.F_OK):
            continue
        place = at_home(place)
        if target.exists() and target.samefile(place):
            raise InputError(f"{os.fspath(path)!r} would overwrite an input. Choose another name.")
        if target.suffix.lower() in SUFFIXES and any(map(place.samefile, target.parents)):
            raise InputError(
                f"{os.fspath(path)!r} would overwrite an input or become one, since every Parquet "
                f"file in {str(place)!r} is read. Choose a place outside it."
            )


def _may_hold(path: Path, columns: Iterable[str]) -> bool:
    """Whether a file has one of these columns. One that needs options to be read may have."""
    try:
        table = open_table(path, stream=True)
        assert isinstance(table, FileBlocks)
        return any(map(Source(next(table.each())).has, columns))
    except InputError:
        return True


def write_table(
    frames: Iterable[pd.DataFrame], path: str | os.PathLike[str], inputs: Iterable[str]
) -> None:
    """The file appears whole or not at all. The blocks must have the same types.

    A DataFrame does not say where it was read from, so no table with the columns `inputs` is
    replaced, unless they are written too.
    """
    target = check_destination(path)
    if target.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"No table is written as {target.suffix}. Use .csv or .parquet.")
    frames = iter(frames)
    frames = itertools.chain([first := next(frames)], frames)
    if has_content(target) and _may_hold(target, itertools.filterfalse(Source(first).has, inputs)):
        raise InputError(
            f"{os.fspath(path)!r} holds data that these predictions do not, so they may overwrite "
            "an input. Choose another name."
        )
    with replacing(path) as temporary:
        if target.suffix.lower() not in SUFFIXES:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                file.writelines(csv_pieces(frames))
            return
        import pyarrow
        from pyarrow import parquet

        tables = (pyarrow.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        leading = next(tables)
        with parquet.ParquetWriter(temporary, leading.schema) as writer:
            writer.write_table(leading)
            for table in tables:
                writer.write_table(table)
