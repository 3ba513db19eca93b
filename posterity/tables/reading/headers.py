"""Match a file's header line with its rows."""

import itertools

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.spelling import ROW_LABELS_ATTRIBUTE, option


def named(frame: pd.DataFrame, names: list[str], shown: str, separator: str | None) -> pd.DataFrame:
    """Give the columns their names, unless the rows do not line up with the header."""
    width = max((position + 1 for position, name in enumerate(names) if name), default=0)
    overhang = frame.iloc[:, width:].notna().any(axis="columns").to_numpy()
    if overhang.any():
        raise InputError(
            f"Row {frame.index[overhang.argmax()] + 1} of {shown!r} has more cells than the "
            f"header has names ({', '.join(names[:width])[:80]!r}). If that line is a title, "
            f"give the number of lines above the header with {option('skip', 'N')}. Otherwise "
            "name every column, quote cells that hold the separator, or set it, as in "
            f"{option('separator', ';')}."
        )
    if width == 1 and separator is None and any(mark in names[0] for mark in ",;\t"):
        raise InputError(
            f"The lines of {shown!r} do not split into the same columns. Look for an unclosed "
            f"quote or a row with extra cells, or set the separator: {option('separator', ',')}."
        )
    filled = [name or f"column{position}" for position, name in enumerate(names[:width])]
    frame = frame.iloc[:, :width].set_axis(filled, axis="columns")
    if unnamed := list(itertools.takewhile(lambda at: not names[at], range(width))):
        frame.attrs[ROW_LABELS_ATTRIBUTE] = filled[: len(unnamed)]
    return frame
