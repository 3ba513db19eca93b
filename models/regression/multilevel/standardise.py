"""The compiled map from conditionally standard coordinates z to a model's parameters.

z starts with the outer parameters: the family's, and the hyperparameters θ. Given those, the other
unknowns x are near a Gaussian with precision B/s + Q(θ), where B is the information at one point
and the scale s follows the outer parameters. With that Gaussian's mean m and factor L,
x = m + L⁻ᵀz. The map is triangular, so its Jacobian is exact, and a poor Gaussian costs only speed
(Tan, 2021).

The rest of z follows the columns of the factor backwards. After them come some given unknowns: the
change in each outer parameter, which moves the mean, and −1 for the right-hand side.
"""

import math

import numba
import numpy as np

from posterity.densities import native
from posterity.densities.blocked import Mode, call
from posterity.models.regression.multilevel import assembly
from posterity.models.regression.multilevel.assembly import columns, precision, refactor, term_words
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.pointers import Pointer, floats, indices, words
from posterity.numerics.refactoring import backward, eliminate, log_det, pull_back

(
    _ASSEMBLY, _INNER, _CONSTANT, _HEAD, _FAMILY, _OUTER, _EFFECTS, _UNKNOWNS, _ORDER,
    _ROW, _COLUMN, _CENTRE, _OUTER_AXES, _BENDS, _FIXED_AXES, _POWERS,
    _THETA_SIZE, _KNOWN, _INFERRED, _SIZE,
    # Offsets in bytes into the memory for the work.
    _KEPT, _THETA, _U, _X, _G, _MODEL, _BY_MODEL, _BY_COEFFICIENT, _TRIAL, _BY_A, _WORK_END,
) = range(31)  # fmt: skip
_SD, _VOLUME, _SLOPES = range(3)  # kept from one call to the next
_POSITION, _SUPPORT, _OWNER, _FIELDS = range(4)  # of an inferred hyperparameter
_PLACE, _REUSE, _WHOLE = int(Mode.PLACE), int(Mode.REUSE), int(Mode.WHOLE)
_STEP = 3e-4


@jitable
def _constrained(u: float, support: int) -> float:
    return u if support == 0 else math.exp(u) if support == 1 else 1 / (1 + math.exp(-u))


@jitable
def _place_outer(table: Pointer, z: Pointer, work: int) -> None:
    """Each is stretched where its tail is long. Then the factor follows."""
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
        u[at] = centre[at] + bends[3 * i] * (t + bend * t * t * t / (1 + size))
        slope = 1 + bend * t * t * (3 + 2 * size) / (1 + size) ** 2
        curve = 2 * bend * t * (3 + size * (3 + size)) / (1 + size) ** 3
        kept[_SLOPES + 2 * i], kept[_SLOPES + 2 * i + 1] = bends[3 * i] * slope, curve / slope
        volume += math.log(slope)
        # What a hyperparameter does to the rows levels off, as an sd near 0 does nothing.
        x[unknowns + i] = u[at] - centre[at] if i < family else math.tanh(u[at] - centre[at])
        log_scale -= floats(table[_POWERS])[i] * x[unknowns + i]
        if i >= family:
            own = indices(table[_INFERRED] + 4 * _FIELDS * (i - family))
            theta[own[_POSITION]] = _constrained(u[at], own[_SUPPORT])
    x[unknowns + outer], kept[_SD] = -1.0, math.exp(log_scale / 2)
    log_q = refactor(table[_ASSEMBLY], work + table[_THETA], kept[_SD] ** 2, work)
    log_a = log_det(columns(words(table[_ASSEMBLY])), floats(work), 0, unknowns)
    kept[_VOLUME] = volume + (log_q - log_a + unknowns * log_scale) / 2


