"""A Gaussian process with one RBF or Matérn kernel, for numba to compile.

On a small table a gradient in NumPy is nearly all Python, which a sampler would call 40,000 times.
On a larger one, NumPy takes as long to build the matrix as LAPACK does to factor it.
"""

import math

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.vectorised import exp_negative


@jitable
def _kernel_row(
    columns: Array, i: int, first: int, values: Array, order: float, row: Array, slopes: Array
) -> None:
    """K between row i and the rows from `first` on, as many as `row` holds, and its slopes by r².

    `columns` has each input along memory, so that the loops vectorise. `values` holds the
    lengthscales, or one for all inputs, then the amplitude and the noise.
    """
    use_widest_vectors()
    size, variance = len(values) - 2, values[-2] ** 2
    for j in range(len(row)):
        row[j] = 0.0
    for k in range(len(columns)):
        own, others, scale = columns[k, i], columns[k, first:], 1 / values[k % size] ** 2
        for j in range(len(row)):
            row[j] += (own - others[j]) ** 2 * scale
    if order == math.inf:
        for j in range(len(row)):
            row[j] = variance * exp_negative(max(-row[j] / 2, -100.0))
            slopes[j] = -row[j] / 2
    else:
        for j in range(len(row)):
            d = math.sqrt(2 * order * row[j])
            decay = variance * exp_negative(max(-d, -100.0))
            row[j] = decay * (1 + d + (order > 2) * d * d / 3)
            slopes[j] = -decay * (5 * (1 + d) / 6 if order > 2 else 1.5)


@jitable
def filled_in(theta: Array, settings: Array) -> tuple[Array, float, float]:
    """The values with θ in place, the jitter for each row, and the noise variance."""
    values, place = settings[2:].copy(), 0
    for k in range(len(values)):
        if math.isnan(values[k]):
            values[k], place = theta[place], place + 1
    return values, settings[1] * values[-2] ** 2, values[-1] ** 2


def bordered(theta: Array, columns: Array, y: Array, settings: Array, out: Array) -> None:
    """The upper triangle of [[M, y], [yᵀ, huge]], whose Cholesky factor has L⁻¹y as its border."""
    values, jitter, noise = filled_in(theta, settings)
    count, unused = len(y), np.empty(len(y))
    for i in range(count):
        _kernel_row(columns, i, i, values, settings[0], out[i, i:count], unused)
        out[i, i] += jitter * count + noise
        out[i, count] = y[i]
    out[count, count] = 1e300


def evidence(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`settings` holds the Matérn order and the jitter. Then come the
    lengthscales, the amplitude and the noise, each NaN if it is the next value in θ."""
    values, jitter, noise = filled_in(theta, settings)
    count, size = len(x), len(values) - 2
    columns, on_diagonal = np.ascontiguousarray(x.T), values[size] ** 2 + jitter * count

    # The lower triangles hold K, and its derivative by r².
    kernel, slope = np.empty((count, count)), np.empty((count, count))
    root, row = np.empty((count, count)), np.empty(count)
    for i in range(count):
        _kernel_row(columns, i, 0, values, settings[0], kernel[i, :i], slope[i])
        kernel[i, i] = on_diagonal + noise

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
                slopes[size] += weight * on_diagonal
                slopes[size + 1] += weight * noise
            else:
                slopes[size] += 2 * weight * kernel[i, j]
                row[j] = weight * slope[i, j]
        for k in range(len(columns)):
            own, rest = columns[k, i], 0.0
            for j in range(i):
                rest += row[j] * (own - columns[k, j]) ** 2
            slopes[k % size] -= 2 * rest / values[k % size] ** 2
    place = 0
    for k in range(size + 2):
        if math.isnan(settings[2 + k]):
            gradient[place] += slopes[k] / values[k]
            place += 1
    return float(total)
