"""Arrow tables, as Parquet and Polars give them, with their types restored by pyarrow."""

from typing import Any

import pandas as pd

_DIGITS_IN_A_FLOAT = 15


def from_polars(frame: Any) -> pd.DataFrame:
    # Arrow has no 128-bit integers. Their text serves as numbers and as labels.
    wide = {name: str for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")}
    return from_arrow(frame.cast(wide).to_arrow())


def from_arrow_backed(column: pd.Series) -> pd.Series:
    import pyarrow

    table = pyarrow.table({"cells": pyarrow.array(column.array)})
    return from_arrow(table, declared=True)["cells"].set_axis(column.index)


def from_arrow(table: Any, declared: bool = False) -> pd.DataFrame:
    """`declared` says that the order of every dictionary is the user's."""
    import pyarrow

    record = table.schema.pandas_metadata or {}
    kinds = {each.get("field_name"): each["pandas_type"] for each in record.get("columns", ())}
    stored = [
        at
        for at, name in enumerate(table.column_names)
        if name not in record.get("index_columns", ())
    ]
    frame = table.to_pandas(date_as_object=False, split_blocks=True)
    for position, at in enumerate(stored):
        cells, was_categorical = table.column(at), kinds.get(table.field(at).name) == "categorical"
        if pyarrow.types.is_dictionary(cells.type):
            if not (cells.type.ordered or was_categorical or declared):
                # Its order is only that of first appearance.
                used = frame.iloc[:, position].cat.remove_unused_categories().cat
                frame.isetitem(position, used.reorder_categories(used.categories.sort_values()))
            continue
        if (numbers := _numbers(cells)) is not None:
            frame.isetitem(position, numbers.array)
        if was_categorical:  # Parquet keeps neither dictionary nor order for other values than text
            frame.isetitem(position, pd.Categorical(frame.iloc[:, position]))
    return frame


def _numbers(cells: Any) -> pd.Series | None:
    """For the types that pyarrow would make slow or inexact."""
    import pyarrow

    kind = cells.type
    if pyarrow.types.is_decimal(kind) and (kind.scale or kind.precision <= _DIGITS_IN_A_FLOAT):
        # Through text, which rounds to the nearest float. The direct cast does not.
        return cells.cast("string").cast("float64").to_pandas()
    if pyarrow.types.is_integer(kind) and cells.null_count:  # floats would merge long codes
        masked = pd.UInt64Dtype() if kind == pyarrow.uint64() else pd.Int64Dtype()
        return cells.to_pandas(types_mapper=lambda _: masked)
    return None
