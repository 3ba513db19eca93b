"""The pairs of rows at which a kernel is wanted, and the distances between them."""

import operator
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array

_MOST_CACHED = 50_000_000

type Terms = list[tuple[int, ...]]
"""A kernel multiplied out: a sum of products of positions in its leaves."""


def combine(parts: list[Any] | dict[int, Any], terms: Terms) -> Any:
    """The whole kernel's values, from each leaf's at the same pairs."""
    return reduce(operator.add, (reduce(operator.mul, (parts[i] for i in term)) for term in terms))


class Pairs:
    """Each row of `a`, (N, D), with each row of `b`, (M, D). Their values are an (N, M) array."""

    def __init__(self, a: Array, b: Array) -> None:
        self.a, self.b = a, b

    def distances(self, weights: Array) -> Array:
        """Σᵢ weightsᵢ·(xᵢ − x′ᵢ)², newly allocated."""
        if len(weights) == 1:
            return np.asarray((self.a - self.b.T) ** 2 * weights[0])
        from scipy.spatial.distance import cdist  # it is slow to import

        return np.asarray(cdist(self.a, self.b, "sqeuclidean", w=weights))

    def select(self, matrix: Array) -> Array:
        """The pairs' values, out of an (N, M) matrix."""
        return matrix

    def spread(self, values: Array) -> Array:
        """The (N, M) matrix that holds them."""
        return values

    def by_weight(self, factors: Array) -> Array:
        """The derivatives of Σ factors·distances by each input's weight."""
        a, b = self.a - self.a[0], self.b - self.a[0]
        squares = factors.sum(axis=1) @ a**2 + factors.sum(axis=0) @ b**2
        return np.asarray(squares - 2 * (a * (factors @ b)).sum(axis=0))


class Triangle(Pairs):
    """The rows of `x` with one another, each pair once, which halves the work of a fit.

    Their values are a vector: the lower triangle, row by row.
    """

    def __init__(self, x: Array) -> None:
        super().__init__(x, x)
        self._lower = np.tri(len(x), dtype=bool)
        self._fits = x.size * len(x) / 2 <= _MOST_CACHED

    def select(self, matrix: Array) -> Array:
        return np.asarray(matrix[self._lower])

    def spread(self, values: Array) -> Array:
        """The lower triangular matrix that holds them."""
        matrix = np.zeros(self._lower.shape)
        matrix[self._lower] = values
        return matrix

    def _squares(self) -> Iterator[Array]:
        return (self.select(np.subtract.outer(column, column)) ** 2 for column in self.a.T)

    @cached_property
    def _cached(self) -> Array:
        return np.array(list(self._squares()))

    def distances(self, weights: Array) -> Array:
        if not self._fits:
            return self.select(super().distances(weights))
        return np.asarray(
            self._cached[0] * weights if len(weights) == 1 else weights @ self._cached
        )

    def by_weight(self, factors: Array) -> Array:
        if self._fits:
            return np.asarray(self._cached @ factors)
        return np.array([squares @ factors for squares in self._squares()])
