"""The compiled wrapper for whatever differs between rows: parameters, censoring, extra zeros.

It hands the family one row at a time, so no family needs to know of any of them.
"""

import math
from typing import Any

import numpy as np
from numba import types

from posterity.core.rows import Rows
from posterity.densities.native import compiled
from posterity.models.regression.families.parts.censoring import is_censored
from posterity.models.regression.families.parts.inflation import ZERO_INFLATION
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.jit import MATRIX, VECTOR, borrowed, caller
from posterity.numerics.vectorised import TILE, softplus
from posterity.priors.base import Support

FAMILY = types.float64(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
WRAPPER = types.float64(VECTOR, VECTOR, MATRIX, types.int64, VECTOR, VECTOR)
_TAIL = types.float64(types.float64, types.float64, types.float64, VECTOR, VECTOR)
call_family, _call_tail = caller(FAMILY), caller(_TAIL)

# A plan is these integers, then for each parameter that varies: its place, its kind, its source.
_FAMILY, _TAIL_ADDRESS, _ZERO, _VARYING = range(4)
_ZEROS = types.float64(VECTOR, VECTOR, VECTOR)
_call_zeros = caller(_ZEROS)
_COLUMN, _POSITIVE = int(Support.REAL), int(Support.POSITIVE)
_FACTOR = -1  # a kind that multiplies the parameter, whatever else sets it
_SIDES, _FIRST_COLUMN = 2, 3  # among the rows of `x`, after the response and the weights


def factors(family: Family, rows: Rows) -> dict[str, Array]:
    """By parameter, what the rows' precision weights multiply it by."""
    if rows.precisions is None:
        return {}
    powers, names = family.precision_powers, family.parameters.settings
    return {name: rows.precisions ** powers[name] for name in names if name in powers}


def plan(family: Family, rows: Rows, names: list[str]) -> tuple[Any, list[int]] | None:
    """A wrapper and its plan, for parameters with these `names`. None if the family needs none."""
    formulas, columns = family.parameters.formulas, family.parameters.columns
    varying: list[tuple[int, int, int]] = []
    varying += [(names.index(n), family.supports[n], i) for i, n in enumerate(formulas, 1)]
    varying += [(names.index(n), _COLUMN, i) for i, n in enumerate(columns, _FIRST_COLUMN)]
    scaled = enumerate(factors(family, rows), _FIRST_COLUMN + len(columns))
    varying += [(names.index(name), _FACTOR, i) for i, name in scaled]
    zero = names.index(ZERO_INFLATION) if ZERO_INFLATION in names else -1
    tail = type(family).log_tail if is_censored(family) else None
    if not (varying or tail or zero >= 0):
        return None
    own = compiled(family.compiled(rows), FAMILY).address
    log_zeros = getattr(family, "log_zeros", None)
    if log_zeros and all(place == zero for place, _, _ in varying):
        return _by_tiles, [own, compiled(log_zeros, _ZEROS).address, zero, len(varying)]
    steps = [own, compiled(tail, _TAIL).address if tail else 0, zero]
    return _by_rows, steps + np.ravel(varying).tolist()


def _by_tiles(
    bits: Array, eta: Array, x: Array, first: int, shared: Array, gradient: Array
) -> float:
    """For extra zeros alone. A zero's weight is split by the chance that it is an extra one."""
    use_widest_vectors()
    steps, count, total, by_logit = bits.view(np.int64), min(TILE, x.shape[1] - first), 0.0, 0.0
    memory, share = np.empty(2 * TILE), shared[steps[_ZERO]]
    work, y = borrowed(memory), x[0, first : first + count]
    weights, logits = work[:count], eta[TILE:] if steps[_VARYING] else work[TILE:]
    for n in range(0 if steps[_VARYING] else count):
        logits[n] = math.log(share / (1 - share))
    _call_zeros(steps[_TAIL_ADDRESS], (eta[:count], shared, weights))
    for n in range(count):
        log_zero, is_zero, weight = max(weights[n], -1e10), y[n] == 0, x[1, first + n]
        (unless, chance), (either, counted) = softplus(logits[n]), softplus(log_zero - logits[n])
        total += weight * (is_zero * (logits[n] + either - counted * log_zero) - unless)
        weights[n] = weight * (1 - is_zero + is_zero * counted)
        logits[n] = weight * (is_zero * (1 - counted) - chance)
        by_logit += logits[n]
    total += call_family(steps[_FAMILY], (eta[:count], y, weights, shared, gradient))
    if not steps[_VARYING]:
        gradient[steps[_ZERO]] += by_logit / (share * (1 - share))
    return float(total + 0 * memory[0])  # so that numba frees it only now


@jitable
def _inflated(value: float, y: float, share: float, place: int, slopes: Array) -> float:
    """With an extra zero of probability `share`, which has this `place` among the slopes."""
    counted = value + math.log1p(-share)
    if y > 0:
        slopes[place] = -1 / (1 - share)
        return counted
    either = math.log(share + math.exp(counted)) if share > 0 else counted
    chance = math.exp(counted - either)  # that this zero is no extra one
    for i in range(len(slopes)):
        slopes[i] = chance * slopes[i] if chance > 0 else 0.0
    slopes[place] = -math.expm1(value) * math.exp(-either)
    return either


def _by_rows(
    bits: Array, eta: Array, x: Array, first: int, shared: Array, gradient: Array
) -> float:
    """As a family's function, for the tile at `first`. `eta` has a tile for each predictor."""
    steps, count, total = bits.view(np.int64), len(shared), 0.0
    memory = np.empty(2 * count + 4)
    work = borrowed(memory)
    parameters, slopes = work[:count], work[count : 2 * count + 1]
    own_eta, y, one = work[-3:-2], work[-2:-1], work[-1:]
    for n in range(min(TILE, x.shape[1] - first)):
        for i in range(count):
            parameters[i] = shared[i]
        for at in range(_VARYING, len(steps), 3):
            if steps[at + 1] == _COLUMN:
                parameters[steps[at]] = x[steps[at + 2], first + n]
            elif steps[at + 1] == _FACTOR:
                parameters[steps[at]] *= x[steps[at + 2], first + n]
            elif steps[at + 1] == _POSITIVE:
                parameters[steps[at]] = math.exp(eta[steps[at + 2] * TILE + n])
            else:
                parameters[steps[at]] = 1 / (1 + math.exp(-eta[steps[at + 2] * TILE + n]))
        for i in range(count + 1):
            slopes[i] = 0.0
        own_eta[0], y[0], one[0] = eta[n], x[0, first + n], 1.0
        side = x[_SIDES, first + n]
        if side:
            value = _call_tail(steps[_TAIL_ADDRESS], (eta[n], y[0], side, parameters, slopes))
        else:
            value = call_family(steps[_FAMILY], (own_eta, y, one, parameters, slopes))
            slopes[count] = own_eta[0]
        if steps[_ZERO] >= 0:
            value = _inflated(value, y[0], parameters[steps[_ZERO]], steps[_ZERO], slopes)
        weight = x[1, first + n]
        total += weight * value
        eta[n] = weight * slopes[count]
        for at in range(_VARYING, len(steps), 3):
            if steps[at + 1] == _FACTOR:
                slopes[steps[at]] *= x[steps[at + 2], first + n]
            elif steps[at + 1] != _COLUMN:
                own = parameters[steps[at]]
                change = own if steps[at + 1] == _POSITIVE else own * (1 - own)
                eta[steps[at + 2] * TILE + n] = weight * slopes[steps[at]] * change
        for i in range(count):
            gradient[i] += weight * slopes[i]
    return float(total + 0 * memory[-1])  # so that numba frees it only now
