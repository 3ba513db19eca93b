"""The rows that an answer averages over: the fitted ones, another table's, or a balanced grid."""

import math
from functools import partial, reduce

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.effects.inputs import InputColumns
from posterity.numerics.arrays import Array
from posterity.tables import TableSource, read_table
from posterity.tables.formulas.factor import as_read
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading.source import Source

_MOST_GRID_ROWS = 200_000


class Population:
    """`table` is None unless the user gave one."""

    def __init__(
        self, inputs: InputColumns, data: TableSource | None, weights: str | None, balanced: bool
    ) -> None:
        if not isinstance(weights, str | None) or (weights is not None and data is None):
            raise InputError(
                "weights= (--weights) is the name of a column in the table to average over. Give "
                "that table as data= (--over), or for equal weights use balanced=True."
            )
        if balanced and data is not None:
            raise InputError("Average over a table or over a balanced grid, not both.")
        self._inputs, self._weights, self._balanced = inputs, weights, balanced
        self.table = None if data is None else Source(read_table(data), inputs.design.dates)

    def __str__(self) -> str:
        if self.table is None:
            return "a balanced grid" if self._balanced else "the fitted rows"
        return "the table's rows" + (f" weighted by {self._weights}" if self._weights else "")

    def of(self, inputs: InputColumns) -> "Population":
        """The same choice, for other fitted rows."""
        return Population(inputs, self.table and self.table.frame, self._weights, self._balanced)

    def has(self, name: object) -> bool:
        """Whether the user's table has this column."""
        return self.table is not None and isinstance(name, str) and self.table.has(name)

    def distinct(self, names: list[str], together: set[str]) -> tuple[pd.DataFrame, Array]:
        """The rows in these columns, each once, with its total weight.

        In a grid, the columns that go `together` keep the combinations that were fitted.
        """
        if self.table is not None:
            rows, weights = self._given(self.table, names)
        elif names and self._inputs.rows is None:
            raise InputError(
                "Averaging needs the fitted rows, and this fit was streamed or saved without them. "
                f"Give them again with po.load(path, data=table), or fix {', '.join(names)} in at=."
            )
        if not names:
            return pd.DataFrame(index=[0]), np.ones(1)
        if self.table is None:
            assert self._inputs.rows is not None
            rows, weights = self._inputs.rows[names], self._inputs.mix
        if self._balanced:
            rows = self._grid(rows, weights, [name for name in names if name in together])
            return rows, np.ones(len(rows))
        codes = rows.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
        firsts, weights = np.unique(codes, return_index=True)[1], np.bincount(codes, weights)
        return rows.iloc[firsts[weights > 0]], weights[weights > 0]

    def _given(self, table: Source, names: list[str]) -> tuple[pd.DataFrame, Array]:
        inputs, weights = self._inputs, self._table_weights(table)
        for name in (name for name in names if not table.has(name)):
            raise InputError(
                f"The table to average over has no column {name!r}.{suggestion(name, table.names)} "
                "Add it, or set it in at=."
            )
        numeric = set(inputs.names) - inputs.categories
        rows = as_read([(name, name not in numeric) for name in names], table, slice(None))
        gaps = table.missing(
            numbers=numeric & {*names}, categories={*names} - numeric, rows=slice(None)
        )
        if (gaps := np.isnan(weights) | (gaps & (weights > 0))).any():
            raise InputError(
                f"The table to average over lacks a value or a weight in {gaps.sum():,} rows, such "
                f"as {table.row_name(int(gaps.argmax()))}. Fill those in, or drop them."
            )
        if not 0 < weights.sum() < np.inf:
            raise InputError("The table to average over needs a row with a finite weight above 0.")
        return rows[weights > 0], weights[weights > 0]

    def _table_weights(self, table: Source) -> Array:
        """The named column alone, or else what the fit would count each row for."""
        if self._weights is not None:
            return Weights(self._weights, "sampling").read(table)
        own, units = self._inputs.design.weights, self._inputs.units
        counts = own.counts(table, slice(None)) if own and table.has(own.column) else None
        return np.asarray(units.in_table(table) * (1 if counts is None else counts))

    def _grid(self, rows: pd.DataFrame, weights: Array, together: list[str]) -> pd.DataFrame:
        """As in emmeans, a number is held at its mean, unless it has only two values."""
        parts = [rows[together].drop_duplicates()] if together else []
        for name, column in rows.drop(columns=together).items():
            values = column.drop_duplicates()
            if name not in self._inputs.categories and len(values) > 2:
                gaps = (column - values.iloc[0]) * (weights / weights.sum())
                values = pd.Series([values.iloc[0] + gaps.sum()], name=name)
            parts.append(values.to_frame())
        if (size := math.prod(map(len, parts))) > _MOST_GRID_ROWS:
            raise InputError(
                f"A balanced grid would have {size:,} rows, and the limit is {_MOST_GRID_ROWS:,}. "
                "Fix some columns in at=."
            )
        return reduce(partial(pd.merge, how="cross"), parts)
