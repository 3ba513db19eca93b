"""The compiled map from conditionally standard coordinates z to a model's parameters.

z starts with the outer parameters: the family's, and the hyperparameters θ. Given those, the other
unknowns x are near a Gaussian with precision B/s + Q(θ), where B is the information at one point
and the scale s follows the outer parameters. With that Gaussian's mean m and factor L,
x = m + L⁻ᵀz. The map is triangular, so its Jacobian is exact, and a poor Gaussian costs only speed
(Tan, 2021).

The rest of z follows the columns of the factor backwards. After them come some given unknowns: the
change in each outer parameter, which moves the mean, and −1 for the right-hand side. A
constraint's multiplier counts among the effects here. Its entry of z is an idle standard normal.
"""

import math

import numba
import numpy as np

from posterity.densities import native
from posterity.densities.blocked import Mode, call
from posterity.models.regression.multilevel import assembly
from posterity.models.regression.multilevel.assembly import (
    columns,
    constraints,
    precision,
    refactor,
    term_words,
)
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.pointers import Pointer, floats, indices, words
from posterity.numerics.refactoring import backward, eliminate, log_det, pull_back, scale_normals

(
    _ASSEMBLY, _INNER, _CONSTANT, _HEAD, _FAMILY, _OUTER, _EFFECTS, _MULTIPLIERS, _UNKNOWNS, _ORDER,
    _CENTRE, _OUTER_AXES, _BENDS, _FIXED_AXES, _POWERS, _LIMITS, _THETA_SIZE, _KNOWN, _INFERRED,
    _SIZE,
    # Offsets in bytes into the memory for the work.
    _KEPT, _THETA, _U, _X, _NUMERATORS, _G, _MODEL, _BY_MODEL, _BY_Q, _TRIAL, _BY_A, _WORK_END,
) = range(32)  # fmt: skip
_SD, _VOLUME, _SLOPES = range(3)  # kept from one call to the next
_POSITION, _SUPPORT, _OWNER, _FIELDS = range(4)  # of an inferred hyperparameter
_PLACE, _REUSE, _WHOLE = int(Mode.PLACE), int(Mode.REUSE), int(Mode.WHOLE)
_PLACE_AGAIN, _STEP = int(Mode.PLACE_AGAIN), 3e-4


@jitable
def _constrained(u: float, support: int) -> float:
    return u if support == 0 else math.exp(u) if support == 1 else 1 / (1 + math.exp(-u))


@jitable
def _place_outer(table: Pointer, z: Pointer, work: int) -> None:
    """Each is stretched where its tail is long. Then the factor follows.

    The stretch starts as t⁵ and ends as t². Starting sooner, its Jacobian would dent the mode.
    """
    outer, family, unknowns = table[_OUTER], table[_FAMILY], table[_UNKNOWNS]
    kept, theta, u, x = (
        floats(work + table[_KEPT]), floats(work + table[_THETA]),
        floats(work + table[_U]), floats(work + table[_X]),
    )  # fmt: skip
    axes, bends, centre = floats(table[_OUTER_AXES]), floats(table[_BENDS]), floats(table[_CENTRE])
    volume, log_scale = floats(table[_CONSTANT])[0], 0.0
    for i in range(table[_THETA_SIZE]):
        theta[i] = floats(table[_KNOWN])[i]
    for i in range(outer):
        t, at = 0.0, i + (i >= family) * (table[_HEAD] - outer)
        for j in range(outer):
            t += axes[i * outer + j] * z[j]
        bend, size = bends[3 * i + 1 + (t > 0)], abs(t)
        share = size / (1 + size)
        u[at] = centre[at] + bends[3 * i] * t * (1 + bend * size * share**3)
        slope = 1 + bend * share**4 * (5 + 2 * size)
        curve = 2 * bend * t * share**2 * (10 + size * (5 + size)) / (1 + size) ** 3
        kept[_SLOPES + 2 * i], kept[_SLOPES + 2 * i + 1] = bends[3 * i] * slope, curve / slope
        volume += math.log(slope)
        limit = floats(table[_LIMITS])[2 * i + (t > 0)]
        x[unknowns + i] = limit * math.tanh((u[at] - centre[at]) / limit)
        log_scale -= floats(table[_POWERS])[i] * x[unknowns + i]
        if i >= family:
            own = indices(table[_INFERRED] + 4 * _FIELDS * (i - family))
            theta[own[_POSITION]] = _constrained(u[at], own[_SUPPORT])
    x[unknowns + outer], kept[_SD] = -1.0, math.exp(log_scale / 2)
    log_q = refactor(table[_ASSEMBLY], work + table[_THETA], kept[_SD] ** 2, work)
    log_a = log_det(columns(words(table[_ASSEMBLY])), floats(work), 0, unknowns)
    kept[_VOLUME] = volume + (log_q - log_a + (unknowns - 2 * table[_MULTIPLIERS]) * log_scale) / 2


