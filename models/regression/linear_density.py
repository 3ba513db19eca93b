"""Linear regression's likelihood from sufficient statistics, at a cost that ignores N."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.densities.frames import DenseFrame
from posterity.densities.space import GaussianRows, Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.models.common.least_squares import gaussian_update, least_squares
from posterity.models.common.noise import Noise
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    count, sd, power, constant = settings[0], settings[1], settings[2], settings[3]
    size = x.shape[1]
    inferred = len(theta) > size
    first = int(settings[4])  # where the coefficients start
    noise = 0 if first else size
    if inferred:
        sd = theta[noise] if power == 1 else math.sqrt(theta[noise])
    precision = 1 / (sd * sd)
    squares = 0.0
    for n in range(len(x)):
        residual = y[n]
        for j in range(size):
            residual -= x[n, j] * theta[first + j]
        squares += residual * residual
        for j in range(size):
            gradient[first + j] += precision * residual * x[n, j]
    if inferred:
        gradient[noise] += (precision * squares - count) / (power * theta[noise])
    return float(constant - count * math.log(sd * math.sqrt(2 * math.pi)) - precision * squares / 2)


def likelihood(data: Data, noise: Noise, conjugate: GaussianRows | None) -> Likelihood:
    """A conjugate prior scales with σ, so it enters as further rows, and σ² comes first in θ."""
    rows, count, constant = data.statistics.stand_in_rows, data.statistics.count, 0.0
    if conjugate is not None:
        rows = np.vstack([rows, np.column_stack([conjugate.rows, conjugate.target])])
        count, constant = count + len(conjugate.rows), conjugate.log_scale
    settings = np.array([count, noise.known_sd, noise.power, constant, conjugate is not None])
    whole = CompiledLikelihood(_kernel, rows[:, :-1], rows[:, -1], settings).alone()
    if conjugate is not None:
        return whole
    return replace(whole, rows=data.count, on_rows=partial(_on_rows, data, noise))


def _on_rows(data: Data, noise: Noise, thetas: Array, rows: Array) -> Array:
    x = data.x[rows]
    coef, level = thetas[:, : x.shape[1]], thetas[:, x.shape[1] :]
    residuals = data.y[rows] - coef @ x.T
    precision = level ** (-2 / noise.power) if level.size else noise.known_sd**-2
    weights = 1.0 if data.weights is None else data.weights[rows]
    misfit = (weights * (precision * residuals**2 - 1)).sum(axis=1, keepdims=True)
    return np.hstack([precision * weights * residuals @ x, misfit / (noise.power * level)])


def starts(
    statistics: Statistics,
    space: Space,
    prior: GaussianRows,
    noise: Noise,
    conjugate: bool,
    scale: float,
) -> list[DenseFrame]:
    """One start that believes the data and one that believes the prior, in case they conflict."""
    rows, fitted = statistics.stand_in_rows, least_squares(statistics)
    x, y, count = rows[:, :-1], rows[:, -1], statistics.count

    def frame(sd: float, believe_prior: bool) -> DenseFrame:
        mean, root = gaussian_update(x / sd, y / sd, prior)
        if conjugate:
            mean, root = gaussian_update(x, y, prior)
            root = root * sd
        elif not believe_prior and fitted.rank == len(mean):
            mean = fitted.coef
        elif believe_prior:
            mean = np.where(prior.rows.any(axis=0), prior.centre, mean)
        if noise.prior is None:
            return space.frame(mean, root)
        level = sd**noise.power
        width = level * noise.power / math.sqrt(2 * count)
        if conjugate:
            return space.frame(np.append(level, mean), linalg.block_diag(width, root))
        return space.frame(np.append(mean, level), linalg.block_diag(root, width))

    if noise.prior is None:
        return [frame(noise.known_sd, False), frame(noise.known_sd, True)]
    from_data = fitted.residual / math.sqrt(max(count - fitted.rank, 1))
    from_prior = float(np.linalg.norm(y - x @ prior.centre)) / math.sqrt(count)
    return [frame(from_data or scale, False), frame(from_prior or scale, True)]
