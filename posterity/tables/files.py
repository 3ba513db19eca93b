"""Read local files with DuckDB."""

import glob
import gzip
import shutil
import tempfile
import zlib
from pathlib import Path

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.spelling import MISSING, option


def read_parquet(path: Path) -> pd.DataFrame:
    """Read one Parquet file."""
    advice = "Check that it is a whole Parquet file."
    frame = _query("FROM read_parquet($path, hive_partitioning = false)", path, {}, path, advice)
    # DuckDB renames `X` when there is also an `x`. The schema of a flat file has the true names.
    names = _query("SELECT name FROM parquet_schema($path)", path, {}, path, advice)["name"][1:]
    return frame.set_axis(list(names), axis="columns") if len(names) == frame.shape[1] else frame


def read_delimited(
    path: Path, separator: str | None, encoding: str | None, skip: int | None, *, as_text: bool
) -> pd.DataFrame:
    """Read a CSV or TSV file, gzipped or not, into columns of integers, floats and text."""
    with tempfile.TemporaryDirectory() as folder:
        utf8 = path if encoding is None else _recoded(path, encoding, Path(folder) / "table.csv")
        dialect: dict[str, object] = {
            "quote": '"',
            "comment": "",
            "hive_partitioning": False,
            # Padding lets blank lines through. With line breaks in cells it needs one thread.
            "null_padding": True,
            "parallel": False,
        }
        dialect |= {k: v for k, v in (("sep", separator), ("skip", skip)) if v is not None}
        # Dates and booleans stay text: DuckDB would guess day and month, and turn "no" to False.
        types = ["VARCHAR"] if as_text else ["BIGINT", "DOUBLE", "VARCHAR"]
        cells = {"nullstr": list(MISSING), "auto_type_candidates": types, "sample_size": -1}
        frame = _read_csv(utf8, path, dialect | cells | {"header": True})
        # DuckDB renames repeated and blank names, which would hide them.
        header = _read_csv(utf8, path, dialect | {"header": False, "all_varchar": True}, "LIMIT 1")
    if header.empty:
        raise InputError(f"{str(path)!r} is empty. It needs a header line and rows.")
    names = [name.strip() if isinstance(name, str) else "" for name in header.iloc[0]]
    names += [""] * (frame.shape[1] - len(names))
    return _named(frame, names[: frame.shape[1]], path, separator)


def _named(
    frame: pd.DataFrame, names: list[str], path: Path, separator: str | None
) -> pd.DataFrame:
    """Give the columns their names, unless the rows do not line up with the header."""
    width = max((position + 1 for position, name in enumerate(names) if name), default=0)
    overhang = frame.iloc[:, width:].notna().any(axis="columns").to_numpy()
    if overhang.any():
        raise InputError(
            f"Row {overhang.argmax() + 1} of {str(path)!r} has more cells than the header has "
            f"names ({', '.join(names[:width])[:80]!r}). If that line is a title, give the number "
            f"of lines above the header with {option('skip', 'N')}. Otherwise name every column, "
            f"quote cells that hold the separator, or set it, as in {option('separator', ';')}."
        )
    if width == 1 and separator is None and any(mark in names[0] for mark in ",;\t"):
        raise InputError(
            f"The lines of {str(path)!r} do not split into the same columns. Look for an unclosed "
            f"quote or a row with extra cells, or set the separator: {option('separator', ',')}."
        )
    names = [name or f"column{position}" for position, name in enumerate(names[:width])]
    return frame.iloc[:, :width].set_axis(names, axis="columns")


def _recoded(path: Path, encoding: str, copy: Path) -> Path:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding=encoding, newline="") as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except (LookupError, UnicodeError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {str(path)!r} with {option('encoding', encoding)}: {error}."
        ) from error
    return copy


def _read_csv(path: Path, shown: Path, settings: dict[str, object], tail: str = "") -> pd.DataFrame:
    advice = (
        f"If it is not UTF-8 text, name its encoding, as in {option('encoding', 'windows-1252')} "
        f"or {option('encoding', 'utf-16')}. Otherwise look for an unclosed quote, or set "
        f"{option('separator', ';')} or {option('skip', 'N')}."
    )
    arguments = ", ".join(f"{name} = ${name}" for name in settings)
    return _query(f"FROM read_csv($path, {arguments}) {tail}", path, settings, shown, advice)


def _query(
    sql: str, path: Path, settings: dict[str, object], shown: Path, advice: str
) -> pd.DataFrame:
    import duckdb

    try:
        with duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        ) as connection:
            connection.execute("SET enable_progress_bar = false")
            literal_path = glob.escape(str(path.absolute()))
            return connection.execute(sql, {"path": literal_path, **settings}).df()
    except duckdb.Error as error:
        # The rest of DuckDB's message recommends options of its own.
        lines = str(error).replace(str(path.absolute()), str(shown)).splitlines()[:3]
        cause = " ".join(
            line.rstrip(".") + "."
            for line in lines
            if line and not line.startswith(("Original Line", "The search space", "LINE"))
        )
        raise InputError(f"Cannot read {str(shown)!r}. {cause[:400]} {advice}") from error