@jitable
def _place_inner(table: Pointer, z: Pointer, work: int) -> float:
    """The coefficients and the effects. Return the log density of what z holds beyond those."""
    plan, a, sd = words(table[_ASSEMBLY]), floats(work), floats(work + table[_KEPT])[_SD]
    x, numerators = floats(work + table[_X]), floats(work + table[_NUMERATORS])
    pattern, links, last, total = columns(plan), constraints(plan), table[_SIZE] - 1, 0.0
    effects, fixed = table[_EFFECTS], table[_UNKNOWNS] - table[_EFFECTS]
    for k in range(effects + fixed):
        x[k] = z[last - k]
    scale_normals(pattern, links, a, sd, x, 0, effects + fixed)
    for k in range(effects if links[0] else 0):
        numerators[k] = x[k]
        if links[3][k] < 0:  # the noise that a constraint takes out is standard normal
            total += (x[k] ** 2 / a[pattern[1][k]] / sd**2 - z[last - k] ** 2) / 2
    backward(pattern, a, x, 0, effects + fixed)
    u, centre, family = floats(work + table[_U]), floats(table[_CENTRE]), table[_FAMILY]
    for i in range(fixed):
        moved = 0.0
        for j in range(fixed):
            moved += floats(table[_FIXED_AXES])[i * fixed + j] * x[effects + j]
        u[family + i] = centre[family + i] + moved
    model, order = floats(work + table[_MODEL] + 8 * table[_HEAD]), indices(table[_ORDER])
    for k in range(effects):
        model[order[k]] = x[k]
    return total


def log_density(address: int, z_at: int, gradient_at: int, work: int, mode: int) -> float:
    """As `blocked.Blocked` describes. `Mode.PLACE` gives the effects' prior and the Jacobian."""
    table, z, by_z = words(address), floats(z_at), floats(gradient_at)
    if mode not in (_REUSE, _PLACE_AGAIN):
        _place_outer(table, z, work)
    value = floats(work + table[_KEPT])[_VOLUME] + _place_inner(table, z, work)
    plan, head, size = words(table[_ASSEMBLY]), table[_HEAD], table[_SIZE]
    u, x, g = floats(work + table[_U]), floats(work + table[_X]), floats(work + table[_G])
    model, by_model = floats(work + table[_MODEL]), floats(work + table[_BY_MODEL])
    for i in range(size):
        by_z[i], by_model[i] = u[i] if i < head else model[i], 0.0
    if mode == _PLACE_AGAIN:
        return 0.0
    if mode != _PLACE:
        header = numba.carray(words(table[_INNER]), native.HEADER_SHAPE)
        own = numba.carray(u, head), numba.carray(by_model, size), numba.carray(model, size)
        value += native.evaluate(header, own[0], own[1], own[2])
    for k in range(plan[assembly.SIZE]):
        g[k] = by_model[head + indices(table[_ORDER])[k]] if k < table[_EFFECTS] else 0.0
    row, column = indices(plan[assembly.ROW]), indices(plan[assembly.COLUMN])
    which, factors = indices(plan[assembly.WHICH]), floats(plan[assembly.FACTORS])
    coefficients = floats(work + 8 * plan[assembly.CELLS])
    for e in range(plan[assembly.ENTRY_COUNT]):
        i, j = row[e], column[e]
        cell = factors[e] * coefficients[which[e]] * (0.5 if i == j else 1.0)
        value -= cell * x[i] * x[j]
        g[i] -= cell * x[j]
        g[j] -= cell * x[i]
    if mode != _PLACE:
        by_log_scale = _pull_back_inner(table, z, by_z, work, mode == _WHOLE)
        if mode == _WHOLE:
            _pull_back_outer(table, by_z, work, by_log_scale)
    return float(value)


