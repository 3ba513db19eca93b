"""A small Gaussian process with one RBF or Matérn kernel, for numba to compile.

At this size a gradient in NumPy is nearly all Python, which a sampler would call 40,000 times.
"""

import math

import numpy as np

from posterity.numerics.arrays import Array


def evidence(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`settings` holds the Matérn order, the noise's power and the jitter. Then come the
    lengthscales, the amplitude and the noise, each NaN if it is the next value in θ."""
    order, power, jitter = settings[0], settings[1], settings[2]
    count, size = x.shape
    values, place = settings[3:].copy(), 0
    for k in range(size + 2):
        if math.isnan(values[k]):
            values[k], place = theta[place], place + 1
    variance, noise = values[size] ** 2, values[size + 1] ** (2 / power)

    # The lower triangle of `kernel` holds K, and the upper one its derivative by r².
    kernel, root = np.empty((count, count)), np.empty((count, count))
    for i in range(count):
        for j in range(i):
            r2 = 0.0
            for k in range(size):
                r2 += ((x[i, k] - x[j, k]) / values[k]) ** 2
            if order == math.inf:
                decay = variance * math.exp(max(-r2 / 2, -100.0))
                kernel[i, j], kernel[j, i] = decay, -decay / 2
            else:
                d = math.sqrt(2 * order * r2)
                decay = variance * math.exp(max(-d, -100.0))
                kernel[i, j] = decay * (1 + d + (order > 2) * d * d / 3)
                kernel[j, i] = -decay * (5 * (1 + d) / 6 if order > 2 else 1.5)
        kernel[i, i] = variance * (1 + jitter * count) + noise

    # M = LLᵀ row by row. Row j of `inverse` is column j of L⁻¹, and is zero before j.
    # Unsigned bounds tell numba that no index wraps round, so it vectorises the sums.
    inverse, whitened = np.zeros((count, count)), np.zeros(count)
    total = -count / 2 * math.log(2 * math.pi)
    for i in range(count):
        for j in range(i + 1):
            rest = kernel[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = rest * inverse[j, j] if j < i else math.sqrt(rest)
        inverse[i, i] = 1 / root[i, i]
        for j in range(i + 1):
            rest = 0.0
            for k in range(np.uint64(j), np.uint64(i)):
                rest -= root[i, k] * inverse[j, k]
            if j < i:
                inverse[j, i] = rest * inverse[i, i]
            whitened[i] += inverse[j, i] * y[j]
        total -= whitened[i] ** 2 / 2 + math.log(root[i, i])

    # The derivative by each entry of M is (ααᵀ − M⁻¹)/2, with α = M⁻¹y.
    alpha, slopes = np.zeros(count), np.zeros(size + 2)
    for i in range(count):
        rest = 0.0
        for k in range(count):
            rest += inverse[i, k] * whitened[k]
        alpha[i] = rest
        for j in range(i + 1):
            weight = alpha[i] * alpha[j]
            for k in range(np.uint64(i), np.uint64(count)):
                weight -= inverse[i, k] * inverse[j, k]
            if j == i:
                slopes[size] += weight * variance * (1 + jitter * count)
                slopes[size + 1] += weight * noise / power
            else:
                slopes[size] += 2 * weight * kernel[i, j]
                for k in range(size):
                    slopes[k] -= 2 * weight * kernel[j, i] * ((x[i, k] - x[j, k]) / values[k]) ** 2
    place = 0
    for k in range(size + 2):
        if math.isnan(settings[3 + k]):
            gradient[place] += slopes[k] / values[k]
            place += 1
    return float(total)
