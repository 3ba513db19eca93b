"""Many independent chains of Hamiltonian Monte Carlo, whose scatter gives the errors."""

import math
from collections.abc import Callable

import numpy as np

from benchmarks.accuracy.references.moments import Moments, UnsureError
from benchmarks.accuracy.references.target import Draws, column_names, columns

type LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points (chains, size) to their values and gradients."""

CHAINS = 100
_WINDOWS, _BLOCK, _MOST_BLOCKS = (15, 15, 20, 30), 40, 50
_ACCEPTANCE, _LEAST_ACCEPTANCE = 0.8, 0.3
_LENGTH, _MOST_LEAPS = 1.5, 20
_LARGEST_DRIFT = 5.5  # in standard errors


def by_chains(
    log_density: LogDensity,
    starts: np.ndarray,
    compared: Callable[[np.ndarray], Draws],
    rng: np.random.Generator,
) -> Moments:
    """`starts` has a row for each chain, and `compared` turns points into quantities."""
    chains = _Chains(log_density, starts, rng)
    for length in _WINDOWS:
        chains.whiten(np.vstack([chains.tune() for _ in range(length)][length // 3 :]))
    for _ in range(_WINDOWS[0]):
        chains.tune()
    names, blocks, acceptances = column_names(compared(starts)), [], []
    for _ in range(_MOST_BLOCKS):
        points, accepted = zip(*(chains.move() for _ in range(_BLOCK)), strict=True)
        values = np.array([columns(compared(each)) for each in points])
        blocks.append([values.mean(axis=0), (values**2).mean(axis=0)])
        acceptances += accepted
        if (found := _pooled(names, np.mean(blocks, axis=0))).is_precise and len(blocks) > 1:
            break
    if np.mean(acceptances, axis=0).min() < _LEAST_ACCEPTANCE:
        raise UnsureError("A chain was stuck.")
    drift = np.subtract(blocks[0], np.mean(blocks[1:], axis=0))
    if (np.abs(drift.mean(axis=1)) > _LARGEST_DRIFT * _error(drift, axis=1)).any():
        raise UnsureError("The chains had not forgotten their starts.")
    return found.vouched_for()


def _pooled(names: np.ndarray, by_chain: np.ndarray) -> Moments:
    first, second = by_chain
    mean = first.mean(axis=0)
    squares = second - 2 * mean * first + mean**2
    sd = np.sqrt(squares.mean(axis=0))
    return Moments(names, mean, sd, _error(first, axis=0) / sd, _error(squares, axis=0) / sd**2 / 2)


def _error(values: np.ndarray, axis: int) -> np.ndarray:
    return values.std(axis=axis, ddof=1) / math.sqrt(values.shape[axis])


class _Chains:
    def __init__(
        self, log_density: LogDensity, starts: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._log_density, self._rng = log_density, rng
        self._points, (self._values, self._gradients) = starts, log_density(starts)
        self._root, self._step = np.eye(starts.shape[1]), 0.05

    def whiten(self, points: np.ndarray) -> None:
        covariance = np.cov(points.T)
        self._root = np.linalg.cholesky(0.98 * covariance + 0.02 * np.diag(np.diag(covariance)))
        self._step = max(self._step, 0.2)

    def tune(self) -> np.ndarray:
        points, accepted = self.move()
        self._step *= math.exp(accepted.mean() - _ACCEPTANCE)
        return points

    def move(self) -> tuple[np.ndarray, np.ndarray]:
        """The new points, and which chains moved."""
        points, gradients, rng = self._points, self._gradients, self._rng
        # Steps of every size let a chain out of a narrow place.
        step = self._step * rng.uniform(0.3, 1.7, (len(points), 1))
        momentum = rng.standard_normal(points.shape)
        energy = (momentum**2).sum(axis=1) / 2 - self._values
        momentum += step / 2 * (gradients @ self._root)
        for _ in range(min(math.ceil(_LENGTH / self._step), _MOST_LEAPS)):
            points = points + step * (momentum @ self._root.T)
            values, gradients = self._log_density(points)
            momentum += (kick := step * (gradients @ self._root))
        gain = energy + values - ((momentum - kick / 2) ** 2).sum(axis=1) / 2
        accepted = np.log(rng.random(len(points))) < gain
        self._points = np.where(accepted[:, None], points, self._points)
        self._gradients = np.where(accepted[:, None], gradients, self._gradients)
        self._values = np.where(accepted, values, self._values)
        return self._points, accepted
