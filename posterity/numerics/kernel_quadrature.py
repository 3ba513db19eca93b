"""Averages over many points of a function that is dear, from its values at a few of them.

The weights integrate the kernel interpolant of those values. The nodes are the pivots of a randomly
pivoted Cholesky factorisation, so each goes where the others explain least, be that a tail or a
small mode. A longer rule keeps the nodes of a shorter one.
"""

import threading

import numpy as np
from scipy import linalg

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint

_JITTER = 1e-11
_NODES_PER_PIVOT = 16  # a step adds one pivot for so many that there are


@struct
class Rule:
    nodes: Array
    """(M,): positions among the points."""
    weights: Array
    """(M,): they add up to 1, and some may be negative."""
    changes: Array
    """(M, M): from the values to how far their average moves when each node is left out."""

    def error(self, values: Array) -> Array:
        """The jackknife's estimate, for the average of each column of `values` (M, R)."""
        return np.asarray(np.linalg.norm(self.changes @ values, axis=0))


class KernelQuadrature:
    """For distinct `points` (S, J) with `shares`, in units over which the function bends."""

    def __init__(self, points: Array, shares: Array) -> None:
        self._points, self._shares = points, shares
        self._nodes, self._factor = np.empty(0, dtype=int), np.empty((0, len(points)))
        self._unexplained = np.ones(len(points))
        self._rng, self._lock = np.random.default_rng(0), threading.Lock()
        self._rules: dict[int, Rule] = {}

    def rule(self, size: int) -> Rule:
        """Ask for rising sizes, none above half of the points."""
        with self._lock:
            if size not in self._rules:
                self._extend(size)
                self._rules[size] = self._weighed()
            return self._rules[size]

    def _extend(self, size: int) -> None:
        points, done = self._points, len(self._nodes)
        factor = self._factor = np.vstack([self._factor, np.empty((size - done, len(points)))])
        squares = np.vecdot(points, points)
        while (done := len(self._nodes)) < size:
            checkpoint()
            count = min(done // _NODES_PER_PIVOT + 1, size - done)
            chances = self._shares * np.maximum(self._unexplained, _JITTER)
            chances[self._nodes] = 0
            new = self._rng.choice(len(points), count, replace=False, p=chances / chances.sum())
            distances = squares[new, None] + squares - 2 * points[new] @ points.T
            left = 1 / (1 + distances / 4) - factor[:done, new].T @ factor[:done]
            left[np.arange(count), new] += _JITTER
            added = np.linalg.inv(np.linalg.cholesky(left[:, new])) @ left
            factor[done : done + count] = added
            self._unexplained -= (added**2).sum(axis=0)
            self._nodes = np.append(self._nodes, new)

    def _weighed(self) -> Rule:
        """A constant is integrated exactly, as in ordinary kriging."""
        root = self._factor[:, self._nodes]
        inverse = linalg.solve_triangular(root, np.eye(len(root)))
        precision, weights = inverse @ inverse.T, inverse @ (self._factor @ self._shares)
        of_ones = precision.sum(axis=1)
        weights += of_ones * (1 - weights.sum()) / of_ones.sum()
        precision -= np.outer(of_ones, of_ones) / of_ones.sum()
        return Rule(self._nodes, weights, (weights / np.diag(precision))[:, None] * precision)
