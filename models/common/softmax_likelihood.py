"""The softmax likelihood as a fused kernel."""

import math

import numpy as np
from scipy import special

from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.vectorised import (
    TILE,
    accumulate,
    combine,
    exp_negative,
    tiled,
)

_ROWS_PER_PRODUCT = 64  # each factor is at most the number of classes


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`y` is Σ φ·onehot(label)ᵀ, which is all that the labels contribute.

    `settings` holds N, D and K, then the basis that maps free columns to classes.
    """
    use_widest_vectors()
    count, size, classes = int(settings[0]), int(settings[1]), int(settings[2])
    free = len(theta) // size
    coef, expected = np.zeros((classes, size)), np.zeros((classes, size))
    total = (len(x) // size * TILE - count) * math.log(classes)  # padding rows will add −log K
    for j in range(size):
        for k in range(classes):
            for f in range(free):
                coef[k, j] += theta[j * free + f] * settings[3 + f * classes + k]
            total += y[j * classes + k] * coef[k, j]

    logits, top, scale = np.empty((classes, TILE)), np.empty(TILE), np.empty(TILE)
    for first in range(0, len(x), size):
        for n in range(TILE):
            top[n], scale[n] = -math.inf, 0.0
        for k in range(classes):
            combine(x, first, coef[k], logits[k])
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
            accumulate(x, first, logits[k], expected[k])

    for j in range(size):
        for f in range(free):
            for k in range(classes):
                slope = y[j * classes + k] - expected[k, j]
                gradient[j * free + f] += slope * settings[3 + f * classes + k]
    return total


def likelihood(x: Array, y: Array, basis: Array) -> Likelihood:
    classes = basis.shape[1]
    totals = np.column_stack([x[y == k].sum(axis=0) for k in range(classes)])
    settings = np.concatenate([[*x.shape, classes], basis.ravel()])

    def on_rows(thetas: Array, rows: Array) -> Array:
        logits = x[rows] @ (thetas.reshape(len(thetas), x.shape[1], -1) @ basis)
        surprises = (y[rows, None] == np.arange(classes)) - special.softmax(logits, axis=-1)
        return np.asarray((x[rows].T @ surprises @ basis.T).reshape(thetas.shape))

    kernel = CompiledLikelihood(_kernel, tiled(x), totals.ravel(), settings)
    return Likelihood(x.size * classes, lambda: kernel, rows=len(x), on_rows=on_rows)
