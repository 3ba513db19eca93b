"""Sample an interpolant of a likelihood that is too dear to evaluate thousands of times.

Each round evaluates the likelihood and its gradient at some draws, and interpolates all such values
by a Gaussian process. Fresh draws then measure the error.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Evidence, Posterior
from posterity.densities.density import Density
from posterity.densities.mode import quasi_newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.tuned import Likelihood, TunedDensity
from posterity.inference.limits.allowance import Allowance
from posterity.inference.particles.runs import ess_over_runs
from posterity.inference.particles.tempering import Particles
from posterity.inference.proposals.importance_weights import LEAST_ESS, WeightedPoints, resample
from posterity.numerics.arrays import Array
from posterity.numerics.threads import parallel_map
from posterity.problems.problem import Problem
from posterity.system.progress import tracked

# The sd of the error in log density, over √parameters. It is about a mean's error, in sds.
_AIM, _LARGEST_ERROR, _ASTRAY = 0.05, 0.15, 1.0
_ROUNDS, _MOST_VALUES = 12, 6000  # the last counts each slope
_PARTICLES, _HALVES, _CHECKED = 1000, 2, 30
_STRETCH = 1.15
_KNEE = 4.0
# The interpolant's prior, and how far it reaches past the points, in sds of the posterior.
_LENGTH, _SD, _BUMPS, _MARGIN = 2.0, 2.0, np.linspace(-4, 4, 7), 1.0
_ROUNDING, _SHARE_OF_DROP = 0.01, 0.03  # its errors at those points, in log density


def emulated(problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
    density = problem.density
    assert isinstance(density, TunedDensity)
    stand_in, points, errors = _fitted(density, rng)
    runs = _copies(stand_in, points, draws + draws % _HALVES, rng)
    particles = _moved(stand_in, points[runs], rng)
    fresh = (proposal := particles.proposals[0]).draw(draws, rng)
    total = WeightedPoints(fresh, stand_in.values(fresh) - proposal.log_density(fresh)).evidence
    evidence = Evidence(
        float(total.log_value + special.logsumexp(errors) - math.log(_CHECKED)),
        math.hypot(total.standard_error, errors.std() / math.sqrt(_CHECKED)),
        "estimate",
    )
    values, stats = density.constrain(particles.points[:draws]), {"run": runs[:draws]}
    found = Posterior(
        "emulation", values, "runs", (), evidence if density.proper else None, stats=stats
    )
    ess, error = (
        ess_over_runs(found, problem.reported(values)),
        errors.std() / math.sqrt(density.size),
    )
    advice = "The likelihood is too uneven to interpolate. Take a simpler model, or firmer priors."
    checks = (
        Check.at_most("error of the interpolated likelihood", error, _LARGEST_ERROR, advice),
        Check.at_least(CheckKind.RUNS_ESS, ess.min(), LEAST_ESS, advice),
    )
    return replace(found, checks=checks, diagnostics={"ess_bulk": ess})


def _fitted(density: TunedDensity, rng: np.random.Generator) -> tuple[Density, Array, Array]:
    """The density with an interpolant for its likelihood, draws of it, and its errors at some."""
    size, start = density.size, density.starts(rng)[0]
    start = DensePreconditioner(quasi_newton(density, start, 100, slope=1)[1], start.axes)
    warp, half = _Warp(density, start), max(size // 2 + 4, min(size, 12))
    kept = slice(-_MOST_VALUES // (size + 1), None)
    points = sound = start.place(rng.standard_normal((_PARTICLES, size)))
    seen, found = _evaluated(density, start.shift[None])
    stand_in, error = None, math.inf
    for turn in tracked("Interpolating the likelihood", range(_ROUNDS), _ROUNDS):
        typical = rng.permutation(points)[:half]
        outlying = _outlying(warp, points, np.vstack([seen, typical]), half)
        new, values = _evaluated(density, np.vstack([typical, outlying]))
        seen, found = np.vstack([seen, new])[kept], np.vstack([found, values])[kept]
        if stand_in is not None:
            exact = values[:half, 0] + density.log_prior(new[:half])
            error = float(np.std(exact - stand_in.values(new[:half]))) / math.sqrt(size)
        # Draws that sit on a false peak are dropped.
        sound = points if error < _ASTRAY else sound
        emulator = _Emulator(warp, sound, seen, found, density.log_prior(seen))
        stand_in = replace(density, likelihood=emulator.likelihood())
        points = _moved(stand_in, sound[_copies(stand_in, sound, _PARTICLES, rng)], rng).points
        aim = np.interp(turn, [1, _ROUNDS / 3], [_AIM, _LARGEST_ERROR])
        if error <= 2 * aim or turn == _ROUNDS - 1:
            checked = rng.permutation(points)[:_CHECKED]
            errors = density.values(checked) - stand_in.values(checked)
            if errors.std() <= aim * math.sqrt(size):
                break
    assert stand_in is not None
    return stand_in, points, errors


def _evaluated(density: TunedDensity, points: Array) -> tuple[Array, Array]:
    """The points that the density allows, each with its log-likelihood and then the gradient."""

    def at(theta: Array) -> Array:
        value, gradient = density.likelihood_at(theta)
        return np.append(value, gradient * theta)

    found = np.array(list(parallel_map(at, np.exp(points))))
    return points[usable := np.isfinite(found).all(axis=1)], found[usable]


def _outlying(warp: "_Warp", draws: Array, seen: Array, count: int) -> Array:
    """Draws, moved a little outwards, that are furthest from those seen and from each other."""
    centre = draws.mean(axis=0)
    draws = centre + _STRETCH * (draws - centre)
    whiten = _whitening(warp(draws))
    z, chosen = warp(draws) @ whiten, list[int]()
    gaps = cdist(z, warp(seen) @ whiten).min(axis=1)
    for _ in range(count):
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(z - z[chosen[-1]], axis=1))
    return draws[chosen]


def _whitening(points: Array) -> Array:
    sds = points.std(axis=0) + 1e-12
    spread = np.atleast_2d(np.cov((points / sds).T)) + 1e-9 * np.eye(len(sds))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(spread)).T / sds[:, None])


def _copies(density: Density, points: Array, count: int, rng: np.random.Generator) -> Array:
    """So many positions of points that the density allows."""
    return resample(np.isfinite(density.values(points)) * 1.0, count, rng)


def _moved(density: Density, points: Array, rng: np.random.Generator) -> Particles:
    """Draws from the density, by Metropolis steps from these points."""
    particles = Particles(density, points, _HALVES, (), Allowance(), rng)
    particles.power = 1.0
    for _ in range(2):
        particles.refit()
        particles.renew()
    return particles


class _Warp:
    """Coordinates in which each plateau ends at 0, and the likelihood is smooth up to there.

    A lengthscale ℓ that hardly matters acts through 1/ℓ², and an amplitude through its square.
    """

    def __init__(self, density: TunedDensity, mode: DensePreconditioner) -> None:
        assert density.likelihood.plateaus is not None
        self._sides = density.likelihood.plateaus
        curvatures = (np.linalg.inv(mode.axes) ** 2).sum(axis=0)
        # The better a parameter is known, the further off its plateau begins.
        self._knees = mode.shift + self._sides * np.log(_KNEE * np.maximum(curvatures, 1)) / 2

    def __call__(self, points: Array) -> Array:
        bent = -self._sides * np.logaddexp(0, 2 * self._sides * (self._knees - points)) / 2
        return np.asarray(np.where(self._sides, bent, points - self._knees))

    def slopes(self, points: Array) -> Array:
        return np.asarray(
            np.where(self._sides, special.expit(2 * self._sides * (self._knees - points)), 1)
        )


class _Emulator:
    """A quadratic, a curve along each parameter, and a smooth rest, in warped coordinates.

    `found` has the values and gradients at the points `seen`. The `draws` set the scales.
    """

    def __init__(self, warp: _Warp, draws: Array, seen: Array, found: Array, priors: Array) -> None:
        count, size = seen.shape
        self._warp, typical, warped = warp, warp(draws), warp(seen)
        self._centre, self._sds = typical.mean(axis=0), typical.std(axis=0) + 1e-12
        self._whiten = _whitening(typical)
        self._box = (
            warped.min(axis=0) - _MARGIN * self._sds,
            warped.max(axis=0) + _MARGIN * self._sds,
        )
        self._length = _LENGTH * math.sqrt(size)
        self._z = z = (warped - self._centre) @ self._whiten
        self._reach = np.linalg.norm(z, axis=1).max() + _MARGIN
        self._pairs = np.triu_indices(size)

        # Slopes are by z. On a plateau they are tiny over tiny, so their errors are large.
        slopes = warp.slopes(seen) + 1e-6
        back = np.linalg.inv(self._whiten)
        heights = found[:, 0] + priors
        self._level = float(found[heights.argmax(), 0])
        targets = np.append(found[:, 0] - self._level, found[:, 1:] / slopes @ back.T)
        # A point far below the mass need only be roughly right.
        drops = heights.max() - heights
        errors = _ROUNDING + _SHARE_OF_DROP * drops * np.minimum(drops / (20 + 4 * size), 1) ** 2
        noise = np.append(errors, np.hypot(errors[:, None], 1e-5 / slopes @ np.abs(back.T))) ** 2

        steps = 1e-4 * back
        moved = (self._features(warped + step) - self._features(warped - step) for step in steps)
        by_z = np.stack(list(moved), axis=1).reshape(count * size, -1) / 2e-4
        features = np.vstack([self._features(warped), by_z])
        matrix = self._kernel() + features @ features.T
        matrix[np.diag_indices(len(matrix))] += noise + 1e-12 * matrix.diagonal()
        solved = linalg.cho_solve(linalg.cho_factor(matrix, overwrite_a=True), targets)
        self._coefficients = solved @ features
        self._by_slope = solved[count:].reshape(count, size) / self._length**2
        self._by_value = solved[:count] - np.vecdot(self._by_slope, z)

    def _features(self, warped: Array) -> Array:
        z, own = (warped - self._centre) @ self._whiten, (warped - self._centre) / self._sds
        quadratic = [np.ones(len(z)), z, z[:, self._pairs[0]] * z[:, self._pairs[1]]]
        bumps = 1 / (1 + (own[:, :, None] - _BUMPS) ** 2 / 4)
        return np.hstack([_SD * np.column_stack(quadratic), bumps.reshape(len(z), -1)])

    def _kernel(self) -> Array:
        """Among the values and the slopes."""
        count, size = self._z.shape
        gaps = (self._z[:, None] - self._z) / self._length
        near = _SD**2 * np.exp(-np.vecdot(gaps, gaps) / 2)
        mixed = (near[..., None] * gaps / self._length).reshape(count, -1)
        both = np.eye(size)[:, None] - gaps.transpose(0, 2, 1)[..., None] * gaps[:, None]
        both *= near[:, None, :, None] / self._length**2
        return np.block([[near, mixed], [mixed.T, both.reshape(count * size, -1)]])

    def __call__(self, points: Array) -> Array:
        """−∞ far beyond the points that were seen."""
        z = ((warped := self._warp(points)) - self._centre) @ self._whiten
        squares = np.vecdot(z, z)
        distances = squares[:, None] + np.vecdot(self._z, self._z) - 2 * z @ self._z.T
        near = _SD**2 * np.exp(-distances / (2 * self._length**2))
        rest = near @ self._by_value + np.vecdot(near @ self._by_slope, z)
        values = self._level + self._features(warped) @ self._coefficients + rest
        inside = ((self._box[0] < warped) & (warped < self._box[1])).all(axis=1)
        return np.where(inside & (squares < self._reach**2), values, -np.inf)

    def likelihood(self) -> Likelihood:
        return Likelihood(self._z.size, None, values=lambda thetas: self(np.log(thetas)))
