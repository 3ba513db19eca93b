"""Joint draws of weighted sums of the function, such as its average over rows or a slope."""

import contextlib
from typing import Any

import numpy as np
from scipy import sparse

from posterity.core.errors import InputError
from posterity.distributions.gaussian import covariance_root
from posterity.models.gaussian_process.dense import MOST_ROWS
from posterity.models.gaussian_process.solver import Solver
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import tracked

_MOST_THETAS, _LEAST_THETAS = 500, 25
_ROWS_PER_PIECE = 400
_WORK_PER_DRAW = 1e5  # in evaluations of the kernel


def function_sums(
    solver: Solver,
    thetas: Array,
    x: Array,
    factors: Any,
    draws: int,
    rng: np.random.Generator,
    jointly: bool,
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
    by_sum, pieces = factors.tocsr(), []  # a covariance costs the square of its rows
    for at in blocks(count, count if jointly else _ROWS_PER_PIECE * count // len(x)):
        read = np.unique((own := by_sum[at]).indices)
        pieces.append((at, x[read], own[:, read].tocsc()))
    work = solver.order**3 / 600
    work += sum(solver.work_of_sums(len(own)) + add.shape[0] ** 3 / 30 for _, own, add in pieces)
    affordable = np.clip(_WORK_PER_DRAW * draws / work, _LEAST_THETAS, _MOST_THETAS)
    wanted = int(min(affordable, len(thetas), draws))
    thetas = thetas[np.arange(wanted) * len(thetas) // wanted if thetas.size else [0]]
    solver.guard(x, thetas)

    def some(task: tuple[Array, Array]) -> Array:
        given, found = solver.condition(task[0]), []
        for at, own, add in pieces:
            mean, cov = given.sums(own, add)
            found.append(mean + task[1][:, at] @ _root(cov).T)
        return np.hstack(found)

    noise = np.array_split(rng.standard_normal((draws, count)), len(thetas))
    parts = parallel_map(some, zip(thetas, noise, strict=True))
    found = np.vstack(list(tracked("Conditioning on the data", parts, len(thetas))))
    return np.asarray(found + solver.mean * factors.sum(axis=1))


def _root(cov: Array) -> Array:
    """For many rows, Cholesky's is ten times as fast. Its jitter adds 1e-4 of an sd."""
    if len(cov) > _ROWS_PER_PIECE:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(cov + 1e-8 * np.diag(cov.diagonal()))
    return covariance_root(cov)
