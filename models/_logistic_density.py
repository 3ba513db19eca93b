"""The logistic likelihood as fused kernels, an analytic Hessian, and blocked batch values."""

import math
from functools import partial

import numpy as np

from posterity.core.arrays import Array
from posterity.core.native import jit
from posterity.core.threads import blocks, parallel_map
from posterity.core.tuned_density import Likelihood
from posterity.core.vectorised import TILE, exp_negative, tiled

_ROWS_PER_HESSIAN_BLOCK = 2560
_ROWS_PER_PRODUCT = 512  # a product of this many numbers up to 2 is still a float
_DRAWS_PER_PRODUCT = 128


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` holds tiles of the rows times their ±1 labels."""
    size, count = len(theta), int(settings[0])
    margins = np.empty(TILE)
    total = (len(x) // size * TILE - count) * math.log(2)  # each padding row will add log ½
    for first in range(0, len(x), size):
        for n in range(TILE):
            margins[n] = 0.0
        for j in range(size):
            weight = theta[j]
            for n in range(TILE):
                margins[n] += weight * x[first + j, n]
        product = 1.0
        for n in range(TILE):
            margin = margins[n]
            small = exp_negative(-abs(margin))
            total += min(margin, 0.0)
            product *= 1 + small
            margins[n] = (small if margin > 0 else 1.0) / (1 + small)
        total -= math.log(product)
        for j in range(size):
            slope = 0.0
            for n in range(TILE):
                slope += margins[n] * x[first + j, n]
            gradient[j] += slope
    return total


def _noisy_kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`settings` holds the label noise, unless it is the last parameter."""
    size = x.shape[1]
    noise = theta[size] if len(theta) > size else settings[0]
    total = by_noise = 0.0
    for n in range(len(x)):
        sign, margin = 2 * y[n] - 1, 0.0
        for j in range(size):
            margin += x[n, j] * theta[j]
        small = math.exp(-abs(margin))
        clean = (1.0 if sign * margin > 0 else small) / (1 + small)
        probability = (1 - noise) * clean + noise / 2
        total += math.log(probability)
        by_noise += (0.5 - clean) / probability
        slope = sign * (1 - noise) * small / (1 + small) ** 2 / probability
        for j in range(size):
            gradient[j] += slope * x[n, j]
    if len(theta) > size:
        gradient[size] += by_noise
    return total


@jit
def _add_values(logits: Array, signs: Array, values: Array) -> None:
    for draw in range(len(logits)):
        total, product = 0.0, 1.0
        for n in range(len(signs)):
            logit = logits[draw, n]
            total += min(signs[n] * logit, 0.0)
            product *= 1 + exp_negative(-abs(logit))
        values[draw] += total - math.log(product)


def _values(x: Array, signs: Array, thetas: Array) -> Array:
    """Each matrix product is used up while it is still in the cache."""
    values = np.zeros(len(thetas))
    for draws in blocks(len(thetas), _DRAWS_PER_PRODUCT):
        for rows in blocks(len(x), _ROWS_PER_PRODUCT):
            _add_values(thetas[draws] @ x[rows].T, signs[rows], values[draws])
    return values


def _hessian(x: Array, theta: Array, directions: Array) -> Array:
    """−Σ p(1 − p)·φφᵀ. The rows are whitened first, so the condition number is never squared."""

    def part(rows: slice) -> Array:
        small = np.exp(-np.abs(x[rows] @ theta) / 2)
        scaled = x[rows] @ directions
        scaled *= (small / (1 + small**2))[:, None]
        return np.asarray(scaled.T @ scaled)

    parts = blocks(len(x), _ROWS_PER_HESSIAN_BLOCK)
    return -np.sum(list(parallel_map(part, parts) if len(parts) > 8 else map(part, parts)), axis=0)


def likelihood(x: Array, y: Array) -> Likelihood:
    signs = 2.0 * y - 1
    return Likelihood(
        _kernel,
        tiled(x, signs),
        settings=np.array([len(x)]),
        values=partial(_values, x, signs),
        hessian=partial(_hessian, x),
    )


def noisy_likelihood(x: Array, y: Array, known_noise: float) -> Likelihood:
    return Likelihood(_noisy_kernel, x, y, np.array([known_noise]))
