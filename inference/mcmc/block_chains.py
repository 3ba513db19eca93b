"""The one-block sampler's chains, which share what they learn in warm-up."""

import math

import numpy as np

from posterity.densities.blocked import Blocked, Mode
from posterity.inference.mcmc import block_sweeps
from posterity.inference.mcmc.block_sweeps import (
    ENERGY_ERROR,
    OUTER_ACCEPTANCE,
    STATS,
    STEP_SIZE,
)
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.lapack import solve_lower
from posterity.numerics.pointers import Table
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import Progress

_MOST_DENSE = 60
_SELDOM = 0.7  # if the outer proposals are accepted less often, the paths move them too
_DEAR, _VERY_SELDOM = 0.8, 0.3  # such a path then costs as much as many sweeps
_FIRST_STEP = 0.4
_ACCEPTANCE, _FEW_ACCEPTANCE = 0.85, 0.92  # among few coordinates, one far out can hold a chain
_USUAL_PATH, _CAREFUL_SHARE = 2.5, 0.15
_USUAL_DF, _CAREFUL_DF = 7.0, 2.0  # of the outer coordinates' proposal
_ALONE = 0.8  # the share of jumps that hold the other hyperparameters still
_WINDOWS = (0.15, 0.3), (0.25, 0.2), (0.45, 0.2)  # shares of warm-up, and how fast the step adapts
_LAST_RATE = 0.15
_VALUES_PER_TASK, _PIECES = 2**18, 8
_DIVERGENT, _HALVINGS = 1000.0, 3


