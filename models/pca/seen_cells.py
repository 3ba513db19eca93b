"""Probabilistic PCA's likelihood for a table with missing cells.

A row's seen cells o are N(meanₒ, WₒWₒᵀ + σ²I), so each row has its own M = WₒᵀWₒ + σ²I.
"""

import math
from typing import Self

import numpy as np

from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.models.pca.coordinates import PCACoordinates
from posterity.numerics.arrays import Array
from posterity.numerics.patterns import Patterns, deviations
from posterity.numerics.structs import struct

_TILE = 64
_PIVOTS_PER_LOG = 6  # the product of more might overflow


@struct
class SeenCells:
    """The summary rows of `Patterns`, about `centre` and in `units`. `seen` is 0 where missing.

    Under a mean of centre + units·shift, row m deviates by rows[m] − √counts[m]·shift.
    """

    rows: Array
    seen: Array
    counts: Array
    centre: Array
    units: Array

    @classmethod
    def of(cls, patterns: Patterns, units: Array) -> Self:
        (rows, counts), centre = patterns.stand_ins, patterns.filled.mean
        scaled = deviations(rows, counts, centre) / units
        return cls(scaled, 1.0 * ~np.isnan(rows), counts, centre, units)

    @property
    def log_constant(self) -> float:
        """The part of the log-likelihood that no parameter changes."""
        return float(-self.counts @ self.seen @ np.log(self.units * math.sqrt(2 * math.pi)))

    def likelihood(self, c: PCACoordinates, squared: bool) -> Likelihood:
        """Over the mean, L's diagonal (`squared` or not), the rest of L, and any unknown σ."""
        whole = np.column_stack([self.rows, self.seen, self.counts, np.sqrt(self.counts)])
        padded = np.pad(whole, ((0, -len(whole) % _TILE), (0, 0)))
        tiles = padded.reshape(-1, _TILE, whole.shape[1]).mT.reshape(-1, _TILE)
        known_sd = 0.0 if c.noise.prior else c.noise.known_sd
        settings = [len(self.units), c.components, squared, known_sd, self.log_constant]
        fixed = np.concatenate([self.centre, self.units, c.axes.ravel()])
        kernel = CompiledLikelihood(_kernel, tiles, fixed, np.array(settings))
        return Likelihood(tiles.size * c.components**2, lambda: kernel)


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` holds tiles of summary rows, so that each innermost loop runs across rows.

    A tile has D lines of values, D of seen marks, then the counts and their roots. `y` holds the
    centre, the units and V.
    """
    size, components, squared = int(settings[0]), int(settings[1]), settings[2] > 0
    inferred, width = settings[3] == 0, x.shape[1]
    sd = theta[-1] if inferred else settings[3]
    variance = sd * sd
    precision = 1 / variance
    lower, at = np.zeros((size, components)), size + components
    for i in range(size):
        if i < components:
            lower[i, i] = math.sqrt(theta[size + i]) if squared else theta[size + i]
        for j in range(min(i, components)):
            lower[i, j] = theta[at]
            at += 1
    w, by_w = np.zeros((size, components)), np.zeros((size, components))
    for i in range(size):
        for k in range(size):
            for j in range(components):
                w[i, j] += y[(2 + i) * size + k] * lower[k, j]

    total, by_variance = 0.0, 0.0
    inverse = np.empty((components, components, width))  # M/σ², then the scores' covariance
    residual, factor, product = np.empty((size, width)), np.empty(width), np.empty(width)
    projected, score = np.empty((components, width)), np.empty((components, width))
    step = np.empty((components, width))
    for top in range(0, len(x), 2 * size + 2):
        seen, counts, roots = (
            x[top + size : top + 2 * size],
            x[top + 2 * size],
            x[top + 2 * size + 1],
        )
        for j in range(components):
            for k in range(j + 1):
                for t in range(width):
                    factor[t] = 1.0 if j == k else 0.0
                for i in range(size):
                    pair = w[i, j] * w[i, k] * precision
                    for t in range(width):
                        factor[t] += pair * seen[i, t]
                for t in range(width):
                    inverse[j, k, t] = factor[t]
                for t in range(width):
                    inverse[k, j, t] = factor[t]
        product[:] = 1.0
        for j in range(components):  # sweep each pivot
            for t in range(width):
                product[t] *= inverse[j, j, t]
                factor[t] = 1 / inverse[j, j, t]
                inverse[j, j, t] = 1.0
            for k in range(components):
                for t in range(width):
                    step[k, t] = inverse[j, k, t] * factor[t]
            for i in range(components):
                for t in range(width):
                    factor[t] = inverse[i, j, t]
                    inverse[i, j, t] = 0.0
                for k in range(components):
                    for t in range(width):
                        inverse[i, k, t] -= factor[t] * step[k, t]
            for k in range(components):
                for t in range(width):
                    inverse[j, k, t] = step[k, t]
            if (j + 1) % _PIVOTS_PER_LOG == 0 or j == components - 1:
                for t in range(width):
                    total += counts[t] * math.log(product[t])
                    product[t] = 1.0

        for i in range(size):
            shift = (theta[i] - y[i]) / y[size + i]
            for t in range(width):
                residual[i, t] = seen[i, t] * (x[top + i, t] - roots[t] * shift)
        # The second round mends the first's rounding, which a dominant column would magnify.
        score[:] = 0.0
        for _ in range(2):
            for j in range(components):
                for t in range(width):
                    projected[j, t] = -score[j, t]
                for i in range(size):
                    entry = w[i, j] * precision
                    for t in range(width):
                        projected[j, t] += entry * residual[i, t]
            step[:] = 0.0
            for j in range(components):
                for k in range(components):
                    for t in range(width):
                        step[j, t] += inverse[j, k, t] * projected[k, t]
                for t in range(width):
                    score[j, t] += step[j, t]
                for i in range(size):
                    entry = w[i, j]
                    for t in range(width):
                        residual[i, t] -= entry * seen[i, t] * step[j, t]

        for j in range(components):
            for t in range(width):
                total += score[j, t] * score[j, t]
                by_variance += counts[t] * (1 - inverse[j, j, t]) * precision
        for i in range(size):
            cells, squares, by_shift = 0.0, 0.0, 0.0
            for t in range(width):
                factor[t] = counts[t] * seen[i, t]
                cells += factor[t]
                squares += residual[i, t] * residual[i, t]
                by_shift += roots[t] * residual[i, t]
            total += squares * precision + cells * math.log(variance)
            by_variance += (squares * precision - cells) * precision
            gradient[i] += by_shift * precision / y[size + i]
            for j in range(components):
                slope = 0.0
                for t in range(width):
                    slope += residual[i, t] * score[j, t]
                by_w[i, j] += slope
                for k in range(j + 1):
                    spread = 0.0
                    for t in range(width):
                        spread += factor[t] * inverse[j, k, t]
                    by_w[i, j] -= w[i, k] * spread
                    if k < j:
                        by_w[i, k] -= w[i, j] * spread

    at = size + components
    for i in range(size):
        for j in range(min(i + 1, components)):
            slope = 0.0
            for k in range(size):
                slope += y[(2 + k) * size + i] * by_w[k, j] * precision
            if i == j:
                gradient[size + j] += slope / (2 * lower[j, j]) if squared else slope
            else:
                gradient[at] += slope
                at += 1
    if inferred:
        gradient[-1] += sd * by_variance
    return float(settings[4] - total / 2)
