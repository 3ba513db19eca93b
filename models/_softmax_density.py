"""The softmax likelihood as a fused kernel."""

import math

import numpy as np
from scipy import special

from posterity.core.arrays import Array
from posterity.core.tuned_density import Kernel, Likelihood
from posterity.core.vectorised import TILE, exp_negative, tiled

_ROWS_PER_PRODUCT = 64  # each factor is at most the number of classes


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`y` is Σ φ·onehot(label)ᵀ, which is all that the labels contribute.

    `settings` holds N, D and K, then the basis that maps free columns to classes.
    """
    count, size, classes = int(settings[0]), int(settings[1]), int(settings[2])
    free = len(theta) // size
    coef, slopes = np.zeros((size, classes)), np.empty((size, classes))
    total = (len(x) // size * TILE - count) * math.log(classes)  # padding rows will add −log K
    for j in range(size):
        for k in range(classes):
            for f in range(free):
                coef[j, k] += theta[j * free + f] * settings[3 + f * classes + k]
            slopes[j, k] = y[j * classes + k]
            total += slopes[j, k] * coef[j, k]

    logits, top, scale = np.empty((classes, TILE)), np.empty(TILE), np.empty(TILE)
    for first in range(0, len(x), size):
        for n in range(TILE):
            top[n], scale[n] = -math.inf, 0.0
        for k in range(classes):
            for n in range(TILE):
                logits[k, n] = 0.0
            for j in range(size):
                weight = coef[j, k]
                for n in range(TILE):
                    logits[k, n] += weight * x[first + j, n]
            for n in range(TILE):
                top[n] = max(top[n], logits[k, n])
        for k in range(classes):
            for n in range(TILE):
                logits[k, n] = exp_negative(logits[k, n] - top[n])
                scale[n] += logits[k, n]
        lower, upper = 1.0, 1.0
        for n in range(_ROWS_PER_PRODUCT):
            lower *= scale[n]
            upper *= scale[n + _ROWS_PER_PRODUCT]
        total -= math.log(lower) + math.log(upper)
        for n in range(TILE):
            total -= top[n]
            scale[n] = 1 / scale[n]
        for k in range(classes):
            for n in range(TILE):
                logits[k, n] *= scale[n]
            for j in range(size):
                expected = 0.0
                for n in range(TILE):
                    expected += logits[k, n] * x[first + j, n]
                slopes[j, k] -= expected

    for j in range(size):
        for f in range(free):
            for k in range(classes):
                gradient[j * free + f] += slopes[j, k] * settings[3 + f * classes + k]
    return total


def likelihood(x: Array, y: Array, basis: Array) -> Likelihood:
    classes = basis.shape[1]
    totals = np.column_stack([x[y == k].sum(axis=0) for k in range(classes)])
    settings = np.concatenate([[*x.shape, classes], basis.ravel()])

    def on_rows(thetas: Array, rows: Array) -> Array:
        logits = x[rows] @ (thetas.reshape(len(thetas), x.shape[1], -1) @ basis)
        surprises = (y[rows, None] == np.arange(classes)) - special.softmax(logits, axis=-1)
        return np.asarray((x[rows].T @ surprises @ basis.T).reshape(thetas.shape))

    kernel = Kernel(_kernel, tiled(x), totals.ravel(), settings)
    return Likelihood(x.size * classes, lambda: kernel, rows=len(x), on_rows=on_rows)
