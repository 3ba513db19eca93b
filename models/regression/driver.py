"""The one compiled function that serves every regression.

It calls the terms and the family by their addresses, so each is compiled once, whatever it is
combined with. Rows pass through all of them a tile at a time, while they are in the cache.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import types

from posterity.core.rows import Rows
from posterity.densities.native import compiled
from posterity.densities.tuned import CompiledLikelihood
from posterity.models.regression.family import Family
from posterity.models.regression.term import Steps
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.jit import (
    MATRIX,
    VECTOR,
    addresses,
    borrowed,
    caller,
    jit,
    matrix_at,
    vector_at,
)
from posterity.numerics.vectorised import TILE

_FAMILY = types.float64(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
_STEP = types.float64(VECTOR, VECTOR, MATRIX, VECTOR, types.int64, VECTOR)
_call_family, _call_step = caller(_FAMILY), caller(_STEP)

# The table's first row has the family's address. Each term then has these rows.
_ADDRESSES, _PLACE, _X, _SETTINGS, _ROWS_PER_TERM = range(5)
_FORWARD, _BACKWARD = range(2)


def assembled(
    family: Family, terms: Sequence[tuple[Steps, int]], rows: Rows, constant: float
) -> CompiledLikelihood:
    """Each term comes with its number of parameters. In θ they follow the family's."""
    table: list[tuple[int, ...]] = [(compiled(family.compiled(rows), _FAMILY).address, 0, 0)]
    start, arrays = len(family.priors), []
    for steps, size in terms:
        functions = (steps.forward, steps.backward)
        own = [np.ascontiguousarray(array, dtype=float) for array in (steps.x, steps.settings)]
        table.append((*(compiled(f, _STEP).address if f else 0 for f in functions), 0))
        table += [(start, start := start + size, 0), *addresses(own)]
        arrays += own
    known = [each if isinstance(each, float) else math.nan for each in family.settings.values()]
    return CompiledLikelihood(
        _log_likelihood,
        np.vstack([rows.response, rows.weighted(np.ones(len(rows)))]),
        np.array([*known, constant + family.constant(rows)]),
        np.array(table, dtype=np.int64).ravel().view(float),
        keep_alive=arrays,
    )


def by_rows(family: Family, rows: Rows, eta: Array, free: Parameters) -> tuple[float, Array]:
    """The log-likelihood at this η and one draw of the parameters, and its slope in each η."""
    parameters = [free[name][0] if name in free else v for name, v in family.settings.items()]
    address, slopes = compiled(family.compiled(rows), _FAMILY).address, np.array(eta, dtype=float)
    given = rows.response, rows.weighted(np.ones(len(rows))), parameters
    total = _over_tiles(address, slopes, *(np.array(each, dtype=float) for each in given))
    return total + family.constant(rows), slopes


@jit
def _over_tiles(address: int, eta: Array, y: Array, weights: Array, parameters: Array) -> float:
    total, gradient = 0.0, np.zeros(len(parameters))
    for first in range(0, len(y), TILE):
        at = slice(first, first + TILE)
        total += _call_family(address, (eta[at], y[at], weights[at], parameters, gradient))
    return total


def _log_likelihood(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` holds the response and the weights. `y` has the family's parameters, with NaN for those
    in θ, and then a constant. `settings` holds the integers of the table.
    """
    table = settings.view(np.int64).reshape(-1, 3)
    count, inferred = len(y) - 1, 0
    memory = np.zeros(2 * count + TILE + 8)
    work, theta, gradient = borrowed(memory), borrowed(theta), borrowed(gradient)
    by_parameter, parameters = work[:count], work[count : 2 * count]
    start = 2 * count + -(np.int64(memory.ctypes.data) // 8 + 2 * count) % 8  # of a cache line
    eta = work[start : start + TILE]
    for i in range(count):
        parameters[i] = theta[inferred] if math.isnan(y[i]) else y[i]
        inferred += math.isnan(y[i])

    total: float = y[count]
    for first in range(0, x.shape[1], TILE):
        last = min(first + TILE, x.shape[1])
        for n in range(TILE):
            eta[n] = 0.0
        _step_terms(table, _FORWARD, theta, gradient, first // TILE, eta)
        rows = eta[: last - first], x[0, first:last], x[1, first:last]
        total += _call_family(table[0, 0], (rows[0], rows[1], rows[2], parameters, by_parameter))
        for n in range(last - first, TILE):  # the padding of the last tile
            eta[n] = 0.0
        _step_terms(table, _BACKWARD, theta, gradient, first // TILE, eta)

    inferred = 0
    for i in range(count):
        if math.isnan(y[i]):
            gradient[inferred] += memory[i]  # not its view, so that numba frees it only now
            inferred += 1
    return total


@jit
def _step_terms(
    table: Array, direction: int, theta: Array, gradient: Array, tile: int, eta: Array
) -> None:
    for term in range(1, len(table), _ROWS_PER_TERM):
        address = table[term + _ADDRESSES, direction]
        if address:
            start, stop = table[term + _PLACE, 0], table[term + _PLACE, 1]
            x, settings = matrix_at(table, term + _X), vector_at(table, term + _SETTINGS)
            _call_step(address, (theta[start:stop], gradient[start:stop], x, settings, tile, eta))
