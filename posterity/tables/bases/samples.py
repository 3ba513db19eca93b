"""Weighted values, and small ones that a transform cannot tell from a whole column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array

MOST_DISTINCT = 1_000_000


class Sample(NamedTuple):
    """Both are (rows, inputs). A value of weight 0 is padding."""

    x: Array
    weights: Array

    def joined(self, other: "Sample") -> "Sample":
        return Sample(np.vstack([self.x, other.x]), np.vstack([self.weights, other.weights]))

    def column(self, position: int = 0) -> tuple[Array, Array]:
        used = self.weights[:, position] > 0
        return self.x[used, position], self.weights[used, position]

    def moments(self, position: int = 0) -> tuple[float, float, float]:
        """The count, the mean and the sum of squared deviations. A constant stays exact."""
        x, weights = self.column(position)
        mean = x[0] + np.average(x - x[0], weights=weights)
        return float(weights.sum()), float(mean), float(weights @ (x - mean) ** 2)


type Condense = Callable[..., Sample]


def recurrence(x: Array, weights: Array, steps: int) -> tuple[list[float], list[float]]:
    """a and b, where b[k+1] q[k+1] = (x − a[k]) q[k] − b[k] q[k−1] for orthonormal q (Lanczos)."""
    shifts, norms = [], [float(np.sqrt(weights.sum()))]
    basis = np.empty((steps + 1, len(x)))
    basis[0] = np.sqrt(weights) / norms[0]
    for k in range(steps):
        following = x * basis[k]
        shifts.append(float(following @ basis[k]))
        for _ in range(2):  # the second sweep removes the rounding of the first
            following -= (basis[: k + 1] @ following) @ basis[: k + 1]
        norms.append(float(np.linalg.norm(following)))
        basis[k + 1] = following / (norms[-1] or 1)
    return shifts, norms


def with_same_moments(sample: Sample, degree: int = 1, **_: object) -> Sample:
    """Each input's Gauss quadrature rule, which keeps its moments up to 2·degree + 1."""
    from scipy.linalg import eigh_tridiagonal

    found = Sample(*np.zeros((2, degree + 1, sample.x.shape[1])))
    for i in range(sample.x.shape[1]):
        x, weights = sample.column(i)
        nodes, where = np.unique(x, return_inverse=True)
        masses = np.bincount(where, weights)
        if len(nodes) > degree + 1:
            mean = np.average(nodes, weights=masses)
            shifts, norms = recurrence(nodes - mean, masses, degree + 1)
            offsets, vectors = eigh_tridiagonal(shifts, norms[1:-1])
            nodes, masses = mean + offsets, masses.sum() * vectors[0] ** 2
        found.x[: len(nodes), i], found.weights[: len(nodes), i] = nodes, masses
    return found


def distinct(sample: Sample, **_: object) -> Sample:
    rows, where = np.unique(sample.x, axis=0, return_inverse=True)
    if len(rows) > MOST_DISTINCT:
        raise InputError(
            f"a streamed table may have {MOST_DISTINCT:,} distinct values to place knots or "
            "centres among. Give those as a list"
        )
    masses = np.bincount(where, sample.weights[:, 0], len(rows))
    return Sample(rows, np.broadcast_to(masses[:, None], rows.shape))
