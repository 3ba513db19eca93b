"""The logistic likelihood and its gradient in one pass, for numba to compile."""

import math

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.vectorised import (
    TILE,
    accumulate,
    combine,
    exp_negative,
)


def clean(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` holds tiles of the rows times their ±1 labels."""
    use_widest_vectors()
    size, count = len(theta), int(settings[0])
    margins = np.empty(TILE)
    total = (len(x) // size * TILE - count) * math.log(2)  # each padding row will add log ½
    for first in range(0, len(x), size):
        combine(x, first, theta, margins)
        product = 1.0
        for n in range(TILE):
            margin = margins[n]
            small = exp_negative(-abs(margin))
            total += min(margin, 0.0)
            product *= 1 + small
            margins[n] = (small if margin > 0 else 1.0) / (1 + small)
        total -= math.log(product)
        accumulate(x, first, margins, gradient)
    return total


def general(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`y` holds signed weights, and `settings` the label noise, unless it is the last parameter."""
    size = x.shape[1]
    noise = theta[size] if len(theta) > size else settings[0]
    total = by_noise = 0.0
    for n in range(len(x)):
        sign, weight, margin = np.sign(y[n]), abs(y[n]), 0.0
        for j in range(size):
            margin += x[n, j] * theta[j]
        small = math.exp(-abs(margin))
        agrees = (1.0 if sign * margin > 0 else small) / (1 + small)
        if noise > 0 or len(theta) > size:
            probability = (1 - noise) * agrees + noise / 2
            total += weight * math.log(probability)
            by_noise += weight * (0.5 - agrees) / probability
            slope = y[n] * (1 - noise) * small / (1 + small) ** 2 / probability
        else:
            total += weight * (min(sign * margin, 0.0) - math.log1p(small))
            slope = y[n] * (small if sign * margin > 0 else 1.0) / (1 + small)
        for j in range(size):
            gradient[j] += slope * x[n, j]
    if len(theta) > size:
        gradient[size] += by_noise
    return total
