"""Maps and covariances from files, which are read as any table is."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.source import Source


def read_relations(
    setting: str, texts: list[str], read: Callable[[Path], pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """From texts of the form COLUMN=FILE."""
    option, found = "--" + setting.replace("_", "-"), {}
    for text in texts:
        column, _, path = (part.strip() for part in text.partition("="))
        if not path or column in found:
            raise InputError(
                f"{option} takes COLUMN=FILE, once for each column, such as area=areas.csv, and "
                f"not {text!r}."
            )
        source = Source(read(Path(path)))
        if setting == "neighbours":
            kept = [n for at, n in enumerate(source.names) if at not in source.row_labels]
            found[column] = pd.DataFrame({name: _labels(source, name) for name in kept})
        else:
            first, *others = source.names
            numbers = {name: source.numbers(name) for name in others}
            found[column] = pd.DataFrame(numbers, _labels(source, first)).dropna(how="all")
    return found


def _labels(source: Source, name: str) -> pd.Index:
    """As the file spells them, so that 01 stays 01."""
    cells = source.categories(name)
    return pd.Index([*cells.labels, None], dtype=object)[cells.codes]