def log_density(address: int, z_at: int, gradient_at: int, work: int, mode: int) -> float:
    """As `blocked.Blocked` describes. `Mode.PLACE` gives the effects' prior and the Jacobian."""
    table, z, by_z = words(address), floats(z_at), floats(gradient_at)
    if mode != _REUSE:
        _place_outer(table, z, work)
    plan, a, kept = words(table[_ASSEMBLY]), floats(work), floats(work + table[_KEPT])
    head, family, effects, unknowns = (
        table[_HEAD],
        table[_FAMILY],
        table[_EFFECTS],
        table[_UNKNOWNS],
    )
    u, x, g = floats(work + table[_U]), floats(work + table[_X]), floats(work + table[_G])
    model, by_model = floats(work + table[_MODEL]), floats(work + table[_BY_MODEL])
    pattern, order, axes = columns(plan), indices(table[_ORDER]), floats(table[_FIXED_AXES])
    last, fixed = table[_SIZE] - 1, unknowns - effects
    for k in range(unknowns):
        x[k] = z[last - k]
    backward(pattern, a, kept[_SD], x, 0, unknowns)
    for i in range(fixed):
        moved = 0.0
        for j in range(fixed):
            moved += axes[i * fixed + j] * x[effects + j]
        u[family + i] = floats(table[_CENTRE])[family + i] + moved
    for k in range(effects):
        model[head + order[k]], by_model[head + k] = x[k], 0.0

    value = kept[_VOLUME]
    if mode == _PLACE:
        for i in range(table[_SIZE]):
            by_z[i] = u[i] if i < head else model[i]
    else:
        value += native.evaluate(
            numba.carray(words(table[_INNER]), native.HEADER_SHAPE),
            numba.carray(u, head),
            numba.carray(by_model, table[_SIZE]),
            numba.carray(model, table[_SIZE]),
        )
    for k in range(pattern[0]):
        g[k] = by_model[head + order[k]] if k < effects else 0.0
    row, column, which = (
        indices(table[_ROW]),
        indices(table[_COLUMN]),
        indices(plan[assembly.WHICH]),
    )
    factors, coefficients = floats(plan[assembly.FACTORS]), floats(work + 8 * plan[assembly.CELLS])
    for e in range(plan[assembly.ENTRY_COUNT]):
        i, j = row[e], column[e]
        cell = factors[e] * coefficients[which[e]] * (0.5 if i == j else 1.0)
        value -= cell * x[i] * x[j]
        g[i] -= cell * x[j]
        g[j] -= cell * x[i]
    if mode == _PLACE:
        return float(value)

    for i in range(fixed):
        for j in range(fixed):
            g[effects + j] += axes[i * fixed + j] * by_model[family + i]
    eliminate(pattern, a, g, unknowns)
    for k in range(unknowns):
        by_z[last - k] = g[k] * kept[_SD] * math.sqrt(a[pattern[1][k]])
    if mode == _WHOLE:
        _pull_back_outer(table, z, by_z, work)
    return float(value)


@jitable
def _pull_back_outer(table: Pointer, z: Pointer, by_z: Pointer, work: int) -> None:
    """Through the factor to the coefficients of Q, and from there to θ by differences."""
    plan, a, kept = words(table[_ASSEMBLY]), floats(work), floats(work + table[_KEPT])
    x, g, by_a = floats(work + table[_X]), floats(work + table[_G]), floats(work + table[_BY_A])
    by_model, by_coefficient = (
        floats(work + table[_BY_MODEL]),
        floats(work + table[_BY_COEFFICIENT]),
    )
    outer, family, unknowns, last = (
        table[_OUTER],
        table[_FAMILY],
        table[_UNKNOWNS],
        table[_SIZE] - 1,
    )
    pattern, scale, by_log_scale = columns(plan), kept[_SD] ** 2, 0.0
    for k in range(pattern[0]):
        at = pattern[1][k]
        if k < unknowns:
            spread = by_z[last - k] * z[last - k]
            by_a[at] = (spread - 1) / (2 * a[at]) - g[k] * x[k]
            by_log_scale += (spread + 1) / 2
        else:
            by_a[at] = 0.0
    pull_back(pattern, a, x, g, by_a, unknowns)

    row, column, which = (
        indices(table[_ROW]),
        indices(table[_COLUMN]),
        indices(plan[assembly.WHICH]),
    )
    factors, coefficients = floats(plan[assembly.FACTORS]), floats(work + 8 * plan[assembly.CELLS])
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
        slope += by_given * (1 - (i >= family) * x[unknowns + i] ** 2)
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
