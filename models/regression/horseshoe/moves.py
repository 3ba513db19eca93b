"""The compiled sweep, which serves every family.

Each move is what would be exact for a Gaussian response, with the active unknowns integrated out.
A Metropolis step on the true likelihood corrects it, so a poor stand-in costs only speed. The many
inactive slopes hardly move η, and cost one pass over the rows each.
"""

import math

import numba
import numpy as np
from numba import types

from posterity.densities import native
from posterity.models.regression.horseshoe.state import (
    Address,
    State,
    add,
    append,
    column,
    copy,
    dot,
    factorise,
    gather,
    is_active,
    list_active,
    prior_precision,
    pull,
    remove,
    row,
    scatter,
    solve,
    solve_transposed,
    weigh,
)
from posterity.models.regression.likelihood.driver import _on_tile
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import VECTOR, caller, jit
from posterity.numerics.pointers import floats, indices, words
from posterity.numerics.vectorised import TILE, exp_negative, log1p_positive

type Generator = np.random.Generator

PRECISION = types.float64(VECTOR, VECTOR, VECTOR)
_call_precision = caller(PRECISION)
CANDIDATES = 16
"""Local scales on the ladder of one visit."""
_FORM = 12  # the length of a prior's row, as `Space.coordinates` has it
_PAIR_SHARE, _TINY, _BLUR = 0.25, 0.1, 0.4
_REPEATS = 3  # the global scale and the noise mix slowest, and the inactive slopes hold them back
_PATH, _MOST_LEAPS = 1.4, 12
_WALK_RATE, _LEAP_RATE = 0.33, 0.75  # of acceptance


# After numba inlines a helper, it drops the caller's last stores through pointers as dead code.


@jitable
def _exp(x: float) -> float:
    return float(exp_negative(x))


@jitable
def _log1p(x: float) -> float:
    return float(log1p_positive(x))


@jitable
def _likelihood(s: State, eta: Address) -> float:
    """With the priors in the last cells. It fills `tried_slopes`."""
    cells, slopes = s.predictors * s.rows, floats(s.tried_slopes)
    family = numba.carray(words(s.family), (2, 3))
    observed = numba.carray(floats(s.observed), (s.observed_count, s.rows))
    parameters = numba.carray(floats(s.parameters), s.parameter_count)
    unused = numba.carray(floats(s.by_parameter), s.parameter_count)
    tile, total = numba.carray(floats(s.tile), s.predictors * TILE), 0.0
    for first in range(0, s.rows, TILE):
        count = min(TILE, s.rows - first)
        for p in range(s.predictors):
            copy(eta + 8 * (p * s.rows + first), s.tile + 8 * p * TILE, count)
        total += _on_tile(family, tile, observed, first, parameters, unused)
        for p in range(s.predictors):
            copy(s.tile + 8 * p * TILE, s.tried_slopes + 8 * (p * s.rows + first), count)
    for i in range(cells, s.length):
        form = numba.carray(floats(s.forms + 8 * _FORM * (i - cells)), _FORM)
        value, slopes[i] = native.scalar_prior(floats(eta)[i], form)
        total += value
    return total


@jitable
def _keep(s: State, log_likelihood: float) -> None:
    s.eta, s.tried_eta = s.tried_eta, s.eta
    s.slopes, s.tried_slopes = s.tried_slopes, s.slopes
    s.log_likelihood = log_likelihood


@jitable
def _accepts(rng: Generator, log_ratio: float) -> bool:
    return math.log(rng.random()) < log_ratio < math.inf


@jitable
def _tune(s: State, step: int, accepted: bool, rate: float, most: float) -> None:
    steps = floats(s.steps)
    steps[step] = min(steps[step] * math.exp(s.tuning * (accepted - rate)), most)


@jitable
def _load(s: State, out: Address) -> None:
    """The active unknowns."""
    for i in range(s.size):
        floats(out)[i] = floats(s.values)[indices(s.order)[i]]


@jitable
def _store(s: State, vector: Address) -> None:
    for i in range(s.size):
        floats(s.values)[indices(s.order)[i]] = floats(vector)[i]


# One slope at a time


@jitable
def _aim(s: State, own: Address) -> tuple[float, float, float]:
    """Add t times a column to η, while the active unknowns make room by moving −t·`path`.

    η then moves along `line`. It returns the stand-in's curvature in t, and the slope and the
    curvature of the active unknowns' prior.
    """
    weigh(s, s.sharpness, own)
    gather(s, s.weighted, s.path, s.size)
    solve(s, s.path, 0 * s.size, s.size)
    whole = dot(own, s.weighted, s.length)
    curvature = max(whole - dot(s.path, s.path, s.size), 1e-14 * whole)
    solve_transposed(s, s.path)
    copy(own, s.line, s.length)
    scatter(s, -1.0, s.path, s.line)
    bend = pull(s, s.path)
    _load(s, s.saved)
    return curvature, dot(s.pulled, s.saved, s.size), bend


