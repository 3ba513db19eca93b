"""Integration on a grid, for up to three parameters."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Evidence, Posterior, varying
from posterity.core.variables import reported_rows
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.balanced_resampling import resampling_check
from posterity.inference.diagnostics.tails import checked_quantities
from posterity.inference.limits.allowance import Allowance
from posterity.inference.optimise.modes import find_modes, with_search_check
from posterity.inference.proposals.importance_weights import weighted_moments
from posterity.inference.proposals.student_t import Student
from posterity.numerics.arrays import Array
from posterity.problems.problem import Engine, Problem

_NODES = {1: (4001, 40001), 2: (151, 451), 3: (61, 111)}  # across the grid: first try, then second
_EVEN_SPAN = 2.0  # sds over which nodes are evenly spaced. Further out they spread exponentially
_REACH, _INNER = 2000.0, 0.85  # in sds, and as a share of the stretched radius
_TOLERANCE = 0.02
_MOST_NODES = 4_000_000
_NO_MASS = 1e-14
_MOST_BALANCED, _OFFSETS, _HOPELESS = 50, 64, 0.3


@dataclass(frozen=True)
class Quadrature(Engine):
    """The trapezoid rule on a stretched grid around each mode. Its draws are resampled nodes."""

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
        return self.from_modes(problem, find_modes(density, rng), draws, rng, Allowance())

    def from_modes(
        self,
        problem: Problem,
        modes: list[Mode],
        draws: int,
        rng: np.random.Generator,
        allowance: Allowance,
    ) -> Posterior:
        """It raises `SpentError` if not even the coarser grid fits the allowance."""
        density, gaussians = problem.density, [mode.laplace for mode in modes]
        coarse, fine = _NODES[density.size]
        each = len(gaussians) * density.seconds_each * (1, 1, 0.8, 0.55)[density.size]
        allowance.spend(each * coarse**density.size)
        grid, nodes = _Grid(problem, gaussians, coarse, rng), fine**density.size
        affordable = allowance.covers(each * nodes) and len(gaussians) * nodes <= _MOST_NODES
        if not grid.error <= _TOLERANCE / 4 and affordable:
            allowance.spend(each * nodes)
            grid = _Grid(
                problem, gaussians if modes[0].definite else grid.fitted(gaussians), fine, rng
            )
        advice = "The grid did not resolve the posterior. Use method 'nuts'."
        checks = [modes[0].check(), Check.at_most("grid error", grid.error, _TOLERANCE, advice)]
        points = grid.draw(draws, rng)
        if len(modes) > 1 and grid.error <= _TOLERANCE:
            checks.append(resampling_check(grid.sd_change(points)))
        found = Posterior(
            self.name,
            density.constrain(density.fold(points)),
            "independent",
            tuple(checks),
            Evidence(grid.log_total, grid.total_error, "estimate") if density.proper else None,
            diagnostics={"ess_bulk": np.full(len(reported_rows(problem.variables)), float(draws))},
        )
        return with_search_check(found, modes)


def _nodes(size: int, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """From the centre outwards: each one's z, log volume, parity, and whether it is an inner one.

    The lattice is turned at random before it is stretched. A parameter then takes a different value
    at every node, which makes its quantiles smooth.
    """
    axis, step = np.linspace(-1, 1, count, retstep=True)
    index = np.indices((count,) * size).reshape(size, -1).T
    radii = np.linalg.norm(axis[index], axis=1)
    order = np.arange(count) if size == 1 else np.argsort(radii)[: np.count_nonzero(radii <= 1)]
    stretch, turn = math.asinh(_REACH / _EVEN_SPAN), np.linalg.qr(rng.normal(size=(size, size))).Q
    turned = stretch * axis[index[order]] @ turn
    log_cells = np.log(_EVEN_SPAN * stretch * step * np.cosh(turned)).sum(axis=1)
    even = index[order].sum(axis=1) % 2 == 0
    return _EVEN_SPAN * np.sinh(turned), log_cells, even, radii[order] < _INNER


class _Grid:
    """A grid for each mode. A partition of unity shares out the density, so none counts twice."""

    def __init__(
        self,
        problem: Problem,
        gaussians: list[DensePreconditioner],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        density, self._problem = problem.density, problem
        z, log_cells, even, inner = _nodes(density.size, count, rng)
        points, parts = np.array([gaussian.place(z) for gaussian in gaussians]), []
        for gaussian, own in zip(gaussians, points, strict=True):
            parts.append(density.folded_values(own) + log_cells + gaussian.log_volume)
            if len(gaussians) > 1:
                claims = [Student(other, 4).log_density(own) for other in gaussians]
                parts[-1] += claims[len(parts) - 1] - np.logaddexp.reduce(claims)
        self.log_total = float(special.logsumexp(parts))
        masses = np.exp(np.ravel(parts) - self.log_total)
        kept = ~(masses < _NO_MASS)
        self._points, self._masses = points.reshape(-1, density.size)[kept], masses[kept]

        # The error is what changes on dropping every other node, or the outer ones.
        even, inner = (np.tile(marks, len(gaussians))[kept] for marks in (even, inner))
        self.total_error = float(abs(np.log(2 * self._masses[even].sum())))
        moments = weighted_moments(self._points, self._masses)
        changes = [
            np.subtract(weighted_moments(self._points, weights / weights.sum()), moments)
            for weights in (even * self._masses, inner * self._masses)
        ]
        self.error = float(np.max(np.abs(changes) / moments[1], initial=self.total_error))

    def fitted(self, gaussians: list[DensePreconditioner]) -> list[DensePreconditioner]:
        """The Gaussian with the grid's moments, in place of one that was only a guess."""
        if not np.isfinite(self._masses).all():
            return gaussians
        z = gaussians[0].locate(self._points)
        mean = self._masses @ z
        spread = ((z - mean).T * self._masses) @ (z - mean) + 1e-4 * np.eye(len(mean))
        return [
            DensePreconditioner(
                gaussians[0].place(mean), gaussians[0].axes @ np.linalg.cholesky(spread)
            )
        ]

    def sd_change(self, points: Array) -> float:
        """The largest relative error of a drawn sd. A mode may set one, yet get no draw."""
        nodes = checked_quantities(self._problem, self._points)
        sds, varies = weighted_moments(nodes, self._masses)[1], varying(nodes)
        drawn = checked_quantities(self._problem, points).std(axis=0)
        return float(np.abs(drawn[varies] / sds[varies] - 1).max(initial=0))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Of many systematic samples, that whose means and sds are nearest to the grid's.

        With heavy tails, the farthest draw or two would otherwise set an sd.
        """
        problem, values, masses = self._problem, self._points, np.nan_to_num(self._masses)
        if len(reported_rows(problem.variables)) <= _MOST_BALANCED:
            values = problem.reported(problem.density.constrain(values))
        (mean, sd), edges = weighted_moments(values, masses), np.cumsum(masses)

        def sample(offset: float) -> Array:
            marks: Array = (offset + np.arange(count)) / count * edges[-1]
            return np.searchsorted(edges, marks)

        def misfit(offset: float) -> float:
            z = (values[sample(offset)] - mean) / sd
            return float(
                np.sum(np.fmin(np.abs([z.mean(axis=0), z.std(axis=0) - 1]), _HOPELESS) ** 2)
            )

        best = min((rng.uniform() + np.arange(_OFFSETS)) / _OFFSETS, key=misfit)
        return np.asarray(self._points[rng.permutation(sample(best))])
