"""The logistic likelihood at many nearby points, as a Taylor series with a bound on its error.

With thousands of rows, no posterior draw moves a logit far, and a few multiplications replace
each row's exponential. The terms up to the square hold nearly all of the value. The later ones sum
to a fraction of a nat, so single precision leaves them right to about 10⁻⁷.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from posterity.core.data import Passes
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.numerics.threads import blocks, parallel_map

_TOLERANCE = 1e-3  # on the bound, in nats. The error itself is about a hundredth of the bound
_DEGREE = 8
_LEAST_POINTS = 500
_ROWS_PER_TASK, _ROWS_AT_ONCE, _POINTS_AT_ONCE = 5000, 256, 1024


@cache
def _terms() -> tuple[Array, float]:
    """The coefficients of log s(m + d) in d, as polynomials in s(−m), and a bound on the next."""
    terms = [Polynomial([0, 1])]
    for k in range(2, _DEGREE + 2):
        terms.append(terms[-1].deriv() * Polynomial([0, -1, 1]) / k)
    table = np.array([np.pad(term.coef, (0, _DEGREE - term.degree())) for term in terms[:-1]])
    return table, float(np.abs(terms[-1](np.linspace(0, 1, 1001))).max())


def shortcut(passes: Passes, statistics: Statistics) -> Callable[[Array], Array]:
    def values(thetas: Array) -> Array:
        nothing = np.full(len(thetas), np.nan)
        if len(thetas) < max(_LEAST_POINTS, thetas.shape[1]):
            return nothing
        centre = thetas.mean(axis=0)
        # In whitened coordinates, single precision loses nothing to cancellation.
        z, root = np.linalg.qr(thetas - centre)
        mean_square = ((statistics.stand_in_rows[:, : len(centre)] @ root.T) ** 2).sum() / len(
            thetas
        )
        eighth_powers = 105 * mean_square**4 / statistics.count**3  # if the moves are Gaussian
        if not eighth_powers * _terms()[1] < _TOLERANCE / 10:
            return nothing
        scale = math.sqrt(len(thetas))
        work = partial(_on_rows, centre, root.T / scale, z * scale)
        found, bound = passes(work, operator.add)
        return np.where(bound < _TOLERANCE, found, np.nan)

    return values


def _on_rows(centre: Array, axes: Array, z: Array, rows: Rows) -> Array:
    """(2, S): the values at centre + axes·z, and the bounds."""
    tasks = map(rows.take, blocks(len(rows), _ROWS_PER_TASK))
    parts = parallel_map(partial(_series, centre, axes, z), tasks)
    return sum(parts, np.zeros((2, len(z))))


def _series(centre: Array, axes: Array, z: Array, rows: Rows) -> Array:
    (table, next_term), x, signs = _terms(), rows.x, 2 * rows.response - 1
    weights = rows.weighted(np.ones(len(rows)))
    margins, moves = signs * (x @ centre + rows.offset), signs[:, None] * (x @ axes)
    terms = table @ np.vander(special.expit(-margins), _DEGREE + 1, increasing=True).T * weights
    found = np.zeros((2, len(z)))
    found[0] = weights @ special.log_expit(margins) + z @ (terms[0] @ moves)
    found[0] += np.vecdot(z @ (moves.T * terms[1] @ moves), z)

    later = np.vstack([terms[2:], weights, np.ones(len(x))]).astype(np.float32)
    moves = moves.astype(np.float32)
    for points in blocks(len(z), _POINTS_AT_ONCE):
        single = np.array(z[points].T, np.float32, order="C")
        buffers = np.empty((2, _ROWS_AT_ONCE, single.shape[1]), np.float32)
        sums = np.empty((len(later), single.shape[1]), np.float32)
        for at in blocks(len(x), _ROWS_AT_ONCE):
            d, power = buffers[:, : at.stop - at.start]
            np.square(np.matmul(moves[at], single, out=d), out=power)
            for k in range(len(later) - 2):
                power *= d
                np.matmul(later[k, at], power, out=sums[k])
            np.matmul(later[-2:, at], power, out=sums[-2:])
            found[0, points] += sums[:-2].sum(axis=0)
            # Lagrange's remainder, with Σ w·|d|⁹ ≤ Σ w·d⁸ · (Σ d⁸)^⅛.
            found[1, points] += next_term * sums[-2] * np.sqrt(np.sqrt(np.sqrt(sums[-1])))
    return found