@jitable
def _try_line(s: State, t: float) -> float:
    copy(s.eta, s.tried_eta, s.length)
    add(t, s.line, s.tried_eta, s.length)
    return _likelihood(s, s.tried_eta)


@jitable
def _keep_line(s: State, t: float, log_likelihood: float) -> None:
    add(-t, s.path, s.saved, s.size)
    _store(s, s.saved)
    _keep(s, log_likelihood)


@jitable
def _masses(s: State, linear: float) -> tuple[float, float]:
    """Each candidate's, given the log-likelihood's linear term. It returns their sum and unit."""
    priors, variances = floats(s.spare), floats(s.spare + 8 * CANDIDATES)
    masses, half, total = floats(s.standard), linear * linear / 2, 0.0
    widest = variances[CANDIDATES - 1]
    for m in range(CANDIDATES):
        masses[m] = priors[m] * _exp(half * (variances[m] - widest))
        total += masses[m]
    return total, half * widest


@jitable
def _rate(s: State, slope: int) -> float:
    """The chance of a visit while inactive. The prior alone makes 2/(π·threshold) active."""
    return float(min(floats(s.rates)[slope] + 1 / s.threshold, 1.0))


@jitable
def _visit(s: State, rng: Generator, slope: int) -> None:
    """Draw a local scale from a ladder through the present one, and then the slope given that."""
    values, local, rate = floats(s.values), floats(s.local), _rate(s, slope)
    if is_active(s, slope):
        remove(s, slope)
    curvature, tilt, bend = _aim(s, column(s, slope))
    old = values[slope]
    linear = dot(s.slopes, s.line, s.length) + tilt + curvature * old

    rung, own = 0.5 + rng.random(), int(CANDIDATES * rng.random())
    priors, variances = floats(s.spare), floats(s.spare + 8 * CANDIDATES)
    lowest = math.log(local[slope]) - rung * own
    top = math.exp(lowest + rung * CANDIDATES)
    for m in range(CANDIDATES):
        scale = top * _exp(rung * (m - CANDIDATES))
        precision = prior_precision(s, scale)
        variances[m] = 1 / (precision + curvature)
        # An inactive slope is visited only at its rate, so those scales weigh that much less.
        chance = 1.0 if scale > s.threshold else rate
        priors[m] = chance * scale / (1 + scale * scale) * math.sqrt(precision * variances[m])
    total, unit = _masses(s, linear)
    chosen, left = 0, total * rng.random() - floats(s.standard)[0]
    while left > 0 and chosen < CANDIDATES - 1:
        chosen += 1
        left -= floats(s.standard)[chosen]
    new = linear * variances[chosen] + math.sqrt(variances[chosen]) * rng.standard_normal()

    t = new - old
    value = _try_line(s, t)
    gain = value - s.log_likelihood + t * (tilt - t * bend / 2)
    back = dot(s.tried_slopes, s.line, s.length) + tilt - t * bend + curvature * new
    back_total, back_unit = _masses(s, back)
    log_ratio = gain - new * (linear - curvature * new / 2) + old * (back - curvature * old / 2)
    log_ratio += math.log(total / back_total) + unit - back_unit
    # Far from the mass the way back is never proposed, so the first sweeps take any clear gain.
    if _accepts(rng, log_ratio) or (s.is_greedy and 5 < gain < math.inf):
        _keep_line(s, t, value)
        values[slope], local[slope] = new, math.exp(lowest + rung * chosen)
    if is_active(s, slope):
        append(s, slope)


@jitable
def _exchange(s: State, rng: Generator, first: int, second: int, sign: float) -> None:
    """Two similar columns trade their slopes and scales. One of them is active."""
    values, local = floats(s.values), floats(s.local)
    remove(s, first if is_active(s, first) else second)
    copy(column(s, first), s.small, s.length)
    add(-sign, column(s, second), s.small, s.length)
    _, tilt, bend = _aim(s, s.small)
    t = sign * values[second] - values[first]
    value = _try_line(s, t)
    if _accepts(rng, value - s.log_likelihood + t * (tilt - t * bend / 2)):
        _keep_line(s, t, value)
        values[first], values[second] = sign * values[second], sign * values[first]
        local[first], local[second] = local[second], local[first]
    append(s, first if is_active(s, first) else second)


# Many at a time


