"""Where a curve plot's dots and lines go, before anything is predicted or drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, short
from posterity.reporting.plots.input_columns import Columns, Slice

STEPS = 600  # enough for forty years of a yearly cycle
FEW_LEVELS = 4
_LEAST_STEPS = 150
_MOST_TICKS = 20


@dataclass(frozen=True, eq=False)
class Series:
    """One level of `by`."""

    level: Any
    rows: Array
    """The training rows that get a dot."""
    across: Array
    """Where on the axis each dot goes."""
    new: pd.DataFrame
    """The inputs to predict at."""
    along: Slice
    places: Array
    """Where on the axis each prediction goes."""


class Arrangement:
    """The user's choices, checked and filled in. `ticks` are the levels of an `x` that has any."""

    def __init__(
        self,
        columns: Columns,
        x: str | None,
        by: str | None,
        at: Mapping[str, Any] | None,
        span: tuple[Any, Any] | None,
    ) -> None:
        self.columns, self._at, self._span = columns, at, span
        inputs = list(dict.fromkeys(columns.numbers + columns.names + columns.groups))
        inputs.sort(key=columns.units.columns.__contains__)
        self.x = x = columns.chosen("x", x, inputs)
        self.by = by = _split_column(columns, x, by, at)
        self._held, self.held_note = columns.held([x] if by is None else [x, by], at)
        self._levels: list[Any]
        self._levels, self.level_note = (
            ([None], "") if by is None else columns.levels(by, len(COLOURS))
        )
        self.ticks, self.tick_note = (
            ([], "") if x in columns.numbers else columns.levels(x, _MOST_TICKS)
        )
        if self.ticks and span is not None:
            raise InputError(f"{x!r} has levels, not a range, so leave out span.")
        named = [name for name in columns.groups if name in self._held]
        alone = {name: columns.level_of(name, self._held[name]) for name in named}
        self.wanted = _wanted(columns, [(x, self.ticks), (by, self._levels), *alone.items()])
        self.shown, self.areas, self.row_note = _dotted(columns, self.wanted)
        if any(alone.values()):
            names = short(" and ".join(alone))
            self.row_note = f"Only the rows of that {names} are shown. {self.row_note}"
        self.series = [self._series(position) for position in range(len(self._levels))]

    def _series(self, position: int) -> Series:
        columns, by, level, count = self.columns, self.by, self._levels[position], len(self._levels)
        values = columns.rows[self.x]
        member = np.full(len(values), True) if by is None else columns.rows[by].eq(level).to_numpy()
        own = self.shown[member[self.shown]]
        if self.ticks:
            shift = dodge(position, count)
            grid, places = self.ticks, np.arange(len(self.ticks)) + shift
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(own)) / count
            across = pd.Index(self.ticks).get_indexer(values.iloc[own]) + shift + jitter
        else:
            # A group's level may have one row, and borrows the rest of its curve from the others.
            covered = values if by in columns.groups else values[member]
            places = columns.steps(covered, max(STEPS // count, _LEAST_STEPS), self._span)
            grid, across = list(places), values.to_numpy()[own]
        new = pd.DataFrame({self.x: grid, **self._held, **({} if by is None else {by: level})})
        return Series(level, own, across, new, columns.slice(new, self._at), places)


def dodge(position: int, count: int) -> float:
    """The shift from a tick that sets `count` marks side by side."""
    return 0.7 * ((position + 0.5) / count - 0.5)


def _split_column(
    columns: Columns, x: str, by: str | None, at: Mapping[str, Any] | None
) -> str | None:
    """The column that splits the curves: the user's, or else the first with few levels."""
    if len(columns.data.layout.classes) > 2:
        if by is not None:
            raise InputError("There is already a curve for each class. Choose a level with at=.")
        return None
    categories = [name for name in columns.names if name != x and name not in columns.numbers]
    if by is not None:
        return columns.chosen("by", by, categories + [name for name in columns.groups if name != x])
    free = [name for name in categories if not (isinstance(at, Mapping) and name in at)]
    return next((name for name in free if columns.rows[name].nunique() <= FEW_LEVELS), None)


def _wanted(columns: Columns, levels: list[tuple[str | None, list[Any]]]) -> Array:
    """Marks the rows of the levels that are drawn."""
    wanted = np.full(len(columns.rows), True)
    for name, own in levels:
        if name is not None and own:
            wanted &= columns.rows[name].isin(own).to_numpy()
    return wanted


def _dotted(columns: Columns, wanted: Array) -> tuple[Array, Array, str]:
    """As `sampled_by_weight`, among the wanted rows."""
    rows = columns.data.rows
    weights = rows.precisions if rows.weights is None else rows.weights
    among, areas = np.flatnonzero(wanted), np.ones(len(columns.rows))
    if not len(among):
        return among, areas, ""
    shown, areas[among], note = canvas.sampled_by_weight(
        None if weights is None else weights[among], len(among)
    )
    return among[shown], areas, note
