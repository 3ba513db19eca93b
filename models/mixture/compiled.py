"""A mixture's E step in one pass over the rows, and the gradient that follows from it."""

import math

import numpy as np

from posterity.densities.native import scalar_prior
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.jit import jit
from posterity.numerics.vectorised import TILE, exp_negative

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@jit
def expect(
    x: Array, count: int, heights: Array, means: Array, whiteners: Array, dense: bool, given: Array
) -> tuple[float, Array, Array, Array]:
    """The log-likelihood, and Σr, Σr·z and the lower triangle of Σr·zzᵀ, where z = W(x − μ).

    `x` is tiled. `heights` is log πₖ|Wₖ|. Unless `given` is empty, it holds the
    responsibilities r, as (K, count), and the value is the expected complete log-likelihood.
    """
    use_widest_vectors()
    components, size = means.shape
    counts, sums = np.zeros(components), np.zeros((components, size))
    products = np.zeros((components, size, size))
    z, shares = np.empty((components, size, TILE)), np.empty((components, TILE))
    top, scale, weighted = np.empty(TILE), np.empty(TILE), np.empty(TILE)
    total = 0.0
    for tile in range(len(x) // size):
        first, live = tile * size, min(TILE, count - tile * TILE)
        for n in range(TILE):
            top[n], scale[n] = -math.inf, 0.0
        for k in range(components):
            height = heights[k] - size * _LOG_ROOT_TWO_PI
            for n in range(TILE):
                shares[k, n] = height
            for i in range(size):
                weight, centre = whiteners[k, i, i], means[k, i]
                for n in range(TILE):
                    z[k, i, n] = weight * (x[first + i, n] - centre)
                for j in range(i if dense else 0):
                    weight, centre = whiteners[k, i, j], means[k, j]
                    for n in range(TILE):
                        z[k, i, n] += weight * (x[first + j, n] - centre)
                for n in range(TILE):
                    shares[k, n] -= 0.5 * z[k, i, n] * z[k, i, n]
            for n in range(TILE):
                top[n] = max(top[n], shares[k, n])

        if len(given):
            for k in range(components):
                for n in range(live):
                    total += given[k * count + tile * TILE + n] * shares[k, n]
                    shares[k, n] = given[k * count + tile * TILE + n]
            for n in range(TILE):
                scale[n] = 1.0
        else:
            for k in range(components):
                for n in range(TILE):
                    # The floor keeps products of shares away from slow subnormal numbers.
                    shares[k, n] = exp_negative(max(shares[k, n] - top[n], -300.0))
                    scale[n] += shares[k, n]
            product = 1.0
            for n in range(live):
                total += top[n]
                product *= scale[n]
            total += math.log(product)
            for n in range(TILE):
                scale[n] = 1 / scale[n]
        for n in range(live, TILE):
            scale[n] = 0.0

        for k in range(components):
            added = 0.0
            for n in range(TILE):
                top[n] = shares[k, n] * scale[n]
                added += top[n]
            counts[k] += added
            for i in range(size):
                added = 0.0
                for n in range(TILE):
                    weighted[n] = top[n] * z[k, i, n]
                    added += weighted[n]
                sums[k, i] += added
                for j in range(0 if dense else i, i + 1):
                    added = 0.0
                    for n in range(TILE):
                        added += weighted[n] * z[k, j, n]
                    products[k, i, j] += added
    return total, counts, sums, products


@jit
def _invert(root: Array, whitener: Array, dense: bool) -> None:
    for i in range(len(root)):
        whitener[i, i] = 1 / root[i, i]
        for j in range(i if dense else 0):
            total = 0.0
            for m in range(j, i):
                total += root[i, m] * whitener[m, j]
            whitener[i, j] = -total / root[i, i]


@jit
def _add_row(whitener: Array, gap: Array, z: Array, products: Array, dense: bool) -> float:
    """Treat `gap` as one more x − μ. It fills `z`, and returns −½‖z‖²."""
    total = 0.0
    for i in range(len(gap)):
        z[i] = 0.0
        for j in range(0 if dense else i, i + 1):
            z[i] += whitener[i, j] * gap[j]
        for j in range(0 if dense else i, i + 1):
            products[i, j] += z[i] * z[j]
        total -= 0.5 * z[i] * z[i]
    return total


def log_density(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """The likelihood, with the priors that join several coordinates. `y` is `expect`'s `given`.

    `settings` is as `MixturePrior.settings` lays it out.
    """
    count, components, size = int(settings[0]), int(settings[1]), int(settings[2])
    dense, groups, power, jacobian = settings[3] > 0, int(settings[4]), settings[5], settings[6]
    df, strength = settings[7], settings[8]
    total: float = settings[9]
    sd_prior, concentration = settings[10:22], settings[22:]
    units = concentration[components:]
    centre, scale_root = units[size:], units[2 * size :]
    positions = scale_root[size * size :]
    first_mean = len(theta) - components * size

    log_weights, heights = np.zeros(components), np.zeros(components)
    for k in range(components - 1):
        log_weights[k] = theta[k]
        log_weights[-1] -= theta[k]
    top, normaliser = -math.inf, 0.0
    for k in range(components):
        top = max(top, log_weights[k])
    for k in range(components):
        normaliser += math.exp(log_weights[k] - top)
    means, log_volumes = np.empty((components, size)), np.zeros(components)
    roots, whiteners = np.zeros((components, size, size)), np.zeros((components, size, size))
    for k in range(components):
        for i in range(size):
            means[k, i] = theta[first_mean + k * size + i]
            for j in range(0 if dense else i, i + 1):
                roots[k, i, j] = theta[int(positions[(k * size + i) * size + j])]
            free = roots[k, i, i]
            roots[k, i, i] = math.exp(free) if dense else free**power * units[i]
            log_volumes[k] += math.log(roots[k, i, i])
        _invert(roots[k], whiteners[k], dense)
        log_weights[k] -= top + math.log(normaliser)
        heights[k] = log_weights[k] - log_volumes[k]

    value, counts, sums, products = expect(x, count, heights, means, whiteners, dense, y)
    total += value

    by_log_weight, whole = np.empty(components), 0.0
    for k in range(components):
        total += (concentration[k] - 1 + jacobian) * log_weights[k]
        by_log_weight[k] = counts[k] + concentration[k] - 1 + jacobian
        whole += by_log_weight[k]
    for k in range(components):
        by_log_weight[k] -= math.exp(log_weights[k]) * whole
    for k in range(components - 1):
        gradient[k] += by_log_weight[k] - by_log_weight[-1]

    gap, z = np.empty(size), np.empty(size)
    for k in range(components):
        whitener, root, rows = whiteners[k], roots[k], counts[k]
        # Conjugate priors are extra rows.
        if strength:
            for i in range(size):
                gap[i] = math.sqrt(strength) * (centre[i] - means[k, i])
            total += _add_row(whitener, gap, z, products[k], dense) - log_volumes[k]
            rows += 1
            for i in range(size):
                sums[k, i] += math.sqrt(strength) * z[i]
        has_prior = dense and k < groups
        if has_prior and df:
            for j in range(size):
                column = scale_root[j * size : (j + 1) * size]
                total += _add_row(whitener, column, z, products[k], dense)
            total -= (df + size + 1) * log_volumes[k]
            rows += df + size + 1

        for i in range(size):
            last = size if dense else i + 1
            for m in range(i, last):
                gradient[first_mean + k * size + i] += whitener[m, i] * sums[k, m]
            along_row = 0.0
            if has_prior and not df:  # a prior on the sd, with every correlation matrix as likely
                variance = 0.0
                for j in range(i + 1):
                    variance += root[i, j] ** 2
                sd = math.sqrt(variance)
                log_prior, slope = scalar_prior(sd, sd_prior)
                total += log_prior - jacobian * size * math.log(sd)
                along_row = slope / sd - jacobian * size / variance
            for j in range(0 if dense else i, i + 1):
                slope = along_row * root[i, j]
                for m in range(i, last):
                    slope += whitener[m, i] * (products[k, m, j] - (rows if m == j else 0.0))
                at = int(positions[(k * size + i) * size + j])
                if i == j:
                    slope *= root[i, i] if dense else power * root[i, i] / theta[at]
                    if has_prior:
                        total += jacobian * (size - i + 1) * theta[at]
                        slope += jacobian * (size - i + 1)
                gradient[at] += slope
    return float(total)