@jitable
def _refresh_inactive(s: State, rng: Generator, is_whole: bool) -> None:
    """Propose their slopes and scales from the prior below the threshold, a few at a time.

    A block ends once its old and new slopes may move η by a standard error. That rule is the same
    in both directions. So is the one that skips a move between two tiny scales, unless `is_whole`.
    """
    values, local = floats(s.values), floats(s.local)
    tried, scales = floats(s.path), floats(s.spare)
    widest, room = math.atan(s.threshold), s.error**2 / s.sharpness
    tiny, start, variance = _TINY * s.threshold, s.always, 0.0
    tiny_angle = math.atan(tiny)
    copy(s.eta, s.tried_eta, s.length)
    for j in range(s.always, s.unknowns):
        tried[j], scales[j] = values[j], local[j]
        angle = widest * (1 - rng.random())
        is_skipped = angle < tiny_angle and local[j] < tiny and not is_whole
        if not (is_skipped or is_active(s, j)):
            scales[j] = min(math.tan(angle), s.threshold)
            own = 1 / prior_precision(s, scales[j])
            tried[j] = math.sqrt(own) * rng.standard_normal()
            variance += own + 1 / prior_precision(s, local[j])
            add(tried[j] - values[j], column(s, j), s.tried_eta, s.length)
        if variance > room or j == s.unknowns - 1:
            value = _likelihood(s, s.tried_eta)
            if _accepts(rng, value - s.log_likelihood):
                _keep(s, value)
                for i in range(start, j + 1):
                    values[i], local[i] = tried[i], scales[i]
            start, variance = j + 1, 0.0
            copy(s.eta, s.tried_eta, s.length)


@jitable
def _move_active(s: State, rng: Generator) -> None:
    """A Hamiltonian path, whose mass is the stand-in's precision."""
    step, momentum = floats(s.steps)[s.outers] * (0.7 + 0.6 * rng.random()), s.standard
    leaps, value = min(math.ceil(_PATH / step), _MOST_LEAPS), s.log_likelihood
    for i in range(s.size):
        floats(momentum)[i] = rng.standard_normal()
    _load(s, s.saved)
    copy(s.eta, s.tried_eta, s.length)
    copy(s.slopes, s.tried_slopes, s.length)
    before, square = value - (pull(s, s.saved) + dot(momentum, momentum, s.size)) / 2, 0.0
    for leap in range(leaps + 1):
        if leap:
            copy(momentum, s.path, s.size)
            solve_transposed(s, s.path)
            add(step, s.path, s.saved, s.size)
            scatter(s, step, s.path, s.tried_eta)
            value, square = _likelihood(s, s.tried_eta), pull(s, s.saved)
        gather(s, s.tried_slopes, s.path, s.size)
        add(-1.0, s.pulled, s.path, s.size)
        solve(s, s.path, 0 * s.size, s.size)
        add(step if 0 < leap < leaps else step / 2, s.path, momentum, s.size)
    accepted = _accepts(rng, value - (square + dot(momentum, momentum, s.size)) / 2 - before)
    _tune(s, s.outers, accepted, _LEAP_RATE, 1.0)
    if accepted:
        _store(s, s.saved)
        _keep(s, value)


# The outer parameters


@jitable
def _settle(s: State) -> float:
    """Set all that follows from `outer`. It returns their log prior, plus ½ log|Q|."""
    theta = numba.carray(floats(s.theta), s.outers)
    header = numba.carray(words(s.header), native.HEADER_SHAPE)
    outer, gradient = (
        numba.carray(floats(s.outer), s.outers),
        numba.carray(floats(s.path), s.outers),
    )
    total: float = native.evaluate(header, outer, gradient, theta)
    noise = theta[s.noise] if s.noise >= 0 else 1.0
    s.slab, s.global_scale, s.sharpness = theta[s.outers - 2], theta[s.outers - 1], 1 / noise**2
    square = (s.global_scale / (s.global_prior * noise)) ** 2
    total -= math.log(noise) + (s.global_df + 1) / 2 * math.log1p(square / s.global_df)
    for i in range(s.outers - 2):
        out = s.parameters if i < s.inferred else s.hyperparameters
        floats(out)[indices(s.slots)[i]] = theta[i]
    for t in range(s.term_count):
        own = words(s.terms + 64 * t)  # a function, its copies, then three arrays with their sizes
        arguments = (
            numba.carray(floats(s.hyperparameters + 8 * own[2]), own[3]),
            numba.carray(floats(own[4]), own[5]),
            numba.carray(floats(s.coefficients + 8 * own[6]), own[7]),
        )
        for i in range(own[7]):
            arguments[2][i] = 0.0
        total += own[1] * _call_precision(own[0], arguments) / 2
    return total


@jitable
def _log_signal(s: State) -> float:
    return math.log(s.global_scale) + math.log(s.sharpness) / 2


