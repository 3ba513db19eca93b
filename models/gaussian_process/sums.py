"""Joint draws of weighted sums of the function, such as its average over rows or a slope.

A sum's variance costs the square of its rows. So under each θ, a long sum takes two independent
samples of them, whose covariance estimates that variance without bias. The samples move on with θ.
They also give the change in the mean from one θ, under which all rows are added up.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from posterity.core.errors import InputError
from posterity.distributions.gaussian import covariance_root
from posterity.models.gaussian_process.dense import MOST_ROWS
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import tracked

_MOST_THETAS, _LEAST_THETAS = 500, 25
_ROWS_PER_PIECE, _LEAST_SAMPLE = 400, 200
_WORK_PER_DRAW, _WORK_PER_PIECE = 2e4, 3e4  # in evaluations of the kernel
_STRIDES = np.array([[0.7548776662], [0.5698402910]])  # their multiples fill a square evenly


def function_sums(
    solver: Solver,
    thetas: Array,
    x: Array,
    factors: Any,
    draws: int,
    rng: np.random.Generator,
    jointly: bool,
    origins: Array | None,
) -> Array:
    """(draws, sums): `factors` @ f(x), or f(x) itself if they are None.

    Each θ needs a factorisation, so several draws share one.
    """
    factors = sparse.eye_array(len(x), format="csc") if factors is None else factors
    if (count := factors.shape[0]) > MOST_ROWS:
        raise InputError(
            f"A Gaussian process gives joint draws at up to {MOST_ROWS:,} rows. Pass fewer, or "
            "average them with po.means."
        )
    if not count:
        return np.empty((draws, 0))
    origins = np.arange(len(x)) if origins is None else origins
    by_sum, pieces = factors.tocsr(), []
    for at in blocks(count, count if jointly else _ROWS_PER_PIECE * count // len(x)):
        read = np.unique((own := by_sum[at]).indices)
        pieces.append(_Piece(x[read], own[:, read].tocsc(), origins[read]))
    work = solver.order**3 / 600 + sum(piece.work(solver) for piece in pieces)
    affordable = np.clip(_WORK_PER_DRAW * draws / work, _LEAST_THETAS, _MOST_THETAS)
    wanted, is_sampled = int(min(affordable, draws)), any(each.is_sampled for each in pieces)
    thetas = thetas if thetas.size else thetas[:1]
    wanted = wanted if is_sampled else min(wanted, len(thetas))
    is_point, thetas = len(thetas) == 1, _spread_out(thetas, wanted)
    solver.guard(x, thetas)
    # Sums that are drawn apart share their normals, which keeps the edges of a band smooth.
    noise = np.array_split(rng.standard_normal((draws, count if jointly else 1)), wanted)
    usual = solver.condition(np.median(thetas, axis=0)) if is_sampled else None
    keys = rng.uniform(size=(2, origins.max() + 1))
    moments = list(parallel_map(lambda each: each.moments(usual, keys), pieces))

    def some(turn: int) -> Array:
        given, found = usual if usual and is_point else solver.condition(thetas[turn]), []
        for of in moments:
            mean, cov = of(given, turn)
            root = _root(cov).T if jointly else np.sqrt(cov.diagonal().clip(0))[None]
            found.append(mean + noise[turn] @ root)
        return np.hstack(found)

    parts = tracked("Conditioning on the data", parallel_map(some, range(wanted)), wanted)
    return np.asarray(np.vstack(list(parts)) + solver.mean * factors.sum(axis=1))


def _spread_out(thetas: Array, count: int) -> Array:
    """The middles of equal strata, along the direction in which the logs vary most."""
    if len(thetas) > count:
        logs = np.log(np.maximum(thetas, 1e-300))
        axis = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False).Vh[0]
        thetas = thetas[np.argsort(logs @ axis, stable=True)]
    return np.asarray(thetas[(2 * np.arange(count) + 1) * len(thetas) // (2 * count)])


class _Piece:
    """Sums that are drawn jointly. Each row is in one of them."""

    def __init__(self, x: Array, factors: Any, origins: Array) -> None:
        self._x, self._factors, self._origins = x, factors, origins
        self._sums, self._count = factors.indices, factors.shape[0]
        lengths = np.bincount(self._sums)
        self._size = max(_LEAST_SAMPLE, 4 * math.sqrt(lengths.max()))
        self._sampled_rows = int(np.minimum(lengths, self._size).sum())
        self.is_sampled = self._sampled_rows < 2 / 3 * len(x)

    def work(self, solver: Solver) -> float:
        rows = self._sampled_rows if self.is_sampled else len(self._x)
        own = solver.work_of_sums(rows) + self.is_sampled * rows * solver.order
        return float(own + self._count**3 / 30 + _WORK_PER_PIECE)

    def moments(
        self, usual: Conditioned | None, keys: Array
    ) -> Callable[[Conditioned, int], tuple[Array, Array]]:
        """The mean and covariance under a θ, at its turn. Each origin has two uniform `keys`."""
        if usual is None or not self.is_sampled:
            return lambda given, _: given.sums(self._x, self._factors)
        (each, variances), keys = usual.marginal(self._x), keys[:, self._origins]
        # A few rows far from the data may hold most of the variance. A row's copies go together.
        sds = np.sqrt(np.bincount(self._origins, variances))[self._origins]
        sizes = np.abs(self._factors.data) * (sds + sds.mean() + 1e-150)
        totals, total = np.bincount(self._sums, sizes)[self._sums], self._factors @ each
        chances = np.minimum(self._size * sizes / (totals + 1e-300), 1)

        def sample(marks: Array) -> tuple[Array, Any]:
            """The marked rows, and their factors, which keep the size of each sum."""
            at = np.flatnonzero(marks)
            sums = self._sums[at]
            weights = totals[at] / np.bincount(sums, sizes[at] / chances[at])[sums] / chances[at]
            cells = weights * self._factors.data[at], sums, np.arange(len(at) + 1)
            return at, sparse.csc_array(cells, (self._count, len(at)))

        def estimates(given: Conditioned, turn: int) -> tuple[Array, Array]:
            moved = keys + turn * _STRIDES
            samples = list(map(sample, moved - np.floor(moved) < chances))
            means, cov = given.between(*((self._x[at], add) for at, add in samples))
            changes = means - [add @ each[at] for at, add in samples]
            return total + changes.mean(axis=0), (cov + cov.T) / 2

        return estimates


def _root(cov: Array) -> Array:
    """For many rows, Cholesky's is ten times as fast. Its jitter adds 1e-4 of an sd."""
    if len(cov) > _ROWS_PER_PIECE:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(cov + 1e-8 * np.diag(cov.diagonal()))
    return covariance_root(cov)
