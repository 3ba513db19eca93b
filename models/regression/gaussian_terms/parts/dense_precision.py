"""Compiled: the inverse of a kernel's matrix among some points."""

import math

import numpy as np
from numba import types

from posterity.kernels.compiled import add_row
from posterity.numerics import lapack
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.jit import caller, jit

_COUNT, _SIZE, _FACTORS, _JITTER, _POTRF, _POTRI, _POINTS = range(7)
LEAST_VARIANCE = 1e-300  # a point estimate's amplitude may be 0
_lapack = caller(types.float64(*[types.int64] * 5))


def constants_of(plan: Array, points: Array, jitter: float) -> Array:
    """The points come by row and then by column, and the plan last."""
    head = *points.shape, len(plan), jitter, lapack.address("dpotrf"), lapack.address("dpotri")
    return np.concatenate([head, points.ravel(), points.T.ravel(), plan.ravel()])


@jit
def _in_place(routine: int, constants: Array, square: Array) -> bool:
    """Whether it succeeded."""
    flags = np.empty(3, np.int32)
    flags[0], flags[1], flags[2] = 76, constants[_COUNT], 0  # "L", the size, and the status
    at = np.int64(flags.ctypes.data)
    _lapack(int(constants[routine]), (at, at + 4, np.int64(square.ctypes.data), at + 4, at + 8))
    return bool(flags[2] == 0)


@jit
def _factor(theta: Array, constants: Array, square: Array) -> float:
    """Put Lᵀ in the upper triangle of the flat `square`, and 0 below. Return the jitter, or NaN."""
    use_widest_vectors()
    count, size = int(constants[_COUNT]), int(constants[_SIZE])
    middle, end = _POINTS + count * size, _POINTS + 2 * count * size
    points, columns = constants[_POINTS:middle], constants[middle:end].reshape((size, count))
    plan, work = constants[end:].reshape((int(constants[_FACTORS]), -1)), np.empty((2, count))
    jitter = LEAST_VARIANCE
    for p in range(len(square)):
        square[p] = 0.0
    for i in range(count):
        row = square[i * count + i : (i + 1) * count]
        add_row(theta, plan, points[i * size : (i + 1) * size], columns, i, row, work, 1.0)
        jitter += constants[_JITTER] * row[0] / count
    for i in range(count):
        square[i * count + i] += jitter
    return jitter if _in_place(_POTRF, constants, square) else math.nan


@jit
def invert(theta: Array, constants: Array, square: Array) -> float:
    """Put Q in the upper triangle of the flat `square`, and 0 below. Return log|Q|."""
    count, log_det = int(constants[_COUNT]), 0.0
    if math.isnan(_factor(theta, constants, square)):
        square[0] = math.nan
        return math.nan
    for i in range(count):
        log_det -= 2 * math.log(square[i * count + i])
    return log_det if _in_place(_POTRI, constants, square) else math.nan


@jit
def solve(thetas: Array, constants: Array, right: Array, normals: Array) -> None:
    """For each θ, replace its row of `right` by Q·(that row − the jitter's sd × its `normals`)."""
    count, sd = right.shape[1], 0.0
    square = np.empty(count * count)
    for s in range(len(thetas)):
        if s == 0 or (thetas[s] != thetas[s - 1]).any():
            sd = math.sqrt(_factor(thetas[s], constants, square))
        for i in range(count):
            right[s, i] -= sd * normals[s, i]
        for i in range(count):
            right[s, i] = known = right[s, i] / square[i * count + i]
            for j in range(np.uint64(i + 1), np.uint64(count)):
                right[s, j] -= known * square[np.uint64(i * count) + j]
        for i in range(count - 1, -1, -1):
            rest = right[s, i]
            for j in range(np.uint64(i + 1), np.uint64(count)):
                rest -= right[s, j] * square[np.uint64(i * count) + j]
            right[s, i] = rest / square[i * count + i]
