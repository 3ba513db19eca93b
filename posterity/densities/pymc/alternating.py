"""Compiled sweeps: NUTS on a model's continuous coordinates, then moves of its discrete ones.

The `header` is that of `native`, for a density that holds its own priors.
"""

import math
from typing import Any

import numpy as np

from posterity.densities import native
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import jit

PLACE, LOW, HIGH, REACH = range(4)
"""The columns of `elements`, which has a row for each discrete coordinate."""
FEW_VALUES, LEAST_MOVES = 8, 6
_DEPTH, _DIVERGENT, _ACCEPTANCE, _ANYWHERE = 10, 1000.0, 0.9, 0.25


@jit
def run_sweeps(
    header: Array,
    point: Array,
    scales: Array,
    elements: Array,
    step: float,
    tuned: int,
    thin: int,
    draws: Array,
    stumble: Array,
    rng: Any,
) -> tuple[float, int, int]:
    """Move `point`, and fill `draws`. It returns the step, the divergences and the gradients.

    The step is tuned unless `tuned`, the sweeps that have done so, is negative. `stumble` takes the
    point from which the last divergence set out.
    """
    gradient, divergences, leapfrogs = np.zeros(len(point)), 0, 0
    for sweep in range(len(draws) * thin):
        acceptance, count, diverged = _nuts(
            header, point, scales, step * (0.8 + 0.4 * rng.random()), rng
        )
        leapfrogs += count
        if diverged:
            divergences += 1
            _copy(point, stumble)
        if tuned >= 0:
            step *= math.exp(2 * (acceptance - _ACCEPTANCE) / (1 + tuned + sweep) ** 0.6)
        value = _evaluate(header, point, gradient)
        for _ in range(max(LEAST_MOVES // len(elements), 1)):
            for element in elements:
                value = _move_one(header, point, gradient, value, element, rng)
                other = elements[int(rng.random() * len(elements))]
                value = _move_two(header, point, gradient, value, element, other, rng)
        _copy(point, draws[sweep // thin])
    return step, divergences, leapfrogs


@jitable
def _evaluate(header: Array, point: Array, gradient: Array) -> float:
    """The value, or −∞ if there is none."""
    value: float = native.evaluate(header, point, gradient, point)
    return value if math.isfinite(value) else -math.inf


@jitable
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jitable
def _jump(reach: float, rng: Any) -> float:
    """Each scale up to `reach` is as likely, since the right one changes with the other values."""
    size = float(math.floor((reach + 1) ** rng.random()))
    return size if rng.random() < 0.5 else -size


@jitable
def _move_one(
    header: Array, point: Array, gradient: Array, value: float, element: Array, rng: Any
) -> float:
    """A draw from its conditional if it has few values, and otherwise a Metropolis step."""
    at, low, high = int(element[PLACE]), element[LOW], element[HIGH]
    old = kept = point[at]
    if high - low < FEW_VALUES:
        total = value
        for other in range(int(low), int(high) + 1):
            if other != old:
                point[at] = other
                found = _evaluate(header, point, gradient)
                total = np.logaddexp(total, found)
                if rng.random() < math.exp(found - total):
                    kept, value = point[at], found
    else:
        point[at] += _jump(element[REACH], rng)
        if high - low < math.inf and rng.random() < _ANYWHERE:
            point[at] = low + math.floor(rng.random() * (high - low + 1))
        if low <= point[at] <= high:
            found = _evaluate(header, point, gradient)
            if rng.random() < math.exp(found - value):
                kept, value = point[at], found
    point[at] = kept
    return value


@jitable
def _move_two(
    header: Array, point: Array, gradient: Array, value: float, one: Array, other: Array, rng: Any
) -> float:
    """For elements that stand in for each other, or whose sum or difference is held."""
    i, j, jump = int(one[PLACE]), int(other[PLACE]), _jump(min(one[REACH], other[REACH]), rng)
    old = point[i], point[j]
    new = old[0] + jump, old[1] + (jump if rng.random() < 0.5 else -jump)
    if i != j and one[LOW] <= new[0] <= one[HIGH] and other[LOW] <= new[1] <= other[HIGH]:
        point[i], point[j] = new
        found = _evaluate(header, point, gradient)
        if rng.random() < math.exp(found - value):
            return float(found)
        point[i], point[j] = old
    return value


@jitable
def _nuts(
    header: Array, point: Array, scales: Array, step: float, rng: Any
) -> tuple[float, int, bool]:
    """One multinomial transition (Betancourt, 2017). Coordinates with a scale of 0 stay."""
    size = len(point)
    # Each end of the path, and then the first momentum and their sum for the open tree of a depth.
    places, momenta, gradients = np.zeros((2, size)), np.zeros((2, size)), np.zeros((2, size))
    firsts, sums = np.zeros((_DEPTH + 1, size)), np.zeros((_DEPTH + 1, size))
    whole, candidate = sums[_DEPTH], np.zeros(size)
    energy = -_evaluate(header, point, gradients[0])
    for i in range(size):
        whole[i] = momenta[0, i] = momenta[1, i] = rng.standard_normal() if scales[i] else 0.0
        places[0, i] = places[1, i] = point[i]
        gradients[1, i] = gradients[0, i]
        energy += whole[i] ** 2 / 2
    total, accepted, count = 0.0, 0.0, 0
    for depth in range(_DEPTH):
        side = int(2 * rng.random())
        place, momentum, gradient = places[side], momenta[side], gradients[side]
        stride, added = step * (2 * side - 1), -math.inf
        for leaf in range(1 << depth):
            for i in range(size):
                momentum[i] += stride / 2 * scales[i] * gradient[i]
                place[i] += stride * scales[i] * momentum[i]
            weight, count = energy + _evaluate(header, place, gradient), count + 1
            for i in range(size):
                momentum[i] += stride / 2 * scales[i] * gradient[i]
                weight -= momentum[i] ** 2 / 2
                whole[i] += momentum[i]
            if not weight > -_DIVERGENT:
                return accepted / count, count, True
            accepted, added = accepted + math.exp(min(weight, 0)), np.logaddexp(added, weight)
            if rng.random() < math.exp(weight - added):
                _copy(place, candidate)
            for level in range(1, depth + 1):
                position = leaf % (1 << level)
                for i in range(size):
                    sums[level, i] = momentum[i] + (sums[level, i] if position else 0.0)
                if not position:
                    _copy(momentum, firsts[level])
                elif position + 1 == 1 << level and _turns(sums[level], firsts[level], momentum):
                    return accepted / count, count, False
        if rng.random() < math.exp(added - total):
            _copy(candidate, point)
        total = np.logaddexp(total, added)
        if _turns(whole, momenta[0], momenta[1]):
            break
    return accepted / count, count, False


@jitable
def _turns(total: Array, first: Array, last: Array) -> bool:
    one = other = 0.0
    for i in range(len(total)):
        one, other = one + total[i] * first[i], other + total[i] * last[i]
    return min(one, other) <= 0