class Chains:
    """Given the hyperparameters' `axes`, jumps along those replace the paths that move them."""

    def __init__(
        self, blocked: Blocked, size: int, rngs: list[np.random.Generator], axes: Array | None
    ) -> None:
        self._blocked, self._size, self._rngs = blocked, size, rngs
        self._shift, self._scales = np.zeros(size), np.ones(size)
        self._triangle = np.eye(max(min(size, _MOST_DENSE), blocked.outer))
        self._memory = [(blocked.memory(), blocked.memory()) for _ in rngs]
        self._points = np.array([rng.standard_normal(size) for rng in rngs])
        self._step, self._longest, self._careful = _FIRST_STEP, _USUAL_PATH, 0.0
        self._axes, self._halvings, self._is_dear = axes, 0, blocked.factor_share > _DEAR
        self._moves_all = axes is None and not self._is_dear
        self._kept = self._room(0)

    def _room(self, count: int) -> list[Array]:
        """For what `block_sweeps` gives. The chains' threads are the first to touch its pages."""
        widths = self._size, self._size, STATS
        return [np.empty((len(self._rngs), count, width)) for width in widths]

    def warm_up(self, sweeps: int) -> None:
        for share, rate in _WINDOWS:
            count = math.ceil(share * sweeps)
            *found, stats = self._run(self._room(count), rate)
            points, gradients = (each[:, count // 4 :].reshape(-1, self._size) for each in found)
            if self._axes is not None:  # jumps must span every mode, and slopes see only one
                outer = points[:, : len(self._axes)] - points[:, : len(self._axes)].mean(axis=0)
                gradients[:, : len(self._axes)] = -len(outer) * np.linalg.pinv(outer).T
            elif not self._moves_all:  # the paths have left out the outer coordinates' slopes
                gradients = self._blocked.at(points, Mode.WHOLE)[1]
            self._adapt(points, gradients)
            least = _VERY_SELDOM if self._is_dear else _SELDOM
            is_seldom = bool(stats[..., OUTER_ACCEPTANCE].mean() < least)
            self._moves_all = is_seldom and self._axes is None
        rest = math.ceil(sweeps * (1 - sum(share for share, _ in _WINDOWS)))
        self._run(self._room(rest), _LAST_RATE)

    def sample(self, count: int, careful: bool) -> tuple[Array, Parameters, Parameters]:
        """The chains end to end, once each has `count` draws: points, statistics and variables.

        They take care of long tails if asked to, and after a near miss.
        """
        done = self._kept[0].shape[1]
        # A chain may stick in a tail that needs shorter steps, or that the proposals seldom reach.
        self._careful = _CAREFUL_SHARE if careful or done else 0.0
        points, placed, stats = longer = self._room(count)
        for each in longer:
            each[:, :done] = self._kept.pop(0)
        self._kept = longer
        with Progress("Sampling", count) as progress:
            while done < count:
                at = slice(done, done := min(done + math.ceil(count / _PIECES), count))
                self._run([each[:, at] for each in longer])
                if (stats[:, at, ENERGY_ERROR] > _DIVERGENT).any() and self._halvings < _HALVINGS:
                    self._step = stats[:, at, STEP_SIZE].max() / 2
                    done, self._halvings = 0, self._halvings + 1
                progress.update(done)
        named: dict[str, Array] = dict(
            zip(block_sweeps.NAMES, stats.reshape(-1, STATS).T, strict=True)
        )
        named["diverging"] = named["energy_error"] > _DIVERGENT
        shape = -1, self._size
        return points.reshape(shape), named, self._blocked.named(placed.reshape(shape))

    def _adapt(self, points: Array, gradients: Array) -> None:
        """The geometric mean of the points' covariance and the inverse of the gradients'.

        For a Gaussian it has no Monte Carlo error (Seyboldt, Carlson and Carpenter).
        """
        dense, scales = len(self._triangle), (points.var(axis=0) / gradients.var(axis=0)) ** 0.25
        if not (np.isfinite(scales) & (scales > 0)).all():  # no chain has moved
            return
        own = points[:, :dense] / scales[:dense], gradients[:, :dense] * scales[:dense]
        spread, steepness = (np.atleast_2d(np.cov(each.T)) for each in own)
        ridge = np.eye(dense) * dense / len(points)
        root = np.linalg.cholesky(steepness + ridge)
        values, vectors = np.linalg.eigh(root.T @ (spread + ridge) @ root)
        half = solve_lower(root, vectors * values**0.25, transposed=True)
        self._scales, self._triangle = (
            scales,
            np.linalg.cholesky(half @ half.T) * scales[:dense, None],
        )
        pull = gradients.mean(axis=0)
        self._shift = points.mean(axis=0) + scales**2 * pull
        self._shift[:dense] = points[:, :dense].mean(axis=0)
        self._shift[:dense] += self._triangle @ (pull[:dense] @ self._triangle)
        # A skewed coordinate is wider than its scale, and needs longer paths.
        widest = self._standard(points)[:, :dense].std(axis=0).max()
        self._longest = _USUAL_PATH * max(widest / 1.2, 1) ** 2

    def _standard(self, points: Array) -> Array:
        dense, moved = len(self._triangle), points - self._shift
        head = solve_lower(self._triangle, moved[:, :dense].T).T
        return np.hstack([head, moved[:, dense:] / self._scales[dense:]])

    def _run(self, room: list[Array], rate: float = 0.0) -> list[Array]:
        """Fill it with each chain's next sweeps."""
        blocked, size, outer = self._blocked, self._size, self._blocked.outer
        first, df = 0 if self._moves_all else outer, _CAREFUL_DF if self._careful else _USUAL_DF
        own = len(self._triangle), self._shift, self._triangle, self._scales, first
        plan = Table(blocked.function, blocked.table, size, outer, *own)
        count, starts = room[0].shape[1], self._standard(self._points)

        def work(chain: int) -> float:
            rng, states = self._rngs[chain], np.zeros((2, 4, size))
            states[0, 0], memory = starts[chain], self._memory[chain]
            places = np.array([a.ctypes.data for a in (states[0], memory[0], states[1], memory[1])])
            acceptance = _ACCEPTANCE if size > _MOST_DENSE else _FEW_ACCEPTANCE
            step = np.array([self._step, acceptance, rate, self._longest, self._careful, df])
            most = min(_VALUES_PER_TASK // size, int(0.01 / blocked.seconds_each))
            for at in blocks(count, most):
                noise = rng.standard_normal((at.stop - at.start, size + outer + 4))
                noise[:, size : size + outer] /= np.sqrt(rng.chisquare(df, (len(noise), 1)) / df)
                noise[:, size + outer :] = rng.random((len(noise), 4))
                if self._axes is not None:
                    noise = np.hstack([noise, self._jumps(self._axes, len(noise), rng)])
                block_sweeps.sweep(plan.address, places, step, noise, *(a[chain, at] for a in room))
            return float(step[0])

        steps = list(parallel_map(work, range(len(starts))))
        self._points, self._step = room[0][:, -1].copy(), math.exp(np.log(steps).mean())
        return room

    def _jumps(self, axes: Array, count: int, rng: np.random.Generator) -> Array:
        """Their noise. Each hyperparameter jumps once, alone or with the others following."""
        outer = len(axes)
        slopes, shape = axes @ self._triangle[:outer, :outer], (count, outer)
        lines = np.where(rng.random((*shape, 1)) < _ALONE, np.linalg.inv(slopes).T, slopes)
        lines /= np.linalg.norm(lines, axis=2, keepdims=True)
        return np.dstack([lines, rng.standard_cauchy(shape), rng.random(shape)]).reshape(count, -1)
