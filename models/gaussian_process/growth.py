"""Choose an approximation, and grow it until the fit that it gives needs no finer one.

The first fit is to a sample of Vecchia's blocks, which are sound at any lengthscale.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.densities.density import Density
from posterity.densities.mode import quasi_newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.tuned import Likelihood, TunedDensity
from posterity.models.common.inducing_points import Pivots, has_pattern
from posterity.models.gaussian_process import dense, neighbours
from posterity.models.gaussian_process.approximation import (
    LARGEST_LOSS,
    ApproximateSolver,
    Approximation,
)
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.inducing import InducingSolver, forget
from posterity.models.gaussian_process.starts import starts
from posterity.numerics.arrays import Array, as_matrix
from posterity.numerics.structs import struct
from posterity.numerics.threads import parallel_map
from posterity.system.progress import Progress

_AIM = 0.005  # in log density, for each row. Points that are cheap aim far lower
_NEGLIGIBLE = 0.01  # in log density, for all rows
_LEAST_POINTS, _MOST_POINTS, _POINTS_PER_ROOT_ROW = 30, 2000, (7, 15)
_FEW_ROWS = 2000
_NEIGHBOURS = 256, 512, 1024, 2048
_POOL, _WORST, _SCREENING_CELLS = 15_000, 4000, 10_000_000
_FLOOR = 1e-12  # of the function's variance
_ROUNDS, _STEPS, _LEAD = 8, 200, 0.5
_FLAT, _ROUGHLY_FLAT = 0.05, 0.3  # slopes, per sd
_STEP, _WIDEST = 0.02, 2.0  # in sds, and of a log
_SHORTER, _SHORTEST = 2.0, 1.5  # in sds, and of a log
_ZOOM, _ZOOMS = 3.0, 4


def solver_of(
    hyper: Hyperparameters, data: Data, mean: float, approximation: Approximation
) -> ApproximateSolver:
    kind = InducingSolver if approximation.points else neighbours.NeighbourSolver
    return kind(hyper, data, mean, approximation)


@struct
class Growth:
    """Each Gaussian here is a rough posterior of log θ."""

    hyper: Hyperparameters
    data: Data
    mean: float

    def grown(self, scale: float, given: Sequence[Mapping[str, Any]]) -> Approximation:
        with Progress("Choosing an approximation"), np.errstate(all="ignore"):
            height, found = self._settled(self._first_fit(scale, given))
            if self.hyper.size and found.points and self._leaves_pattern(found):
                for end in self._rivals(height, found):
                    if (other := self._settled(end))[0] > height + 1:
                        return other[1]
            return found

    def refined(self, old: Approximation, theta: Array) -> Approximation | None:
        """For a fit that ended at θ, if another approximation would serve it much better."""
        gaussian = DensePreconditioner(np.log(theta), old.gaussian.axes)
        new, loss = self._chosen(gaussian)
        if loss > LARGEST_LOSS:
            return None
        return replace(new.approximation, mode=old.mode, axes=old.axes)

    def _solver(self, approximation: Approximation) -> ApproximateSolver:
        return solver_of(self.hyper, self.data, self.mean, approximation)

    def _density(self, likelihood: Likelihood) -> Density:
        return TunedDensity(self.hyper.space, likelihood, lambda _: [], lambda _: {}, None, False)

    # The fits

    def _first_fit(self, scale: float, given: Sequence[Mapping[str, Any]]) -> DensePreconditioner:
        hyper, x, rng = self.hyper, self.data.x, np.random.default_rng(0)
        if not hyper.size:
            return DensePreconditioner(np.empty(0), np.empty((0, 0)))

        def on_sample(scales: Array, size: int, most: int) -> Density:
            chained = neighbours.chain(x * scales, size, most)
            return self._density(neighbours.likelihood(hyper, x, self.data.y - self.mean, chained))

        size = 96 if x.shape[1] <= 2 else 160
        few, many = np.clip([len(x) // 5000, len(x) // 500], [1, 2], [3, 16]).tolist()
        some = self.data.take(np.sort(rng.permutation(len(x))[: dense.MOST_ROWS]))
        guesses = starts(hyper, some, scale, given, rng)
        plain = 1 / np.where(sds := x.std(axis=0), sds, 1)
        climb = partial(quasi_newton, on_sample(plain, size, few), steps=_STEPS, slope=_FLAT)
        ends = np.array([end for _, end in parallel_map(climb, guesses)])
        heights = on_sample(plain, size, many).values_and_gradients(ends)[0]
        best = ends[np.nan_to_num(heights, nan=-np.inf).argmax()]
        density = on_sample(neighbours.scales(hyper, np.exp(best), x), size, many)
        return _climbed(density, DensePreconditioner(best, guesses[0].axes))[1]

    def _settled(self, gaussian: DensePreconditioner) -> tuple[float, Approximation]:
        """The last approximation, with the height of its posterior's mode."""
        lead = np.zeros(self.hyper.size)
        for turn in range(_ROUNDS):
            (solver, expected), before = self._chosen(gaussian, lead), gaussian.shift
            height, gaussian = _climbed(self._density(solver.likelihood()), gaussian)
            is_full = len(solver.approximation.points) == self._most_points
            allowed = max(2 * expected, self._tolerated if is_full else 0)
            if solver.loss(np.exp(gaussian.shift)) <= allowed:
                break
            # Too few points hold the lengthscales back, so those that keep falling get a lead.
            lead = np.clip(before - gaussian.shift, 0, _LEAD) * (0 if is_full else turn)
        found = replace(
            solver.approximation,
            mode=tuple(gaussian.shift.tolist()),
            axes=as_matrix(gaussian.axes),
        )
        return height, found

    def _leaves_pattern(self, found: Approximation) -> bool:
        """Whether the rows have more detail than the kernel expects, which no loss would show."""
        x, theta = self.data.x, np.exp(found.gaussian.shift)
        residuals = InducingSolver(self.hyper, self.data, self.mean, found).residuals(theta)
        places, which = np.unique(
            x * neighbours.scales(self.hyper, theta, x), axis=0, return_inverse=True
        )
        is_interpolated = len(places) > len(found.points) + 1
        return is_interpolated and has_pattern(places, np.bincount(which, residuals)[None])

    def _rivals(self, height: float, found: Approximation) -> Iterator[DensePreconditioner]:
        """Higher modes that finer points, or else nearest neighbours, lead to."""
        gaussian = found.gaussian
        for times in range(1, _ZOOMS + 1):
            if len(found.points) * _ZOOM > self._most_points:
                break
            shift = gaussian.shift - times * math.log(_ZOOM) * (self.hyper.plateaus > 0)
            solver, loss = self._inducing(zoomed := DensePreconditioner(shift, gaussian.axes))
            if loss > LARGEST_LOSS:
                break
            higher, end = _climbed(self._density(solver.likelihood()), zoomed)
            if higher > height + 1:
                yield end
        near = Approximation(tuple(np.exp(gaussian.shift).tolist()), neighbours=_NEIGHBOURS[0])
        density = self._density(self._solver(near).likelihood())
        if density.values(gaussian.shift[None])[0] > height - 2 * _AIM * self.data.count:
            higher, end = _climbed(density, gaussian)
            if higher > height + 1:
                yield end

    # The choice

    def _inducing(
        self, gaussian: DensePreconditioner, lead: Array | float = 0
    ) -> tuple[ApproximateSolver, float]:
        """With its loss. The reference has the shortest lengthscales that are plausible."""
        sds = 1 / np.linalg.norm(np.linalg.inv(gaussian.axes), axis=0)  # each given the others
        steps = (np.minimum(_SHORTER * sds, _SHORTEST) + lead) * (self.hyper.plateaus > 0)
        theta, reference = np.exp(gaussian.shift), np.exp(gaussian.shift - steps)
        points = self._points(reference, noise := self.hyper.noise_variance(theta))
        found = Approximation(tuple(reference.tolist()), as_matrix(points))
        loss = self._solver(found).loss(theta)
        return self._solver(replace(found, omitted=noise * math.expm1(2 * loss))), loss

    def _chosen(
        self, gaussian: DensePreconditioner, lead: Array | float = 0
    ) -> tuple[ApproximateSolver, float]:
        """With the loss that it is meant to have."""
        theta, count = np.exp(gaussian.shift), self.data.count
        inducing, loss = self._inducing(gaussian, lead)
        if loss <= 2 * _AIM:
            return inducing, max(loss, self._aim(inducing.order))
        for each in _NEIGHBOURS[:1] if loss <= self._tolerated else _NEIGHBOURS:
            size = count if count <= min(3 * each, dense.MOST_ROWS) else each
            near = self._solver(Approximation(tuple(theta.tolist()), neighbours=size))
            if (near_loss := near.loss(theta)) <= _AIM:
                break
        # Points are quicker than many neighbours, so they win a close race.
        is_close = inducing.log_variance(theta) < near.log_variance(theta) + self._tolerated
        if near_loss > _AIM and (loss <= self._tolerated or (is_close and loss <= LARGEST_LOSS)):
            return inducing, loss
        forget(self.data.known_statistics)
        return near, max(near_loss, _AIM)

    @property
    def _tolerated(self) -> float:
        """A loss of the most points that is not worth many neighbours, which cost by the row."""
        return min(_AIM * max(math.sqrt(self.data.count / _FEW_ROWS), 2), LARGEST_LOSS / 2)

    @property
    def _most_points(self) -> int:
        """Beyond, nearest neighbours are quicker, and most of all along one input."""
        count, inputs = self.data.x.shape
        balanced = int(_POINTS_PER_ROOT_ROW[inputs > 1] * math.sqrt(count))
        return min(count // 2, balanced, _MOST_POINTS)

    def _aim(self, points: int) -> float:
        """The loss is traded against the cost, which is the cube of the points."""
        return _AIM * (points / self._most_points) ** 3 + _NEGLIGIBLE / self.data.count

    def _points(self, theta: Array, noise: float) -> Array:
        hyper, values, x = self.hyper, self.hyper.values(theta), self.data.x
        between = partial(dense.covariance, hyper, values, terms=hyper.terms)
        variances = dense.variances(hyper, values, x, hyper.terms)
        floor, most = _FLOOR * variances.mean(), self._most_points
        rows, shares = np.arange(len(x)), np.full(len(x), 1 / len(x))
        if len(x) > _POOL + _WORST:
            # The candidates are a sample, and the rows that a few points serve worst.
            few = Pivots(between, x, variances, shares, max(_SCREENING_CELLS // len(x), 10), floor)
            list(few)
            others, worst = np.split(few.left.argsort(), [-_WORST])
            rows = np.append(np.random.default_rng(0).permutation(others)[:_POOL], worst)
            shares = np.repeat([len(others) / _POOL, 1], [_POOL, _WORST]) / len(x)
        pivots = Pivots(between, x[rows], variances[rows], np.ones(len(rows)), most, floor)
        for new in pivots:
            loss = shares @ pivots.left / (2 * noise)
            if new.stop >= _LEAST_POINTS and loss <= self._aim(new.stop):
                break
        return np.asarray(x[rows[pivots.taken]])


def _climbed(density: Density, start: DensePreconditioner) -> tuple[float, DensePreconditioner]:
    """The height of a mode, and the Gaussian there."""
    if not density.size:
        return 0.0, start
    start = _curved(density, start)
    height, mode = quasi_newton(density, start, _STEPS, slope=_ROUGHLY_FLAT)
    return height, _curved(density, DensePreconditioner(mode, start.axes))


def _curved(density: Density, guess: DensePreconditioner) -> DensePreconditioner:
    """The same centre with the density's own curvature, by differences along the guess's axes."""
    axes = guess.axes
    steps = _STEP * np.eye(density.size + 1, density.size, -1)
    slopes = guess.pull_back(density.values_and_gradients(guess.place(steps))[1])
    precision = (slopes[0] - slopes[1:]) / _STEP
    if not np.isfinite(precision).all():
        return guess
    values, vectors = np.linalg.eigh(precision + precision.T)
    directions, widths, _ = np.linalg.svd(axes @ vectors / np.sqrt(np.abs(values) / 2 + 1e-12))
    return DensePreconditioner(guess.shift, directions * np.minimum(widths, _WIDEST))
