"""The response as a plot shows it: shares of trials, rates, and censored values as triangles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import short
from posterity.reporting.plots.input_columns import Columns


@dataclass(frozen=True, eq=False)
class Response:
    values: Array
    sides: Array
    """1 where the truth lies above its value, −1 where below, and 0 where it was seen."""
    label: str
    divisor: Callable[[Rows], Array | None]
    """For any rows: their trials or their exposure, if the plot divides by one."""

    @classmethod
    def of(cls, columns: Columns, x: str) -> Self:
        """Along the exposure itself a rate is flat, so there the counts are shown."""
        data, observations = columns.data, columns.observations
        name, classes, y, sides = data.layout.response, data.layout.classes, data.y, 0 * data.y
        label = f"P({short(name, 36)})" if classes else short(name, 40)
        if len(classes) == 2:
            label = f"P({short(name, 24)} = {short(classes[1], 18)})"
        if censoring := observations.row_censoring:
            y, sides = censoring.values(y), censoring.sides(y)
        units = columns.units
        if units.name is None or x in units.columns:
            return cls(y, sides, label, lambda _: None)
        each, label = units.of(data.rows), f"{short(name, 22)} / {short(units.name, 24)}"
        return cls(y / np.where(each, each, np.nan), sides, label, units.of)

    @property
    def note(self) -> str:
        note = "A triangle is censored, and points to its true value. The curve is of true values."
        return note * bool(self.sides.any())

    def scatter(
        self, axes: Any, x: Array, rows: Array, tint: str, among: int, areas: Array, **style: Any
    ) -> None:
        """`x` has a place for each of `rows`, and `areas` one for every row of the table."""
        for side, marker in ((0, "o"), (1, "^"), (-1, "v")):
            if (mine := self.sides[rows] == side).any() or not side:
                hollow = {"facecolors": "none", "linewidths": 0.8, "alpha": 0.8} if side else {}
                own, look = rows[mine], style | hollow | {"marker": marker}
                canvas.dots(axes, x[mine], self.values[own], tint, among, areas[own], **look)
