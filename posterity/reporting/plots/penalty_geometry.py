"""Why a penalty shrinks the slopes, and how ridge changes the error's curvature."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posterity.core.errors import InputError
from posterity.core.spec import one_of
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.problems.description import PenalisedError
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short

_ANGLES = np.linspace(0, 2 * np.pi, 361)
_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_RINGS = np.array([1, 2, 4, 5]) / 3  # radii, as shares of the ring that touches
_DEPENDENT = 1e-8
_ROUNDING = 1e-13  # of a singular value, beside the largest


@dataclass(frozen=True, eq=False)
class _Plane:
    """The error in two slopes, with the others held at the fit: ‖root·(w − best)‖² + constant."""

    error: PenalisedError
    pair: list[int]
    root: Array
    best: Array

    @classmethod
    def of(cls, error: PenalisedError, x: str | None, y: str | None) -> Self:
        pair = _pair(error, x, y)
        others = np.delete(error.x, pair, axis=1) @ np.delete(error.weights, pair)
        rotation, root = np.linalg.qr(error.x[:, pair])
        if len(root) < 2 or abs(root[1, 1]) < _DEPENDENT * np.linalg.norm(root[:, 1]):
            names = " and ".join(repr(error.columns[at]) for at in pair)
            raise InputError(
                f"The rows cannot tell apart the slopes of {names}, so the error has no lowest "
                "point. Choose other columns with x= and y=."
            )
        return cls(error, pair, root, np.linalg.solve(root, (error.y - others) @ rotation))

    @property
    def fitted(self) -> Array:
        return self.error.weights[self.pair]

    def label(self, axes: Any) -> None:
        unit = ", for one sd" * self.error.standardised
        x, y = (f"slope of {short(self.error.columns[at], 24)}{unit}" for at in self.pair)
        axes.set(xlabel=x, ylabel=y)
        axes.axhline(0, color="black", linewidth=0.5, zorder=0)
        axes.axvline(0, color="black", linewidth=0.5, zorder=0)

    @property
    def note(self) -> str:
        return "The other slopes are held at this fit's values." * (len(self.error.columns) > 2)


def constraint(fit: Fit, x: str | None = None, y: str | None = None) -> Figure:
    """The squared error's contours in two slopes, and the region that ridge or lasso allows.

    `x` and `y` are columns of the design, by default the two with the strongest slopes.
    """
    result = result_of(fit)
    plane = _Plane.of(_error_of(result), x, y)
    power, fitted = plane.error.power, plane.fitted
    region = _CIRCLE * np.linalg.norm(fitted, power) / np.linalg.norm(_CIRCLE, power, axis=0)
    touching = np.linalg.norm(plane.root @ (fitted - plane.best))
    # With no penalty the fit is the lowest point, and the origin gives the rings a size.
    reach = touching if plane.error.penalty else np.linalg.norm(plane.root @ plane.best) / 2
    figure, (axes,) = canvas.panels(height=3.8)
    for share in _RINGS:
        axes.plot(*_ellipse(plane.best, plane.root, share * reach), color=GREY, linewidth=0.7)
    ring = _ellipse(plane.best, plane.root, float(touching))
    entries = {
        f"the L{power} constraint": axes.fill(*region, color=colour(0), alpha=0.3)[0],
        "equal squared error": axes.plot(*ring, color=colour(1))[0],
        "least squares": _mark(axes, plane.best, "x", "black"),
        "this fit": _mark(axes, fitted, "o", colour(0)),
    }
    _frame(axes, np.column_stack([region, plane.best]))
    plane.label(axes)
    canvas.legend(figure, entries)
    note = "The fit is where the error's contours first touch the allowed region."
    if not plane.error.penalty:
        note = "No constraint binds this fit. The region is the smallest that holds it."
    return canvas.finished(figure, note, plane.note, of=result)


def curvature(fit: Fit, x: str | None = None, y: str | None = None) -> Figure:
    """Ridge adds its penalty to every eigenvalue of XᵀX, which rounds the cost's contours."""
    result = result_of(fit)
    error = _error_of(result)
    if error.power != 2:
        raise InputError("Only ridge changes the curvature. Try constraint.")
    if not np.isfinite(error.penalty):
        raise InputError("With bound=0 the curvature is infinite. Give a bound above 0.")
    plane = _Plane.of(error, x, y)
    figure, (left, right) = canvas.panels(2, 2, 2.9)
    rounded = np.linalg.qr(np.vstack([plane.root, error.penalty**0.5 * np.eye(2)]), mode="r")
    reach = np.linalg.svd(plane.root, compute_uv=False)[-1] * np.linalg.norm(plane.best) / 2
    entries = {}
    for name, centre, root, tint in (
        ("least squares", plane.best, plane.root, colour(1)),
        (f"ridge, λ = {error.penalty:.3g}", plane.fitted, rounded, colour(0)),
    ):
        for share in (1 / 3, 2 / 3, 1):
            entries[name] = left.plot(*_ellipse(centre, root, share * reach), color=tint, lw=1)[0]
        _mark(left, centre, ".", tint)
    left.set_aspect("equal", adjustable="datalim")
    plane.label(left)
    canvas.legend(figure, entries)
    rings = "Left: contours at the same heights above each cost's minimum."
    return canvas.finished(figure, rings, plane.note, _spectrum(right, error), of=result)


