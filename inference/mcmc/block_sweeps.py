"""Compiled sweeps of the one-block sampler, in coordinates y that make the density near N(0, I).

A point is shift + axes·y, where the axes are a lower triangle for the first few coordinates and a
diagonal for the others. So the outer coordinates of the point depend on those of y alone.
"""

import math

import numpy as np

from posterity.densities.blocked import Mode, call
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import jit
from posterity.numerics.pointers import Pointer, floats, words

FUNCTION, TABLE, SIZE, OUTER, DENSE, SHIFT, TRIANGLE, SCALES, FIRST_MOVED = range(9)
VALUE, ACCEPTANCE, OUTER_ACCEPTANCE, STEPS, ENERGY_ERROR, STEP_SIZE, ENERGY, STATS = range(8)
NAMES = ["lp", "acceptance_rate", "outer_acceptance_rate", "n_steps", "energy_error"]
NAMES += ["step_size", "energy"]
_REUSE, _INNER, _WHOLE = int(Mode.REUSE), int(Mode.INNER), int(Mode.WHOLE)
_PLACE_AGAIN, _MOST_STEPS = int(Mode.PLACE_AGAIN), 64
# A jump's limits, in sds and in log density, which hold both ways. Far values may be rounding.
_FARTHEST, _STEEPEST = 20.0, 15.0
_SHORTER = 3
_SHORTEST = 1.3  # a path of π/2 forgets its start, and a longer one tends to its opposite


@jitable
def _evaluate(plan: Pointer, state: int, memory: int, mode: int) -> float:
    """A state is y, the gradient by y, the point, and the gradient by the point."""
    size, dense = plan[SIZE], plan[DENSE]
    y, by_y = floats(state), floats(state + 8 * size)
    point, by_point = floats(state + 16 * size), floats(state + 24 * size)
    shift, triangle, scales = floats(plan[SHIFT]), floats(plan[TRIANGLE]), floats(plan[SCALES])
    for i in range(dense):
        moved = 0.0
        for j in range(i + 1):
            moved += triangle[i * dense + j] * y[j]
        point[i], by_y[i] = shift[i] + moved, 0.0
    for i in range(dense, size):
        point[i] = shift[i] + scales[i] * y[i]
    value = call(plan[FUNCTION], (plan[TABLE], state + 16 * size, state + 24 * size, memory, mode))
    for i in range(dense):
        for j in range(i + 1):
            by_y[j] += triangle[i * dense + j] * by_point[i]
    for i in range(dense, size):
        by_y[i] = scales[i] * by_point[i]
    return float(value)


@jitable
def _path(
    plan: Pointer, state: int, p: Pointer, memory: int, step: float, steps: int, value: float
) -> tuple[float, float]:
    """Hamiltonian steps that solve the N(0, I) part exactly. The value, and the energy's rise."""
    size, first, cos, sin = plan[SIZE], plan[FIRST_MOVED], math.cos(step), math.sin(step)
    y, by_y, rise = floats(state), floats(state + 8 * size), value
    for i in range(first, size):
        rise -= p[i] * p[i] / 2
    for turn in range(steps):
        kick = step if turn else step / 2
        for i in range(first, size):
            pushed = p[i] + kick * (by_y[i] + y[i])
            p[i], y[i] = cos * pushed - sin * y[i], cos * y[i] + sin * pushed
        value = _evaluate(plan, state, memory, _REUSE if first else _WHOLE)
        if not math.isfinite(value):
            return value, math.inf
    for i in range(first, size):
        rise += (p[i] + step / 2 * (by_y[i] + y[i])) ** 2 / 2
    return value, rise - value