@jitable
def _place(s: State, start: float, squares: float, is_first: bool) -> float:
    """Carry the unknowns along to `outer`, and give the log density there.

    The active ones stay the same `standard` normals under the stand-in, which `is_first` finds. The
    others follow the global scale, from `start`, where they add `small` to η and have `squares`.
    """
    total = _settle(s) - factorise(s)
    total -= ((_log_signal(s) - s.anchor) / _BLUR) ** 2 / 2
    growth, local, ratio = s.global_scale / start, floats(s.local), s.global_scale / s.slab
    for j in range(s.always, s.unknowns):
        total += _log1p((ratio * local[j]) ** 2) / 2
    total -= (s.size - s.always) * math.log(s.global_scale) + squares * (growth / s.slab) ** 2 / 2

    copy(s.offset, s.tried_eta, s.length)
    add(growth, s.small, s.tried_eta, s.length)
    # The mean is one Newton step from the reference.
    _likelihood(s, s.reference)
    copy(s.reference, s.line, s.length)
    add(-1.0, s.tried_eta, s.line, s.length)
    weigh(s, s.sharpness, s.line)
    add(s.sharpness, s.correction, s.weighted, s.length)
    add(1.0, s.tried_slopes, s.weighted, s.length)
    gather(s, s.weighted, s.path, s.size)
    solve(s, s.path, 0 * s.size, s.size)
    if is_first:
        for i in range(s.size):
            floats(s.standard)[i], at = -floats(s.path)[i], indices(s.firsts)[i]
            add(floats(s.saved)[i], row(s, i) + 8 * at, s.standard + 8 * at, i + 1 - at)
    add(1.0, s.standard, s.path, s.size)
    solve_transposed(s, s.path)
    _store(s, s.path)
    scatter(s, 1.0, s.path, s.tried_eta)
    _keep(s, _likelihood(s, s.tried_eta))
    return total + s.log_likelihood - pull(s, s.path) / 2


@jitable
def _move_outer(s: State, rng: Generator) -> None:
    """A random walk along each axis. The last is the global scale's, and has two turns.

    The threshold should follow that scale, but no move may change who is active by changing it.
    So it follows a blurred copy, the `anchor`, which is a variable of the chain too.
    """
    s.anchor = _log_signal(s) + _BLUR * rng.standard_normal()
    s.threshold = max(s.cut * math.exp(-s.anchor), s.least_threshold)
    values, start, squares = floats(s.values), s.global_scale, 0.0
    list_active(s)
    _load(s, s.saved)
    copy(s.eta, s.small, s.length)
    add(-1.0, s.offset, s.small, s.length)
    scatter(s, -1.0, s.saved, s.small)
    for j in range(s.always, s.unknowns):
        squares += 0.0 if is_active(s, j) else values[j] ** 2
    value, accepted = _place(s, start, squares, s.size >= 0), True
    for turn in range(s.outers + 1):
        axis = min(turn, s.outers - 1)
        # Two humps waste no turn on a tiny step (Yang and Rodríguez).
        step = math.copysign(1, rng.random() - 0.5) + rng.standard_normal() / 3
        copy(s.outer, s.spare, s.outers)
        add(step * floats(s.steps)[axis], s.axes + 8 * axis * s.outers, s.outer, s.outers)
        tried = _place(s, start, squares, s.size < 0)
        accepted = _accepts(rng, tried - value)
        _tune(s, axis, accepted, _WALK_RATE, 3.0)
        if accepted:
            value = tried
        else:
            copy(s.spare, s.outer, s.outers)
    if not accepted:
        _place(s, start, squares, s.size < 0)
    for j in range(s.always, s.unknowns):
        values[j] *= 1.0 if is_active(s, j) else s.global_scale / start


@jit
def sweep(s: State, rng: Generator, thin: int, points: Array) -> None:
    """Fill each row of `points` after `thin` more sweeps."""
    _settle(s)
    for draw in range(len(points)):
        for turn in range(thin):
            for repeat in range(_REPEATS):
                _move_outer(s, rng)
                _refresh_inactive(s, rng, turn + repeat == 0)
            _move_active(s, rng)
            for slope in range(s.always, s.unknowns):
                if is_active(s, slope) or rng.random() < _rate(s, slope):
                    _visit(s, rng, slope)
            pairs = indices(s.pairs)
            for at in range(0, 3 * s.pair_count, 3):
                first, second = np.int64(pairs[at]), np.int64(pairs[at + 1])
                if is_active(s, first) != is_active(s, second) and rng.random() < _PAIR_SHARE:  # type: ignore[arg-type]
                    _exchange(s, rng, first, second, float(pairs[at + 2]))  # type: ignore[arg-type]
        for i in range(points.shape[1]):
            points[draw, i] = floats(s.outer)[i]