def _spectrum(axes: Any, error: PenalisedError) -> str:
    """Draws the eigenvalues with and without the penalty, and returns the note on them."""
    singular = np.linalg.svd(error.x, compute_uv=False)
    singular[singular < _ROUNDING * singular[0]] = 0
    plain = np.pad(singular**2, (0, len(error.columns) - len(singular)))
    conditions = []
    for values, tint in ((plain, colour(1)), (plain + error.penalty, colour(0))):
        shown = np.where(values > 0, values, np.nan)
        axes.semilogy(np.arange(len(shown)) + 1, shown, color=tint, marker="o", markersize=3)
        conditions.append(f"{values[0] / values[-1]:,.3g}" if values[-1] else "infinity")
    axes.set(xlabel="direction, steepest first", ylabel="eigenvalue of XᵀX + λI")
    axes.locator_params(axis="x", integer=True)
    return f"Right: the condition number goes from {' to '.join(conditions)}."


def _error_of(result: Result) -> PenalisedError:
    problem, _ = result.ready_made("This plot")
    found = problem.penalised_error(result.posterior)
    if not found:
        raise InputError("This plot needs a ridge or lasso fit by its default method.")
    return found


def _pair(error: PenalisedError, x: str | None, y: str | None) -> list[int]:
    if len(error.columns) < 2:
        raise InputError("This plot needs two slopes. Add a column to the formula, or try path.")
    given = {label: name for label, name in (("x", x), ("y", y)) if name is not None}
    for label, name in given.items():
        one_of(label, name, *error.columns)
    if x is not None and x == y:
        raise InputError(f"x and y are both {x!r}. Choose two columns.")
    strength = np.abs(error.weights) * np.linalg.norm(error.x, axis=0)
    free = [at for at in np.argsort(-strength, kind="stable") if error.columns[at] not in (x, y)]
    defaults = iter(sorted(free[: 2 - len(given)]))
    return [next(defaults) if name is None else error.columns.index(name) for name in (x, y)]


def _ellipse(centre: Array, root: Array, radius: float) -> Array:
    """(2, points) at which ‖root·(w − centre)‖ is the radius."""
    _, singular, turn = np.linalg.svd(root)
    return np.asarray(centre[:, None] + radius * turn.T / singular @ _CIRCLE)


def _mark(axes: Any, point: Array, marker: str, tint: str) -> Any:
    return axes.plot(*point, marker=marker, color=tint, linestyle="", zorder=3)[0]


def _frame(axes: Any, points: Array) -> None:
    """One scale on both axes, so that a circle looks like one. Long ellipses are cut off."""
    centre, half = (points.min(1) + points.max(1)) / 2, 0.75 * np.ptp(points, axis=1).max() or 1
    x, y = (centre + np.outer([-half, half], [1.45, 1])).T
    axes.set(xlim=x, ylim=y, aspect="equal")
