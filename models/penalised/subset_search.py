"""The best columns of each number, by branch and bound or by forward selection and swaps."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from posterity.models.penalised.base import DEPENDENT, Slopes
from posterity.numerics.arrays import Array
from posterity.system.progress import Progress, tracked

MOST_SWAPPED = 50
_PERFECT = 1e-22  # a share of the total squares that is only rounding
_BETTER = 1 - 1e-12  # so that rounding never decides between equals
_WELL_APART = 1e-7

type Limits = Callable[[Array], Array]
"""Maps the best error so far for each size to the error that a subset of that size must beat."""


class Search:
    """`errors[k]` is the least squared error found with k columns, and `subsets[k]` has them."""

    def __init__(self, slopes: Slopes) -> None:
        self._slopes = slopes
        self._table = np.column_stack([slopes.unit, slopes.y])
        total = float(slopes.y @ slopes.y)
        self._floor = _PERFECT * total
        self.errors = np.r_[total, np.full(slopes.width, np.inf)]
        self.subsets: dict[int, list[int]] = {0: []}

    def weights(self, size: int) -> Array:
        slopes, subset = self._slopes, self.subsets[size]
        weights = np.zeros(slopes.width)
        if subset:
            weights[subset] = np.linalg.lstsq(slopes.unit[:, subset], slopes.y, rcond=0)[0]
        return np.asarray(weights / slopes.lengths)

    def _offer(self, fixed: list[int], added: list[int], errors: Array) -> bool:
        """`errors[i]` is that of `fixed` with the first i + 1 of `added`. Says if any was kept."""
        errors, first = np.maximum(errors, self._floor), len(fixed) + 1
        better = np.flatnonzero(errors < _BETTER * self.errors[first : first + len(errors)])
        for i in better.tolist():
            self.errors[first + i], self.subsets[first + i] = errors[i], fixed + added[: i + 1]
        return bool(len(better))

    def branch_and_bound(self, limits: Limits, budget: int) -> int:
        """Returns the number of branches that were still open when the budget ran out.

        A node has fixed columns, which are projected out, and free ones, most useful first. Its
        child i fixes the first i and drops the next. No subset beats the set that contains it.
        """
        stack = [(0.0, list[int](), list(range(self._slopes.width)), self._table)]
        to_beat = limits(self.errors)
        with Progress("Searching subsets", budget) as progress:
            visited = 0
            while stack and visited < budget:
                least, fixed, free, table = stack.pop()
                if not free or least >= to_beat[len(fixed) + 1 : len(fixed) + len(free) + 1].max():
                    continue
                visited += 1
                progress.update(visited)
                if (ranked := _ranked(table)) is None:
                    # Among dependent columns, dropping one may cost nothing.
                    order, table, errors = _forward(table, len(free))
                    without = np.full(len(errors), errors.min(initial=np.inf))
                else:
                    order, table, errors, without = ranked
                free = [free[i] for i in order]
                if self._offer(fixed, free, errors):
                    to_beat = limits(self.errors)
                without = np.maximum(without, self._floor) / _BETTER
                sizes = to_beat[len(fixed) + 1 : len(fixed) + len(free)].copy()
                if ranked is None:  # forward selection has tried every single addition
                    sizes[:1] = -np.inf
                loosest = np.maximum.accumulate(sizes[::-1])[::-1][: len(without)]
                stack += [
                    (without[i], fixed + free[:i], free[i + 1 :], table[i:, i + 1 :])
                    for i in np.flatnonzero(without[: len(loosest)] < loosest).tolist()
                ]
        return len(stack)

    def stepwise(self, most: int) -> None:
        """Forward selection up to `most` columns. Then each small subset takes its best swaps."""
        order, _, errors = _forward(self._table, most)
        self._offer([], order.tolist(), errors)
        sizes = range(2, min(len(errors), MOST_SWAPPED) + 1)
        for size in tracked("Swapping columns", sizes, len(sizes)):
            while self._swap(self.subsets[size]):
                pass

    def _swap(self, subset: list[int]) -> bool:
        """Try the best of all exchanges of one column for another."""
        q, r = np.linalg.qr(self._table[:, subset])
        inside = q.T @ self._table
        rest = self._table - q @ inside
        # Dropping a column gives back the one direction that the others do not span.
        freed = linalg.solve_triangular(r, np.eye(len(r)))
        back = freed @ inside / np.linalg.norm(freed, axis=1)[:, None]
        squares = (rest**2).sum(axis=0) + back**2
        products = rest[:, -1] @ rest + back[:, -1:] * back
        apart = squares[:, :-1] > DEPENDENT**2
        gains = np.where(apart, products[:, :-1] ** 2, 0) / np.where(apart, squares[:, :-1], 1)
        errors = np.where(apart, squares[:, -1:] - gains, np.inf)
        out, new = divmod(int(errors.argmin()), errors.shape[1])
        others = subset[:out] + subset[out + 1 :]
        root = np.linalg.qr(self._table[:, [*others, new, -1]], mode="r")
        return self._offer(others, [new], np.array([np.sum(root[len(subset) :, -1] ** 2)]))


def _ranked(table: Array) -> tuple[Array, Array, Array, Array] | None:
    """An order of the columns, the table made triangular in it, and each prefix's error.

    Last comes the error without each column. None if the columns are dependent, or nearly so.
    """
    width = table.shape[1] - 1
    if len(table) > width:
        root = _triangle(table)
        inverse, singular = linalg.lapack.dtrtri(root[:width, :width])
        spreads = (inverse**2).sum(axis=1)
        if not singular and spreads.max() < _WELL_APART**-2:
            costs = (inverse @ root[:width, -1]) ** 2 / spreads
            order = np.argsort(-costs, kind="stable")
            root = _triangle(root[:, np.append(order, width)])
            errors = np.cumsum(root[:0:-1, -1] ** 2)[::-1]
            return order, root, errors, errors[-1] + costs[order]
    return None


def _triangle(table: Array) -> Array:
    return np.asarray(np.triu(linalg.lapack.dgeqrf(table)[0][: table.shape[1]]))


def _forward(table: Array, most: int) -> tuple[Array, Array, Array]:
    """Householder QR that takes the most useful column next, until none is independent."""
    table, order, errors = table.copy(), np.arange(table.shape[1] - 1), []
    for step in range(min(most, len(table))):
        rest = table[step:, step:]
        squares = np.einsum("ij,ij->j", rest[:, :-1], rest[:, :-1])
        if not (apart := squares > DEPENDENT**2).any():
            break
        gains = (rest[:, -1] @ rest[:, :-1]) ** 2 / np.maximum(squares, DEPENDENT**2)
        best = int(np.where(apart, gains, -1).argmax())
        pair = [step, step + best]
        table[:, pair], order[pair] = table[:, pair[::-1]], order[pair[::-1]]
        mirror = rest[:, 0].copy()
        mirror[0] += np.copysign(np.sqrt(squares[best]), mirror[0])
        rest -= np.outer(mirror, 2 / (mirror @ mirror) * (mirror @ rest))
        errors.append(rest[1:, -1] @ rest[1:, -1])
    return order, table, np.array(errors)
