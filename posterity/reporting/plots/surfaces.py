"""What a fit predicts over two inputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.fitting import Fit, expected, prediction
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import Figure, short
from posterity.reporting.plots.input_columns import Columns, Slice, dated
from posterity.reporting.plots.response_axis import Response

_STEPS = 50
_DRAWS = 500
_LEVELS = 12
_NEAR = 0.12  # of each input's range


def joint_inputs(result: Result) -> list[str]:
    """The columns of the first term that has several, such as gp(x, z) or s(x, z)."""
    if result.table is None:
        return []
    design = result.table.design
    terms = [*(call.inputs for call in design.calls), *map(design.smooth_inputs, design.smooths)]
    if result.bound and result.bound.has_latent_function:
        terms.append(range(len(design.factors)))
    each = ([*dict.fromkeys(n for at in own for n, _ in design.factors[at].reads)] for own in terms)
    return next((names for names in each if len(names) > 1), [])


class Plane(NamedTuple):
    """A grid over two inputs, with the others held."""

    x: str
    y: str
    across: Array
    up: Array
    rows: Slice
    held_note: str

    @classmethod
    def of(
        cls, result: Result, x: str | None, y: str | None, at: Mapping[str, Any] | None, steps: int
    ) -> Self:
        columns, joint = Columns(result), joint_inputs(result)
        if len(numbers := sorted(columns.numbers, key=lambda name: name not in joint)) < 2:
            raise InputError("Contours need two numeric inputs. For one, use curve.")
        x = columns.chosen("x", x, [name for name in numbers if name != y])
        y = columns.chosen("y", y, [name for name in numbers if name != x])
        for name in (name for name in (x, y) if columns.rows[name].nunique() < 2):
            raise InputError(f"{name!r} has one value, so it makes no axis. Choose another input.")
        held, held_note = columns.held([x, y], at)
        across, up = np.meshgrid(*(columns.steps(columns.rows[name], steps) for name in (x, y)))
        new = pd.DataFrame({x: across.ravel(), y: up.ravel(), **held})
        return cls(x, y, across, up, columns.slice(new, at), held_note)


def surface(
    fit: Fit, x: str | None = None, y: str | None = None, *, at: Mapping[str, Any] | None = None
) -> Figure:
    """The expected response over two inputs, and its sd. The others are held as in `curve`."""
    result = result_of(fit)
    if expected.with_response(result, "A surface").data.layout.classes:
        raise InputError("This model predicts a class. Use probabilities.")
    columns, plane = Columns(result), Plane.of(result, x, y, at, _STEPS)
    response, rows = Response.of(columns, x=""), plane.rows.typical
    is_latent = result.ready_made("This plot")[0].has_latent_function
    thinned = result.thinned(canvas.LATENT_DRAWS if is_latent else _DRAWS)
    table = prediction.by_block(thinned, rows, lambda forecast, _: forecast.table(0.5))
    if (divisor := response.divisor(rows)) is not None:
        table = table.div(divisor, axis="index")
    panels = {"mean": (f"expected {response.label}", "viridis")}
    if not expected.is_single_point(result):
        panels["mean_sd"] = "its sd", "Oranges"
    figure, places = canvas.panels(len(panels), 1, 3.2)
    shown, row_note = canvas.sampled(len(columns.rows))
    seen = columns.rows.iloc[shown]
    is_far = _is_far(plane, seen)
    for axes, (name, (label, colours)) in zip(places, panels.items(), strict=True):
        heights = table[name].mask(is_far).to_numpy().reshape(plane.up.shape)
        filled = axes.contourf(plane.across, plane.up, heights, _LEVELS, cmap=colours)
        figure.colorbar(filled, label=short(label, 36))
        canvas.dots(axes, seen[plane.x], seen[plane.y], "black", len(shown), 0.4, clip_on=False)
        axes.set(xlabel=short(plane.x), ylabel=short(plane.y, 36))
        axes.tick_params(labelsize=8.5)
        dated(axes)
    notes = (
        "Dots mark the rows." + " Places far from them are blank." * bool(is_far.any()),
        plane.rows.note,
        plane.held_note,
        row_note,
    )
    return canvas.finished(figure, *notes, of=result)


def _is_far(plane: Plane, rows: pd.DataFrame) -> Array:
    """Marks places far from any row, where wild values would take up the colour scale."""
    from scipy.spatial import KDTree

    def in_ranges(*values: Array) -> Array:
        each = zip(values, (plane.across, plane.up), strict=True)
        return np.column_stack([(own.ravel() - grid.min()) / np.ptp(grid) for own, grid in each])

    tree = KDTree(in_ranges(rows[plane.x].to_numpy(), rows[plane.y].to_numpy()))
    distances = tree.query(in_ranges(plane.across, plane.up))[0]
    return np.asarray(distances > max(_NEAR, 1.5 / len(rows) ** 0.5))
