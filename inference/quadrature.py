"""Integration on a grid, for up to three parameters."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Evidence, Posterior
from posterity.densities.frames import DenseFrame
from posterity.inference.helpers.marginal import on_marginal
from posterity.inference.helpers.modes import Mode, find_modes
from posterity.inference.helpers.weights import resample, weighted_moments
from posterity.numerics.arrays import Array
from posterity.problems.problem import Engine, Problem

_NODES = {1: (4001, 40001), 2: (151, 451), 3: (41, 81)}  # along each axis: first try, then second
_EVEN_SPAN = 2.0  # sds over which nodes are evenly spaced. Further out they spread exponentially
_REACH = 60.0  # sds
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Quadrature(Engine):
    """The trapezoid rule in whitened, stretched coordinates. Its draws are resampled nodes."""

    name = "quadrature"
    most_parameters = max(_NODES)

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        density = problem.density
        if density.size > self.most_parameters:
            raise InputError(
                f"Quadrature handles up to {self.most_parameters} parameters, and this model "
                f"has {density.size}. Use method 'nuts'."
            )
        modes = find_modes(density, rng)
        frame = _covering(modes, rng)
        for count in _NODES[density.size]:
            grid = _Grid(problem, frame, count)
            if grid.error <= _TOLERANCE:
                break
            frame = grid.fitted_frame() or frame
        advice = "The grid did not resolve the posterior. Use method 'nuts'."
        chosen = resample(special.softmax(grid.log_masses), draws, rng)
        values = density.constrain(grid.points[chosen])
        return Posterior(
            self.name,
            values,
            "independent",
            (modes[0].check(), Check.at_most("grid error", grid.error, _TOLERANCE, advice)),
            Evidence(grid.log_total, grid.total_error, "estimate") if density.proper else None,
            diagnostics={"ess_bulk": np.full(grid.reported.shape[1], float(draws))},
        )


def _covering(modes: list[Mode], rng: np.random.Generator) -> DenseFrame:
    """A frame that spans every mode, turned at random so that no parameter lies along an axis.

    A parameter then takes a different value at every node, which makes its quantiles smooth.
    """
    first = modes[0].frame
    size = len(first.shift)
    offsets = first.locate(np.array([mode.frame.shift for mode in modes]))
    centred = offsets - offsets.mean(axis=0)
    root = np.linalg.cholesky(np.eye(size) + centred.T @ centred / len(modes) / _EVEN_SPAN**2)
    turn = np.linalg.qr(rng.standard_normal((size, size))).Q
    return DenseFrame(first.place(offsets.mean(axis=0)), first.axes @ root @ turn)


class _Grid:
    def __init__(self, problem: Problem, frame: DenseFrame, count: int) -> None:
        size = len(frame.shift)
        axis, step = np.linspace(-1, 1, count, retstep=True)
        stretch = math.asinh(_REACH / _EVEN_SPAN)
        index = np.indices((count,) * size).reshape(size, -1).T
        self._frame, self._z = frame, _EVEN_SPAN * np.sinh(stretch * axis[index])
        widths = _EVEN_SPAN * stretch * step * np.cosh(stretch * axis[index])
        self.points = frame.place(self._z)
        log_cells = np.log(widths).sum(axis=1) + frame.log_volume
        self.log_masses = problem.density.values(self.points) + log_cells
        self.log_total = float(special.logsumexp(self.log_masses))
        self.reported = problem.reported(problem.density.constrain(self.points))

        # The error is what changes on dropping every other node, or the outer ones.
        alternate = index.sum(axis=1) % 2 == 0
        inner = (np.abs(axis[index]) < 0.85).all(axis=1)
        coarse_total = special.logsumexp(self.log_masses[alternate]) + math.log(2)
        self.total_error = float(abs(coarse_total - self.log_total))
        mean, sd = self._moments(slice(None))
        changes = [
            np.abs(np.subtract(self._moments(part), (mean, sd))) for part in (alternate, inner)
        ]
        self.error = float(
            np.max(np.array(changes) / np.where(sd > 0, sd, 1), initial=self.total_error)
        )

    def _moments(self, part: Array | slice) -> tuple[Array, Array]:
        return weighted_moments(self.reported[part], special.softmax(self.log_masses[part]))

    def fitted_frame(self) -> DenseFrame | None:
        weights = special.softmax(self.log_masses)
        if not np.isfinite(weights).all():
            return None
        mean = weights @ self._z
        spread = ((self._z - mean).T * weights) @ (self._z - mean) + 1e-4 * np.eye(len(mean))
        return DenseFrame(self._frame.place(mean), self._frame.axes @ np.linalg.cholesky(spread))
