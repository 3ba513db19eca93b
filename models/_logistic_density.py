"""The logistic likelihood. Searches and importance weights need only BLAS, and compile nothing."""

import math
from functools import partial

import numpy as np
from scipy import special

from posterity.core.arrays import Array
from posterity.core.threads import blocks, parallel_map
from posterity.core.tuned_density import Kernel, Likelihood

_ROWS_PER_BLOCK = 16_384
_CELLS_PER_PRODUCT = 2**19  # small enough for the cache, large enough that threads seldom meet
_FOLDS = 32  # this many factors of 1 + e⁻ᵐ share one logarithm


def _value_and_gradient(x: Array, signs: Array, theta: Array) -> tuple[float, Array]:
    margins = signs * (x @ theta)
    small = np.exp(-np.abs(margins))
    value = np.minimum(margins, 0).sum() - np.log1p(small).sum()
    return float(value), (signs * np.where(margins > 0, small, 1) / (1 + small)) @ x


def _values(x: Array, signs: Array, thetas: Array) -> Array:
    values = np.zeros(len(thetas))
    parts = math.ceil(len(x) * len(thetas) / _CELLS_PER_PRODUCT)
    size = math.ceil(len(x) / parts / _FOLDS) * _FOLDS
    buffer = np.empty((size, len(thetas)))
    for rows in blocks(len(x), size):
        against = x[rows] * -signs[rows, None]
        terms = np.matmul(against, thetas.T, out=buffer[: len(against)])
        with np.errstate(over="ignore"):
            np.exp(terms, out=terms)
            terms += 1
            buffer[len(against) :] = 1
            losses = np.log(buffer.reshape(_FOLDS, -1, len(thetas)).prod(axis=0)).sum(axis=0)
        if (huge := np.isinf(losses)).any():
            losses[huge] = -special.log_expit(-against @ thetas[huge].T).sum(axis=0)
        values -= losses
    return values


def _on_rows(x: Array, signs: Array, thetas: Array, rows: Array) -> Array:
    signed = x[rows] * signs[rows, None]
    return np.asarray(special.expit(-thetas @ signed.T) @ signed)


def _hessian(x: Array, theta: Array, directions: Array) -> Array:
    """−Σ p(1 − p)·φφᵀ. The rows are whitened first, so the condition number is never squared."""

    def part(rows: slice) -> Array:
        small = np.exp(-np.abs(x[rows] @ theta) / 2)
        scaled = x[rows] @ directions
        scaled *= (small / (1 + small**2))[:, None]
        return np.asarray(scaled.T @ scaled)

    return np.asarray(-sum(parallel_map(part, blocks(len(x), _ROWS_PER_BLOCK))))


def likelihood(x: Array, y: Array) -> Likelihood:
    signs = 2.0 * y - 1

    def kernel() -> Kernel:
        from posterity.core.vectorised import tiled
        from posterity.models._logistic_kernels import clean

        return Kernel(clean, tiled(x, signs), settings=np.array([len(x)]))

    numpy = partial(_value_and_gradient, x, signs), partial(_values, x, signs), partial(_hessian, x)
    return Likelihood(x.size, kernel, *numpy, len(x), partial(_on_rows, x, signs))


def noisy_likelihood(x: Array, y: Array, known_noise: float) -> Likelihood:
    from posterity.models._logistic_kernels import noisy

    return Kernel(noisy, x, y, np.array([known_noise])).alone()
