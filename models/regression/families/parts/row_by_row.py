"""The compiled wrapper for whatever differs between rows: parameters, censoring, zeros.

It hands the family one row at a time, so no family needs to know of any of them.
"""

import math
from typing import Any

import numpy as np
from numba import types

from posterity.core.rows import Rows
from posterity.densities.native import compiled
from posterity.models.regression.families.parts.censoring import is_censored
from posterity.models.regression.families.parts.hurdles import atoms_of, trials_of
from posterity.models.regression.families.parts.inflation import ZERO_INFLATION, is_truncated
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.jit import MATRIX, VECTOR, borrowed, caller
from posterity.numerics.vectorised import TILE, softplus
from posterity.priors.base import Support

FAMILY = types.float64(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
WRAPPER = types.float64(VECTOR, VECTOR, MATRIX, types.int64, VECTOR, VECTOR)
_TAIL = types.float64(types.float64, types.float64, types.float64, VECTOR, VECTOR)
call_family, call_wrapper, _call_tail = caller(FAMILY), caller(WRAPPER), caller(_TAIL)

# A plan is these integers, then for each parameter that varies: its place, its kind, its source.
_FAMILY, _TAIL_ADDRESS, _ZERO, _TRUNCATION, _VARYING = range(5)
# Hurdles go before it: the rows' wrapper, their number, and each one's place and source.
_INNER, _HURDLES, _FIRST_HURDLE = range(3)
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


def columns(family: Family, rows: Rows) -> list[Array]:
    """The rows of `x` that follow the sides."""
    known = (rows.named[name] for name in family.parameters.columns)
    trials = (rows.weighted(1.0 * at) for _, *both in trials_of(family, rows) for at in both)
    return [*known, *factors(family, rows).values(), *trials]


def plan(family: Family, rows: Rows, names: list[str]) -> tuple[Any, list[int]] | None:
    """A wrapper and its plan, for parameters with these `names`. None if the family needs none."""
    known, atoms = family.parameters.columns, atoms_of(family)
    sources = {name: i for i, name in enumerate(family.parameters.formulas, 1)}
    varying: list[tuple[int, int, int]] = []
    varying += [(names.index(n), family.supports[n], sources[n]) for n in sources if n not in atoms]
    varying += [(names.index(n), _COLUMN, i) for i, n in enumerate(known, _FIRST_COLUMN)]
    scaled = enumerate(factors(family, rows), _FIRST_COLUMN + len(known))
    varying += [(names.index(name), _FACTOR, i) for i, name in scaled]
    zero = names.index(ZERO_INFLATION) if ZERO_INFLATION in names else -1
    tail = type(family).log_tail if is_censored(family) else None
    if not (varying or tail or zero >= 0 or atoms or is_truncated(family)):
        return None
    own = compiled(family.compiled(rows), FAMILY).address
    log_zeros: Any = getattr(family, "log_zeros", None)
    if log_zeros and zero >= 0 and all(place == zero for place, _, _ in varying):
        return _by_tiles, [own, compiled(log_zeros, _ZEROS).address, zero, 0, len(varying)]
    truncation = compiled(log_zeros, _ZEROS).address if is_truncated(family) else 0
    steps = [own, compiled(tail, _TAIL).address if tail else 0, zero, truncation]
    steps += np.ravel(varying).tolist()
    if not (atoms or (truncation and not varying)):
        return _by_rows, steps
    hurdles = [each for name in atoms for each in (names.index(name), sources.get(name, 0))]
    inner = compiled(_by_rows, WRAPPER).address if varying else 0
    return _with_hurdles, [inner, len(atoms), *hurdles, *steps]


@jitable
def _truncated(
    steps: Array, eta: Array, y: Array, weights: Array, own: Array, gradient: Array, work: Array
) -> float:
    """As a family's function, given y > 0. `work` has three places for each row.

    The slopes of −log(1 − p(0)) are those of a zero whose weight is the odds of a zero.
    """
    count, total = len(y), 0.0
    again, zeros, odds = work[:count], work[count : 2 * count], work[2 * count : 3 * count]
    _call_zeros(steps[_TRUNCATION], (eta, own, odds))
    for n in range(count):
        rest = -math.expm1(odds[n]) if weights[n] else 1.0
        total -= weights[n] * math.log(rest)
        again[n], zeros[n], odds[n] = eta[n], 0.0, weights[n] * (1 - rest) / rest
    total += call_family(steps[_FAMILY], (eta, y, weights, own, gradient))
    call_family(steps[_FAMILY], (again, zeros, odds, own, gradient))
    for n in range(count):
        eta[n] += again[n]
    return total if total < math.inf else math.nan  # the rate underflowed


def _with_hurdles(
    bits: Array, eta: Array, x: Array, first: int, shared: Array, gradient: Array
) -> float:
    """The rows past the hurdles, which alone have a weight, then a Bernoulli for each hurdle."""
    use_widest_vectors()
    steps, count, total = bits.view(np.int64), min(TILE, x.shape[1] - first), 0.0
    memory, start, has_rows = np.empty(3 * TILE), _FIRST_HURDLE + 2 * steps[_HURDLES], False
    work, y, weights = borrowed(memory), x[0, first : first + count], x[1, first : first + count]
    for n in range(count):
        eta[n] = eta[n] if weights[n] else 0.0  # no row holds it there, so it might overflow
        has_rows |= weights[n] > 0
    if steps[_INNER]:
        total = call_wrapper(steps[_INNER], (bits[start:], eta, x, first, shared, gradient))
    elif has_rows and steps[start + _TRUNCATION]:
        total = _truncated(steps[start:], eta[:count], y, weights, shared, gradient, work)
    elif has_rows:
        total = call_family(steps[start + _FAMILY], (eta[:count], y, weights, shared, gradient))
    for at in range(_FIRST_HURDLE, start, 2):
        place, source, row, by_logit = steps[at], steps[at + 1], len(x) + at - start, 0.0
        logits, share = eta[source * TILE :] if source else work, shared[place]
        for n in range(0 if source else count):
            logits[n] = math.log(share / (1 - share))
        for n in range(count):
            reach, stop = x[row, first + n], x[row + 1, first + n]
            unless, chance = softplus(logits[n])
            total += stop * logits[n] - reach * unless
            logits[n] = stop - reach * chance
            by_logit += logits[n]
        if not source:
            gradient[place] += by_logit / (share * (1 - share))
    memory[0] = total
    return float(memory[0])  # so that numba frees it only now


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
    memory = np.empty(2 * count + 7)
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
        if not x[1, first + n]:
            value = 0.0
        elif side:
            value = _call_tail(steps[_TAIL_ADDRESS], (eta[n], y[0], side, parameters, slopes))
        else:
            if steps[_TRUNCATION]:
                value = _truncated(steps, own_eta, y, one, parameters, slopes, work[-6:-3])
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