@jitable
def _jump(plan: Pointer, places: Array, noise: Pointer, value: float) -> float:
    """Along one line through the outer coordinates. It returns the value where it ends.

    `noise` has the line's direction, a Cauchy proposal of the place on it, and a uniform.
    """
    outer, y, trial, before = plan[OUTER], floats(places[0]), floats(places[2]), 0.0
    for i in range(outer):
        before += noise[i] * y[i]
    if max(abs(before), abs(noise[outer])) > _FARTHEST:
        return value
    for i in range(plan[SIZE]):
        trial[i] = y[i] + (noise[outer] - before) * noise[i] if i < outer else y[i]
    found = _evaluate(plan, places[2], places[3], _INNER)
    fall = value - found + math.log((1 + before**2) / (1 + noise[outer] ** 2))
    if not -_STEEPEST < fall < min(-math.log(noise[outer + 1]), _STEEPEST):
        return value
    places[0], places[1], places[2], places[3] = places[2], places[3], places[0], places[1]
    return found


@jit
def sweep(
    address: int, places: Array, step: Array, noise: Array, out: Array, extra: Array, stats: Array
) -> None:
    """One for each row of `noise`, which has momenta, proposals, uniforms, then that of any jumps.

    `places` has the addresses of the present state and its memory, then of spare ones. `step` has
    the step size, the acceptance rate to aim at, how fast to adapt, the longest path, the share of
    paths that take shorter steps, and the proposals' degrees of freedom. A row of `out` gets the
    point. One of `extra` gets its gradient while the step adapts, and then the model's parameters.
    """
    plan = words(address)
    size, outer, moves_all = plan[SIZE], plan[OUTER], plan[FIRST_MOVED] == 0
    mode, uniforms = _WHOLE if moves_all else _INNER, size + outer
    value = _evaluate(plan, places[0], places[1], mode)
    for s in range(len(noise)):
        p = floats(np.int64(noise.ctypes.data) + s * noise.strides[0])
        length = _SHORTEST + (step[3] - _SHORTEST) * p[uniforms + 2]
        longest = step[0] / (_SHORTER if p[uniforms + 3] < step[4] else 1)
        steps = min(math.ceil(length / longest), _MOST_STEPS)
        stats[s, STEPS], stats[s, STEP_SIZE] = steps, min(length / steps, longest)
        stats[s, OUTER_ACCEPTANCE], stats[s, ENERGY] = math.nan, -value
        for i in range(size):
            stats[s, ENERGY] += p[i] ** 2 / 2
        for turn in range(2 if outer else 1):
            y, trial = floats(places[0]), floats(places[2])
            for i in range(2 * size):
                trial[i] = y[i]
            if turn:
                before, after = step[5], step[5]
                for i in range(outer):
                    trial[i] = p[size + i]
                    before, after = before + y[i] ** 2, after + trial[i] ** 2
                found = _evaluate(plan, places[2], places[3], mode)
                rise = value - found - (step[5] + outer) / 2 * math.log(after / before)
            else:
                memory = places[3 if moves_all else 1]
                found, rise = _path(plan, places[2], p, memory, stats[s, STEP_SIZE], steps, value)
                stats[s, ENERGY_ERROR] = rise if rise > -math.inf else math.inf
            stats[s, ACCEPTANCE + turn] = chance = (
                math.exp(min(-rise, 0.0)) if rise > -math.inf else 0.0
            )
            if not turn:
                step[0] = min(step[0] * math.exp(step[2] * (chance - step[1])), step[3])
            if p[uniforms + turn] < chance:
                value, places[0], places[2] = found, places[2], places[0]
                if turn or moves_all:
                    places[1], places[3] = places[3], places[1]
        for first in range(uniforms + 4, noise.shape[1], outer + 2):
            own = floats(np.int64(noise.ctypes.data) + s * noise.strides[0] + 8 * first)
            value = _jump(plan, places, own, value)
        stats[s, VALUE] = value
        point = places[0] + 16 * size
        for i in range(size):
            out[s, i], extra[s, i] = floats(point)[i], floats(point)[size + i]
        if not step[2]:  # the factor is at hand now, and would have to be made again later
            row = np.int64(extra.ctypes.data) + s * extra.strides[0]
            call(plan[FUNCTION], (plan[TABLE], point, row, places[1], _PLACE_AGAIN))
