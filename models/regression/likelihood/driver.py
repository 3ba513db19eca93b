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
from posterity.models.regression.families.parts import row_by_row
from posterity.models.regression.families.parts.censoring import censoring_of
from posterity.models.regression.families.parts.hurdles import muted
from posterity.models.regression.families.parts.row_by_row import (
    FAMILY,
    WRAPPER,
    call_family,
    call_wrapper,
)
from posterity.models.regression.family import Family
from posterity.models.regression.term import Steps
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import jitable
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

_STEP = types.float64(VECTOR, VECTOR, MATRIX, VECTOR, types.int64, VECTOR)
_call_step = caller(_STEP)

# The table has the address of the family or its wrapper with the number of predictors, and the
# wrapper's plan. Each term then has the other rows.
_FAMILY, _PLAN, _FIRST_TERM = range(3)
_ADDRESSES, _PLACE, _X, _SETTINGS, _ROWS_PER_TERM = range(5)
_FORWARD, _BACKWARD = range(2)


class CompiledFamily:
    """A family with its rows. Its `predictors` come first, then those of parameters' formulas."""

    def __init__(self, family: Family, rows: Rows, predictors: int = 1) -> None:
        own, self.predictors = family.parameters, predictors
        self._priors, sizes = own.priors, {block.name: len(block.priors) for block in own.blocks}
        self.inferred = sum(sizes.values())
        names = [name for name in own.settings | family.known for _ in range(sizes.get(name, 1))]
        numbers = own.numbers | dict.fromkeys(sizes, math.nan)
        self.parameters = np.array([numbers.get(name, 0.0) for name in names])
        """NaN for those in θ."""

        further, rows = row_by_row.columns(family, rows), muted(family, rows)
        y, sides = rows.response, np.zeros(len(rows))
        if censoring := censoring_of(family, rows):
            y, sides = censoring.values(y), censoring.sides(y)
        self.constant = family.constant(rows)
        if family.takes_logs:
            y = np.log(y)
            self.constant -= float(rows.total(y * (sides == 0)))
        inputs = family.tile_inputs(rows)
        plan = None if inputs else row_by_row.plan(family, rows, names)
        further = [sides, *further] if plan else []
        self.plan = np.array(plan[1] if plan else [], dtype=np.int64).view(float)
        function = (plan[0], WRAPPER) if plan else (family.compiled(rows), FAMILY)
        if inputs:
            (self.plan, further), function = inputs, (family.compiled(rows), WRAPPER)
        self.x = np.vstack([y, rows.weighted(np.ones(len(rows))), *further])
        first = compiled(*function).address, predictors + len(own.formulas), 0
        self.table = [first, *addresses([self.plan])]

    def at(self, etas: Array, free: Parameters) -> tuple[float, Array]:
        """The log-likelihood at `etas` (predictors, N) and one draw, and its slope in each."""
        parameters, slopes = self.parameters.copy(), np.array(etas, dtype=float, order="C")
        own = (free[name].ravel() for name in self._priors)
        parameters[np.isnan(parameters)] = np.concatenate([[], *own])
        total = _over_tiles(np.array(self.table, dtype=np.int64), slopes, self.x, parameters)
        return total + self.constant, slopes


def assembled(
    own: CompiledFamily, terms: Sequence[tuple[Steps, int, int]], constant: float
) -> CompiledLikelihood:
    """Each term comes with its size and its first predictor. In θ they follow the family's."""
    table, start, arrays = list(own.table), own.inferred, [own.plan]
    for steps, size, predictor in terms:
        functions = (steps.forward, steps.backward)
        data = [np.ascontiguousarray(array, dtype=float) for array in (steps.x, steps.settings)]
        table.append((*(compiled(f, _STEP).address if f else 0 for f in functions), 0))
        place = start, (start := start + size), predictor
        table += [place, *addresses(data)]
        arrays += data
    return CompiledLikelihood(
        _log_likelihood,
        own.x,
        np.append(own.parameters, constant + own.constant),
        np.array(table, dtype=np.int64).ravel().view(float),
        keep_alive=arrays,
    )


@jit
def _over_tiles(table: Array, etas: Array, x: Array, parameters: Array) -> float:
    total, gradient, eta = 0.0, np.zeros(len(parameters)), np.zeros(len(etas) * TILE)
    for first in range(0, x.shape[1], TILE):
        count = min(TILE, x.shape[1] - first)
        for k in range(len(etas)):
            for n in range(count):
                eta[k * TILE + n] = etas[k, first + n]
        total += _on_tile(table, eta, x, first, parameters, gradient)
        for k in range(len(etas)):
            for n in range(count):
                etas[k, first + n] = eta[k * TILE + n]
    return total


def _log_likelihood(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` is that of `CompiledFamily`. `y` has its parameters, and then a constant.

    `settings` holds the integers of the table.
    """
    table = settings.view(np.int64).reshape(-1, 3)
    count, inferred, predictors = len(y) - 1, 0, table[_FAMILY, 1]
    memory = np.zeros(2 * count + predictors * TILE + 8)
    work, theta, gradient = borrowed(memory), borrowed(theta), borrowed(gradient)
    by_parameter, parameters = work[:count], work[count : 2 * count]
    start = 2 * count + -(np.int64(memory.ctypes.data) // 8 + 2 * count) % 8  # of a cache line
    eta = work[start : start + predictors * TILE]
    for i in range(count):
        parameters[i] = theta[inferred] if math.isnan(y[i]) else y[i]
        inferred += math.isnan(y[i])

    total: float = y[count]
    for first in range(0, x.shape[1], TILE):
        for n in range(len(eta)):
            eta[n] = 0.0
        _step_terms(table, _FORWARD, theta, gradient, first // TILE, eta)
        total += _on_tile(table, eta, x, first, parameters, by_parameter)
        for n in range(x.shape[1] - first, TILE):  # the padding of the last tile
            for k in range(predictors):
                eta[k * TILE + n] = 0.0
        _step_terms(table, _BACKWARD, theta, gradient, first // TILE, eta)

    inferred = 0
    for i in range(count):
        if math.isnan(y[i]):
            gradient[inferred] += memory[i]  # not its view, so that numba frees it only now
            inferred += 1
    return total


@jitable
def _on_tile(
    table: Array, eta: Array, x: Array, first: int, parameters: Array, gradient: Array
) -> float:
    address, last = table[_FAMILY, 0], min(first + TILE, x.shape[1])
    if table[_PLAN, 1]:
        plan = vector_at(table, _PLAN)
        return float(call_wrapper(address, (plan, eta, x, first, parameters, gradient)))
    rows = eta[: len(eta) - TILE + last - first], x[0, first:last], x[1, first:last]
    return float(call_family(address, (rows[0], rows[1], rows[2], parameters, gradient)))


@jitable
def _step_terms(
    table: Array, direction: int, theta: Array, gradient: Array, tile: int, eta: Array
) -> None:
    for term in range(_FIRST_TERM, len(table), _ROWS_PER_TERM):
        address = table[term + _ADDRESSES, direction]
        if address:
            start, stop = table[term + _PLACE, 0], table[term + _PLACE, 1]
            x, settings = matrix_at(table, term + _X), vector_at(table, term + _SETTINGS)
            own = eta[table[term + _PLACE, 2] * TILE :]
            _call_step(address, (theta[start:stop], gradient[start:stop], x, settings, tile, own))
