"""The rows that a user gives to a kernel directly, with no model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.numerics.arrays import Array

type Names = list[Any] | None


def read(x: Any, wanted: Names = None) -> tuple[Array, Names]:
    """The rows as (N, D), and a table's column names. A second table follows the first's order."""
    try:
        table = pd.DataFrame(x) if isinstance(x, Mapping) else x
        names = list(table.columns) if hasattr(table, "columns") else None
        array = np.asarray(table)
        # NumPy would count dates in nanoseconds, where a formula counts them in days.
        array = array.astype(float) if array.dtype.kind in "biufO" else np.empty(0)
    except (TypeError, ValueError):
        array, names = np.empty(0), None
    if array.ndim > 2 or not array.size or not np.isfinite(array).all():
        raise InputError(
            "A kernel takes finite numbers: a vector for one input, or an array or table with "
            "a column for each. Drop missing rows, and turn text and dates into numbers."
        )
    if names and wanted and names != wanted:
        if set(names) != set(wanted):
            raise InputError(
                f"The tables have the columns {wanted} and {names}. Give both the same."
            )
        array = array[:, [names.index(name) for name in wanted]]
    return array if array.ndim == 2 else array.reshape(-1, 1), names


def columns_of(inputs: tuple[str, ...] | None, names: Names, size: int) -> list[int]:
    """The positions of a kernel's `inputs` among the columns."""
    if inputs is None:
        return list(range(size))
    for name in inputs or [""]:
        if name not in (names or ()):
            hint = suggestion(str(name), [str(each) for each in names or ()])
            raise InputError(f"The kernel reads {name!r}. Give a table with that column.{hint}")
    return [i for i, name in enumerate(names or ()) if name in inputs]
