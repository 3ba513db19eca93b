"""The logistic likelihood. Searches and importance weights need only BLAS, and compile nothing."""

import math
from functools import partial

import numpy as np
from scipy import special

from posterity.core.rows import Rows
from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map

_ROWS_PER_BLOCK = 16_384
_CELLS_PER_PRODUCT = 2**19  # small enough for the cache, large enough that threads seldom meet
_FOLDS = 32  # this many factors of 1 + e⁻ᵐ share one logarithm


def signed_weights(rows: Rows) -> Array:
    """±1 for the label, times the row's weight."""
    assert rows.y is not None
    return (2.0 * rows.y - 1) * (1.0 if rows.weights is None else rows.weights)


def value_and_gradient(x: Array, signed: Array, theta: Array) -> tuple[float, Array]:
    margins = np.sign(signed) * (x @ theta)
    small = np.exp(-np.abs(margins))
    value = np.abs(signed) @ (np.minimum(margins, 0) - np.log1p(small))
    return float(value), (signed * np.where(margins > 0, small, 1) / (1 + small)) @ x


def values(x: Array, signed: Array, thetas: Array) -> Array:
    found, weights = np.zeros(len(thetas)), np.abs(signed)
    even = (weights == 1).all()
    parts = max(math.ceil(len(x) * len(thetas) / _CELLS_PER_PRODUCT), 1)
    size = math.ceil(len(x) / parts / _FOLDS) * _FOLDS
    buffer = np.empty((size, len(thetas)))
    for rows in blocks(len(x), size):
        against = x[rows] * -np.sign(signed[rows, None])
        terms = np.matmul(against, thetas.T, out=buffer[: len(against)])
        with np.errstate(over="ignore"):
            np.exp(terms, out=terms)
            if even:
                terms += 1
                buffer[len(against) :] = 1
                losses = np.log(buffer.reshape(_FOLDS, -1, len(thetas)).prod(axis=0)).sum(axis=0)
            else:
                losses = weights[rows] @ np.log1p(terms, out=terms)
        if (huge := np.isinf(losses)).any():
            losses[huge] = -weights[rows] @ special.log_expit(-against @ thetas[huge].T)
        found -= losses
    return found


def _on_rows(x: Array, signed: Array, thetas: Array, rows: Array) -> Array:
    margins = thetas @ x[rows].T * np.sign(signed[rows])
    return np.asarray(special.expit(-margins) * signed[rows] @ x[rows])


def hessian(x: Array, signed: Array, theta: Array, directions: Array) -> Array:
    """−Σ p(1 − p)·φφᵀ. The rows are whitened first, so the condition number is never squared."""

    def part(rows: slice) -> Array:
        small = np.exp(-np.abs(x[rows] @ theta) / 2)
        scaled = x[rows] @ directions
        scaled *= (np.sqrt(np.abs(signed[rows])) * small / (1 + small**2))[:, None]
        return np.asarray(scaled.T @ scaled)

    return np.asarray(-sum(parallel_map(part, blocks(len(x), _ROWS_PER_BLOCK))))


def likelihood(rows: Rows) -> Likelihood:
    x, signed = rows.x, signed_weights(rows)

    def kernel() -> CompiledLikelihood:
        from posterity.models.regression.logistic_kernels import clean, general
        from posterity.numerics.vectorised import tiled

        if rows.weights is not None:
            return CompiledLikelihood(general, x, signed, np.zeros(1))
        return CompiledLikelihood(clean, tiled(x, signed), settings=np.array([len(x)]))

    return Likelihood(
        x.size,
        kernel,
        partial(value_and_gradient, x, signed),
        partial(values, x, signed),
        partial(hessian, x, signed),
        len(x),
        partial(_on_rows, x, signed),
    )


def noisy_likelihood(rows: Rows, known_noise: float) -> Likelihood:
    from posterity.models.regression.logistic_kernels import general

    return CompiledLikelihood(
        general, rows.x, signed_weights(rows), np.array([known_noise])
    ).alone()
