"""The Cox family's compiled log-likelihood, for the rows of one tile."""

import math
from typing import Any

import numpy as np

from posterity.distributions.hazards import Pieces
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.vectorised import TILE, exp_negative

CENSORED, EXACT, TIED = range(3)
_WIDTH, _POWER, _CENTRE, _IS_FIRST, _FIRST_Z, _COUNT_Z, _BASIS = range(7)
# After y and the weights, `x` has the kind, then the pieces of the entry, start and stop, or −1
# for none, and how far each lies past its piece's anchor.
_KIND, _PIECE, _PAST = 2, 3, 6


def table_of(pieces: Pieces) -> Array:
    """The length of a row, then a row for each piece, which ends with its part of the basis."""
    is_used, (count, size) = pieces.basis != 0, pieces.basis.shape
    firsts = is_used.argmax(axis=1)
    counts = size - is_used[:, ::-1].argmax(axis=1) - firsts
    own = np.take_along_axis(pieces.basis, (firsts[:, None] + range(counts.max())) % size, 1)
    known = pieces.widths, pieces.powers, pieces.centre, np.isin(range(count), pieces.firsts)
    return np.append(_BASIS + counts.max(), np.column_stack([*known, firsts, counts, own]))


def log_likelihood(
    plan: Array, eta: Array, x: Array, first: int, z: Array, gradient: Array
) -> float:
    use_widest_vectors()
    table, count = plan[1:].reshape(-1, int(plan[0])), min(TILE, x.shape[1] - first)
    heights, slopes, sizes, before, masses, moments, by_height, by_slope, by_before = np.zeros(
        (9, len(table))
    )
    for k in range(len(table)):
        heights[k] = table[k, _CENTRE]
        for j in range(int(table[k, _COUNT_Z])):
            heights[k] += table[k, _BASIS + j] * z[int(table[k, _FIRST_Z]) + j]
    for k in range(len(table)):
        width, sizes[k] = table[k, _WIDTH], _exp(heights[k])
        slopes[k] = (heights[k + 1] - heights[k]) / width if width else table[k, _POWER]
        mass, moment = _integrals(slopes[k] * width)
        masses[k], moments[k] = sizes[k] * width * mass, sizes[k] * width**2 * moment
        before[k] = sizes[k] / slopes[k] if table[k, _IS_FIRST] else before[k - 1] + masses[k - 1]

    # The exponentials have loops of their own, which become SIMD code.
    work = np.zeros((9, TILE))
    risks, amounts, shares, total = work[6], work[7], work[8], 0.0
    for j in range(3):
        own, own_moments, is_used = work[j], work[3 + j], False
        for n in range(count):
            k = int(x[_PIECE + j, first + n])
            if k >= 0:
                own[n], is_used = slopes[k] * x[_PAST + j, first + n], True
        for n in range(TILE * is_used):
            own[n], own_moments[n] = _integrals(own[n])
    for n in range(count):
        risks[n] = _exp(eta[n])

    for n in range(count):
        weight, kind, risk = x[1, first + n], x[_KIND, first + n], risks[n]
        for j in range(3):
            k, past = int(x[_PIECE + j, first + n]), x[_PAST + j, first + n]
            amounts[j] = before[k] + sizes[k] * past * work[j, n] if k >= 0 else 0.0
        value = by_eta = -risk * max(amounts[1 if kind == TIED else 2] - amounts[0], 0.0)
        shares[0], shares[1], shares[2] = risk, 0.0, -risk  # the slopes by the amounts
        if kind == TIED:
            inside = risk * max(amounts[2] - amounts[1], 0.0)
            chance = -math.expm1(-inside)
            odds = (1 - chance) / chance
            value, by_eta = value + math.log(chance), by_eta + inside * odds
            shares[1], shares[2] = -risk * (1 + odds), risk * odds
        elif kind == EXACT:
            k, past = int(x[_PIECE + 2, first + n]), x[_PAST + 2, first + n]
            value, by_eta = value + eta[n] + heights[k] + slopes[k] * past, by_eta + 1
            by_height[k] += weight
            by_slope[k] += weight * past
        for j in range(3):
            k = int(x[_PIECE + j, first + n])
            if k >= 0:
                share, past = weight * shares[j], x[_PAST + j, first + n]
                by_before[k] += share
                by_height[k] += share * sizes[k] * past * work[j, n]
                by_slope[k] += share * sizes[k] * past * past * work[3 + j, n]
        total += weight * value
        eta[n] = weight * by_eta

    later = 0.0  # the slope by the cumulative hazard of this stratum's later pieces
    for k in range(len(table) - 1, -1, -1):
        if table[k, _WIDTH]:
            by_rise = (by_slope[k] + later * moments[k]) / table[k, _WIDTH]
            by_height[k] += later * masses[k] - by_rise
            by_height[k + 1] += by_rise
        later += by_before[k]
        if table[k, _IS_FIRST]:
            by_height[k], later = by_height[k] + later * before[k], 0.0
    for k in range(len(table)):
        for j in range(int(table[k, _COUNT_Z])):
            gradient[int(table[k, _FIRST_Z]) + j] += by_height[k] * table[k, _BASIS + j]
    return total


@jitable
def _exp(u: float) -> Any:
    small = exp_negative(-abs(u))
    return 1 / (small * (u < 700)) if u > 0 else small


@jitable
def _integrals(u: float) -> Any:
    """Of exp(u·v) and of v·exp(u·v), for v from 0 to 1."""
    grown, inverse = _exp(u), 1 / u
    mass = (grown - 1) * inverse
    series = 1 + u * (1 / 2 + u * (1 / 6 + u / 24)), 1 / 2 + u * (1 / 3 + u * (1 / 8 + u / 30))
    return series if abs(u) < 5e-3 else (mass, (grown - mass) * inverse)
