"""Where a Gaussian process needs inducing points, and whether they have missed some detail."""

from collections.abc import Callable, Iterator

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.lapack import solve_lower
from posterity.numerics.threads import checkpoint

_CELLS_PER_PIVOT = 100_000  # a step takes one more pivot for so many cells of the factor
_POINTS_PER_PIVOT, _MOST_PIVOTS, _CANDIDATES_PER_PIVOT = 8, 100, 4
_LEAST_PIVOT = 0.1  # of the mean variance that is left
_NEIGHBOURS, _CLEAR = 16, 4.0  # the latter in standard errors


class Pivots:
    """A Cholesky factor of K among the rows of `x`, which pivots where the most is left out.

    Each step gives the rows that it added to `factor`. `left` is the variance that it leaves out
    at each row, and counts by its `priority`. `floor` is the jitter, which a pivot leaves at its
    own row and at copies of it. It ends at `most` pivots, or with little more than that left.
    """

    def __init__(
        self,
        between: Callable[[Array, Array], Array],
        x: Array,
        variances: Array,
        priority: Array,
        most: int,
        floor: float,
    ) -> None:
        self._between, self._x, self._floor = between, x, floor
        self._priority, self.left = priority.copy(), variances.copy()
        self.factor, self.taken = np.zeros((min(most, len(x)), len(x))), list[int]()

    def __iter__(self) -> Iterator[slice]:
        x, factor = self._x, self.factor
        while (m := len(self.taken)) < len(factor) and (not m or self.left.max() > 2 * self._floor):
            checkpoint()
            # Several pivots share a pass over a large factor.
            more = min(m * len(x) // _CELLS_PER_PIVOT, m // _POINTS_PER_PIVOT, _MOST_PIVOTS)
            at, root = self._next(min(1 + more, len(factor) - m))
            new = slice(m, m + len(at))
            rest = self._between(x[at], x) - factor[:m, at].T @ factor[:m]
            factor[new] = solve_lower(root, rest)
            self.left -= np.einsum("mn,mn->n", factor[new], factor[new])
            self._priority[at] = 0
            self.taken += at.tolist()
            yield new

    def _next(self, count: int) -> tuple[Array, Array]:
        """Up to so many pivots, from the worst row and a sample of others, and their own factor."""
        edges = np.cumsum(worth := self._priority * self.left.clip(0))
        marks = np.linspace(0, edges[-1], _CANDIDATES_PER_PIVOT * (count - 1) + 2)[1:-1]
        some = np.unique(np.append(np.searchsorted(edges, marks), worth.argmax()))
        known = self.factor[: len(self.taken), some]
        rest = self._between(self._x[some], self._x[some]) - known.T @ known
        left, priority = rest.diagonal().copy(), self._priority[some]
        factor, chosen = np.zeros((count, len(some))), list[int]()
        least = max(2 * self._floor, _LEAST_PIVOT * self.left.mean())
        for k in range(count):
            at = int(np.argmax(priority * left))
            if k and left[at] <= least:
                break
            pivot = np.sqrt(max(left[at], 0) + self._floor + 1e-300)
            factor[k] = (rest[at] - factor[:k, at] @ factor[:k]) / pivot
            left -= factor[k] ** 2
            factor[k, at], left[at] = pivot, 0
            chosen.append(at)
        return some[chosen], np.ascontiguousarray(factor[: len(chosen), chosen].T)


def has_pattern(x: Array, residuals: Array) -> bool:
    """Whether neighbours' residuals agree, as they do where a fit has missed finer detail.

    The rows of `x` are distinct, and `residuals` is (predictors, rows).
    """
    from scipy.spatial import KDTree

    nearest = KDTree(x).query(x, min(_NEIGHBOURS + 1, len(x)), eps=1)[1][:, 1:]
    products = np.sum([own[:, None] * own[nearest] for own in residuals], axis=0)
    sums, squares = (each.sum(axis=0).cumsum() for each in (products, products**2))
    return bool((sums > _CLEAR * np.sqrt(2 * squares)).any())
