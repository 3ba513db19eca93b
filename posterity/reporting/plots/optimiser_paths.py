"""Optimisers' paths, on the level curves of the log posterior that they climbed."""

from collections.abc import Mapping

import numpy as np

from posterity.core.errors import InputError
from posterity.core.spec import one_of
from posterity.core.variables import reported_rows
from posterity.densities.preconditioners import DensePreconditioner, differences
from posterity.densities.pymc.context import outside_any_model
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.inference.optimise.modes import find_modes
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short

_GRID, _COSTLY_GRID = 70, 30
_LEVELS = 9
_MARGIN = 0.25
_FURTHEST = 3.0  # times the start's distance from the mode: further steps leave the picture
_MOST_MARKED = 60


def optimisers(fits: Fit | Mapping[str, Fit], x: str | None = None, y: str | None = None) -> Figure:
    """The path of each `MAP(optimiser)` fit in two parameters, named as in the summary.

    The fits must be of one model and table. Give them one seed, so that they start alike.
    """
    results = _checked(fits)
    first = next(iter(results.values()))
    names = _pair(first, x, y)
    with single_threaded_blas(), np.errstate(all="ignore"), outside_any_model():
        plane = _Plane(first, names)
        paths = [result.posterior.records["unconstrained_path"] for result in results.values()]
        paths = [plane.near(path) for path in paths]
        grid, depths = plane.surface(paths)
        lines, top = [plane.shown(path) for path in paths], plane.shown(plane.mode[None])[0]
    figure, (axes,) = canvas.panels(height=4.2)
    # Even steps in the root of the depth space a quadratic's curves evenly.
    levels = np.linspace(0, np.nanquantile(depths, 0.8) ** 0.5, _LEVELS + 1)[1:] ** 2
    axes.contour(*grid, depths, levels, colors=GREY, linewidths=0.6)
    entries = {}
    for k, ((name, result), line) in enumerate(zip(results.items(), lines, strict=True)):
        steps = len(result.posterior.records["objective"]) - 1
        marks = {"marker": "o", "markersize": 3, "markevery": slice(_MOST_MARKED)}
        label = f"{name}: {steps:,} step{'s' * (steps != 1)}"
        entries[label] = axes.plot(*line.T, color=colour(k), linewidth=1.1, **marks)[0]
    axes.scatter(*top, marker="*", s=90, color="black", zorder=3)
    axes.set(xlabel=short(names[0]), ylabel=short(names[1]))
    canvas.legend(figure, entries)
    failed = [name for name, result in results.items() if not result.posterior.ok]
    return canvas.finished(
        figure,
        "Level curves of the log posterior. The star is its mode.",
        "The other parameters follow these two, as the curvature at the mode suggests."
        * (len(plane.mode) > 2),
        f"Failed a check: {', '.join(failed)}." * bool(failed),
    )


class _Plane:
    """A plane through the mode, on which the other parameters are profiled out quadratically."""

    def __init__(self, result: Result, names: list[str]) -> None:
        self._problem, self._density = result.problem, result.problem.density.without_jacobian()
        self._at = [reported_rows(result.variables).index(name) for name in names]
        (mode,) = find_modes(self._density, np.random.default_rng(result.seed), by_height=True)
        if not mode.definite:
            raise InputError("This model has no peak to draw level curves around. Try training.")
        self._laplace: DensePreconditioner = mode.laplace
        self.mode, self._height = mode.laplace.shift, mode.value
        slopes = differences(self.shown(mode.laplace.stencil))
        lengths = np.linalg.norm(slopes, axis=0)
        if not lengths.all() or np.linalg.matrix_rank(slopes / lengths, 1e-6) < 2:
            raise InputError(f"{' and '.join(names)} cannot move apart. Choose others as x and y.")
        self._slopes = slopes / lengths

    def shown(self, points: Array) -> Array:
        """(S, 2): the two parameters, in their own units."""
        return self._problem.reported(self._density.constrain(points))[:, self._at]

    def near(self, path: Array) -> Array:
        """A path up to the step at which it diverges."""
        distances = np.linalg.norm(self._laplace.locate(path), axis=1)
        if distances[-1] <= distances[0]:
            return path
        return path[: max(np.cumprod(distances <= _FURTHEST * distances[0]).sum(), 1)]

    def surface(self, paths: list[Array]) -> tuple[Array, Array]:
        """(2, G, G) places that cover the paths, and the depth below the mode at each."""
        reached = self._laplace.locate(np.vstack([self.mode, *paths])) @ self._slopes
        margin = _MARGIN * np.maximum(np.ptp(reached, axis=0), 1)
        count = _COSTLY_GRID if self._density.geometry.slow_values else _GRID
        steps = np.linspace(reached.min(axis=0) - margin, reached.max(axis=0) + margin, count)
        flat = np.reshape(np.meshgrid(*steps.T), (2, -1)).T
        points = self._laplace.place(flat @ np.linalg.pinv(self._slopes))
        depths = np.maximum(self._height - self._density.values(points), 0)
        depths[np.isinf(depths)] = np.nan
        return self.shown(points).T.reshape(2, count, count), depths.reshape(count, count)


def _checked(fits: Fit | Mapping[str, Fit]) -> dict[str, Result]:
    named = fits if isinstance(fits, Mapping) else {"path": fits}
    if not 0 < len(named) <= len(COLOURS):
        raise InputError(f"Give from 1 to {len(COLOURS)} fits, not {len(named)}.")
    results = {str(name): result_of(fit) for name, fit in named.items()}
    first = next(iter(results.values())).problem
    for name, result in results.items():
        if "unconstrained_path" not in result.posterior.records:
            raise InputError(
                f"This {result.posterior.method} fit kept no path. Name an optimiser, as in "
                "method=po.inference.MAP('newton')."
            )
        if not first.is_same_as(result.problem):
            raise InputError(f"{name!r} has another model or table. Plot it by itself.")
    return results


def _pair(result: Result, x: str | None, y: str | None) -> list[str]:
    """By default the first two slopes, or else the first two parameters."""
    rows = reported_rows(result.variables)
    if len(rows) < 2:
        raise InputError("Level curves need two parameters. Try training.")
    for label, name in (("x", x), ("y", y)):
        if name is not None:
            one_of(label, name, *rows)
    slopes = list(result.problem.slope_units())
    defaults = (name for name in (slopes if len(slopes) > 1 else rows) if name not in (x, y))
    return [next(defaults) if name is None else name for name in (x, y)]
