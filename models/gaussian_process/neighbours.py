"""A Gaussian process in which a cell of rows depends only on the rows nearest to it.

The likelihood is Vecchia's: a product over cells, each given the nearest of the earlier rows.
Sparse samples of the rows come first, and carry what is broad. A prediction is exact given the rows
around its cell.
"""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from posterity.core.errors import InputError
from posterity.densities.tuned import Likelihood
from posterity.kernels.pairs import Pairs, Terms, combine
from posterity.models.gaussian_process import dense
from posterity.models.gaussian_process.approximation import ApproximateSolver
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Conditioned
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import solve_lower
from posterity.numerics.threads import blocks, parallel_map

_ROWS_PER_OWN, _ROWS_PER_PREDICTED = 3, 4  # a block's rows, for each one in its cell
_LEVEL_GROWTH = 4
_LEAST_BLOCK, _MOST_BLOCK, _MOST_CELLS = 96, 384, 3_000_000  # the last for rows × block
_ALL_IN_ONE_BLOCK = 1000
_BLOCKS_PER_TASK, _CELLS_PER_BLOCK = 16, 2**22
_CHECKED_ROWS, _LEAST_CHECKED_CELLS = 1000, 3
_STEP = 0.01  # in sds of an input
_MOST_SUM_WORK = 2e9  # in evaluations of the kernel

type Block = tuple[Array, int]
"""Some rows, of which the last so many are its cell."""


def scales(hyper: Hyperparameters, theta: Array, x: Array) -> Array:
    """How fast the function changes along each input."""
    centre, sds, values = x.mean(axis=0), x.std(axis=0), hyper.values(theta)
    points = np.vstack([centre, centre + _STEP * np.diag(sds)])
    matrix = dense.covariance(hyper, values, points, points, hyper.terms)
    changes = np.sqrt((matrix[0, 0] + matrix.diagonal()[1:] - 2 * matrix[0, 1:]).clip(0))
    changes += 1e-6 * changes.max() or 1  # rows that differ only in an idle input do not tie
    return np.asarray(changes / np.where(sds, sds, 1))


