"""The logistic likelihood as passes over rows that are not in memory."""

from functools import lru_cache, partial
from typing import NoReturn

import numpy as np

from posterity.core.data import Passes
from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.densities.tuned import Likelihood
from posterity.models.common.least_squares import column_lengths
from posterity.models.regression import logistic_density as in_memory
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.numerics.threads import blocks, parallel_map

_POINTS_PER_TASK = 256
_NUDGE = 1e-10  # keeps the whitening invertible where columns depend on one another


def likelihood(passes: Passes, statistics: Statistics) -> Likelihood:
    """One pass gives the value, gradient and Hessian at a point, or the values at many."""
    columns = statistics.stand_in_rows[:, :-1]
    root = np.linalg.qr(np.vstack([columns, np.diag(_NUDGE * column_lengths(columns))]), mode="r")
    whitener = np.linalg.inv(root)

    @lru_cache(maxsize=2)
    def at(theta: bytes) -> Array:
        return passes(partial(_derivatives, np.frombuffer(theta), whitener), np.add)

    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        found = at(theta.tobytes())
        return float(found[0]), found[1 : 1 + len(theta)]

    def hessian(theta: Array, directions: Array) -> Array:
        change = root @ directions
        return np.asarray(
            change.T @ at(theta.tobytes())[1 + len(theta) :].reshape(root.shape) @ change
        )

    def values(thetas: Array) -> Array:
        return passes(partial(_values, thetas), np.add)

    # The cost is that of a pass, however many points share it, so they are never cut into tasks.
    return Likelihood(1, _refuse, value_and_gradient, values, hessian)


def _derivatives(theta: Array, whitener: Array, rows: Rows) -> Array:
    if not len(rows.x):
        return np.zeros(1 + len(theta) + whitener.size)
    signed = in_memory.signed_weights(rows)
    value, gradient = in_memory.value_and_gradient(rows.x, signed, theta)
    return np.hstack([value, gradient, in_memory.hessian(rows.x, signed, theta, whitener).ravel()])


def _values(thetas: Array, rows: Rows) -> Array:
    work = partial(in_memory.values, rows.x, in_memory.signed_weights(rows))
    tasks = [thetas[some] for some in blocks(len(thetas), _POINTS_PER_TASK)]
    return np.concatenate(list(parallel_map(work, tasks)))


def _refuse() -> NoReturn:
    raise InputError(
        "NUTS and ADVI would need thousands of passes over a streamed table, and auto turns to "
        "NUTS if importance sampling fails. Use method 'importance', 'laplace' or 'map', or fit "
        "po.read_table(path) (--no-stream)."
    )