@jitable
def _pull_back_inner(table: Pointer, z: Pointer, by_z: Pointer, work: int, whole: bool) -> float:
    """To z, and if `whole` to the factored matrix. Return the derivative by log s, so far."""
    plan, a, sd = words(table[_ASSEMBLY]), floats(work), floats(work + table[_KEPT])[_SD]
    x, g, by_a = floats(work + table[_X]), floats(work + table[_G]), floats(work + table[_BY_A])
    pattern, (count, places, owners, signs) = columns(plan), constraints(plan)
    effects, unknowns, last = table[_EFFECTS], table[_UNKNOWNS], table[_SIZE] - 1
    numerators, starts, fixed = floats(work + table[_NUMERATORS]), pattern[1], unknowns - effects
    for i in range(fixed):
        by_u = floats(work + table[_BY_MODEL])[table[_FAMILY] + i]
        for j in range(fixed):
            g[effects + j] += floats(table[_FIXED_AXES])[i * fixed + j] * by_u
    eliminate(pattern, a, g, unknowns)
    for k in range(pattern[0] if whole else 0):
        by_a[starts[k]] = -g[k] * x[k] if k < unknowns else 0.0
    for k in range(unknowns):  # for now, by the numerators
        by_z[last - k] = g[k] if signs[k] > 0 else g[k] + numerators[k] / a[starts[k]] / sd**2
    for link in range(count - 1, -1, -1):
        p, k = places[link], owners[link]
        share = by_z[last - pattern[2][p]] / a[starts[k]]
        by_z[last - k] -= share * a[p]
        if whole:
            by_a[p] = -share * numerators[k]
            by_a[starts[k]] -= by_a[p] * a[p] / a[starts[k]]
    by_log_scale = 0.0
    for k in range(unknowns):
        pivot, own = a[starts[k]], z[last - k]
        by_z[last - k] = by_z[last - k] * sd * math.sqrt(pivot) if signs[k] > 0 else -own
        if whole:
            spread = by_z[last - k] * own if signs[k] > 0 else -(numerators[k] ** 2) / pivot / sd**2
            by_a[starts[k]] += (spread - 1) / (2 * pivot)
            by_log_scale += (spread + signs[k]) / 2
    if whole:
        pull_back(pattern, signs, a, x, g, by_a, unknowns)
    return by_log_scale


@jitable
def _pull_back_outer(table: Pointer, by_z: Pointer, work: int, by_log_scale: float) -> None:
    """From the matrix to the coefficients of Q, and from there to θ by differences."""
    plan, kept = words(table[_ASSEMBLY]), floats(work + table[_KEPT])
    x, g, by_a = floats(work + table[_X]), floats(work + table[_G]), floats(work + table[_BY_A])
    by_model, by_coefficient = floats(work + table[_BY_MODEL]), floats(work + table[_BY_Q])
    outer, family, unknowns = table[_OUTER], table[_FAMILY], table[_UNKNOWNS]
    row, column = indices(plan[assembly.ROW]), indices(plan[assembly.COLUMN])
    which, factors = indices(plan[assembly.WHICH]), floats(plan[assembly.FACTORS])
    coefficients, scale = floats(work + 8 * plan[assembly.CELLS]), kept[_SD] ** 2
    for c in range(plan[assembly.COEFFICIENTS]):
        by_coefficient[c] = 0.0
    for e in range(plan[assembly.ENTRY_COUNT]):
        by_cell = scale * by_a[indices(plan[assembly.PLACES])[e]]
        by_log_scale += by_cell * factors[e] * coefficients[which[e]]
        by_cell -= x[row[e]] * x[column[e]] * (0.5 if row[e] == column[e] else 1.0)
        by_coefficient[which[e]] += factors[e] * by_cell

    theta, trial = floats(work + table[_THETA]), floats(work + table[_TRIAL])
    for j in range(outer):
        by_z[j] = 0.0
    for i in range(outer):
        at = i + (i >= family) * (table[_HEAD] - outer)
        slope, u = by_model[at], floats(work + table[_U])[at]
        by_given = g[unknowns + i] - floats(table[_POWERS])[i] * by_log_scale
        limit = floats(table[_LIMITS])[2 * i + (x[unknowns + i] > 0)]
        slope += by_given * (1 - (x[unknowns + i] / limit) ** 2)
        if i >= family:
            own = indices(table[_INFERRED] + 4 * _FIELDS * (i - family))
            term, held = term_words(table[_ASSEMBLY], own[_OWNER]), theta[own[_POSITION]]
            for k in range(4):  # the rule of five points
                side = k - 2 + (k > 1)
                theta[own[_POSITION]] = _constrained(u + side * _STEP, own[_SUPPORT])
                total = precision(term, work + table[_THETA], work + table[_TRIAL]) / 2
                for c in range(term[assembly.FIRST], term[assembly.END]):
                    total += by_coefficient[c] * (trial[c] - coefficients[c])
                slope += total / side * (8 if abs(side) == 1 else -2) / (12 * _STEP)
            theta[own[_POSITION]] = held
        slope = slope * kept[_SLOPES + 2 * i] + kept[_SLOPES + 2 * i + 1]
        for j in range(outer):
            by_z[j] += floats(table[_OUTER_AXES])[i * outer + j] * slope


def as_likelihood(z: Array, by_z: Array, _x: Array, _y: Array, settings: Array) -> float:
    """For a `CompiledLikelihood`. `settings` has the addresses of `log_density` and its table."""
    own = words(np.int64(settings.ctypes.data))
    work = np.empty(words(own[1])[_WORK_END] // 8)
    work[0], memory = 0.0, np.int64(work.ctypes.data)
    value = call(
        own[0], (own[1], np.int64(z.ctypes.data), np.int64(by_z.ctypes.data), memory, _WHOLE)
    )
    return float(value + 0 * work[_SD])  # so that numba frees it only now