def _cells(z: Array, rows: Array, most: int) -> list[Array]:
    """Of equal sizes, by cutting across the widest input."""
    if (count := -(-len(rows) // most)) == 1:
        return [rows]
    own, cut = z[rows], len(rows) * (count // 2) // count
    order = rows[np.argpartition(own[:, own.var(axis=0).argmax()], cut)]
    return _cells(z, order[:cut], most) + _cells(z, order[cut:], most)


def _block(tree: KDTree, cell: Array, size: int, allowed: Array | None = None) -> Block:
    """The cell after the nearest `allowed` rows: first each row's own, and then its centre's."""
    own, reach = tree.data[cell], size if allowed is None else _LEVEL_GROWTH * size
    each = tree.query(own, min(max(reach // len(cell), 8), tree.n), eps=0.5)[1].T.ravel()
    near = np.append(each, tree.query(own.mean(axis=0), min(reach + len(cell), tree.n))[1])
    near = near[~np.isin(near, cell) if allowed is None else allowed[near]]
    near = near[np.sort(np.unique(near, return_index=True)[1])]
    return np.append(near[: size - len(cell)], cell), len(cell)


def chain(z: Array, size: int, most: int | None = None) -> list[Block]:
    """The likelihood's blocks of `size` rows, or only the `most` at each level of detail."""
    rng = np.random.default_rng(0)
    order, start = rng.permutation(len(z)), min(size, len(z))
    found, z = [(order[:start], start)], z[order]
    while start < len(z):
        stop = min(start * _LEVEL_GROWTH, len(z))
        tree, earlier = KDTree(z[:stop]), np.arange(stop) < start
        cells = _cells(z, np.arange(start, stop), size // _ROWS_PER_OWN)
        is_used = rng.permutation(len(cells)) < (most or len(cells))
        for cell, used in zip(cells, is_used, strict=True):
            if used:
                rows, count = _block(tree, cell, size, earlier)
                found.append((order[rows], count))
            earlier[cell] = True
        start = stop
    return found


def likelihood(
    hyper: Hyperparameters, x: Array, centred: Array, chained: list[Block]
) -> Likelihood:
    def of_block(theta: Array, block: Block, with_gradient: bool) -> Array:
        (rows, count), values, own = block, hyper.values(theta), x[block[0]]
        pairs = [Pairs(own[:, at], own[:, at]) for at in hyper.columns]
        parts = dense.leaf_matrices(hyper, values, pairs)
        root = np.array(combine(parts, hyper.terms))
        diagonal = dense.factor_in_place(root, hyper.noise_variance(theta))
        whitened = solve_lower(root, centred[rows])
        last = whitened[-count:]
        value = -(last @ last + np.log(2 * math.pi * diagonal[-count:] ** 2).sum()) / 2
        if not with_gradient:
            return np.array([value])
        # The cell's columns B of L⁻ᵀ add BBᵀ to the earlier rows' M⁻¹, and Bz to their α.
        right = np.eye(len(rows), count + 1, count - len(rows))
        right[:-count, -1] = whitened[:-count]
        solved = solve_lower(root, right, transposed=True)
        columns, before = solved[:, :-1], solved[:, -1]
        added = columns @ last
        weights = np.column_stack([columns, added]) @ np.vstack(
            [-columns.T / 2, before + added / 2]
        )
        by_noise = float(weights.trace())
        weights.reshape(-1)[:: len(rows) + 1] += dense.JITTER * by_noise
        by_leaf = dense.leaf_gradients(hyper, values, pairs, parts, weights)
        return np.append(value, hyper.gradient(theta, by_leaf, by_noise))

    def total(theta: Array, with_gradient: bool) -> Array:
        def some(at: slice) -> Array:
            return np.asarray(sum(of_block(theta, each, with_gradient) for each in chained[at]))

        return np.asarray(sum(parallel_map(some, blocks(len(chained), _BLOCKS_PER_TASK))))

    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        return float((found := total(theta, True))[0]), found[1:]

    def values(thetas: Array) -> Array:
        return np.array([total(theta, False)[0] for theta in thetas])

    cost = sum(10 * len(rows) ** 2 for rows, _ in chained)
    return Likelihood(cost, None, value_and_gradient, values)


class NeighbourSolver(ApproximateSolver):
    @property
    def order(self) -> int:
        return self.approximation.neighbours

    @cached_property
    def _scales(self) -> Array:
        return scales(self.hyper, self.reference, self.data.x)

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self.data.x * self._scales)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._z)

    @property
    def block_size(self) -> int:
        """In the likelihood, which needs fewer neighbours than a prediction does."""
        if self.order == (count := self.data.count) <= _ALL_IN_ONE_BLOCK:
            return count
        return max(min(self.order // 4, _MOST_BLOCK, _MOST_CELLS // count), _LEAST_BLOCK)

    @property
    def description(self) -> str:
        if self.block_size == self.data.count:
            return super().description
        return f"by nearest neighbours: {self.block_size} to fit, and {self.order:,} to predict"

    @cached_property
    def _chained(self) -> Likelihood:
        data = self.data
        return likelihood(self.hyper, data.x, data.y - self.mean, chain(self._z, self.block_size))

    def likelihood(self) -> Likelihood:
        cost = 10 * _ROWS_PER_OWN * self.block_size * self.data.count
        return Likelihood(cost, None, self.value_and_gradient, self.values)

    def value(self, theta: Array) -> float:
        assert self._chained.values is not None
        return float(self._chained.values(theta[None])[0])

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        assert self._chained.value_and_gradient is not None
        return self._chained.value_and_gradient(theta)

    @cached_property
    def cells(self) -> list[Array]:
        rows = np.arange(self.data.count)
        return (
            [rows]
            if self.order >= len(rows)
            else _cells(self._z, rows, self.order // _ROWS_PER_PREDICTED)
        )

    @cached_property
    def _owners(self) -> Array:
        each = np.repeat(np.arange(len(self.cells)), list(map(len, self.cells)))
        return each[np.argsort(np.concatenate(self.cells))]

    def by_cell(self, x: Array) -> list[tuple[Array, Array]]:
        """Each cell that holds the nearest training row of some of these, with their positions."""
        owners = self._owners[self._tree.query(x * self._scales, eps=0.5)[1]]
        order, (used, counts) = owners.argsort(), np.unique(owners, return_counts=True)
        parts = np.split(order, counts.cumsum())[:-1]
        return [(self.cells[cell], at) for cell, at in zip(used, parts, strict=True)]

    @cached_property
    def _sets(self) -> dict[tuple[int, int], Array]:
        return {}

    def around(self, cell: Array, theta: Array, size: int) -> tuple[Array, dense.Factored]:
        """The rows around a cell, which end with its own, and the function given them."""
        if (key := (cell[0], size)) not in self._sets:
            self._sets[key] = cell if len(cell) >= size else _block(self._tree, cell, size)[0]
        rows = self._sets[key]
        x, y = self.data.x[rows], self.data.y[rows]
        return rows, dense.Factored.of(self.hyper, theta, x, y - self.mean)

    def condition(self, theta: Array) -> Conditioned:
        return _Conditioned(self, theta)

    def _log_variance(self, theta: Array, size: int) -> float:
        def of_cell(cell: Array) -> float:
            return float(
                np.log(self.around(cell, theta, size)[1].leave_one_out()[1][-len(cell) :]).mean()
            )

        count = max(_CHECKED_ROWS // len(self.cells[0]), _LEAST_CHECKED_CELLS)
        some = np.random.default_rng(0).permutation(len(self.cells))[:count]
        return float(np.mean(list(parallel_map(of_cell, (self.cells[at] for at in some)))))

    def log_variance(self, theta: Array) -> float:
        return self._log_variance(theta, self.order)

    def loss(self, theta: Array) -> float:
        """Twice the gain from doubling the neighbours, which allows for further doublings."""
        if len(self.cells) == 1:
            return 0.0
        return self.log_variance(theta) - self._log_variance(theta, 2 * self.order)

    def affordable(self, rows: int) -> int:
        return super().affordable(max(rows, _ROWS_PER_PREDICTED * self.data.count))

    def work_of_sums(self, rows: int) -> float:
        return (rows + min(self.data.count, rows * self.order)) ** 2

    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        if self.block_size < self.data.count:
            raise InputError(
                "This fit uses nearest neighbours, which have no PyMC model. For up to "
                f"{dense.MOST_ROWS:,} rows, give GaussianProcess exact=True."
            )
        dense.DenseSolver(self.hyper, self.data, self.mean).observe(kernels, noise_sd)


class _Conditioned(Conditioned):
    def __init__(self, solver: NeighbourSolver, theta: Array) -> None:
        self._solver, self._theta = solver, theta
        self._around = partial(solver.around, theta=theta, size=solver.order)

    def marginal(self, x: Array, terms: Terms | None = None) -> tuple[Array, Array]:
        found = np.empty((2, len(x)))
        for cell, at in self._solver.by_cell(x):
            found[:, at] = self._around(cell)[1].marginal(x[at], terms)
        return found[0], found[1]

    def leave_one_out(self) -> tuple[Array, Array]:
        found = np.empty((2, self._solver.data.count))
        for cell in self._solver.cells:
            found[:, cell] = np.array(self._around(cell)[1].leave_one_out())[:, -len(cell) :]
        return found[0], found[1]

    def sums(self, x: Array, factors: Any) -> tuple[Array, Array]:
        """The covariance is that of the predictions' errors, under the exact process."""
        solver, hyper, data = self._solver, self._solver.hyper, self._solver.data
        count, factors = factors.shape[0], sparse.csc_array(factors)
        if solver.work_of_sums(len(x)) * (1 + count / 200) > _MOST_SUM_WORK:
            raise InputError(
                "Under nearest neighbours, joint draws at so many rows would take too long. Pass "
                "fewer rows, or use predict, which takes any number."
            )
        weights = np.zeros((count, data.count))
        for cell, at in solver.by_cell(x):
            rows, given = self._around(cell)
            weights[:, rows] += factors[:, at] @ given.weights(x[at]).T
        used = weights.any(axis=0)
        points, errors = (
            np.vstack([x, data.x[used]]),
            np.hstack([factors.toarray(), -weights[:, used]]),
        )
        between = partial(dense.covariance, hyper, hyper.values(self._theta), terms=hyper.terms)
        cov = hyper.noise_variance(self._theta) * weights @ weights.T
        for some in blocks(len(points), _CELLS_PER_BLOCK // len(points)):
            cov += errors[:, some] @ (between(points[some], points) @ errors.T)
        return weights @ (data.y - solver.mean), cov
