"""For each level of a block: from z to its effects, and the derivatives back. See `standardise`.

With an empty `by_z`, a step fills `out`, and returns the log prior plus the log Jacobian. Otherwise
`out` holds the derivatives by itself, and gets those by `linear`. Those by z and Λ are added to
`by_z` and `by_root`, and that by log γ is returned.
"""

import math

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.jit import jit


@jit
def one_column(
    information: Array,
    prior: int,
    gamma: float,
    sd: float,
    linear: Array,
    z: Array,
    out: Array,
    by_z: Array,
    by_root: Array,
) -> float:
    """`prior` is 1 for effects, and 0 for a block that is only whitened."""
    total, by_sd = 0.0, 0.0
    if not len(by_z):
        for j in range(len(z)):
            precision = prior + gamma * sd * sd * information[j]
            inverse = 1 / math.sqrt(precision)
            standard = inverse * (inverse * gamma * sd * linear[j] + z[j])
            out[j] = sd * standard
            total -= (prior * standard * standard + math.log(precision)) / 2
        return total
    for j in range(len(z)):
        data = gamma * sd * information[j]
        inverse = 1 / math.sqrt(prior + sd * data)
        mean = inverse * gamma * sd * linear[j]
        standard = inverse * (mean + z[j])
        by_own = inverse * (sd * out[j] - prior * standard)
        by_precision = -(by_own * (2 * mean + z[j]) + 1) * inverse * inverse / 2
        by_z[j] += by_own
        by_sd += out[j] * standard + 2 * data * by_precision + gamma * linear[j] * inverse * by_own
        total += by_precision * sd * data + by_own * mean
        out[j] = gamma * sd * inverse * by_own
    by_root[0, 0] += by_sd
    return total


@jit
def several_columns(
    information: Array,
    gamma: float,
    root: Array,
    linear: Array,
    z: Array,
    out: Array,
    by_z: Array,
    by_root: Array,
) -> float:
    """The derivative through Cholesky's factor follows Murray (2016)."""
    width, total = len(root), 0.0
    matrices, vectors = np.zeros((5, width, width)), np.zeros((6, width))
    data, lower, inverse, half, by_precision = (
        matrices[0],
        matrices[1],
        matrices[2],
        matrices[3],
        matrices[4],
    )
    pulled, mean, standard, by_standard, by_own, by_pulled = (
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
        vectors[5],
    )
    for level in range(len(information)):
        at = level * width
        for i in range(width):
            pulled[i] = 0.0
            for j in range(width):
                pulled[i] += gamma * root[j, i] * linear[at + j]
                cell = 0.0
                for m in range(j, width):
                    cell += information[level, i * width + m] * root[m, j]
                data[i, j] = gamma * cell
        volume = 1.0
        for i in range(width):
            for j in range(i + 1):
                cell = 1.0 if i == j else 0.0
                for m in range(i, width):
                    cell += root[m, i] * data[m, j]
                for m in range(j):
                    cell -= lower[i, m] * lower[j, m]
                lower[i, j] = math.sqrt(cell) if i == j else cell * inverse[j, j]
            inverse[i, i] = 1 / lower[i, i]
            volume *= inverse[i, i]
            mean[i] = inverse[i, i] * pulled[i]
            for j in range(i):
                cell = 0.0
                for m in range(j, i):
                    cell -= lower[i, m] * inverse[m, j]
                inverse[i, j] = cell * inverse[i, i]
                mean[i] += inverse[i, j] * pulled[j]
        for i in range(width):
            standard[i] = 0.0
            for j in range(i, width):
                standard[i] += inverse[j, i] * (mean[j] + z[at + j])
        if not len(by_z):
            total += math.log(volume)
            for i in range(width):
                total -= standard[i] ** 2 / 2
                out[at + i] = 0.0
                for j in range(i + 1):
                    out[at + i] += root[i, j] * standard[j]
            continue

        for i in range(width):
            by_standard[i], by_own[i], by_pulled[i] = -standard[i], 0.0, 0.0
            for j in range(i, width):
                by_standard[i] += root[j, i] * out[at + j]
            for j in range(i + 1):
                by_own[i] += inverse[i, j] * by_standard[j]
            by_z[at + i] += by_own[i]
            total += by_own[i] * mean[i]
            for j in range(width):
                half[i, j] = 0.0
            for m in range(i + 1):
                by_pulled[m] += inverse[i, m] * by_own[i]
                cell = -(mean[i] + z[at + i]) * by_own[m] - by_own[i] * mean[m]
                cell = (cell - 1) / 2 if m == i else cell
                for j in range(m + 1):
                    half[i, j] += cell * inverse[m, j]
        for i in range(width):
            for j in range(width):
                cell = 0.0
                for m in range(width):
                    cell += inverse[m, i] * half[m, j] + inverse[m, j] * half[m, i]
                by_precision[i, j] = cell  # twice the derivative
        for i in range(width):
            by_linear = 0.0
            for j in range(i + 1):
                cell = 0.0
                for m in range(width):
                    cell += data[i, m] * by_precision[m, j]
                total += cell * root[i, j] / 2
                by_root[i, j] += cell + out[at + i] * standard[j]
                by_root[i, j] += gamma * linear[at + i] * by_pulled[j]
                by_linear += gamma * root[i, j] * by_pulled[j]
            out[at + i] = by_linear
    return total
