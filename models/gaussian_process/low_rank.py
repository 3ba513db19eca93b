"""The evidence of an RBF kernel in O(N·r²), where its matrix has rank r to rounding error.

A smooth function of one or two inputs has few degrees of freedom, however many rows see it. Pivoted
Cholesky then finds C = FᵀF from r of its rows (Harbrecht, Peters and Schneider).
"""

import math

import numpy as np
from scipy import linalg

from posterity.kernels.stationary import decay
from posterity.numerics.arrays import Array

LEAST_ROWS = 300  # with fewer, the whole matrix is as quick
_ROUNDING = 1e-14  # of each correlation
_ROWS_PER_RANK = 5  # a higher rank saves too little
_LEAST_NOISE = 1e-8  # its variance over the trace of K, which keeps the rounding out of the answer


def factor(z: Array) -> Array | None:
    """F, as (r, N), for inputs in lengthscales. None if the rank is too high to help."""
    count = len(z)
    found, rest = np.empty((count // _ROWS_PER_RANK, count)), np.ones(count)
    # Each lengthscale along an input adds at least two to the rank.
    if not 2 * np.ptp(z, axis=0).sum() < len(found):
        return None
    columns = np.ascontiguousarray(z.T) / math.sqrt(2)
    for rank in range(len(found)):
        pivot = rest.argmax()
        if rest[pivot] < _ROUNDING:
            return found[:rank]
        row = decay(-np.square(columns - columns[:, pivot, None]).sum(axis=0))
        row -= found[:rank, pivot] @ found[:rank]
        row /= math.sqrt(rest[pivot])
        found[rank] = row
        rest -= row * row
    return None


class LowRank:
    """M = GᵀG + σ²I = Q(RRᵀ + σ²I)Qᵀ + σ²(I − QQᵀ), where Gᵀ = QR."""

    def __init__(self, z: Array, root: Array, noise: float, y: Array) -> None:
        self._z, self._root, self._noise = z, root, noise
        self._q, upper = linalg.qr(root.T, mode="economic", check_finite=False)
        self._inner = linalg.cho_factor(upper @ upper.T + noise * np.eye(len(root)))
        self._alpha = self._solved(y)
        log_det = 2 * np.log(self._inner[0].diagonal()).sum()
        log_det += (len(y) - len(root)) * math.log(noise)
        self.value = -float(y @ self._alpha + log_det + len(y) * math.log(2 * math.pi)) / 2

    @classmethod
    def of(cls, z: Array, variance: float, noise: float, y: Array) -> "LowRank | None":
        if not math.inf > noise > _LEAST_NOISE * variance * len(y) or (found := factor(z)) is None:
            return None
        return cls(z, math.sqrt(variance) * found, noise, y)

    def _solved(self, right: Array) -> Array:
        """M⁻¹·right"""
        along = self._q.T @ right
        within = linalg.cho_solve(self._inner, along, check_finite=False)
        return np.asarray(right / self._noise + self._q @ (within - along / self._noise))

    def slopes(self) -> tuple[Array, float, float]:
        """The evidence's derivatives by each log lengthscale, by the log amplitude, and by σ².

        With W = ααᵀ − M⁻¹, that by a log lengthscale is ½·Σ Wᵢⱼ·Kᵢⱼ·(zᵢ − zⱼ)².
        """
        root, alpha = self._root.T, self._alpha

        def weighed(right: Array) -> Array:
            return np.asarray(np.outer(alpha, alpha @ right) - self._solved(right))

        by_row = np.vecdot(weighed(root), root)
        by_length = [
            z**2 @ by_row - np.vdot(weighed(moved := z[:, None] * root), moved) for z in self._z.T
        ]
        rank = root.shape[1]
        trace = linalg.cho_solve(self._inner, np.eye(rank)).trace()
        trace += (len(alpha) - rank) / self._noise
        return np.array(by_length), float(by_row.sum()), float(alpha @ alpha - trace) / 2
